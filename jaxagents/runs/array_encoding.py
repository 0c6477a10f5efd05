"""Encoding arrays for safetensors: any dtype, and without the unused part of a table."""

import math
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

Layout = dict[str, Any]  # `dtype`, `shape`, and the bits of the omitted elements as `fill`

_INDICES_SUFFIX = ":indices"
_MIN_SPARSE_BYTES = 4096
_SAMPLE_SIZE = 1024


def encode_arrays(
    arrays: Mapping[str, np.ndarray],
) -> tuple[dict[str, np.ndarray], dict[str, Layout]]:
    """The tensors to store, and the layout of each array that is not stored as it is."""
    tensors: dict[str, np.ndarray] = {}
    layouts: dict[str, Layout] = {}
    for name, array in arrays.items():
        words = array.reshape(-1).view(f"u{min(array.itemsize, 8)}")  # NaN and -0.0 keep their bits
        layout: Layout = {"dtype": array.dtype.name, "shape": array.shape}
        if sparse := _encode_sparse(words):
            layouts[name] = layout | {"fill": sparse[0]}
            tensors |= {name + suffix: tensor for suffix, tensor in sparse[1].items()}
        elif array.dtype.isbuiltin != 1 or array.itemsize > 8:  # float8, int4, complex128
            tensors[name], layouts[name] = words, layout
        else:
            tensors[name] = array
    return tensors, layouts


def _encode_sparse(words: np.ndarray) -> tuple[int, dict[str, np.ndarray]] | None:
    """The most common word, and the others as a prefix or with indices, if that saves a quarter."""
    if words.nbytes < _MIN_SPARSE_BYTES:
        return None
    sample = words[np.random.default_rng(0).integers(words.size, size=_SAMPLE_SIZE)]
    candidates, counts = np.unique(sample, return_counts=True)
    if counts.max() < _SAMPLE_SIZE // 5:
        return None
    fill = candidates[counts.argmax()]
    is_used = words != fill
    used_count = int(np.count_nonzero(is_used))
    prefix_length = words.size - int(is_used[::-1].argmax()) if used_count else 0
    index_dtype: np.dtype = np.min_scalar_type(words.size)
    indexed_bytes = used_count * (words.itemsize + index_dtype.itemsize)
    if min(indexed_bytes, prefix_length * words.itemsize) > 0.75 * words.nbytes:
        return None
    if prefix_length * words.itemsize <= indexed_bytes:
        return int(fill), {"": words[:prefix_length]}
    indices = np.flatnonzero(is_used)
    return int(fill), {"": words[indices], _INDICES_SUFFIX: indices.astype(index_dtype)}


def decode_arrays(
    tensors: Mapping[str, np.ndarray], layouts: Mapping[str, Layout]
) -> dict[str, np.ndarray]:
    arrays = dict(tensors)
    for name, layout in layouts.items():
        words, dtype = arrays[name], jnp.dtype(layout["dtype"])
        if "fill" in layout:
            size = math.prod(layout["shape"]) * dtype.itemsize // words.itemsize
            stored, words = words, np.zeros(size, words.dtype)  # untouched pages take no memory
            if layout["fill"]:
                words.fill(layout["fill"])
            words[arrays.pop(name + _INDICES_SUFFIX, slice(len(stored)))] = stored
        arrays[name] = words.view(dtype).reshape(layout["shape"])
    return arrays
