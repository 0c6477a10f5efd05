"""Levels, and the competition's generator of them."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array, lax
from jax.typing import ArrayLike

from jaxagents.core.checks import InputError, check_range, check_seed
from jaxagents.envs.mario import grids, java_random
from jaxagents.envs.mario.ids import ROWS, Tile
from jaxagents.envs.mario.java_random import Random
from jaxagents.envs.mario.state import Game
from jaxagents.envs.mario.zones import Builder, Canvas
from jaxagents.kernels.batching import materialize_value
from jaxagents.kernels.flow import Flow, Lane
from jaxagents.kernels.tracing import lanewise_with_flow

SHORTEST, LONGEST = 50, 65_536  # columns
HARDEST = 1000
GENERATED_START = (32.0, 0.0)
_FINAL_STRETCH = 64  # no zone starts in the last so many columns
_LONGEST_CEILING_RUN = 8


class Level(struct.PyTreeNode):
    tiles: Array  # uint32[2, max_length], packed as in `grids`; empty from `length` on
    spawns: Array  # likewise, the sprite kind of each spawn point
    length: Array
    exit_column: Array
    rows: Array
    start: Array  # float32[2]: Mario's x and y
    max_rows: int = struct.field(pytree_node=False, default=ROWS)


def level_grids(level: Level | Game) -> tuple[Array, Array]:
    """The tile ids and spawn kinds, each uint8[rows, max_length]. Takes a `Game` too."""
    return grids.unpack(level.tiles, level.max_rows), grids.unpack(level.spawns, level.max_rows)


def generate_level(
    seed: ArrayLike,
    difficulty: ArrayLike,
    level_type: ArrayLike,
    length: ArrayLike,
    max_length: int | None = None,
) -> Level:
    """The original's level. Types are 0 overground, 1 underground and 2 castle.

    Only `max_length` is static; without it, `length` must be concrete.
    """
    check_seed("seed", seed)
    check_range("difficulty", difficulty, 0, HARDEST)
    check_range("level_type", level_type, 0, 2)
    if max_length is None:
        if isinstance(length, jax.core.Tracer):
            raise InputError("a traced length needs max_length, the width of the arrays")
        check_range("length", length, SHORTEST, LONGEST)
        max_length = int(length)  # type: ignore[arg-type]
    check_range("max_length", max_length, SHORTEST, LONGEST)
    check_range("length", length, SHORTEST, max_length)
    settings = (
        jnp.asarray(value).astype(jnp.int32) for value in (seed, difficulty, level_type, length)
    )
    return _get_level_kernel(max_length)(*settings)


@functools.cache
def _get_level_kernel(max_length: int) -> Callable[..., Level]:
    @lanewise_with_flow(threads=8)
    def build_level(
        flow: Flow, seed: Array, difficulty: Array, level_type: Array, length: Array
    ) -> Level:
        tiles, spawns, depths, built, floor = _draw_layout(
            Builder(flow, difficulty), seed, level_type, jnp.minimum(length, max_length), max_length
        )
        column, overground = lax.iota(jnp.int32, max_length), level_type == 0
        ground = grids.row_mask(floor, ROWS) * (column >= built)[None]
        ground |= grids.row_mask(0, depths[None, :max_length].astype(jnp.int32))
        ground |= grids.row_mask(0, ROWS) * ((column == 0) & ~overground)[None]
        tiles = materialize_value(grids.overwrite(tiles, ground, Tile.GROUND))
        tiles = _hollow(tiles, column == length - 1, overground) * (column < length)[None]
        start = jnp.array(GENERATED_START, jnp.float32)
        return Level(tiles, spawns, length, built + 8, jnp.int32(ROWS), start)

    return build_level


def _draw_layout(
    builder: Builder, seed: Array, level_type: Array, length: Array, max_length: int
) -> tuple[Array, ...]:
    """Every random choice: the zones' two maps, the ceiling's depths, the last floor's corner."""
    flow = builder.flow
    Zones = tuple[Random, Lane, Lane, Array]

    def append(zones: Zones, canvas: Canvas, width: Array) -> Zones:
        _, tiles, spawns, built = zones
        tiles, spawns = tiles.write(canvas.tiles, built), spawns.write(canvas.spawns, built)
        return canvas.random, tiles, spawns, built + width

    def add_zone(zones: Zones) -> Zones:
        return append(zones, *builder.any_zone(Canvas.blank(zones[0]), level_type == 0))

    def add_ceiling(carry: tuple[Random, Lane, Array]) -> tuple[Random, Lane, Array]:
        random, depths, column = carry
        random, depth = java_random.draw(flow, random, 4)
        random, run = java_random.draw(flow, random, 4)
        depths = depths.write(jnp.full(_LONGEST_CEILING_RUN, depth + 1, jnp.uint8), column)
        return random, depths, column + run + 5

    random, blank = java_random.seeded(seed), flow.open(jnp.zeros((2, max_length), jnp.uint32))
    zones = append((random, blank, blank, jnp.int32(0)), *builder.opening(Canvas.blank(random)))
    random, tiles, spawns, built = flow.loop(
        lambda zones: zones[3] < length - _FINAL_STRETCH, add_zone, zones
    )
    canvas, floor = builder.floor(Canvas.blank(random), 0)
    depths = flow.open(jnp.zeros(max_length + _LONGEST_CEILING_RUN, jnp.uint8))
    depths = flow.loop(
        lambda carry: (carry[2] < length) & (level_type != 0),
        add_ceiling,
        (canvas.random, depths, jnp.int32(5)),
    )[1]
    return tiles.array, spawns.array, depths.array, built, floor


def _hollow(tiles: Array, is_last_column: Array, overground: Array) -> Array:
    """Turn buried ground into fill, by which of its corners only ground touches."""
    ground = upper, lower = grids.cells_equal(tiles, Tile.GROUND)
    bottom_row = np.uint32(1 << 4 * (ROWS - 1 - 8))
    above = jnp.stack([upper << 4 | upper & 1, lower << 4 | upper >> 28])
    below = jnp.stack([upper >> 4 | lower << 28, lower >> 4 | lower & bottom_row])

    def corners(pairs: Array) -> tuple[Array, Array]:
        padded = jnp.pad(pairs, ((0, 0), (1, 1)), constant_values=grids.LOW_BITS)
        return pairs & padded[:, :-2], pairs & jnp.where(is_last_column, pairs, padded[:, 2:])

    top_left, top_right = corners(ground & above)
    bottom_left, bottom_right = corners(ground & below)
    count = top_left + top_right + bottom_left + bottom_right
    diagonal = grids.cells_equal(count, 2) & ~(top_left ^ bottom_right)
    buried = grids.cells_equal(count, 0) | grids.cells_equal(count, 3)
    buried |= (grids.cells_equal(count, 4) | diagonal) * overground
    return grids.overwrite(tiles, (ground & buried) * 15, Tile.FILL)
