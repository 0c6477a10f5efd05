"""Buffers with a row for each of L lanes and a column for each step."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxagents.kernels.flow import put
from jaxagents.kernels.tracing import MAX_THREADS, fuse_if_possible


def allocate_columns(column: Any, count: int) -> Any:
    """Zeros of shape [L, count, ...] for each [L, ...] array."""
    return jax.tree.map(lambda x: jnp.zeros((len(x), count, *x.shape[1:]), x.dtype), column)


def write_columns(columns: Any, indices: Any, column: Any) -> Any:
    """`columns[:, index] = column` for all arrays in one launch. `indices` is a pytree prefix."""

    def record_lane(indices: Any, rows: Any, row: Any) -> Any:
        return jax.tree.map(put, rows, jax.tree.broadcast(indices, rows), row)

    record = functools.partial(fuse_if_possible, record_lane, indices, threads=MAX_THREADS)
    return jax.vmap(record)(columns, column)
