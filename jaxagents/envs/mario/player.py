"""Mario's own move."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxagents.envs.mario import blocks, physics, sprites, table
from jaxagents.envs.mario.blocks import Purse
from jaxagents.envs.mario.floats import damp, real, rounded
from jaxagents.envs.mario.ids import TILE_SIZE, Key, Kind, Mode, Status, Tile
from jaxagents.envs.mario.physics import Box, Probe
from jaxagents.envs.mario.state import Mario, Sprite, World
from jaxagents.kernels.flow import Flow, select

HALF_WIDTH = 4
JUMP_SPEED = np.float32(-1.9)  # per tick left on the jump timer


def move(flow: Flow, world: World, keys: Array) -> World:
    left, right, down, jump, speed = (
        keys & key != 0 for key in (Key.LEFT, Key.RIGHT, Key.DOWN, Key.JUMP, Key.SPEED)
    )
    mario = flow.materialize(_jump(flow.materialize(_look(world.mario, down)), jump))
    mario = flow.materialize(_run(mario, left, right, speed))
    world = world._replace(mario=mario)
    world = flow.when(
        (mario.mode == Mode.FIRE) & speed & ~mario.speed_held, lambda w: _throw(flow, w), world
    )
    world = world.with_mario(
        speed_held=speed,
        may_jump=(mario.on_ground | mario.sliding) & ~jump,
        vx=jnp.where(jnp.abs(mario.vx) < 0.5, 0, mario.vx),
        vy=jnp.where(mario.sliding, mario.vy * 0.5, mario.vy),
        on_ground=False,
    )
    world = _move_sideways(flow, world)
    world = finish(move_vertically(flow, world, world.mario.vy))
    return flow.when(mario.carrying, lambda world: _carry(flow, world), world)


def _look(mario: Mario, down: Array) -> Mario:
    return mario._replace(
        invulnerable=jnp.maximum(mario.invulnerable - 1, 0),
        was_on_ground=mario.on_ground,
        ducking=jnp.where(mario.on_ground, down & (mario.mode != Mode.SMALL), mario.ducking),
        facing=jnp.where(mario.vx > 2, 1, jnp.where(mario.vx < -2, -1, mario.facing)),
    )


def _jump(mario: Mario, held: Array) -> Mario:
    timer, airborne = mario.jump_timer, {"on_ground": False, "sliding": False}
    kick = real(-6 * mario.facing)
    cases: list[tuple[Array, dict[str, Any]]] = [  # the first that applies
        (
            ~held & ~((timer < 0) & ~mario.on_ground & ~mario.sliding),
            {"jump_timer": 0},
        ),
        (timer < 0, {"vx": mario.wall_jump_speed, "vy": real(2 * timer), "jump_timer": timer + 1}),
        (mario.on_ground & mario.may_jump, {"jump_timer": 7, "vy": 7 * JUMP_SPEED, **airborne}),
        (
            mario.sliding & mario.may_jump,
            {"wall_jump_speed": kick, "vx": kick, "vy": real(-12), "jump_timer": -6}
            | {"facing": -mario.facing, **airborne},
        ),
        (timer > 0, {"vy": rounded(real(timer) * JUMP_SPEED), "jump_timer": timer - 1}),
    ]
    fields = mario._asdict()
    result = dict(fields)
    for applies, changes in reversed(cases):
        result = select(applies, fields | changes, result)
    return Mario(**result)


def _run(mario: Mario, left: Array, right: Array, speed: Array) -> Mario:
    push = real(jnp.where(speed, 1.2, 0.6))
    for held, way in ((left, -1), (right, 1)):
        steered = mario._replace(
            sliding=mario.sliding & (mario.facing == way),
            vx=mario.vx + way * push,
            facing=jnp.where(mario.jump_timer >= 0, way, mario.facing),
        )
        mario = select(held & ~mario.ducking, steered, mario)
    clinging = (left | right) & ~mario.ducking & ~mario.on_ground & (mario.vy >= 0)
    return mario._replace(sliding=mario.sliding & clinging)


def _throw(flow: Flow, world: World) -> World:
    def counted(sprite: Sprite) -> Array:
        return (sprite.kind == Kind.FIREBALL) & ~sprite.off_screen

    def throw(world: World) -> World:
        mario = world.mario
        x, y = mario.x + real(6 * mario.facing), mario.y - 20
        fireball = table.new_sprite(Kind.FIREBALL, x, y, vy=4, facing=mario.facing)
        return table.add(
            flow, world, sprites.walk(flow, world.tile_map, sprites.mark_shown(fireball))
        )

    first = table.find(flow, world, counted, world.progress.listed)
    return flow.when(table.find(flow, world, counted, first) < 0, throw, world)


def _box(mario: Mario) -> Box:
    return Box(mario.x, mario.y, real(HALF_WIDTH), mario.height)


def _move_sideways(flow: Flow, world: World) -> World:
    mario, box = world.mario, _box(world.mario)
    State = tuple[Purse, Array]

    def test(x: Array, step: Array, state: State) -> tuple[Array, State]:
        purse = state[0]

        def collect(purse: Purse) -> Purse:
            for probe in physics.sideways_probes(flow, purse[0], box._replace(x=x), step)[0]:
                purse = blocks.collect(purse, probe.column, probe.row, probe.tile == Tile.COIN)
            return purse

        probes, blocked = physics.sideways_probes(flow, purse[0], box._replace(x=x), step)
        purse = flow.when(_any_coin(probes), collect, purse)
        return physics.any_of(blocked), (purse, blocked[0] & blocked[1] & blocked[2])

    state = ((world.tile_map, world.progress.coins), mario.sliding)
    x, failed_step, ((tile_map, coins), sliding) = physics.advance(
        flow, mario.x, mario.vx, test, state, physics.MOST_SIDEWAYS_STEPS
    )
    hit = failed_step != 0
    x = jnp.where(hit, physics.x_against_wall(box._replace(x=x), failed_step > 0), x)
    world = world._replace(tile_map=tile_map).with_progress(coins=coins)
    return world.with_mario(x=x, vx=jnp.where(hit, 0, mario.vx), sliding=sliding)


def move_vertically(flow: Flow, world: World, distance: Array) -> World:
    mario, box = world.mario, _box(world.mario)

    def test(y: Array, step: Array, purse: Purse) -> tuple[Array, Purse]:
        def collect(purse: Purse) -> Purse:
            probes, blocked = physics.vertical_probes(flow, purse[0], box._replace(y=y), step)
            stopped = [jnp.bool_(False), blocked[0], blocked[0] | blocked[1]]
            stopped.append(stopped[2] | blocked[2] | (step < 0))
            for probe, unreached in zip(probes, stopped, strict=True):
                found = (probe.tile == Tile.COIN) & ~unreached
                purse = blocks.collect(purse, probe.column, probe.row, found)
            return purse

        probes, blocked = physics.vertical_probes(flow, purse[0], box._replace(y=y), step)
        return physics.any_of(blocked), flow.when(_any_coin(probes), collect, purse)

    purse = (world.tile_map, world.progress.coins)
    y, failed_step, (tile_map, coins) = physics.advance(
        flow, mario.y, distance, test, purse, physics.MOST_VERTICAL_STEPS
    )
    landed, box = failed_step > 0, box._replace(y=y)

    def hit_ceiling(world: World) -> World:
        probes, blocked = physics.vertical_probes(flow, world.tile_map, box, failed_step)
        hit = select(blocked[0], probes[0], select(blocked[1], probes[1], probes[2]))
        world = world.with_mario(y=physics.y_under_ceiling(box), vy=0, jump_timer=0)
        return blocks.bump(flow, world, hit, can_break=mario.mode != Mode.SMALL)

    world = world._replace(tile_map=tile_map).with_progress(coins=coins)
    world = world.with_mario(
        y=jnp.where(landed, physics.y_on_floor(y - 1), y), on_ground=mario.on_ground | landed
    )
    return flow.when(failed_step < 0, hit_ceiling, world)


def _any_coin(probes: list[Probe]) -> Array:
    return physics.any_of(probe.tile == Tile.COIN for probe in probes)


def finish(world: World) -> World:
    """The level's edges, then drag and gravity."""
    mario, exit_x = world.mario, real(world.progress.exit_column * TILE_SIZE)
    fell, won = mario.y > real(TILE_SIZE * (world.progress.rows + 1)), mario.x > exit_x
    status = jnp.where(won, Status.WON, jnp.where(fell, Status.DEAD, Status.RUNNING))
    vy = damp(mario.vy, 0.85)
    return world.with_progress(status=status, frozen=fell | won).with_mario(
        x=jnp.clip(mario.x, 0, exit_x),
        vx=jnp.where(mario.x < 0, 0, rounded(mario.vx * 0.89)),
        vy=jnp.where(mario.on_ground, vy, vy + 3),
    )


def _carry(flow: Flow, world: World) -> World:
    mario = world.mario
    ahead, keeps = real(8 * mario.facing), mario.speed_held

    def follow(sprite: Sprite) -> Sprite:
        held = table.changed(sprite, x=mario.x + ahead, y=mario.y - 2)
        let_go = table.changed(
            held, x=held.x + ahead, facing=mario.facing, carried=False, held=False
        )
        return select(sprite.held, select(keeps, held, let_go), sprite)

    return table.change_listed(flow, world, follow).with_mario(carrying=keeps)
