"""Reward per cycle, against the figures of docs/small-games.md."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxagents
from tests.envs.small import reference_tictactoe
from tests.envs.small.playing import LANES, NAMES, play, random_play

UP, RIGHT, DOWN, LEFT = range(4)
RANDOM = {
    "coin-flip": 0.5,
    "maze-1d": 0.25,
    "cheese-maze": -5.75,
    "tiger": -91 / 3,
    "extended-tiger": -67 / 6,
    "grid-4x4": 0.02051,
    "tictactoe": -0.7892,
    "biased-rps": 0,
    "kuhn-poker": -2 / 15,
    "pacman": -4.60,
}
BEST_TICTACTOE = 0.6289


def repeating(*actions):
    """Go through the actions, from the first again after each reward."""

    def policy(count, last):
        count = jnp.where(last.reward > 0, 0, count)
        return jnp.array(actions)[count % len(actions)], count + 1

    return policy


def find_cheese(memory, last):
    """Only walls 5 and 10 are ambiguous, and the last move settles them or shows a restart."""
    walls, heading = last.observation, jnp.where(last.reward == -1, last.action, UP)
    down = (walls == 8) | (walls == 5) & (heading == DOWN)
    left = (walls == 12) | (walls == 10) & (heading == LEFT)
    return jnp.select([down, left, walls >= 8], [DOWN, LEFT, RIGHT], UP), memory


def open_at_lead_of_two(lead, last):
    opened = (last.action == 1) | (last.action == 2)
    lead = jnp.where(opened, 0, lead + (last.observation == 1) - (last.observation == 2))
    return jnp.select([lead == 2, lead == -2], [2, 1], 0), lead


def stand_before_opening(lead, last):
    action, lead = open_at_lead_of_two(lead, last)
    return jnp.where((action > 0) & (last.action != 3), 3, action), lead


def bait_rock(memory, last):
    return jnp.where(last.reward == -1, 1, 2), memory


def bet_on_kings(memory, last):
    return last.observation >> 2 & 1, memory


def solved_tictactoe(memory, last):
    best = reference_tictactoe.best_moves(BEST_TICTACTOE)
    assert best[reference_tictactoe.EMPTY][0] == pytest.approx(0, abs=2e-4)
    squares = np.zeros(4**9, np.int32)
    for board, (_, square) in best.items():
        squares[reference_tictactoe.code(board)] = square
    return jnp.asarray(squares)[last.observation], memory


OPTIMAL = {
    "coin-flip": (0.7, repeating(1)),
    "maze-1d": (0.5, repeating(1, 1, 0)),
    "cheese-maze": (67 / 43, find_cheese),
    "tiger": (595 / 549, open_at_lead_of_two),
    "extended-tiger": (1668 / 349, stand_before_opening),
    "grid-4x4": (15 / 62, repeating(DOWN, RIGHT)),
    "tictactoe": (BEST_TICTACTOE, solved_tictactoe),
    "biased-rps": (0.25, bait_rock),
    "kuhn-poker": (1 / 18, bet_on_kings),
}


def assert_mean_reward(states, expected):
    means = states.last.reward[:, 1:].mean(axis=1, dtype=np.float64)
    assert means.mean() == pytest.approx(expected, abs=3.5 * means.std(ddof=1) / LANES**0.5)


@pytest.mark.parametrize("name", NAMES)
def test_random_play(name):
    assert_mean_reward(random_play(name), RANDOM[name])


@pytest.mark.parametrize("name", OPTIMAL)
def test_optimal_play(name):
    reward, policy = OPTIMAL[name]
    assert_mean_reward(play(jaxagents.make(name), policy), reward)
