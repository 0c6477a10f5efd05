"""Every transition of long random games, against the rules in plain Python."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxagents
from jaxagents import Spec
from jaxagents.core.settings import SettingError
from tests.envs.small import reference_tictactoe
from tests.envs.small.playing import (
    NAMES,
    assert_share,
    assert_uniform,
    distinct,
    pick,
    play,
    random_play,
    transitions,
)

SPACES = {  # actions, observation bits, rewards
    "coin-flip": (2, 1, (0, 1)),
    "maze-1d": (2, 0, (0, 1)),
    "cheese-maze": (4, 4, (-10, 10)),
    "tiger": (3, 2, (-100, 10)),
    "extended-tiger": (4, 2, (-100, 30)),
    "grid-4x4": (4, 0, (0, 1)),
    "tictactoe": (9, 18, (-3, 2)),
    "biased-rps": (3, 2, (-1, 1)),
    "kuhn-poker": (2, 4, (-2, 2)),
    "pacman": (4, 16, (-60, 109)),
}
WAYS = [(-1, 0), (0, 1), (1, 0), (0, -1)]
CHEESE_CELLS = [(r, c) for r in range(3) for c in range(5) if r == 0 or c % 2 == 0]


@pytest.mark.parametrize("name", NAMES)
def test_spaces(name):
    env, last = jaxagents.make(name), random_play(name).last
    high = env.observation_spec.high
    assert (env.num_actions, high.bit_length(), env.reward_range) == SPACES[name]
    assert env.observation_spec == Spec((), jnp.int32, 0, high)
    assert 0 <= last.observation.min() <= last.observation.max() <= high
    assert env.reward_range[0] == last.reward.min() < last.reward.max() <= env.reward_range[1]
    assert not last.reward[:, 0].any()


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_types_never_change(name, x64):
    def types(tree):
        return [(leaf.shape, leaf.dtype, leaf.weak_type) for leaf in jax.tree.leaves(tree)]

    env, key = jaxagents.make(name), jax.random.key(0)
    first = jax.eval_shape(env.reset, key)
    with jax.enable_x64(x64):
        assert types(jax.eval_shape(env.reset, key)) == types(first)
        for action in (1, np.int32(1)):
            assert types(jax.eval_shape(env.step, first[0], action, key)) == types(first)


def test_a_step_reports_the_cycle_and_never_ends():
    env, key = jaxagents.make("tiger", accuracy=1, episode_steps=1), jax.random.key(0)
    state, _ = env.reset(key)
    for _ in range(3):
        state, step = env.step(state, 0, key)
        assert (step.observation, step.reward, step.done) == (state.door, -1, False)


@pytest.mark.parametrize("probability", [0, 0.2, 1])
def test_probabilities_are_settings(probability):
    coins = play(jaxagents.make("coin-flip", bias=probability)).last.observation[:, 1:]
    assert_share(coins == 1, probability)
    tigers = play(jaxagents.make("tiger", accuracy=probability))
    assert_share((tigers.last.observation == tigers.door)[tigers.last.action == 0], probability)
    with pytest.raises(SettingError, match="accuracy"):
        jaxagents.make("tiger", accuracy=probability + 1.5)


def test_coin_flip():
    _, (last,) = transitions(random_play("coin-flip"))
    assert distinct(*last) == {(0, 0, 1), (0, 1, 0), (1, 0, 0), (1, 1, 1)}
    assert_share(last.observation == 1, 0.7)


@pytest.mark.parametrize(
    ("name", "cells", "goal", "ways", "rewards", "observations"),
    [
        ("maze-1d", [(0, c) for c in range(4)], (0, 2), WAYS[::-2], (0, 0, 1), [0] * 4),
        ("grid-4x4", list(np.ndindex(4, 4)), (3, 3), WAYS, (0, 0, 1), [0] * 16),
        (
            "cheese-maze",
            CHEESE_CELLS,
            (2, 2),
            WAYS,
            (-10, -1, 10),
            [9, 10, 8, 10, 12, 5, 5, 5, 7, 7, 7],
        ),
    ],
)
def test_mazes(name, cells, goal, ways, rewards, observations):
    wall_reward, move_reward, prize = rewards
    starts = [number for number, cell in enumerate(cells) if cell != goal]
    expected = set()
    for start, (action, way) in itertools.product(starts, enumerate(ways)):
        ahead = tuple(np.add(cells[start], way))
        if ahead == goal:
            expected |= {(start, action, prize, restart) for restart in starts}
        elif ahead in cells:
            expected.add((start, action, move_reward, cells.index(ahead)))
        else:
            expected.add((start, action, wall_reward, start))

    states = random_play(name)
    before, after = transitions(states)
    assert distinct(before.cell, after.last.action, after.last.reward, after.cell) == expected
    assert_uniform(after.cell[after.last.reward == prize], starts)
    np.testing.assert_array_equal(states.last.observation, np.take(observations, states.cell))


def tiger_outcomes(door, standing, action, extended):
    """The possible (observation, reward, door, standing) after an action."""
    if action == 0 and not (extended and standing):
        return [(heard, -1, door, standing) for heard in (1, 2)]
    if action == 3 and not standing:
        return [(0, -1, door, True)]
    if action in (1, 2) and standing:
        reward = -100 if action == door else 30 if extended else 10
        return [(0, reward, new_door, not extended) for new_door in (1, 2)]
    return [(0, -10, door, standing)]


@pytest.mark.parametrize("extended", [False, True])
def test_tigers(extended):
    states = random_play("extended-tiger" if extended else "tiger")
    before, after = transitions(states)
    cases = itertools.product((1, 2), {True, not extended}, range(3 + extended))
    expected = {(*case, *outcome) for case in cases for outcome in tiger_outcomes(*case, extended)}
    assert (
        distinct(before.door, before.standing, *after.last, after.door, after.standing) == expected
    )
    assert (states.standing[:, 0] != extended).all()
    assert_share((after.last.observation == before.door)[after.last.observation > 0], 0.85)
    assert_uniform(after.door[after.last.reward == -100], (1, 2))


def test_tictactoe():
    before, after = transitions(random_play("tictactoe"))
    for code, action, seen, reward in distinct(before.last.observation, *after.last):
        board = tuple(int(mark) for mark in np.base_repr(code, 4).zfill(9))
        outcomes = reference_tictactoe.outcomes(board, action)
        assert (reward, seen) in [(pay, reference_tictactoe.code(b)) for pay, b in outcomes]
    centre_first = (before.last.observation == 0) & (after.last.action == 4)
    replies = [4**4 + 2 * 4**place for place in range(9) if place != 4]
    assert_uniform(after.last.observation[centre_first], replies)


def test_biased_rps():
    (before,), (after,) = transitions(random_play("biased-rps"))
    wins = {(0, 2), (1, 0), (2, 1)}
    expected = {(a, b, ((a, b) in wins) - ((b, a) in wins)) for a, b in np.ndindex(3, 3)}
    assert distinct(*after) == expected
    won_with_rock = (before.observation == 0) & (before.reward == -1)
    assert_uniform(after.observation[won_with_rock], [0])
    assert_uniform(after.observation[~won_with_rock], range(3))


def kuhn_rewards(card, other, opened, action):
    showdown = 1 if card > other else -1
    if opened:
        return [2 * showdown if action else -1]
    if not action:
        return [showdown]
    return [[1], [1, 2 * showdown], [2 * showdown]][other]


def test_kuhn_poker():
    before, after = transitions(random_play("kuhn-poker"))
    deals = list(itertools.permutations(range(3), 2))
    hands = [(*deal, opened) for deal in deals for opened in {False, deal[1] != 1}]
    expected = {(*h, a, reward) for h in hands for a in (0, 1) for reward in kuhn_rewards(*h, a)}
    assert distinct(*before.hand, after.last.action, after.last.reward) == expected
    assert distinct(*before.hand, before.last.observation) == {
        (card, other, opened, 8 * opened + (1, 2, 4)[card]) for card, other, opened in hands
    }

    card, other, opened = before.hand
    assert_uniform(3 * card + other, [3 * a + b for a, b in deals])
    assert_share(opened[other == 0], 7 / 30)
    assert_share(opened[other == 2], 0.7)
    raised = pick(after, (other == 1) & (after.last.action == 1))
    for next_opening in (False, True):  # the next hand says nothing about the call
        assert_share(raised.last.reward[raised.hand.opponent_bet == next_opening] != 1, 17 / 30)
