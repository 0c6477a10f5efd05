"""Moving a body through tiles, one axis at a time.

These functions only read the map. They report what was hit, and callers apply the effects.
"""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array

from jaxagents.envs.mario.floats import cell, real
from jaxagents.envs.mario.grids import TileMap
from jaxagents.envs.mario.ids import TILE_SIZE, Tile, among
from jaxagents.kernels.flow import Flow

State = TypeVar("State")

STEP = 8  # pixels
# Drag keeps every speed under 12 px a tick sideways, and under 30 vertically.
MOST_SIDEWAYS_STEPS, MOST_VERTICAL_STEPS = 2, 4


class Box(NamedTuple):
    x: Array  # the middle of the feet
    y: Array
    half_width: Array
    height: Array


class Probe(NamedTuple):
    column: Array
    row: Array
    tile: Array  # empty in the body's own cell


def _probe(tile_map: TileMap, box: Box, x: Array, y: Array) -> Probe:
    column, row = cell(x), cell(y)
    own = (column == cell(box.x)) & (row == cell(box.y))
    return Probe(column, row, jnp.where(own, Tile.EMPTY, tile_map.tile(column, row)))


def _read_together(flow: Flow, probes: list[Probe]) -> list[Probe]:
    """The same probes, with their tiles fetched in one go that no later use repeats."""
    tiles = flow.materialize(
        any_of(probe.tile << 4 * number for number, probe in enumerate(probes))
    )
    return [probe._replace(tile=tiles >> 4 * number & 15) for number, probe in enumerate(probes)]


def sideways_probe(tile_map: TileMap, box: Box, step: Array, number: Array | int) -> Probe:
    """Probe 0, 1 or 2 of a sideways step: at the head, the waist or the feet."""
    edge = box.x + step + jnp.where(step > 0, box.half_width, -box.half_width)
    return _probe(tile_map, box, edge, box.y - box.height * real(2 - number) * 0.5)


def sideways_probes(
    flow: Flow, tile_map: TileMap, box: Box, step: Array
) -> tuple[list[Probe], list[Array]]:
    """The probes of a sideways step, and whether each is blocked."""
    probes = _read_together(
        flow, [sideways_probe(tile_map, box, step, number) for number in range(3)]
    )
    return probes, [among(probe.tile, Tile.SOLID) for probe in probes]


def vertical_probes(
    flow: Flow, tile_map: TileMap, box: Box, step: Array
) -> tuple[list[Probe], list[Array]]:
    """The probes of a step up or down, in order, and whether each is blocked.

    A step up has three. Its fourth repeats the third, so that both ways share one piece of code.
    """
    down = step > 0
    left, right, feet = box.x - box.half_width, box.x + box.half_width, box.y + step
    near = jnp.where(down, feet, feet - box.height)
    far = jnp.where(down, feet + 1, near)
    points = [
        (jnp.where(down, left, box.x), near),
        (jnp.where(down, right, left), near),
        (jnp.where(down, left, right), far),
        (right, far),
    ]
    probes = _read_together(flow, [_probe(tile_map, box, x, y) for x, y in points])
    return probes, [
        among(probe.tile, Tile.SOLID) | (falling & (probe.tile == Tile.PLATFORM))
        for probe, falling in zip(probes, (*[jnp.bool_(False)] * 2, down, down), strict=True)
    ]


def any_of(conditions: Iterable[Array]) -> Array:
    return functools.reduce(operator.or_, conditions)


def x_against_wall(box: Box, rightward: Array) -> Array:
    beyond = (box.x + box.half_width) * (1 / TILE_SIZE) + 1
    return jnp.where(
        rightward,
        real(beyond.astype(jnp.int32) * TILE_SIZE) - (box.half_width + 1),
        real(cell(box.x - box.half_width) * TILE_SIZE) + box.half_width,
    )


def row_below(y: Array) -> Array:
    return (y * (1 / TILE_SIZE) + 1).astype(jnp.int32)


def y_on_floor(y: Array) -> Array:
    return real(row_below(y) * TILE_SIZE - 1)


def y_under_ceiling(box: Box) -> Array:
    return real(cell(box.y - box.height) * TILE_SIZE) + box.height


def advance(
    flow: Flow,
    position: Array,
    distance: Array,
    test: Callable[[Array, Array, State], tuple[Array, State]],
    state: State,
    most_steps: int,
) -> tuple[Array, Array, State]:
    """Move in steps until `test(position, step, state)` reports a collision.

    Returns the position reached, the step that collided (or 0), and the test's last state.
    """

    def take_step(carry: tuple[Array, Array, Array, State]) -> tuple[Array, Array, Array, State]:
        position, remaining, _, state = carry
        step = jnp.clip(remaining, -STEP, STEP)
        hit, state = test(position, step, state)
        hit = flow.materialize(hit)
        moved = jnp.where(hit, position, position + step)
        return moved, jnp.where(hit, 0, remaining - step), jnp.where(hit, step, 0), state

    position, _, failed_step, state = flow.loop(
        lambda carry: carry[1] != 0, take_step, (position, distance, real(0), state), most_steps
    )
    return position, failed_step, state
