"""The benchmarks behind `jaxagents bench`. docs/performance.md gives each one's method."""

import contextlib
import dataclasses
import importlib.util
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import jax

from jaxagents.core.checks import (
    InputError,
    check_picture_name,
    optional_module,
    unknown,
)
from jaxagents.core.files import replacing
from jaxagents.kernels import devices, offline
from jaxagents.runs import plots
from jaxagents.runs.benchmarks import (
    adapter_speed,
    aixi_speed,
    command_speed,
    launch_counts,
    learner_speed,
    mario_speed,
    peers,
    placed_speed,
    run_costs,
)
from jaxagents.runs.benchmarks.measuring import Result, forget_peak, in_new_process, peak_gigabytes
from jaxagents.runs.startup import configure

BENCHMARKS: dict[str, Callable[[], Iterator[Result]]] = {
    "mario-step": mario_speed.step,
    "mario-step-sizes": mario_speed.step_sizes,
    "mario-episodes": mario_speed.episodes,
    "mario-levels": mario_speed.levels,
    "mario-levels-sizes": mario_speed.level_sizes,
    "mario-encoding": mario_speed.encodings,
    "mario-render": mario_speed.pictures,
    "mario-evaluate": mario_speed.evaluate,
    "mario-evaluate-sizes": mario_speed.evaluate_sizes,
    "mario-compile": mario_speed.compiling,
    "mario-memory": mario_speed.many_games,
    "mario-ga": learner_speed.ga,
    "mario-evolution": learner_speed.evolution,
    "mario-qlambda": learner_speed.q_lambda,
    "mario-qlambda-gpu": learner_speed.q_lambda_large_batch,
    "mario-qlambda-sizes": learner_speed.q_lambda_sizes,
    "mario-qnet": learner_speed.qnet,
    "mario-ppo": learner_speed.ppo,
    "mario-ppo-gpu": learner_speed.ppo_large_batch,
    "mario-players": learner_speed.players,
    "cartpole-ppo": peers.ppo,
    "cartpole-ga": peers.evolution,
    "small-games": adapter_speed.small_games,
    "python-step": adapter_speed.python,
    "gymnasium": adapter_speed.gymnasium,
    "gymnasium-sizes": adapter_speed.gymnasium_sizes,
    "gymnax": adapter_speed.gymnax,
    "aixi-search": aixi_speed.search,
    "aixi-update": aixi_speed.update,
    "aixi-agents": aixi_speed.agents,
    "aixi-gpu": aixi_speed.search_large_batch,
    "aixi-sizes": aixi_speed.sizes,
    "aixi-memory": aixi_speed.memory,
    "placement": placed_speed.compare_with_cpu,
    "checkpoints": run_costs.saving,
    "devices": run_costs.two_devices,
    "bookkeeping": run_costs.bookkeeping,
    "long-run": run_costs.long_run,
    "start-up": command_speed.start_up,
    "sweep": command_speed.sweep,
    "gpu-launches": launch_counts.count_gpu_launches,
}
# They need the cuda extra, or are sized for a large GPU.
_ONLY_BY_NAME = {"gpu-launches", "mario-ppo-gpu", "mario-qlambda-gpu", "aixi-gpu", "placement"}
_BY_BATCH_SIZE = {"mario-step-sizes", "mario-evaluate-sizes", "gymnasium-sizes"}
_NEEDS = {  # an extra, and its modules
    "cartpole-ppo": ("peers", "gymnax", "rejax"),
    "cartpole-ga": ("peers", "gymnax", "evosax"),
    "gymnasium": ("gymnasium", "gymnasium"),
    "gymnasium-sizes": ("gymnasium", "gymnasium"),
    "gymnax": ("gymnax", "gymnax"),
}


def ready() -> list[str]:
    """The default list: those that need nothing more installed."""
    return [
        name
        for name in BENCHMARKS
        if name not in _ONLY_BY_NAME
        and all(importlib.util.find_spec(module) for module in _NEEDS.get(name, ())[1:])
    ]


def _report_of(name: str) -> dict[str, Any]:
    configure()
    results = []
    for result in BENCHMARKS[name]():
        if result.run_seconds is not None:  # the work was done in this process
            result.peak_gigabytes = peak_gigabytes()
        results.append(dataclasses.asdict(result) | {"ratio": result.ratio})
        forget_peak()
    return {"results": results, "device": devices.description(), "jax": jax.__version__}


def _checked(names: list[str], plot: Path | None) -> list[str]:
    for name in names:
        if name not in BENCHMARKS:
            raise unknown("benchmark", name, BENCHMARKS)
        for module in _NEEDS.get(name, ())[1:] if name not in ready() else ():
            optional_module(module, _NEEDS[name][0])
        if name == "gpu-launches" and not offline.has_cuda_plugin():
            optional_module("jax_cuda13_plugin", "cuda")
    if plot and not _BY_BATCH_SIZE.intersection(names):
        raise InputError(f"a plot needs one of {', '.join(sorted(_BY_BATCH_SIZE))}")
    if plot:
        check_picture_name(plot, "png")
    return names


def run(
    names: Iterable[str] = (),
    on_start: Callable[[str], None] | None = None,
    plot: Path | None = None,
) -> dict[str, Any]:
    """Run the named benchmarks, or all that are ready, each in a process of its own.

    They share a compile cache that starts empty, unless JAX_COMPILATION_CACHE_DIR names one.
    """
    names, results = _checked([name.lower() for name in names] or ready(), plot), []
    failed = []
    with contextlib.ExitStack() as held:
        picture = held.enter_context(replacing(plot)) if plot else None
        empty = held.enter_context(tempfile.TemporaryDirectory())
        cache = os.environ.get("JAX_COMPILATION_CACHE_DIR") or empty
        for name in names:
            if on_start:
                on_start(name)
            try:
                report = in_new_process(_report_of, name, cache=cache)
            except subprocess.CalledProcessError:  # it has said why; the others still count
                failed.append(name)
            else:
                results += report["results"]
        if len(failed) == len(names):
            raise InputError(f"{', '.join(failed)} failed")
        if picture:
            plots.throughput(results, picture)
    return report | {"results": results, "failed": failed}
