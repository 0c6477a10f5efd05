"""Lengthening a model's arrays along their last axis."""

import functools
import tempfile

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_PIECE = 2**23  # elements


def roomier(size: int, needed: int) -> int:
    # Each size compiles anew, so small arrays take long strides.
    while size < needed:
        size *= 4 if size < 2**21 else 2
    return size


def padded(array: Array, length: int) -> Array:
    extra = length - array.shape[-1]
    return jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, extra)]) if extra else array


@functools.partial(jax.jit, donate_argnums=0)
def _with_piece(array: Array, piece: Array, start: Array) -> Array:
    return lax.dynamic_update_slice_in_dim(array, piece, start, axis=-1)


def regrown(array: Array, length: int) -> Array:
    """`padded`, but a large array is deleted: it waits on disk, so memory never holds both."""
    old = array.shape[-1]
    if length == old or old <= 4 * _PIECE or not isinstance(array, jax.Array):
        return padded(array, length)
    starts, shape, dtype, place = (
        range(0, old, _PIECE),
        array.shape[:-1],
        array.dtype,
        array.sharding,
    )
    with tempfile.TemporaryFile() as file:
        for start in starts:
            np.save(file, lax.dynamic_slice_in_dim(array, start, _PIECE, axis=-1))
        array.delete()
        file.seek(0)
        array = jnp.zeros((*shape, length), dtype, device=place)
        for start in starts:  # the last piece was moved back to fit
            array = _with_piece(array, np.load(file), min(start, old - _PIECE)).block_until_ready()
    return array
