"""Rock-paper-scissors against an opponent who repeats a winning rock."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxagents.envs.small.rules.basics import Cycle, below, cycle, look_up

WORDS = 1
ROCK, PAPER, SCISSORS = range(3)
_REWARDS = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]], np.float32)  # [action, opponent's move]


class RpsState(NamedTuple):
    last: Cycle

    @property
    def rock_is_next(self) -> Array:
        return (self.last.observation == ROCK) & (self.last.action == SCISSORS)


def start(words: Array) -> RpsState:
    return RpsState(cycle())


def play(state: RpsState, action: Array, words: Array) -> RpsState:
    move = jnp.where(state.rock_is_next, ROCK, below(3, words[0]))
    return RpsState(cycle(action, move, look_up(_REWARDS, action, move)))
