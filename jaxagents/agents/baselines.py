"""Players that learn nothing."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxagents.core.agent import Agent
from jaxagents.core.env import Env, TimeStep
from jaxagents.core.registry import register


def random_action(env: Env, key: Array) -> Array:
    # One draw where `randint` makes three; the remainder's bias is below num_actions / 2**32.
    return (jax.random.bits(key, dtype=jnp.uint32) % env.num_actions).astype(jnp.int32)


def sample_allowed_action(is_allowed: Array, key: Array) -> Array:
    """Uniform over the true entries of bool[actions]. With all true it equals `random_action`."""
    counts = jnp.cumsum(is_allowed, dtype=jnp.uint32)
    index = jax.random.bits(key, dtype=jnp.uint32) % jnp.maximum(counts[-1], 1)
    return jnp.argmax(counts > index).astype(jnp.int32)


@register("agent", "random")
class RandomAgent(Agent):
    """Uniform over the environment's actions."""

    def act(
        self, env: Env, state: Any, memory: Any, step: TimeStep, key: Array
    ) -> tuple[Array, Any]:
        return random_action(env, key), memory
