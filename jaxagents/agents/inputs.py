"""Observations in a form that a network learns well from, judged by their spec alone."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxagents.core.env import Spec

_MOST_ONE_HOT = 64  # values


def _is_spec(node: Any) -> bool:
    return isinstance(node, Spec)


def is_image(array: Any) -> bool:
    """For a `Spec` or an array."""
    return len(array.shape) == 3 and array.dtype == jnp.uint8


def is_all_floats(spec: Any) -> bool:
    return all(jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in jax.tree.leaves(spec, _is_spec))


def encoded(spec: Any, observation: Any) -> Any:
    """An observation of floats alone is ready as it is. In others each array is encoded."""
    if is_all_floats(spec):
        return observation
    return jax.tree.map(_encode, spec, observation, is_leaf=_is_spec)


def _encode(spec: Spec, values: Array) -> Array:
    span = spec.high - spec.low
    if jnp.issubdtype(spec.dtype, jnp.floating) or span >= 2**31 - 1:  # a measure, or a count
        return jnp.sign(values) * jnp.log1p(jnp.abs(values).astype(jnp.float32))
    if is_image(spec) and span == 255:
        return values / 127.5 - 1
    counted = values.astype(jnp.int32) - int(spec.low)
    if span <= 1:
        return counted.astype(jnp.float32)
    if span < _MOST_ONE_HOT:
        return jax.nn.one_hot(counted, int(span) + 1, dtype=jnp.float32)
    bits = np.arange(int(span).bit_length(), dtype=np.int32).reshape(*[1] * counted.ndim, -1)
    return (counted[..., None] >> bits & 1).astype(jnp.float32)
