"""What happens when a sprite touches Mario."""

import jax.numpy as jnp
from jax import Array

from jaxagents.envs.mario import player, sprites, table
from jaxagents.envs.mario.floats import real
from jaxagents.envs.mario.ids import Kind, Mode, Status, among
from jaxagents.envs.mario.state import Sprite, World
from jaxagents.kernels.flow import Flow, select


def touch_all(flow: Flow, world: World) -> World:
    return table.for_each(
        flow, world, _touches, lambda world, row: _touch(flow, world, row), world.progress.listed
    )


def _touches(world: World, sprite: Sprite) -> Array:
    dx, dy = world.mario.x - sprite.x, world.mario.y - sprite.y
    reach = jnp.where(
        among(sprite.kind, Kind.WALKERS), 12, jnp.where(sprite.kind == Kind.PIRANHA, 8, 16)
    )
    tangible = ~sprite.dying & ~sprite.carried & (sprite.kind != Kind.FIREBALL)
    return (
        tangible & (jnp.abs(dx) < real(reach)) & (-sprite.height < dy) & (dy < world.mario.height)
    )


def _touch(flow: Flow, world: World, row: Array) -> World:
    mario, frozen, sprite = (
        world.mario,
        world.progress.frozen,
        flow.materialize(table.get(world, row)),
    )
    stomp = (mario.vy > 0) & (mario.y <= sprite.y) & ~(mario.on_ground & mario.was_on_ground)
    power_up = among(sprite.kind, Kind.POWER_UPS)
    still_shell = (sprite.kind == Kind.SHELL) & (sprite.facing == 0)
    harmful = ~power_up & ~still_shell
    stomped = harmful & stomp & ~among(sprite.kind, (*Kind.SPIKIES, Kind.PIRANHA))
    picks_up = still_shell & mario.speed_held & ~(stomp & frozen)
    kicks = still_shell & ~picks_up

    world = flow.when(
        (stomped | (kicks & stomp)) & ~frozen, lambda world: _bounce(flow, world, sprite), world
    )
    world = select(harmful & ~stomped & ~frozen & (mario.invulnerable == 0), _hurt(world), world)
    world = select(power_up & ~frozen, _consume(world, sprite.kind), world)
    world = flow.when(
        picks_up & mario.carrying,
        lambda world: table.change_listed(flow, world, lambda s: table.changed(s, held=False)),
        world,
    )
    world = world.with_mario(
        carrying=mario.carrying | picks_up,
        invulnerable=jnp.where(kicks & ~stomp, 1, world.mario.invulnerable),
    )

    sprite = flow.materialize(
        table.get(world, row)
    )  # the bounce may have bumped the block under it
    flattened = stomped & among(sprite.kind, Kind.WALKERS) & ~sprite.winged
    after = table.changed(
        sprite,
        removed=sprite.removed | power_up,
        carried=picks_up,
        held=picks_up,
        facing=jnp.where(still_shell, mario.facing, sprite.facing),
    )
    world = table.replace(world, row, select(stomped, _stomped(sprite), after))
    world = world.with_progress(kills=world.progress.kills + flattened)

    def leave_shell(world: World) -> World:
        shell = sprites.mark_shown(table.new_sprite(Kind.SHELL, sprite.x, sprite.y, vy=-5))
        return table.add(flow, world, sprites.walk(flow, world.tile_map, shell))

    return flow.when(flattened & among(sprite.kind, Kind.KOOPAS), leave_shell, world)


def _stomped(sprite: Sprite) -> Sprite:
    walker = select(
        sprite.winged,
        table.changed(sprite, winged=False, vy=0),
        table.changed(sprite, dying=True, flattened=True, timer=10),
    )
    other = select(sprite.kind == Kind.BULLET, table.knocked_out(sprite, 0, 1), walker)
    return select(sprite.kind == Kind.SHELL, table.changed(sprite, vx=0, facing=0), other)


def _bounce(flow: Flow, world: World, sprite: Sprite) -> World:
    world = player.move_vertically(flow, world, sprite.y - sprite.height * 0.5 - world.mario.y)
    return world.with_mario(
        jump_timer=8, vy=8 * player.JUMP_SPEED, on_ground=False, sliding=False, invulnerable=1
    )


def _hurt(world: World) -> World:
    dies = world.mario.mode == Mode.SMALL
    status = jnp.where(dies, Status.DEAD, world.progress.status)
    world = world.with_mario(mode=world.mario.mode - ~dies, invulnerable=32)
    return world.with_progress(status=status, frozen=True)


def _consume(world: World, kind: Array) -> World:
    mushroom, progress = kind == Kind.MUSHROOM, world.progress
    gives = jnp.where(mushroom, Mode.LARGE, Mode.FIRE)
    grows = world.mario.mode < gives
    return world.with_mario(mode=jnp.maximum(world.mario.mode, gives)).with_progress(
        mushrooms=progress.mushrooms + mushroom,
        flowers=progress.flowers + ~mushroom,
        coins=progress.coins + ~grows,
        frozen=grows,
    )
