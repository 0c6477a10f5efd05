"""The benchmarks of the command line: how soon it starts, and what a sweep saves."""

import csv
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxagents.kernels import devices
from jaxagents.runs.benchmarks.measuring import Result, at_most, environment

_SIGMAS = [0.02, 0.05, 0.08, 0.1, 0.15, 0.2, 0.3, 0.5]
_SEEDS, _TIMED_COMMANDS = 8, 4
_COMMAND = [sys.executable, "-m", "jaxagents"]
# From a small process, since a child's peak memory starts at its parent's.
_WATCHER = """
import json, subprocess, sys, time
began = time.perf_counter()
output = subprocess.run(sys.argv[1:], check=True, capture_output=True, text=True).stdout
seconds, gigabytes = time.perf_counter() - began, None
if sys.platform != "win32":  # which does not report the memory of a process's children
    import resource
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    gigabytes = peak * (1 if sys.platform == "darwin" else 1024) / 1e9
print(json.dumps([seconds, gigabytes, output]))
"""


class _Ran(NamedTuple):
    seconds: float
    gigabytes: float | None
    output: str


def _ran(*arguments: str) -> _Ran:
    """In an empty folder."""
    with tempfile.TemporaryDirectory() as folder:
        watcher = [sys.executable, "-c", _WATCHER, *_COMMAND, *arguments]
        return _Ran(*json.loads(subprocess.check_output(watcher, env=environment(), cwd=folder)))


def _first_step_of_training(config: str) -> float:
    """Seconds until its first row of metrics, less that iteration's own."""
    with tempfile.TemporaryDirectory() as folder:
        command, began = [*_COMMAND, "train", config, "--out", folder], time.perf_counter()
        with subprocess.Popen(command, env=environment(), stderr=subprocess.PIPE, text=True) as run:
            next(line for line in run.stderr or () if line.startswith("iteration"))
            seconds = time.perf_counter() - began
            run.kill()
        with Path(folder, "metrics.csv").open(encoding="utf-8") as file:
            return seconds - float(next(csv.DictReader(file))["seconds"])


def start_up() -> Iterator[Result]:
    """Each runs three times: once to fill the compile cache, and then the better of two counts."""
    ran = min(_ran("--help") for _ in range(3))
    yield at_most("start-up/help", ran.seconds, "seconds", 0.3, peak_gigabytes=ran.gigabytes)
    for agent in ("forward", "champion", "planner"):
        cold, *warm = (_ran("evaluate", agent, "--seeds", "0", "--json") for _ in range(3))
        ran = min(warm)
        yield at_most(
            f"start-up/evaluate-{agent}",
            ran.seconds - json.loads(ran.output)["run_seconds"],
            "seconds",
            5,
            compile_seconds=cold.seconds - ran.seconds,
            peak_gigabytes=ran.gigabytes,
        )
    for config in ("mario-ga", "mario-qlambda", "mario-qnet", "mario-ppo", "aixi-cheese-maze"):
        first, *later = (_first_step_of_training(config) for _ in range(3))
        compiling = first - min(later)
        yield at_most(f"start-up/{config}", min(later), "seconds", 5, compile_seconds=compiling)


def sweep() -> Iterator[Result]:
    """Both sides find their programs in the compile cache, and neither draws a GIF."""
    run = ("mario-ga", "run.iterations=10", "run.picture=false")
    separate = [
        _ran("train", *run, f"seed={seed}", f"agent.strategy.sigma={_SIGMAS[2 * seed - 1]}").seconds
        for seed in range(_TIMED_COMMANDS + 1)
    ]
    baseline = len(_SIGMAS) * _SEEDS * sum(separate[1:]) / _TIMED_COMMANDS
    grid = (f"sweep.agent.strategy.sigma={_SIGMAS}", f"sweep.seed={list(range(_SEEDS))}")
    # On a CPU the width of a batch does not depend on the number of points.
    few = [f"sweep.seed={list(range(min(devices.get_local_device_count(), 64)))}"]
    _ran("sweep", *run, "run.iterations=1", *(few if devices.on_cpu() else grid))
    ran = _ran("sweep", *run, *grid)
    yield Result(
        "sweep",
        ran.seconds,
        "seconds",
        baseline,
        "4 commands x 16",
        True,
        peak_gigabytes=ran.gigabytes,
    )
