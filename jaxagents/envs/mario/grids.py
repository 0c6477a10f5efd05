"""Level maps packed at four bits a cell.

A map is uint32[2, columns]: the first word of a column holds rows 0 to 7, from its low bits up, and
the second rows 8 to 15.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxagents.envs.mario.ids import MOST_ROWS, Tile
from jaxagents.kernels.flow import Lane

LOW_BITS = np.uint32(0x11111111)  # the lowest bit of every cell of a word


def unpack(words: Array, count: int = MOST_ROWS) -> Array:
    """uint32[..., 2, columns] to uint8[..., count, columns]."""
    rows = np.arange(count)
    shifts = (rows % 8 * 4).astype(np.uint32)[:, None]
    return (words[..., rows // 8, :] >> shifts & 15).astype(jnp.uint8)


def pack(cells: np.ndarray) -> np.ndarray:
    """uint8[rows, columns] to uint32[2, columns], on the host."""
    padded = np.zeros((MOST_ROWS, cells.shape[1]), np.uint32)
    padded[: len(cells)] = cells
    shifts = np.arange(0, 32, 4, dtype=np.uint32)[:, None]
    return (padded.reshape(2, 8, -1) << shifts).sum(axis=1, dtype=np.uint32)


def row_mask(top: Array | int, bottom: Array | int) -> Array:
    """uint32[2, 1], with all four bits set in rows `top` to `bottom - 1`."""

    def above(row: Array | int) -> Array:
        count = jnp.clip(row - np.array([[0], [8]], np.int32), 0, 8).astype(jnp.uint32)
        return (jnp.uint32(1) << 4 * count) - 1  # XLA shifts by 32 to zero

    return above(bottom) & ~above(top)


def cells_equal(words: Array, value: int) -> Array:
    """The words with 1 in each cell that holds `value`, and 0 in the others."""
    differs = words ^ (LOW_BITS * np.uint32(value))
    return ~(differs | differs >> 1 | differs >> 2 | differs >> 3) & LOW_BITS


def overwrite(words: Array, mask: Array, value: Array | int) -> Array:
    """The words with `value` in every cell that `mask` covers."""
    return words & ~mask | mask & (LOW_BITS * jnp.asarray(value, jnp.uint32))


def cell_of(word: Array, row: Array) -> Array:
    """The value at `row`, given the word of the column that holds it."""
    return (word >> ((row & 7) * 4).astype(jnp.uint32) & 15).astype(jnp.int32)


def map_cells(words: Array, table: Sequence[int]) -> Array:
    """The words with `table[value]` in place of each cell's value."""
    masks = [(words >> bit & LOW_BITS) * 15 for bit in range(4)]

    def choose(values: Sequence[int]) -> Any:
        """By the highest bit that tells these values apart, then by the lower ones."""
        if len(set(values)) == 1:
            return LOW_BITS * np.uint32(values[0])
        half = len(values) // 2
        low, high = choose(values[:half]), choose(values[half:])
        return low ^ (low ^ high) & masks[half.bit_length() - 1]

    return choose(table)


class TileMap(NamedTuple):
    """A game's tiles during a tick."""

    words: Lane  # uint32[2, columns]
    origin: Array  # the level's column at words[:, 0]
    length: Array  # of the level
    rows: Array

    def word(self, half: Array | int, column: Array) -> Array:
        index = lax.clamp(np.int32(0), column, self.length - 1) - self.origin
        return self.words.read_block(half, index, (1, 1)).reshape(())

    @jax.jit
    def tile(self, column: Array, row: Array) -> Array:
        """Above the map is empty; otherwise the nearest cell of the map answers."""
        nearest = lax.clamp(np.int32(0), row, self.rows - 1)
        return jnp.where(row < 0, Tile.EMPTY, cell_of(self.word(nearest >> 3, column), nearest))

    def write(self, column: Array, row: Array, tile: Array | int) -> "TileMap":
        """Writes outside the map are dropped."""
        index, half = column - self.origin, row >> 3
        inside = (index >= 0) & (index < self.words.shape[-1]) & (column < self.length)
        inside &= (row >= 0) & (row < self.rows)
        mask = (jnp.uint32(15) << ((row & 7) * 4).astype(jnp.uint32)) * inside
        word = overwrite(self.words.read_block(half, index, (1, 1)), mask, tile)
        return self._replace(words=self.words.write(word, index, half))
