"""A step's results in few arrays, since each that leaves a compiled call costs microseconds."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_WORD_TYPES = (np.float32, np.int32, np.uint8, np.bool_)


class Packing:
    """For pytrees like `shapes`, whose arrays each describe `games` games.

    Scalars share one array of words. For one game, everything else joins them there.
    """

    def __init__(self, shapes: Any, games: int) -> None:
        leaves, self._structure = jax.tree.flatten(shapes)
        self._games = games
        self._small = [leaf.size == games and leaf.dtype in _WORD_TYPES for leaf in leaves]
        self._places: list[Any] = []  # buffer, shape, dtype, offset, strides
        word, buffer, end = 0, 0, 4 * games * sum(self._small)
        for leaf, small in zip(leaves, self._small, strict=True):
            dtype = np.dtype(leaf.dtype)
            if small:
                self._places.append((0, leaf.shape, dtype, 4 * games * word, (4,) * leaf.ndim))
                word += 1
            elif games == 1:
                self._places.append((0, leaf.shape, dtype, end, None))
                end += leaf.size * dtype.itemsize
            else:
                buffer += 1
                self._places.append((buffer, leaf.shape, dtype, 0, None))

        if games == 1:
            _, sizes, dtypes, offsets, _ = zip(*self._places, strict=True)
            names, formats = (
                list(map(str, range(len(leaves)))),
                list(zip(dtypes, sizes, strict=True)),
            )
            self._record = np.dtype({"names": names, "formats": formats, "offsets": list(offsets)})

    def pack(self, tree: Any) -> list[Array]:
        pairs = list(zip(jax.tree.leaves(tree), self._small, strict=True))
        rows = [_as_words(leaf).reshape(self._games) for leaf, small in pairs if small]
        large = [leaf for leaf, small in pairs if not small]
        # Row after row: a stack would be many tasks at once, which XLA hands to other threads.
        words = jnp.zeros((len(rows), self._games), jnp.int32)
        for index, row in enumerate(rows):
            words = lax.dynamic_update_index_in_dim(words, row, index, 0)
        if self._games > 1:
            return [words, *large]
        return [jnp.concatenate([leaf.view(jnp.uint8).ravel() for leaf in (words, *large)])]

    def unpack(self, packed: list[Array]) -> Any:
        """For one game, the caller's own arrays and Python scalars. For more, read-only views."""
        if self._games == 1:  # as one record, which NumPy takes apart in a single call
            record = np.ndarray((), self._record, np.array(packed[0]))
            return jax.tree.unflatten(self._structure, record.item())
        # The offsets and strides assume C order, but an accelerator may choose another layout.
        buffers = [np.asarray(buffer, order="C") for buffer in packed]
        arrays = [
            np.ndarray(shape, dtype, buffers[buffer], offset, strides)
            for buffer, shape, dtype, offset, strides in self._places
        ]
        return jax.tree.unflatten(self._structure, arrays)


def _as_words(leaf: Array) -> Array:
    if leaf.dtype == jnp.float32:
        return lax.bitcast_convert_type(leaf, jnp.int32)
    return leaf.astype(jnp.int32)
