"""Starting a game, and one tick of it."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxagents.core.checks import check_range
from jaxagents.envs.mario import attacks, blocks, player, spawning, sprites, table, touches
from jaxagents.envs.mario.floats import real
from jaxagents.envs.mario.grids import TileMap
from jaxagents.envs.mario.ids import TICKS_PER_SECOND, TILE_SIZE, Mode, Status
from jaxagents.envs.mario.level import Level
from jaxagents.envs.mario.state import (
    MARIO,
    PROGRESS,
    SPRITE,
    SPRITE_WORDS,
    Game,
    Sprite,
    World,
    pack_header,
    unpack_header,
)
from jaxagents.kernels.flow import Flow, Lane, select
from jaxagents.kernels.tracing import lanewise_with_flow

DEFAULT_MAX_SPRITES = 40
MOST_SPRITES = 1024
LONGEST_TIME_LIMIT = 100_000  # seconds
_WAIT = -1  # in place of a key mask


def start(
    level: Level,
    time_limit: ArrayLike = 200,
    mode: ArrayLike = Mode.FIRE,
    max_sprites: int = DEFAULT_MAX_SPRITES,
) -> Game:
    """A game after its reset tick. `time_limit` is in game seconds; `max_sprites` is static."""
    check_range("time_limit", time_limit, 1, LONGEST_TIME_LIMIT)
    check_range("mode", mode, Mode.SMALL, Mode.FIRE)
    check_range("max_sprites", max_sprites, 1, MOST_SPRITES)
    return _get_start_kernel(max_sprites)(level, jnp.int32(time_limit), jnp.int32(mode))


@functools.cache
def _get_start_kernel(max_sprites: int) -> Callable[[Level, Array, Array], Game]:
    @lanewise_with_flow
    def start_game(flow: Flow, level: Level, time_limit: Array, mode: Array) -> Game:
        progress = PROGRESS.new(
            clock=TICKS_PER_SECOND * time_limit,
            last_active=-1,
            length=level.length,
            exit_column=level.exit_column,
            rows=level.rows,
            overflow=level.length > level.tiles.shape[-1],
        )
        mario = MARIO.new(x=level.start[0], y=level.start[1], facing=1, mode=mode)
        rows = jnp.zeros(max_sprites * SPRITE_WORDS, jnp.int32)
        game = Game(pack_header(mario, progress), rows, level.tiles, level.spawns, level.max_rows)
        return _run_phases(flow, _play_first, _open_maps(flow, game), jnp.int32(0), jnp.int32(0))

    return start_game


@jax.jit
def tick(game: Game, keys: ArrayLike, unless: ArrayLike = False, origin: ArrayLike = 0) -> Game:
    """Advance by one tick with the `Key` mask held.

    A finished game is returned unchanged, and so is any game where `unless` holds. Under `vmap`
    that is far cheaper than selecting between two games afterwards.

    A search may cut a game's maps down to the columns that matter; `origin` is then the first.
    """
    return _tick(
        game, jnp.where(unless, _WAIT, jnp.asarray(keys, jnp.int32) & 31), jnp.int32(origin)
    )


@lanewise_with_flow
def _tick(flow: Flow, game: Game, keys: Array, origin: Array) -> Game:
    return flow.when(
        (game.progress.status == Status.RUNNING) & (keys != _WAIT),
        lambda game: _run_phases(flow, _play, game, keys, origin),
        _open_maps(flow, game),
    )


def _open_maps(flow: Flow, game: Game) -> Any:
    return game.replace(tiles=flow.open(game.tiles), spawns=flow.open(game.spawns))


def _run_phases(
    flow: Flow, phases: Callable[..., World], game: Any, keys: Array, origin: Array
) -> Game:
    """Unpack a game whose maps are `Lane`s, run a tick's phases on it, and pack it."""
    mario, progress = unpack_header(game.header)
    rightmost = real(progress.length * TILE_SIZE - spawning.SCREEN_WIDTH)
    camera = jnp.maximum(jnp.minimum(mario.x - spawning.SCREEN_WIDTH // 2, rightmost), 0)
    tile_map = TileMap(game.tiles, origin, progress.length, progress.rows)
    world = World(mario, progress, game.table.reshape(-1, SPRITE_WORDS), progress.listed, tile_map)
    world = phases(flow, world.with_progress(clock=progress.clock - 1), game.spawns, camera, keys)
    world, spawns = spawning.end_tick(flow, world, game.spawns)
    header = pack_header(world.mario, world.progress)
    return game.replace(
        header=header, table=world.table.reshape(-1), tiles=world.tile_map.words, spawns=spawns
    )


def _play(flow: Flow, world: World, spawns: Lane, camera: Array, keys: Array) -> World:
    in_time = world.progress.clock > 0
    thawed = in_time & ~world.progress.frozen

    def mark_off_screen(sprite: Sprite) -> Sprite:
        return table.changed(
            sprite, off_screen=spawning.off_screen(sprite, camera, world.tile_map.rows)
        )

    def move_others(world: World) -> World:
        return _move_sprites(flow, spawning.spawn(flow, world, spawns, camera))

    def collide(world: World) -> World:
        return attacks.attack_all(flow, touches.touch_all(flow, world))

    world = table.change_listed(flow, world, mark_off_screen)
    world = flow.when(thawed, move_others, world)
    world = flow.when(in_time, lambda world: player.move(flow, world, keys), world)
    world = flow.when(thawed, collide, world)
    return select(in_time, world, _run_out_of_time(world))


def _play_first(flow: Flow, world: World, spawns: Lane, camera: Array, keys: Array) -> World:
    """What `_play` comes to when no sprite is listed and Mario is at rest. It compiles sooner."""
    world = spawning.spawn(flow, world, spawns, camera)
    return player.finish(_move_until_bump(flow, world, world.total)[0])


def _move_until_bump(flow: Flow, world: World, end: Array) -> tuple[World, Array]:
    """Move rows `end - 1` down. Also returns the row of a shell that bumped a block, or -1."""

    def move(row: Array) -> tuple[Array, Array]:
        row = sprites.move(flow, world.tile_map, world.mario.x, SPRITE.unpack(row))
        return row, SPRITE.unpack(row).bumping

    rows, bumper = flow.update(move, world.table, end)
    return world._replace(table=rows), bumper


def _move_sprites(flow: Flow, world: World) -> World:
    """Move the sprites just spawned, then the listed. A shell that bumps a block interrupts."""

    def move_some(carry: tuple[World, Array]) -> tuple[World, Array]:
        world, bumper = _move_until_bump(flow, *carry)
        world = flow.when(
            bumper >= 0,
            lambda world: blocks.bump_with_shell(flow, world, table.get(world, bumper)),
            world,
        )
        return world, bumper + 1

    return flow.loop(lambda carry: carry[1] > 0, move_some, (world, world.total))[0]


def _run_out_of_time(world: World) -> World:
    mario, vy = world.mario, world.mario.vy + 2
    world = world.with_mario(x=mario.x + mario.vx, y=mario.y + vy, vy=vy)
    return world.with_progress(status=Status.TIMEOUT)
