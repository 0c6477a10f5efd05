"""TicTacToe against an opponent who moves second, at random.

A set of squares is a 9-bit mask, with square 0 (the top left) in bit 0.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxagents.envs.small.rules.basics import Cycle, any_bit, cycle, look_up

WORDS = 1
WIN, DRAW, PLAYING, LOSS, ILLEGAL = 2, 1, 0, -2, -3  # the rewards
LINES = np.array([0o007, 0o070, 0o700, 0o111, 0o222, 0o444, 0o421, 0o124], np.int32)

_FULL = 0o777
_MASKS = np.arange(_FULL + 1)[:, None]
_HAS_LINE = (_MASKS & LINES == LINES).any(axis=1)
_CODES = ((_MASKS >> np.arange(9) & 1) @ 4 ** np.arange(9)[::-1]).astype(np.int32)
HIGHEST_OBSERVATION = 2 * int(_CODES[_FULL])


class TicTacToeState(NamedTuple):
    """The board after the last cycle. If that ended the round, the next starts on an empty one."""

    crosses: Array  # int32: the agent's squares
    noughts: Array  # int32
    last: Cycle


def start(words: Array) -> TicTacToeState:
    return TicTacToeState(jnp.int32(0), jnp.int32(0), cycle())


def play(state: TicTacToeState, action: Array, words: Array) -> TicTacToeState:
    goes_on = state.last.reward == PLAYING
    crosses, noughts, square = goes_on * state.crosses, goes_on * state.noughts, 1 << action
    legal = (crosses | noughts) & square == 0
    crosses |= legal * square
    empty = _FULL ^ (crosses | noughts)
    reward = jnp.where(look_up(_HAS_LINE, crosses), WIN, jnp.where(empty == 0, DRAW, PLAYING))
    reward = jnp.where(legal, reward, ILLEGAL)

    noughts |= (reward == PLAYING) * (1 << any_bit(empty, words[0]))
    reward = jnp.where(look_up(_HAS_LINE, noughts), LOSS, reward)
    board = look_up(_CODES, crosses) + 2 * look_up(_CODES, noughts)
    return TicTacToeState(crosses, noughts, cycle(action, (reward == PLAYING) * board, reward))
