"""Kernel launches and host synchronizations of the main programs, compiled for an H100."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxagents.envs import mario
from jaxagents.kernels import devices, offline
from jaxagents.runs.batch import one_iteration
from jaxagents.runs.benchmarks import parts
from jaxagents.runs.benchmarks.measuring import Result, at_most, in_new_process
from jaxagents.runs.config import Overrides, load_config

_TICK = "tick"
_TICK_GAME_COUNT = 65_536
# By program: its unit of work, and the limits on launches and host synchronizations per unit.
LIMITS = {
    _TICK: ("tick", 10, 0),
    "mario-ppo": ("step", 100, 0.25),
    "mario-qlambda": ("step", 60, 1),
    "aixi-cheese-maze": ("cycle", 60, 3),
}


def _tick_and_observe(game: mario.Game, keys: Array) -> tuple[mario.Game, mario.View]:
    game = mario.tick(game, keys)
    return game, mario.observe(game)


def compile_program(name: str, overrides: Overrides = ()) -> tuple[jax.stages.Compiled, int]:
    """Compile "tick", or a training iteration of config `name`. Also returns its step count."""
    with devices.use_target_device(offline.get_h100_device()):
        if name == _TICK:
            integers = jax.ShapeDtypeStruct((_TICK_GAME_COUNT,), np.int32)
            games = parts.start_games.eval_shape(integers, 3, 200)
            tick_all = jax.vmap(_tick_and_observe)
            return offline.compile_for_h100(tick_all, games, integers, donate_argnums=0), 1
        config: Any = load_config(name, overrides)
        fixed, state = (
            (config.agent, config.env, config.seed),
            config.agent.state_shapes(config.env),
        )
        program = offline.compile_for_h100(
            one_iteration, fixed, state, np.int32(0), donate_argnums=1
        )
        return program, config.agent.steps


def _count_per_step(name: str) -> tuple[float, float]:
    # Without a GPU the CUDA plugin loads only under this setting; with one, it frees the card.
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)
    program, step_count = compile_program(name)
    counts = offline.count_launches(program)
    return counts.launch_count / step_count, counts.synchronization_count / step_count


def count_gpu_launches() -> Iterator[Result]:
    for name, (unit, launch_limit, synchronization_limit) in LIMITS.items():
        launches, synchronizations = in_new_process(_count_per_step, name)
        yield at_most(f"gpu-launches/{name}", launches, f"launches per {unit}", launch_limit)
        yield at_most(
            f"gpu-synchronizations/{name}",
            synchronizations,
            f"host synchronizations per {unit}",
            synchronization_limit,
        )
