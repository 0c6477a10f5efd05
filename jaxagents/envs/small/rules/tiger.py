"""Tiger, and Extended Tiger, in which the agent listens seated and opens a door standing."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxagents.envs.small.rules.basics import Cycle, chance, cycle

WORDS = 1
LISTEN, OPEN_1, OPEN_2, STAND = range(4)
TIGER_REWARD, GOLD_REWARD, EXTENDED_GOLD_REWARD = -100, 10, 30
EFFORT_REWARD, MISTAKE_REWARD = -1, -10


class TigerState(NamedTuple):
    door: Array  # int32: the tiger's, 1 or 2
    previous_door: Array  # int32: the tiger's when the last action was taken
    standing: Array  # bool; always true in plain Tiger
    last: Cycle


def start(words: Array, standing: bool) -> TigerState:
    door = _new_door(words[0])
    return TigerState(door, door, jnp.bool_(standing), cycle())


def play(state: TigerState, action: Array, words: Array, accuracy: float) -> TigerState:
    listens = action == LISTEN
    reward = jnp.where(listens, EFFORT_REWARD, _behind(action, state, GOLD_REWARD))
    last = cycle(action, listens * _heard(state, words[0], accuracy), reward)
    door = jnp.where(listens, state.door, _new_door(words[0]))
    return TigerState(door, state.door, state.standing, last)


def play_extended(state: TigerState, action: Array, words: Array, accuracy: float) -> TigerState:
    listens = ~state.standing & (action == LISTEN)
    rises = ~state.standing & (action == STAND)
    opens = state.standing & ((action == OPEN_1) | (action == OPEN_2))
    reward = jnp.where(listens | rises, EFFORT_REWARD, MISTAKE_REWARD)
    reward = jnp.where(opens, _behind(action, state, EXTENDED_GOLD_REWARD), reward)
    last = cycle(action, listens * _heard(state, words[0], accuracy), reward)
    door = jnp.where(opens, _new_door(words[0]), state.door)
    return TigerState(door, state.door, state.standing ^ (rises | opens), last)


def _new_door(word: Array) -> Array:
    return 1 + (word & 1).astype(jnp.int32)


def _heard(state: TigerState, word: Array, accuracy: float) -> Array:
    return jnp.where(chance(accuracy, word), state.door, 3 - state.door)


def _behind(door: Array, state: TigerState, gold: int) -> Array:
    return jnp.where(door == state.door, TIGER_REWARD, gold)
