"""Validating the keys and values of an environment's and an agent's `summary`."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxagents.core.checks import InputError
from jaxagents.core.env import Env

# Columns of the CSV file and the metrics, or the stem of a `mean_` figure.
RESERVED_KEYS = frozenset(
    ["agent", "faults", "games", "iteration", "repeat", "return", "reward", "seed", "steps"]
)


def check_summary(owner: Any, summary: Any, used_keys: Iterable[str] = ()) -> None:
    """`summary` is what `owner.summary` returned, and may be traced."""
    source, reserved = f"{type(owner).__name__}.summary", RESERVED_KEYS.union(used_keys)
    if not isinstance(summary, Mapping):
        raise InputError(f"{source} must return a dict, not a {type(summary).__name__}")
    for key, value in summary.items():
        if key == "faults" and not isinstance(owner, Env):
            continue
        if not isinstance(key, str) or key in reserved or key.endswith("_interval"):
            raise InputError(f"{source} has the key {key!r}, which is reserved: rename it")
        if not isinstance(value, jax.Array | np.ndarray | np.generic | int | float):
            raise InputError(f"{source}[{key!r}] must be a number, not a {type(value).__name__}")
        if np.shape(value):
            raise InputError(f"{source}[{key!r}] must be a scalar, not of shape {np.shape(value)}")
        if key == "overflow" and (dtype := jnp.result_type(value)) != jnp.bool_:
            raise InputError(
                f"{source}['overflow'] must be a bool that requests a replay with_more_room, "
                f"not {dtype}: rename it if it means something else"
            )


def enlarge_env(env: Env) -> Env:
    """The environment on which to replay an episode whose summary set `overflow`."""
    try:
        larger = env.with_more_room()
    except NotImplementedError:
        larger = env
    if larger is env:
        raise InputError(
            f"{type(env).__name__}.summary set 'overflow', which requests a replay with larger "
            "tables: define with_more_room to return them, or rename the key"
        )
    return larger
