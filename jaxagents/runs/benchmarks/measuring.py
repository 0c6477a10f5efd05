"""Timing, and the memory of a process."""

import contextlib
import ctypes
import dataclasses
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxagents.core.checks import InputError
from jaxagents.core.costs import Costs
from jaxagents.kernels import devices
from jaxagents.runs.batch import Batch, Row, first_checkpoint
from jaxagents.runs.config import Config

_RUNS, _ENOUGH_SECONDS = 5, 4  # fewer runs if they take that long together
_SHORTEST_RUN = 0.05  # seconds


class Baseline(NamedTuple):
    rate: float
    name: str


@dataclasses.dataclass
class Result:
    name: str
    rate: float
    unit: str
    baseline: float
    baseline_is: str
    lower_is_better: bool = False
    run_seconds: float | None = None
    compile_seconds: float | None = None
    peak_gigabytes: float | None = None
    parts: float | None = None  # the rate that its parts explain, each timed alone
    floor: float | None = None  # the rate that its bytes and multiplications allow
    games: int | None = None  # in a series of batch sizes

    @property
    def ratio(self) -> float | None:
        """Above 1 is better than the baseline. None if it is infinite, which JSON cannot hold."""
        if self.lower_is_better and self.rate == 0:
            return None if self.baseline else 1.0
        return self.baseline / self.rate if self.lower_is_better else self.rate / self.baseline


def rate(costs: Costs, wall: bool = False) -> float:
    """Per CPU-second, or on an accelerator per second."""
    return costs.steps / (costs.cpu_seconds if devices.on_cpu() and not wall else costs.run_seconds)


def rate_of(
    name: str, costs: Costs, against: Baseline, what: str = "steps", wall: bool = False, **more: Any
) -> Result:
    unit = f"{what} per {'CPU-second' if devices.on_cpu() and not wall else 'second'}"
    more = {"run_seconds": costs.run_seconds, "compile_seconds": costs.compile_seconds} | more
    return Result(name, rate(costs, wall), unit, against.rate, against.name, **more)


def at_most(name: str, value: float, unit: str, limit: float, **more: Any) -> Result:
    return Result(name, value, unit, limit, "the limit", True, **more)


def timed_calls(play: Callable[[Any], int], input_at: Callable[[int], Any] = int) -> Costs:
    """The median run of `play`, which returns a count. Its first call compiles and warms up.

    A run repeats `play` for 50 ms. Branchy work needs a new input for each, or the CPU learns it.
    """
    runs: list[Costs] = []
    while len(runs) <= _RUNS and sum(run.run_seconds for run in runs[1:]) < _ENOUGH_SECONDS:
        argument, costs = jax.block_until_ready(input_at(len(runs))), Costs()
        while costs.run_seconds < _SHORTEST_RUN:
            with costs.running():
                costs.steps += play(argument)
        runs.append(costs)
    median = sorted(runs[1:], key=rate)[(len(runs) - 1) // 2]
    median.compile_seconds = max(runs[0].run_seconds - median.run_seconds, 0)
    return median


def timed(function: Callable[[Any], tuple[Array, Any]], input_at: Callable[[int], Any]) -> Costs:
    """The median run of a JAX function, which returns counts to add up and a result to compute."""
    compiling = Costs()
    compiled = compiling.compile(jax.jit(function), input_at(0))

    def play(argument: Any) -> int:
        return int(np.asarray(jax.block_until_ready(compiled(argument))[0]).sum(dtype=np.int64))

    costs = timed_calls(play, input_at)
    costs.compile_seconds = compiling.compile_seconds
    return costs


def rows_of(config: Config, costs: Costs, state: Any = None) -> Iterator[Row]:
    """Train without a run folder, adding to `costs`."""
    start = first_checkpoint(config)
    costs.compile_seconds += start.costs.compile_seconds
    batch = Batch([config], [start._replace(costs=costs, state=state or start.state)])
    del start, state
    for iteration in range(config.run.iterations):
        batch.make_room()
        (row,) = batch.step()
        if isinstance(row, InputError):
            raise row
        if iteration == 0 and not devices.on_cpu() and config.run.iterations > 1:
            # The first call loads the kernels and records CUDA graphs.
            costs.compile_seconds += costs.run_seconds
            costs.steps, costs.run_seconds, costs.cpu_seconds = 0, 0, 0
        yield row


def trained(config: Config, state: Any = None) -> Costs:
    costs = Costs()
    for _ in rows_of(config, costs, state):
        pass
    return costs


def environment(cache: str | None = None) -> dict[str, str]:
    """For a new process, which shares any GPU with this one."""
    changes = {"JAX_COMPILATION_CACHE_DIR": cache} if cache else {}
    return os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} | changes


def in_new_process(probe: Callable[..., Any], *arguments: Any, cache: str | None = None) -> Any:
    """`probe(*arguments)`, with the compile cache in that folder, or else where it is now."""
    code = f"import json; from {probe.__module__} import {probe.__name__} as probe; "
    code += f"print(json.dumps(probe(*{arguments!r})))"
    output = subprocess.check_output([sys.executable, "-c", code], env=environment(cache))
    return json.loads(output.splitlines()[-1])


def peak_gigabytes() -> float:
    """Of this process so far, or of its accelerator."""
    if not devices.on_cpu():
        return devices.get_default_device().memory_stats()["peak_bytes_in_use"] / 1e9
    if sys.platform == "linux":  # where `getrusage` would count the parent process too
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    if sys.platform == "win32":
        return _read_peak_working_set() / 1e9
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


class _ProcessMemoryCounters(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_uint32),
        ("page_fault_count", ctypes.c_uint32),
        ("peak_working_set", ctypes.c_size_t),
        ("other_counters", ctypes.c_size_t * 7),
    )


def _read_peak_working_set() -> int:
    """In bytes, on Windows, which has no `resource` module."""
    counters, current_process = _ProcessMemoryCounters(), ctypes.c_void_p(-1)
    read_counters = vars(ctypes)["windll"].psapi.GetProcessMemoryInfo
    read_counters(current_process, ctypes.pointer(counters), ctypes.sizeof(counters))
    return counters.peak_working_set


def forget_peak() -> None:
    """Only Linux can."""
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
