"""The benchmarks of whole runs: devices, checkpoints and memory."""

import os
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxagents.core.costs import Costs
from jaxagents.core.files import sync
from jaxagents.kernels import devices
from jaxagents.runs import checkpoints, training
from jaxagents.runs.benchmarks.measuring import (
    Baseline,
    Result,
    at_most,
    in_new_process,
    peak_gigabytes,
    rate,
    rate_of,
    timed_calls,
    trained,
)
from jaxagents.runs.config import load_config
from jaxagents.runs.startup import configure


def _seconds_of(action: Callable[[], Any]) -> Costs:
    return timed_calls(lambda _: len([action()]))


def _saving_and_loading(label: str, state: Any, folder: Path) -> Iterator[Result]:
    """Beside NumPy on the same bytes. The parts are that, and a checksum."""
    leaves, ours, plain = jax.tree.leaves(state), folder / "ours", folder / "plain"

    def write_plain() -> None:
        with plain.open("wb") as file:
            for leaf in leaves:
                leaf.tofile(file)
        sync(plain)

    checking = 1 / rate(_seconds_of(lambda: [zlib.crc32(leaf) for leaf in leaves]), wall=True)
    for name, action, bare in (
        ("save", lambda: checkpoints.save(ours, state, {}), write_plain),
        ("load", lambda: checkpoints.restore(ours, state, False), lambda: np.fromfile(plain)),
    ):
        costs, numpy = _seconds_of(action), Baseline(rate(_seconds_of(bare), wall=True), "NumPy")
        yield rate_of(
            f"checkpoint-{name}/{label}",
            costs,
            numpy,
            f"files of {devices.bytes_of(state) / 1e6:,.1f} MB",
            wall=True,
            compile_seconds=None,
            parts=1 / (1 / numpy.rate + checking),
        )


def saving() -> Iterator[Result]:
    """Noise in the shapes of a run's state, which is stored whole, as a full table is."""
    for name in ("mario-ga", "mario-ppo", "mario-qlambda"):
        config, random = load_config(name), np.random.default_rng(0)
        state = {
            key: random.integers(256, size=leaf.shape, dtype=np.uint8).astype(leaf.dtype)
            for key, leaf in checkpoints.named_leaves(config.agent.state_shapes(config.env)).items()
            if not checkpoints.is_key(leaf)
        }
        with tempfile.TemporaryDirectory() as folder:
            yield from _saving_and_loading(name, state, Path(folder))


def _steps_per_second(cores: int) -> float:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    configure(cpu_devices=cores)
    sizes = {"agent.population": 200, "agent.levels": 8, "run.iterations": 4}
    return rate(trained(load_config("mario-ga", sizes | {"env.level_seed": None})), wall=True)


def two_devices() -> Iterator[Result]:
    if devices.on_cpu() and sys.platform == "linux" and len(os.sched_getaffinity(0)) > 1:
        one, two = (in_new_process(_steps_per_second, cores) for cores in (1, 2))
        yield Result("devices", two, "steps per second on 2", one, "1 pinned core")


def bookkeeping() -> Iterator[Result]:
    """The time from the first metrics row to the last that was not spent on iterations."""
    for name, iterations in (("mario-ga", 200), ("mario-qlambda", 100)):
        marks: list[tuple[float, float]] = []
        with tempfile.TemporaryDirectory() as folder:
            training.train(
                name,
                {"run.iterations": iterations, "run.picture": False},
                out=folder,
                on_iteration=lambda row, marks=marks: marks.append(
                    (time.perf_counter(), row["seconds"])
                ),  # type: ignore[misc]
            )
        wall, iterating = (last - first for first, last in zip(marks[0], marks[-1], strict=True))
        yield at_most(f"bookkeeping-{name}", 100 * (1 - iterating / wall), "% of the run", 3)


def _peak_of_run(iterations: int) -> float:
    configure()
    with tempfile.TemporaryDirectory() as folder:
        overrides = {"run.iterations": iterations, "run.picture": False}
        training.train("mario-ga", overrides | {"run.device": devices.get_platform()}, out=folder)
    return peak_gigabytes()


def long_run() -> Iterator[Result]:
    short, long = (in_new_process(_peak_of_run, iterations) for iterations in (15, 150))
    yield Result("long-run", long, "GB at most", short, "a tenth as long", lower_is_better=True)
