"""The sprite list: finding, changing, adding and dropping its rows."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxagents.envs.mario.floats import real
from jaxagents.envs.mario.ids import Kind, among
from jaxagents.envs.mario.state import SPRITE, Sprite, World
from jaxagents.kernels.flow import Flow, put, take


def new_sprite(kind: Array | int, x: Array, y: Array, **fields: Any) -> Sprite:
    winged = among(jnp.int32(kind), Kind.WINGED)
    return SPRITE.new(kind=kind, x=x, y=y, winged=winged, **{"home": -1} | fields)


def changed(sprite: Sprite, **fields: Any) -> Sprite:
    return SPRITE.new(**sprite._asdict() | fields)


def knocked_out(sprite: Sprite, vx: Array | int, vy: Array | int = -5) -> Sprite:
    return changed(sprite, dying=True, timer=100, vx=real(vx), vy=real(vy))


def get(world: World, index: Array) -> Sprite:
    return SPRITE.unpack(take(world.table, index))


def replace(world: World, index: Array, sprite: Sprite) -> World:
    return world._replace(table=put(world.table, index, SPRITE.pack(sprite)))


def find(flow: Flow, world: World, matches: Callable[[Sprite], Array], end: Array) -> Array:
    """The row of the first match in list order, from row `end - 1` on, or -1."""
    return flow.find(lambda row, _: matches(SPRITE.unpack(row)), world.table, end)


def for_each(
    flow: Flow,
    world: World,
    matches: Callable[[World, Sprite], Array],
    act: Callable[[World, Array], World],
    end: Array,
) -> World:
    """`act(world, row)` for each match in list order. Each test sees the earlier actions."""

    def search(world: World, end: Array) -> tuple[World, Array]:
        return world, find(flow, world, lambda sprite: matches(world, sprite), end)

    return flow.loop(
        lambda carry: carry[1] >= 0, lambda carry: search(act(*carry), carry[1]), search(world, end)
    )[0]


def change_listed(flow: Flow, world: World, change: Callable[[Sprite], Sprite]) -> World:
    def change_row(row: Array) -> tuple[Array, Array]:
        return SPRITE.pack(change(SPRITE.unpack(row))), jnp.bool_(False)

    return world._replace(table=flow.update(change_row, world.table, world.progress.listed)[0])


def add(flow: Flow, world: World, sprite: Sprite) -> World:
    """Create a sprite, behind those created earlier in this tick. A full table is flagged."""
    full = world.total == len(world.table)
    table = flow.insert_row(world.table, world.progress.listed, SPRITE.pack(sprite), world.total)
    world = world._replace(table=table, total=world.total + ~full)
    return world.with_progress(overflow=world.progress.overflow | full)
