"""Guessing a biased coin."""

from typing import NamedTuple

from jax import Array

from jaxagents.envs.small.rules.basics import Cycle, chance, cycle

WORDS = 1


class CoinState(NamedTuple):
    last: Cycle


def start(words: Array) -> CoinState:
    return CoinState(cycle())


def play(state: CoinState, action: Array, words: Array, bias: float) -> CoinState:
    coin = chance(bias, words[0])
    return CoinState(cycle(action, coin, action == coin))
