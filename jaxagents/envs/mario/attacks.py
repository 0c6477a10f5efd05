"""Shells and fireballs hitting other sprites."""

import jax.numpy as jnp
from jax import Array

from jaxagents.envs.mario import table
from jaxagents.envs.mario.ids import Kind, among
from jaxagents.envs.mario.state import SPRITE, Sprite, World
from jaxagents.kernels.flow import Flow, select

_TARGETS = (*Kind.ENEMIES, Kind.BULLET, Kind.SHELL)


def attack_all(flow: Flow, world: World) -> World:
    """Listed shells attack, then listed fireballs, then a fireball thrown in this tick.

    The original also lets a fireball thrown while the world was frozen attack once more, first of
    all. It heads the list and attacks first anyway, so that changes nothing.
    """
    listed = world.progress.listed

    def next_attack(world: World, turn: Array, end: Array) -> tuple[World, Array, Array]:
        def is_attacker(row: Array, index: Array) -> Array:
            sprite = SPRITE.unpack(row)
            return _armed(sprite) & (
                turn == (sprite.kind == Kind.FIREBALL) * (1 + (index >= listed))
            )

        return world, turn, flow.find(is_attacker, world.table, end)

    def act(carry: tuple[World, Array, Array]) -> tuple[World, Array, Array]:
        world, turn, row = carry
        world = flow.when(row >= 0, lambda world: _attack(flow, world, row), world)
        return next_attack(world, turn + (row < 0), jnp.where(row < 0, world.total, row))

    def take_turns(world: World) -> World:
        start = (world, jnp.int32(-1), jnp.int32(-1))
        return flow.loop(lambda carry: (carry[1] < 2) | (carry[2] >= 0), act, start)[0]

    return flow.when(table.find(flow, world, _armed, world.total) >= 0, take_turns, world)


def _armed(sprite: Sprite) -> Array:
    return sprite.attacks & ~sprite.dying & ~sprite.spent


def _attack(flow: Flow, world: World, row: Array) -> World:
    def next_target(world: World, end: Array) -> tuple[World, Array]:
        attacker = table.get(world, row)

        def is_hit(words: Array, index: Array) -> Array:
            target = SPRITE.unpack(words)
            dx, dy = attacker.x - target.x, attacker.y - target.y
            near = (jnp.abs(dx) < 16) & (-target.height < dy) & (dy < attacker.height)
            return near & (index != row) & among(target.kind, _TARGETS) & ~target.dying

        return world, flow.find(is_hit, world.table, jnp.where(_armed(attacker), end, 0))

    return flow.loop(
        lambda carry: carry[1] >= 0,
        lambda carry: next_target(_hit(flow, carry[0], row, carry[1]), carry[1]),
        next_target(world, world.progress.listed),
    )[0]


def _hit(flow: Flow, world: World, attacker_row: Array, target_row: Array) -> World:
    attacker, target = flow.materialize(
        (table.get(world, attacker_row), table.get(world, target_row))
    )
    fireball = attacker.kind == Kind.FIREBALL
    shell, bullet = target.kind == Kind.SHELL, target.kind == Kind.BULLET
    immune = fireball & (among(target.kind, Kind.SPIKIES) | bullet | (shell & (target.facing != 0)))
    clash = ~fireball & shell
    used_up = attacker.held & ~shell

    struck = select(
        bullet, table.knocked_out(target, 0, 1), table.knocked_out(target, 2 * attacker.facing)
    )
    struck = select(immune, target, select(clash, _destroyed(target), struck))
    after = select(clash | used_up, _destroyed(attacker), table.changed(attacker, spent=fireball))
    world = table.replace(table.replace(world, target_row, struck), attacker_row, after)
    kills = world.progress.kills + (among(target.kind, Kind.ENEMIES) & ~immune) + used_up
    lost = attacker.held | (clash & target.held)
    return world.with_progress(kills=kills).with_mario(carrying=world.mario.carrying & ~lost)


def _destroyed(shell: Sprite) -> Sprite:
    return table.changed(table.knocked_out(shell, -2 * shell.facing), carried=False, held=False)
