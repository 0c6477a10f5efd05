"""Scatters that give the same result on every run, and that a GPU need not serialise for it."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxagents.kernels import devices
from jaxagents.kernels.flow import take
from jaxagents.kernels.tracing import lanewise

_CHUNK_LENGTH = 64  # updates that one thread sums


def pad_scatter_arguments(
    indices: Array, updates: Array, dropped_index: int
) -> tuple[Array, Array]:
    """With at least two indices. For just one, XLA copies the whole array."""
    if indices.size > 1:
        return indices, updates
    padding = jnp.full_like(indices, dropped_index)
    return jnp.concatenate([indices, padding]), jnp.concatenate([updates] * 2)


def set_rows(array: Array, indices: Array, rows: Array) -> Array:
    """`array.at[indices].set(rows)`. Indices in range must differ; the others are dropped."""
    return array.at[indices].set(rows, mode="drop", unique_indices=True)


def add_reproducibly(array: Array, indices: Array, updates: Array) -> Array:
    """`array.at[indices].add(updates)` for vectors. An index of `len(array)` is dropped.

    A GPU's own scatter adds in the order that its threads arrive, which changes the rounding.
    """
    indices, updates = pad_scatter_arguments(indices, updates, len(array))
    if devices.get_platform() == "gpu":
        return add_in_sorted_order(array, indices, updates)
    return array.at[indices].add(updates, mode="drop")


def add_in_sorted_order(array: Array, indices: Array, updates: Array) -> Array:
    """Sums runs of equal indices in a tree of chunks, so that no scatter repeats an index."""
    indices, updates = lax.sort_key_val(indices, updates)
    while True:
        padding = (0, -len(indices) % _CHUNK_LENGTH)
        indices = jnp.pad(indices, padding, constant_values=len(array)).reshape(-1, _CHUNK_LENGTH)
        updates = jnp.pad(updates, padding).reshape(indices.shape)
        sum_runs = jax.vmap(_sum_runs, (0, 0, None, None))
        ends, sums, indices, updates = sum_runs(indices, updates, len(array), len(indices) == 1)
        array = array.at[ends].add(sums, mode="drop", unique_indices=True)
        if len(indices) == 1:
            return array


@lanewise
def _sum_runs(
    indices: Array, updates: Array, dropped_index: Array, is_only: Array
) -> tuple[Array, ...]:
    """A scatter's arguments for the runs that end inside a chunk, and its last run's index and sum.

    That run may go on in the next chunk, so it is left to the next level, unless there is none.
    """

    def add(total: Array, position: Array) -> tuple[Array, Any]:
        index, total = take(indices, position), total + take(updates, position)
        is_end = index != take(indices, position + 1)  # the read is clamped, so never for the last
        is_closed = is_end | is_only & (position == len(indices) - 1)
        return jnp.where(is_end, 0, total), (jnp.where(is_closed, index, dropped_index), total)

    total, scatter = lax.scan(add, jnp.zeros_like(updates[0]), jnp.arange(len(indices)))
    return *scatter, indices[-1], total
