"""The manual's examples run."""

import importlib.util
import re
import shlex
import tomllib
from pathlib import Path

import pytest

from jaxagents.runs.config import load_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [
        pytest.param(code, id=page.stem, marks=[pytest.mark.slow] * ("compete(" in code))
        for page in PAGES
        for code in pattern.findall(page.read_text(encoding="utf-8"))
        if page.stem != "extending"  # see test_guides.py
    ]


@pytest.mark.parametrize("code", blocks("python"))
def test_python_examples(code, tmp_path, monkeypatch):
    if "gymnax" in code:
        pytest.importorskip("gymnax")
    monkeypatch.chdir(tmp_path)
    exec(code, {"__name__": "example"})


@pytest.mark.parametrize("text", blocks("toml"))
def test_config_examples(text):
    table = tomllib.loads(text)
    assert load_config(table).run.iterations == table["run"]["iterations"]


def test_training_commands_name_valid_configs():
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
    commands = re.findall(r"^jaxagents train ((?:mario-|aixi-|gymnax-|champion).*)", text, re.M)
    commands = [command for command in commands if "--import" not in command]
    if not importlib.util.find_spec("gymnax"):
        commands = [command for command in commands if not command.startswith("gymnax")]
    assert commands
    for command in commands:
        name, *words = shlex.split(command, comments=True)
        load_config(name, [word for word in words if "=" in word])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()
