"""Partly observable Pacman.

A set of cells is uint32[SET_WORDS], with cell `n` in bit `n % 32` of word `n // 32`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxagents.envs.small.rules.basics import Cycle, any_bit, cycle, look_up
from jaxagents.envs.small.rules.layout import DIRECTION_BITS, Layout

TUNNEL_ROW = 8
LAYOUT = Layout(
    """
    .................
    .##.###.#.###.##.
    o...............o
    .##.#.#####.#.##.
    ....#...#...#....
    ###.###.#.###.###
    ###.#.......#.###
    ###.#.#.GG#.#.###
    ....#.#.GG#.#....
    ###.#.#####.#.###
    ###.#.......#.###
    ###.#.#####.#.###
    ........P........
    .##.###.#.###.##.
    o.#...........#.o
    #.#.#.#####.#.#.#
    ....#...#...#....
    .######.#.######.
    .................
    """,
    tunnel=TUNNEL_ROW,
)
START, HOMES, PILLS = LAYOUT.marked("P")[0], LAYOUT.marked("G"), LAYOUT.marked("o")
MOVE_REWARD, WALL_REWARD, CAUGHT_REWARD, FOOD_REWARD, CLEARED_REWARD = -1, -10, -50, 10, 100
POWER_CYCLES = 15
CHASE_RADIUS, CHASE_TIMER, RESTING_TIMER = 5, 8, 3
SMELL_RADII = (2, 3, 4)
SET_WORDS = -(-len(LAYOUT.cells) // 32)
WORDS = SET_WORDS + len(HOMES)  # new food, then a move for each ghost
HIGHEST_OBSERVATION = 2**16 - 1


def _as_set(members: NDArray[np.bool_]) -> NDArray[np.uint32]:
    """bool[..., cells] to uint32[..., SET_WORDS]."""
    padded = np.zeros((*members.shape[:-1], 32 * SET_WORDS), bool)
    padded[..., LAYOUT.cells] = members
    return np.packbits(padded, axis=-1, bitorder="little").view("<u4")


def _ghost_choices() -> NDArray[np.uint8]:
    """[chasing, ghost's cell, Pacman's cell]: the directions allowed, with 0 in bit 0."""
    is_open = ~LAYOUT.blocked[:, :, None]
    after = np.where(is_open, _DISTANCES[LAYOUT.moves], np.inf)  # [ghost, direction, Pacman]
    allowed = np.broadcast_arrays(is_open, after == after.min(axis=1, keepdims=True))
    return np.packbits(allowed, axis=2, bitorder="little")[:, :, 0]


_DISTANCES, _SIGHT = LAYOUT.distances(), LAYOUT.lines_of_sight()
_GHOST_CHOICES = _ghost_choices()
_ALERTS = _DISTANCES <= CHASE_RADIUS
_GHOST_SENSORS = (DIRECTION_BITS @ _SIGHT).astype(np.uint8)  # [Pacman's cell, ghost's cell]
_SMELL = np.stack([_DISTANCES <= radius for radius in SMELL_RADII], axis=1)
_FOOD_SENSORS = _as_set(np.concatenate([_SMELL, _SIGHT], axis=1))  # [cell, 7, SET_WORDS]
_FOOD_SENSOR_BITS = 128 >> np.arange(7, dtype=np.int32)
_ONLY = _as_set(np.eye(len(LAYOUT.cells), dtype=bool))  # [cell, SET_WORDS]
_FOOD_CELLS = _as_set(np.isin(LAYOUT.cells, LAYOUT.marked(".")))


class World(NamedTuple):
    """All that a restart replaces."""

    cell: Array  # int32: Pacman's
    power: Array  # int32: the cycles for which he is safe
    food: Array  # a set of cells
    pills: Array  # bool[4]
    ghosts: Array  # int32[4]: their cells
    timers: Array  # int32[4]: a ghost chases while its timer is above RESTING_TIMER


class PacmanState(NamedTuple):
    world: World
    reached: Array  # int32: the cell in which the last move ended, before any restart
    last: Cycle


def start(words: Array) -> PacmanState:
    world = _new_world(words)
    return PacmanState(world, world.cell, cycle(observation=observe(world)))


def play(state: PacmanState, action: Array, words: Array) -> PacmanState:
    cell = look_up(LAYOUT.moves, state.world.cell, action)
    world, ran_into_ghost = _meet_ghosts(state.world._replace(cell=cell))
    world, ate = _eat(world)
    ate &= ~ran_into_ghost
    cleared = ate & ~world.food.any()
    world, overtaken = _meet_ghosts(_move_ghosts(world, words[SET_WORDS:]))
    caught = ran_into_ghost | overtaken & ~cleared
    world = world._replace(power=jnp.maximum(world.power - 1, 0))

    reward = jnp.where(cell == state.world.cell, WALL_REWARD, MOVE_REWARD)
    reward += FOOD_REWARD * ate + CLEARED_REWARD * cleared + CAUGHT_REWARD * caught
    restarts = caught | cleared
    world = jax.tree.map(lambda new, old: jnp.where(restarts, new, old), _new_world(words), world)
    return PacmanState(world, cell, cycle(action, observe(world), reward))


def observe(world: World) -> Array:
    """High bit first: 4 of walls, 4 of ghosts seen, 3 of food smelt, 4 of food seen, 1 of power."""
    ghosts = jnp.bitwise_or.reduce(look_up(_GHOST_SENSORS, world.cell, world.ghosts))
    sensed = (look_up(_FOOD_SENSORS, world.cell) & world.food[None]).any(axis=1)
    food = (sensed * _FOOD_SENSOR_BITS).sum(dtype=jnp.int32)
    walls = look_up(LAYOUT.walls, world.cell)
    return walls << 12 | ghosts.astype(jnp.int32) << 8 | food | (world.power > 0)


def has_food(world: World) -> Array:
    """bool[cells]."""
    return (world.food[None] & _ONLY).any(axis=1)


def _new_world(words: Array) -> World:
    return World(
        cell=jnp.int32(START),
        power=jnp.int32(0),
        food=words[:SET_WORDS] & _FOOD_CELLS,
        pills=jnp.ones(len(PILLS), bool),
        ghosts=jnp.asarray(HOMES),
        timers=jnp.zeros(len(HOMES), jnp.int32),
    )


def _meet_ghosts(world: World) -> tuple[World, Array]:
    """Send home the ghosts in Pacman's cell, and say if they caught him."""
    met = world.ghosts == world.cell
    world = world._replace(ghosts=jnp.where(met, HOMES, world.ghosts), timers=world.timers * ~met)
    return world, met.any() & (world.power == 0)


def _eat(world: World) -> tuple[World, Array]:
    """Empty Pacman's cell, and say if it held food."""
    crumb = world.food & look_up(_ONLY, world.cell)
    pill = world.pills & (world.cell == PILLS)
    power = jnp.where(pill.any(), POWER_CYCLES, world.power)
    world = world._replace(food=world.food ^ crumb, pills=world.pills ^ pill, power=power)
    return world, crumb.any()


def _move_ghosts(world: World, words: Array) -> World:
    alerted = (world.timers == 0) & look_up(_ALERTS, world.cell, world.ghosts)
    timers = jnp.where(alerted, CHASE_TIMER, world.timers)
    chasing = (timers > RESTING_TIMER).astype(jnp.int32)
    choices = look_up(_GHOST_CHOICES, chasing, world.ghosts, world.cell)
    ghosts = look_up(LAYOUT.moves, world.ghosts, any_bit(choices, words))
    return world._replace(ghosts=ghosts, timers=jnp.maximum(timers - 1, 0))
