"""The game's vocabulary: tile and sprite ids, keys, modes and endings."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

TILE_SIZE = 16  # pixels
TICKS_PER_SECOND = 15
ROWS = 15  # of a generated level
MOST_ROWS = 16


class Tile:
    EMPTY, GROUND, FILL, STAIR, USED, BRICK, BRICK_COIN, BRICK_POWER = range(8)
    QUESTION_COIN, QUESTION_POWER, COIN, PIPE, MUZZLE, CANNON_BASE, PLATFORM, HILL = range(8, 16)

    BUMPABLE = (BRICK, BRICK_COIN, BRICK_POWER, QUESTION_COIN, QUESTION_POWER)
    SOLID = (GROUND, STAIR, USED, *BUMPABLE, PIPE, MUZZLE, CANNON_BASE)
    FLOORS = (*SOLID, PLATFORM)


class Scene:
    """What a tile looks like to an agent."""

    FREE, QUESTION, BRICK, COIN, PIPE, SOLID, PLATFORM = range(7)


class Kind:
    """Sprite kinds. A winged walker's kind is the wingless one's plus 1."""

    NONE, GOOMBA, WINGED_GOOMBA, RED_KOOPA, WINGED_RED_KOOPA, GREEN_KOOPA = range(6)
    WINGED_GREEN_KOOPA, BULLET, SPIKY, WINGED_SPIKY, PIRANHA, SHELL = range(6, 12)
    MUSHROOM, FLOWER, FIREBALL = range(12, 15)

    RED_KOOPAS = (RED_KOOPA, WINGED_RED_KOOPA)
    KOOPAS = (*RED_KOOPAS, GREEN_KOOPA, WINGED_GREEN_KOOPA)
    SPIKIES = (SPIKY, WINGED_SPIKY)
    WINGED = (WINGED_GOOMBA, WINGED_RED_KOOPA, WINGED_GREEN_KOOPA, WINGED_SPIKY)
    WALKERS = (GOOMBA, WINGED_GOOMBA, *KOOPAS, *SPIKIES)
    ENEMIES = (*WALKERS, PIRANHA)  # those that come from spawn points, and count as kills
    POWER_UPS = (MUSHROOM, FLOWER)


class Key:
    LEFT, RIGHT, DOWN, JUMP, SPEED = 1, 2, 4, 8, 16


class Mode:
    SMALL, LARGE, FIRE = range(3)


class Status:
    RUNNING, WON, DEAD, TIMEOUT = range(4)

    NAMES = ("running", "won", "dead", "timeout")


def among(value: Array, ids: Sequence[int]) -> Array:
    """Whether `value`, from 0 to 15, is one of `ids`."""
    return (sum(1 << id_ for id_ in ids) >> jnp.asarray(value, jnp.int32)) & 1 == 1
