"""An environment's actions, observations and rewards as bits, each with its high bit first."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxagents.core.checks import InputError
from jaxagents.core.env import Env, Spec

MOST_OBSERVATION_BITS, MOST_REWARD_BITS = 256, 16
REWARD_FAULT = (
    "AIXI cannot encode a reward that lay outside the env's reward_range, or between two "
    "steps of agent.reward_step,"
)
_TOLERANCE = 1e-2  # of a step, for float32's rounding


def _specs(env: Env) -> list[Spec]:
    return jax.tree.leaves(env.observation_spec, lambda node: isinstance(node, Spec))


def action_bits(env: Env) -> int:
    return max(1, (env.num_actions - 1).bit_length())


def observation_widths(env: Env) -> list[int]:
    """The bits of each number in an observation, in pytree order."""
    hint = env.observation_advice and f"; {env.observation_advice}"
    for spec in _specs(env):
        if jnp.issubdtype(spec.dtype, jnp.floating) or not spec.high - spec.low < 2**31:
            raise InputError(
                "AIXI needs whole-number observations in a known range, "
                f"not {np.dtype(spec.dtype)} from {spec.low} to {spec.high}{hint}"
            )
    widths = [max(1, int(spec.high - spec.low).bit_length()) for spec in _specs(env)]
    sizes = [math.prod(spec.shape) for spec in _specs(env)]
    if (total := int(np.dot(widths, sizes))) > MOST_OBSERVATION_BITS:
        raise InputError(
            f"AIXI takes observations of at most {MOST_OBSERVATION_BITS} bits, not {total:,}{hint}"
        )
    return np.repeat(widths, sizes).tolist()


def reward_bits(env: Env, reward_step: float) -> int:
    """The width of the environment's reward codes."""
    if any(isinstance(value, jax.core.Tracer) for value in (*env.reward_range, reward_step)):
        raise InputError("the reward range is traced, so agent.reward_bits must be set")
    low, high = map(float, env.reward_range)
    steps = (high - low) / reward_step
    if not 0 <= steps < 2**MOST_REWARD_BITS - 0.5 or abs(steps - round(steps)) > _TOLERANCE:
        raise InputError(
            f"AIXI cannot encode rewards from {low:g} to {high:g}: they must lie fewer than "
            f"{2**MOST_REWARD_BITS:,} whole steps of agent.reward_step ({reward_step:g}) apart"
        )
    return max(1, round(steps).bit_length())


def to_bits(numbers: Array, widths: list[int]) -> Array:
    """int32[sum(widths)] from int32[len(widths)]."""
    shifts = np.concatenate([np.arange(width, dtype=np.int32)[::-1] for width in widths])
    return numbers[np.repeat(np.arange(len(widths)), widths)] >> shifts & 1


def encode(env: Env, observation: Any, steps: Array, width: int) -> tuple[Array, Array]:
    """A percept's `width` bits, and whether its reward is finite but has no code.

    The reward comes as steps above the least. `step_checks` reports the other faults.
    """
    pairs = list(zip(jax.tree.leaves(observation), _specs(env), strict=True))
    widths = observation_widths(env)
    widths.append(width - sum(widths))
    code = jnp.clip(jnp.round(steps), 0, 2 ** widths[-1] - 1)
    numbers = [jnp.ravel(x).astype(jnp.int32) - int(spec.low) for x, spec in pairs]
    bits = to_bits(jnp.concatenate([*numbers, code.astype(jnp.int32)[None]]), widths)
    return bits, jnp.isfinite(steps) & (abs(steps - code) > _TOLERANCE)
