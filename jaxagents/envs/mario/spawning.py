"""Sprites entering the game, from spawn points and cannons, and leaving it."""

import jax.numpy as jnp
from jax import Array, lax

from jaxagents.envs.mario import grids, sprites, table
from jaxagents.envs.mario.floats import cell, real
from jaxagents.envs.mario.ids import TILE_SIZE, Kind, Tile
from jaxagents.envs.mario.state import Sprite, World
from jaxagents.kernels.flow import Flow, Lane

SCREEN_WIDTH = 320
CANNON_PERIOD = 100  # ticks


def off_screen(sprite: Sprite, camera: Array, rows: Array) -> Array:
    x, lowest = sprite.x - camera, real(TILE_SIZE * rows + 64)
    return (x < -64) | (x > SCREEN_WIDTH + 64) | (sprite.y < -64) | (sprite.y > lowest)


def spawn(flow: Flow, world: World, spawns: Lane, camera: Array) -> World:
    """Create the sprites of columns that came into range and of the cannons whose turn it is.

    The new sprites have not made their first move yet.
    """
    progress = world.progress
    time = progress.world_time + 1
    first, last = cell(camera) - 1, cell(camera + SCREEN_WIDTH) + 1

    def columns(start: Array, end: Array) -> Array:
        """A mask whose bit i stands for column `first + i`."""
        return (1 << jnp.clip(end + 1 - first, 0, 30)) - 1 & -(1 << jnp.clip(start - first, 0, 30))

    in_range = columns(first, last)
    entered = in_range & columns(jnp.int32(0), progress.length - 1)
    entered &= ~columns(progress.first_active, progress.last_active)
    cannon = first + (time // 2 - first) % (CANNON_PERIOD // 2)
    firing = jnp.where(time % 2 == 0, in_range & columns(cannon, cannon), 0)

    def visit(carry: tuple[World, Array]) -> tuple[World, Array]:
        world, pending = carry
        bit = pending & -pending
        column = first + lax.population_count(bit - 1)
        points = jnp.where(
            entered & bit != 0, spawns.read(column - world.tile_map.origin, 1)[:, 0], 0
        )
        tiles = jnp.stack([world.tile_map.word(half, column) for half in (0, 1)])
        muzzles = jnp.where(firing & bit != 0, grids.cells_equal(tiles, Tile.MUZZLE), 0)
        return _spawn_in_column(flow, world, column, points, muzzles), pending ^ bit

    world = flow.loop(lambda carry: carry[1] != 0, visit, (world, entered | firing))[0]
    return world.with_progress(world_time=time, first_active=first, last_active=last)


def _spawn_in_column(
    flow: Flow, world: World, column: Array, points: Array, muzzles: Array
) -> World:
    """`points` is the column of the spawn map and `muzzles` has 1 where one fires; uint32[2]."""
    x, mario_x = real(column * TILE_SIZE + 8), world.mario.x
    side = jnp.where(x > mario_x + 16, -1, jnp.where(x < mario_x - 16, 1, 0))
    # In each cell, bit 0 is a spawn point and bit 1 a muzzle: from the low bits up is their order.
    sources = grids.cells_equal(points, Kind.NONE) ^ grids.LOW_BITS | muzzles * (side != 0) << 1

    def create(carry: tuple[World, Array, Array]) -> tuple[World, Array, Array]:
        world, upper, lower = carry
        in_upper = upper != 0
        word = jnp.where(in_upper, upper, lower)
        bit = lax.population_count(~word & (word - 1)).astype(jnp.int32)
        row, bullet = jnp.where(in_upper, 0, 8) + (bit >> 2), bit & 1 == 1
        kind = grids.cell_of(jnp.where(in_upper, points[0], points[1]), row)
        home = jnp.where(bullet, -1, 16 * column + row)
        sprite = table.new_sprite(
            jnp.where(bullet, Kind.BULLET, kind),
            x + real(8 * side * bullet),
            real(row * TILE_SIZE + 15),
            facing=jnp.where(side == 0, 1, side),
            home=home,
        )
        sprite = flow.when(
            sprite.kind == Kind.PIRANHA, lambda s: _in_pipe(flow, s, mario_x), sprite
        )
        absent = table.find(flow, world, lambda s: s.home == home, world.progress.listed) < 0
        world = flow.when(bullet | absent, lambda world: table.add(flow, world, sprite), world)
        return world, upper & (upper - 1), jnp.where(in_upper, lower, lower & (lower - 1))

    return flow.loop(
        lambda carry: carry[1] | carry[2] != 0, create, (world, sources[0], sources[1])
    )[0]


def _in_pipe(flow: Flow, piranha: Sprite, mario_x: Array) -> Sprite:
    head_start = 4
    return flow.loop(
        lambda carry: carry[1] < head_start,
        lambda carry: (sprites.move_piranha(mario_x, carry[0]), carry[1] + 1),
        (table.changed(piranha, x=piranha.x + 7, y=piranha.y + 8, vy=-8), jnp.int32(0)),
        at_most=head_start,
    )[0]


def end_tick(flow: Flow, world: World, spawns: Lane) -> tuple[World, Lane]:
    """List the new sprites and drop the removed. An enemy that died takes its spawn point along."""

    def next_removed(world: World, spawns: Lane, end: Array) -> tuple[World, Lane, Array]:
        return world, spawns, table.find(flow, world, lambda s: s.removed | s.off_screen, end)

    def remove(carry: tuple[World, Lane, Array]) -> tuple[World, Lane, Array]:
        world, spawns, index = carry
        sprite = table.get(world, index)
        column, row = (sprite.home >> 4) - world.tile_map.origin, sprite.home & 15
        erased = grids.row_mask(
            row, row + (sprite.dying & (column >= 0) & (column < spawns.shape[-1]))
        )
        column = jnp.maximum(column, 0)
        spawns = spawns.write(spawns.read(column, 1) & ~erased, column)
        rows = flow.delete_row(world.table, index, world.total)
        world = world._replace(table=rows, total=world.total - 1)
        return next_removed(world, spawns, index)

    world, spawns, _ = flow.loop(
        lambda carry: carry[2] >= 0, remove, next_removed(world, spawns, world.total)
    )
    return world.with_progress(listed=world.total), spawns
