"""How much memory a run needs, judged before anything is compiled."""

import dataclasses
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
from jax.extend import core

from jaxagents.core import programs
from jaxagents.core.checks import InputError
from jaxagents.core.settings import SettingError, Settings
from jaxagents.kernels import devices
from jaxagents.kernels.devices import bytes_of
from jaxagents.runs import limits
from jaxagents.runs.batch import Slots, one_iteration
from jaxagents.runs.config import Config, load_config

_CPU_SHARE = 2**21  # bytes; about what a core's cache holds
_FILES_PER_RUN = 8  # it holds a lock open, and TensorBoard a file and pipes


def _system(name: str, unknown: int) -> int:
    return os.sysconf(name) if hasattr(os, "sysconf") else unknown


def host_bytes() -> int:
    """The machine's memory, or less where a container or Slurm has set a limit."""
    total = _system("SC_PHYS_PAGES", 2**28) * _system("SC_PAGE_SIZE", 4096)
    return min([total, *limits.get_memory_limits()])


def device_bytes() -> int:
    return (devices.get_default_device().memory_stats() or {}).get("bytes_limit") or host_bytes()


class Needs(NamedTuple):
    state: int
    loop: int  # the most that any loop of an iteration carries


def _loops(jaxpr: core.Jaxpr) -> Iterator[int]:
    """The bytes that go into and out of each loop. Unlike other values, they must all exist."""
    for equation in jaxpr.eqns:
        if equation.primitive.name in ("while", "scan"):
            for side in (equation.invars, equation.outvars):
                yield bytes_of({id(var): var.aval for var in side})
        for inner in core.jaxprs_in_params(equation.params):
            yield from _loops(inner)


def needs(config: Config) -> Needs:
    """Lower bounds, in bytes. Raises an error that names a key if they pass the device's memory."""
    size = _refuse_above_memory(config, _estimate_state_bytes)
    size -= config.agent.search_bytes(config.env)
    return Needs(size, _refuse_above_memory(config, _estimate_loop_bytes))


def _estimate_state_bytes(config: Config) -> int:
    return bytes_of(config.agent.state_shapes(config.env)) + config.agent.search_bytes(config.env)


def _estimate_loop_bytes(config: Config) -> int:
    fixed = (config.agent, config.env, config.seed)

    def largest_loop() -> int:
        state = config.agent.state_shapes(config.env)
        return max(_loops(jax.make_jaxpr(one_iteration)(fixed, state, 0).jaxpr), default=0)

    return programs.remembered("loop bytes", fixed, largest_loop)


def _iterate_sizes(settings: Any, prefix: str) -> Iterator[tuple[float, str, int]]:
    """For each static integer: how many times its default it is, its key, and its value."""
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name, None)
        is_static = field.metadata.get("static") or not isinstance(settings, Settings)
        if dataclasses.is_dataclass(value) and field.init:
            yield from _iterate_sizes(value, f"{prefix}{field.name}.")
        elif type(value) is int and field.init and is_static:
            default = field.default if type(field.default) is int else 1024
            yield value / max(default, 1), prefix + field.name, value


def _find_oversized_keys(config: Config, estimate: Callable[[Config], int], size: int) -> list[str]:
    """The keys above their defaults on which `size` depends: halving one saves a fifth of it."""

    def is_relevant(key: str, value: int) -> bool:
        try:
            return estimate(load_config(config, {key: value // 2})) < 0.8 * size
        except InputError:
            return True

    sizes = [*_iterate_sizes(config.agent, "agent."), *_iterate_sizes(config.env, "env.")]
    raised = [(key, value) for ratio, key, value in sorted(sizes, reverse=True) if ratio >= 2]
    if len(raised) > 1:
        raised = [pair for pair in raised[:6] if is_relevant(*pair)]
    return [key for key, _ in raised] or ["agent"]


def _refuse_above_memory(config: Config, estimate: Callable[[Config], int]) -> int:
    if (size := estimate(config)) > device_bytes():
        raise SettingError(
            ", ".join(_find_oversized_keys(config, estimate, size)[:3]),
            f"the run needs over {size / 1e9:,.1f} GB of memory, "
            f"and there are {device_bytes() / 1e9:,.1f} GB",
        )
    return size


def slots_for(runs: int, each: Needs, most_per_device: int | None) -> Slots:
    """As wide as fits, but no wider than evenly filled batches need."""
    working = 2 * each.state + 4 * each.loop + 1
    on_host = max(1, host_bytes() // 2 // (working if devices.on_cpu() else 2 * each.state + 1))
    on_host = min(on_host, max(1, _system("SC_OPEN_MAX", 512) // _FILES_PER_RUN))
    used = tuple(devices.get_local_devices()[: min(runs, on_host)])
    fitting = min(device_bytes() // 2 // working, on_host // len(used))
    wanted = most_per_device or (_CPU_SHARE // working if devices.on_cpu() else fitting)
    batches = -(-runs // (max(1, min(wanted, fitting)) * len(used)))
    return Slots(used, -(-runs // (batches * len(used))))
