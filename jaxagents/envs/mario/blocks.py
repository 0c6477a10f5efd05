"""What tiles do when they are touched: coins, and blocks that are bumped."""

import jax.numpy as jnp
from jax import Array

from jaxagents.envs.mario import physics, sprites, table
from jaxagents.envs.mario.floats import cell, real
from jaxagents.envs.mario.grids import TileMap
from jaxagents.envs.mario.ids import TILE_SIZE, Kind, Mode, Tile, among
from jaxagents.envs.mario.physics import Probe
from jaxagents.envs.mario.state import Sprite, World
from jaxagents.kernels.flow import Flow, select

Purse = tuple[TileMap, Array]  # the map, and the coins taken so far


def collect(purse: Purse, column: Array, row: Array, reached: Array | bool = True) -> Purse:
    tile_map, coins = purse
    found = reached & (tile_map.tile(column, row) == Tile.COIN)
    return tile_map.write(column, jnp.where(found, row, -1), Tile.EMPTY), coins + found


def bump(flow: Flow, world: World, hit: Probe, can_break: Array | bool) -> World:
    """Bump the tile that a probe found, if it is one that reacts."""
    column, row, tile = hit.column, hit.row, hit.tile

    def jolt(sprite: Sprite) -> Sprite:
        left, away = real(column * TILE_SIZE), -world.mario.facing
        above = (
            (sprite.x + sprite.half_width > left)
            & (sprite.x - sprite.half_width < left + TILE_SIZE)
            & (cell(sprite.y - 1) == row - 1)
        )
        falls = above & among(sprite.kind, Kind.ENEMIES) & ~sprite.dying
        hops = above & among(sprite.kind, (Kind.SHELL, Kind.MUSHROOM))
        sprite = select(hops, table.changed(sprite, facing=away, vy=-10), sprite)
        return select(falls, table.knocked_out(sprite, 2 * away), sprite)

    def release_power_up(world: World) -> World:
        kind = jnp.where(world.mario.mode == Mode.SMALL, Kind.MUSHROOM, Kind.FLOWER)
        x, y = column * TILE_SIZE + 8, row * TILE_SIZE + 8
        power_up = sprites.mark_shown(table.new_sprite(kind, x, y, facing=1))
        return table.add(flow, world, sprites.rise(power_up))

    def react(world: World) -> World:
        tile_map, coins = collect((world.tile_map, world.progress.coins), column, row - 1)
        left = jnp.where(tile == Tile.BRICK, jnp.where(can_break, Tile.EMPTY, tile), Tile.USED)
        world = table.change_listed(
            flow, world._replace(tile_map=tile_map.write(column, row, left)), jolt
        )
        world = world.with_progress(
            coins=coins + among(tile, (Tile.BRICK_COIN, Tile.QUESTION_COIN))
        )
        return flow.when(
            among(tile, (Tile.BRICK_POWER, Tile.QUESTION_POWER)), release_power_up, world
        )

    return flow.when(among(tile, Tile.BUMPABLE), react, world)


def bump_with_shell(flow: Flow, world: World, shell: Sprite) -> World:
    """The bumps of a `bumping` shell, whose `vx` is the step that collided."""

    def bump_next(carry: tuple[World, Array]) -> tuple[World, Array]:
        world, number = carry
        hit = physics.sideways_probe(world.tile_map, sprites.box_of(shell), shell.vx, number)
        return bump(flow, world, hit, can_break=True), number + 1

    return flow.loop(lambda carry: carry[1] < 3, bump_next, (world, jnp.int32(0)))[0]
