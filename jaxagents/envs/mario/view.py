"""What an agent sees of a game."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxagents.envs.mario import grids
from jaxagents.envs.mario.floats import cell
from jaxagents.envs.mario.ids import Scene
from jaxagents.envs.mario.state import SPRITE, SPRITE_WORDS, Game, Sprite, unpack_header
from jaxagents.kernels.batching import materialize_value
from jaxagents.kernels.flow import Flow
from jaxagents.kernels.tracing import lanewise, lanewise_with_flow

GRID_SIZE = 22
CENTRE = 11  # Mario's row and column in the grids

_SEEN_AS = (  # by tile id
    *(Scene.FREE, *[Scene.SOLID] * 4, *[Scene.BRICK] * 3),
    *(*[Scene.QUESTION] * 2, Scene.COIN, *[Scene.PIPE] * 3, Scene.PLATFORM, Scene.FREE),
)


class View(NamedTuple):
    scene: Array  # uint8[22, 22], `Scene` values by [row, column]
    sprites: Array  # uint8[22, 22], `Kind` values
    x: Array
    y: Array
    vx: Array
    vy: Array
    mode: Array
    on_ground: Array
    may_jump: Array
    carrying: Array
    coins: Array
    kills: Array
    mushrooms: Array
    flowers: Array
    clock: Array
    status: Array
    overflow: Array


class Region(NamedTuple):
    """A part of the 22 x 22 grids."""

    top: int = 0
    left: int = 0
    rows: int = GRID_SIZE
    columns: int = GRID_SIZE


WHOLE_GRID = Region()


@functools.partial(jax.jit, static_argnames="region")
def observe(game: Game, region: Region = WHOLE_GRID) -> View:
    """The competition's observation. With a `region`, only that part of the grids is computed."""
    return View(
        _get_scene_kernel(region)(game.header, game.tiles),
        _get_sprite_kernel(region)(game.header, game.table),
        *_read_scalars(game.header),
    )


@lanewise
def _read_scalars(header: Array) -> list[Array]:
    """In one kernel: XLA would launch one for each."""
    mario, progress = unpack_header(header)
    fields = mario._asdict() | progress._asdict()
    return [fields[name] for name in View._fields[2:]]


def _get_corner(header: Array, region: Region) -> tuple[Array, Array]:
    """The level's row and column at the region's first cell."""
    mario = unpack_header(header)[0]
    return cell(mario.y) - CENTRE + region.top, cell(mario.x) - CENTRE + region.left


def locate_sprite(header: Array, region: Region, sprite: Sprite) -> Array:
    """The row-major index of the region's cell that shows the sprite, or else the region's size."""
    top, left = _get_corner(header, region)
    row, column = (sprite.shown & 31) - top, (sprite.shown >> 5) - left
    # The original leaves the first row and column of the whole grid empty.
    inside = (row >= (region.top == 0)) & (column >= (region.left == 0))
    inside &= (row < region.rows) & (column < region.columns) & (sprite.shown >= 0)
    return jnp.where(inside, row * region.columns + column, region.rows * region.columns)


@functools.cache
def _get_scene_kernel(region: Region) -> Callable[[Array, Array], Array]:
    @lanewise(threads=8)
    def paint_scene(header: Array, tiles: Array) -> Array:
        top, left = _get_corner(header, region)
        halves, offsets = (
            lax.broadcasted_iota(jnp.int32, (2, region.columns), axis) for axis in (0, 1)
        )
        words = tiles.at[halves, left + offsets].get(
            mode="fill", fill_value=0, wrap_negative_indices=False
        )
        seen = materialize_value(grids.map_cells(words, _SEEN_AS))
        upper, lower = (jnp.broadcast_to(half, region[2:]) for half in (seen[:1], seen[1:]))
        shifts = 4 * (top + lax.broadcasted_iota(jnp.int32, region[2:], 0)).astype(jnp.uint32)
        # A shift by 32 or more leaves 0, so a row reads one word at most, and none outside the map.
        return ((upper >> shifts | lower >> shifts - 32) & 15).astype(jnp.uint8)

    return paint_scene


@functools.cache
def _get_sprite_kernel(region: Region) -> Callable[[Array, Array], Array]:
    @lanewise_with_flow(threads=8)
    def paint_sprites(flow: Flow, header: Array, table: Array) -> Array:
        def mark(words: Array) -> tuple[Array, Array]:
            sprite = SPRITE.unpack(words)
            return locate_sprite(header, region, sprite), sprite.kind

        rows, listed = table.reshape(-1, SPRITE_WORDS), unpack_header(header)[1].listed
        return flow.paint(mark, rows, listed, region.rows * region.columns).reshape(region[2:])

    return paint_sprites
