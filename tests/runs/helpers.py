"""Small runs of every learner, and ways to start and compare them."""

import os
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import tomli_w

from jaxagents.runs.checkpoints import is_key
from tests.toys import CUE_RUN

ROOT = Path(__file__).parents[2]
_TABLE = {"lanes": 4, "steps": 16}
RUNS = {
    "evolution": CUE_RUN,
    "q-lambda": {
        "env": {"name": "noisy-cue"},
        "agent": {"name": "q-lambda", "capacity": 4000} | _TABLE,
    },
    "qnet": {
        "env": {"name": "corridor"},
        "agent": {"name": "qnet", "score_games": 2, "batch_size": 8} | _TABLE,
    },
    "ppo": {
        "env": {"name": "corridor"},
        "agent": {"name": "ppo", "lanes": 4, "steps": 8, "minibatches": 2, "network": "linear"},
    },
    "aixi": {
        "env": {"name": "biased-rps", "episode_steps": 20},
        "agent": {
            "name": "aixi",
            "depth": 12,
            "simulations": 20,
            "steps": 20,
            "epsilon": 0.5,
            "capacity": 5000,
        },
        "run": {"picture": False},
    },
}


def config_file(folder, table):
    (folder / "config-to-run.toml").write_text(tomli_w.dumps(table))
    return folder / "config-to-run.toml"


def start(*arguments, before="", **environment):
    """The command in a process of its own. `before` is Python code that it runs first."""
    code = f"{before}\nfrom jaxagents.cli.main import main\nmain()"
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments), "--import", "tests.toys"],
        cwd=ROOT,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    try:
        output, errors = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output


def rows_in(folder):
    file = folder / "metrics.csv"
    return file.read_text().count("\n") - 1 if file.exists() else 0


def wait_until(condition, process=None):
    deadline = time.monotonic() + 240
    while not condition():
        assert process is None or process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.01)


def assert_same_metrics(ours, theirs, rtol=0):
    assert ours.metrics.keys() == theirs.metrics.keys()
    for name, values in theirs.metrics.items():
        if "second" not in name:
            np.testing.assert_allclose(ours.metrics[name], values, rtol=rtol, err_msg=name)
    assert ours.summary["steps"] == theirs.summary["steps"]


def assert_same_run(ours, theirs, rounding=0, metrics_rtol=0):
    """Bit for bit, unless they ran as different programs, which may round differently."""
    assert_same_metrics(ours, theirs, metrics_rtol)
    for mine, wanted in zip(*map(jax.tree.leaves, (ours.state, theirs.state)), strict=True):
        plain = jax.random.key_data if is_key(wanted) else np.asarray
        np.testing.assert_allclose(plain(mine), plain(wanted), rtol=0, atol=rounding)
