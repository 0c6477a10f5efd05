"""docs/extending.md, followed as a user would: a module of their own, outside the package."""

import csv
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text(encoding="utf-8")
*CLASSES, NOTEBOOK = re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
TRAIN, EVALUATE, SWEEP, MARIO = map(shlex.split, re.findall(r"^jaxagents (.*)", PAGE, re.MULTILINE))


@pytest.fixture
def python(tmp_path):
    (tmp_path / "my_parts.py").write_text("\n".join(CLASSES))

    def run(*arguments):
        result = subprocess.run(
            [sys.executable, *arguments], capture_output=True, text=True, cwd=tmp_path
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@pytest.mark.slow
def test_an_environment(python):
    assert "won 1,000 of 1,000" in python("-m", "jaxagents", *TRAIN)
    assert 950 < json.loads(python("-m", "jaxagents", *EVALUATE, "--json"))["wins"] < 1000


def test_an_agent(python, tmp_path):
    python("-m", "jaxagents", *SWEEP)
    with next(tmp_path.glob("runs/*/results.csv")).open() as file:
        rewards = [float(row["mean_reward"]) for row in csv.DictReader(file)]
    assert rewards == pytest.approx([0.7, 0.7], abs=0.01)


@pytest.mark.slow
def test_a_notebook(python):
    assert "'status': 'finished'" in python("-c", "\n".join([*CLASSES, CLASSES[0], NOTEBOOK]))


def test_marios_parts_fit_together(python):
    overrides = [word for word in MARIO if "=" in word]
    code = f"""
import my_parts
from jaxagents.runs import config, memory
print(memory.needs(config.load_config("mario-ppo", {overrides})).state > 0)
"""
    assert python("-c", code).strip() == "True"


@pytest.mark.slow
def test_marios_parts_train_and_resume(python):
    assert "2 iterations" in python("-m", "jaxagents", *MARIO)
    assert "3 iterations" in python("-m", "jaxagents", *MARIO, "run.iterations=3")
