"""Summing the results of the games that end while lanes play under `AutoReset`."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxagents.core.env import Env, TimeStep

Sums = dict[str, Array]  # float32[lanes]


def blank(env: Env, states: Any) -> Sums:
    """For a batch of the wrapped environment's states."""
    names = {*jax.eval_shape(jax.vmap(env.summary), states)} - {*env.labels}
    zeros = jnp.zeros(len(jax.tree.leaves(states)[0]), jnp.float32)
    return dict.fromkeys([*names, "return", "games"], zeros)


def add(sums: Sums, step: TimeStep, total_reward: Array) -> Sums:
    results = step.extras["summary"] | {"return": total_reward, "games": 1}
    return {
        name: so_far + jnp.where(step.done, results[name], 0).astype(jnp.float32)
        for name, so_far in sums.items()
    }


def per_game(totals: dict[str, Array]) -> dict[str, Array]:
    """Metrics from scalar totals: each divided by the games that ended, or by 1 if none did."""
    games = totals["games"].astype(jnp.int32)
    metrics = {"games": games}
    for name, total in totals.items():
        if name == "overflow":
            metrics["overflows"] = total.astype(jnp.int32)
        elif name != "games":
            metrics["win_rate" if name == "won" else f"mean_{name}"] = total / jnp.maximum(games, 1)
    return metrics
