"""Kuhn poker, a hand a cycle, against an opponent who opens and plays a Nash strategy."""

import itertools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxagents.envs.small.rules.basics import Cycle, below, chance, cycle, look_up

WORDS = 3  # the next deal, its opening, and the call in this hand
PASS, BET = range(2)
JACK, QUEEN, KING = range(3)
HIGHEST_OBSERVATION = 8 + (1 << KING)

_DEALS = np.array(list(itertools.permutations((JACK, QUEEN, KING), 2)), np.int32).T
_OPENING_CHANCES = np.array([7 / 30, 0, 0.7], np.float32)  # by the opponent's card
_CALLING_CHANCES = np.array([0, 17 / 30, 1], np.float32)


class Hand(NamedTuple):
    card: Array  # int32
    opponent_card: Array  # int32
    opponent_bet: Array  # bool

    @property
    def observation(self) -> Array:
        return 8 * self.opponent_bet + (1 << self.card)


class KuhnState(NamedTuple):
    hand: Hand
    previous_hand: Hand  # the one that the last action settled
    last: Cycle


def start(words: Array) -> KuhnState:
    hand = _deal(words)
    return KuhnState(hand, hand, cycle(observation=hand.observation))


def play(state: KuhnState, action: Array, words: Array) -> KuhnState:
    hand, bets = state.hand, action == BET
    calls = hand.opponent_bet | chance(look_up(_CALLING_CHANCES, hand.opponent_card), words[2])
    showdown = jnp.where(hand.card > hand.opponent_card, 1, -1)
    after_bet = jnp.where(calls, 2 * showdown, 1)
    after_pass = jnp.where(hand.opponent_bet, -1, showdown)
    dealt = _deal(words)
    reward = jnp.where(bets, after_bet, after_pass)
    return KuhnState(dealt, hand, cycle(action, dealt.observation, reward))


def _deal(words: Array) -> Hand:
    deal = below(_DEALS.shape[1], words[0])
    card, opponent_card = (look_up(cards, deal) for cards in _DEALS)
    return Hand(card, opponent_card, chance(look_up(_OPENING_CHANCES, opponent_card), words[1]))
