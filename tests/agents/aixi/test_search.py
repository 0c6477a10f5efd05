import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

import jaxagents
from jaxagents import InputError
from jaxagents.agents.aixi import ContextTree, RhoUCT, TreeModel, TrueModel, search
from jaxagents.agents.aixi.bits import draw, mix, uniform
from tests import toys
from tests.agents.aixi import reference
from tests.conformance.tasks import EXIT_ACTION, Detour

KEY = jax.random.key(0)


class Dice(struct.PyTreeNode):
    """Three actions. What was done and seen so far sets the next rewards."""

    num_actions = 3
    reward_range = (-2, 6)

    def begin(self, seed, horizon, live):
        return seed, jnp.uint32(1)

    def step(self, path, action, playout):
        seed, past = path
        face = draw(seed, past) >> 30
        reward = (draw(past, 4 * action + (face >> 1)) >> 29).astype(jnp.int32) - 2
        percept = jnp.stack([(face & 1).astype(jnp.int32), reward])
        # Equal means, summed in two orders, would tie or not as rounding has it.
        reward += uniform(draw(~seed, past + 4 * action.astype(jnp.uint32)))
        return (
            (seed, mix(past + 4 * action.astype(jnp.uint32) + face)),
            percept,
            jnp.float32(reward),
        )


class SameDraws:
    """`Dice` for the plain search, with the random numbers that the fast one gives a simulation."""

    dice_step = staticmethod(jax.jit(Dice().step))
    lots = staticmethod(
        jax.jit(lambda seed, k: (draw(seed, k), draw(draw(seed, k), jnp.arange(3))))
    )

    def __init__(self, seed):
        self.seed, self.path = seed, Dice().begin(mix(~seed), 0, True)

    def step(self, action):
        self.path, percept, reward = self.dice_step(self.path, jnp.int32(action), False)
        return tuple(percept.tolist()), float(reward)

    def playout(self, left):
        return (int(self.lots(self.seed, left)[0]) >> 1) % 3

    def pick(self, actions, left):
        return max(actions, key=self.lots(self.seed, left)[1].tolist().__getitem__)


def test_a_wave_of_one_is_the_textbook_algorithm(schedule):
    plan = RhoUCT(horizon=4, simulations=400, wave=1, exploration=0.4).plan(Dice(), KEY)
    root = reference.SearchNode()
    for seed in draw(jax.random.bits(KEY, dtype=jnp.uint32), jnp.arange(400)):
        reference.simulate(root, 4, SameDraws(seed), actions=3, spread=8, exploration=0.4)
    assert plan.visits.tolist() == [root.children[a].visits for a in range(3)]
    np.testing.assert_allclose(plan.values, [root.children[a].mean for a in range(3)], atol=1e-4)
    assert plan.action == np.argmax(plan.values)


class Clue(struct.PyTreeNode):
    """The first reward, and nothing else, tells which second action pays."""

    num_actions = 2
    reward_range = (0, 1)

    def begin(self, seed, horizon, live):
        return (seed & 1).astype(jnp.int32), jnp.bool_(True)

    def step(self, path, action, playout):
        reward = jnp.where(path[1], path[0], action == path[0])
        return (path[0], jnp.bool_(False)), jnp.stack([0, reward]), jnp.float32(reward)


def test_chance_nodes_tell_rewards_apart():
    plan = RhoUCT(horizon=2, simulations=20_000).plan(Clue(), KEY)
    assert plan.values.max() == pytest.approx(1.5, abs=0.03)  # 1 if they did not


@pytest.mark.parametrize("wave", [1, 16, 256])
def test_values_converge_to_expectimax_on_a_learnt_model(wave):
    """With so little data, learning along the simulated path changes the values."""
    past = np.array([[0, 1], [1, 0], [1, 1], [0, 0], [1, 1]])

    def probability(rows):
        rows = np.array(rows)
        return np.exp(reference.log_probability(rows[:, 1:], rows[:, :1], 2, True))

    def value(rows, action, left):
        futures = {bit: [*rows, [action, bit]] for bit in (0, 1)}
        return sum(
            probability(future)
            / probability(rows)
            * (bit + (max(value(future, a, left - 1) for a in (0, 1)) if left > 1 else 0))
            for bit, future in futures.items()
        )

    tree = ContextTree.empty(2).update(past[:, 1:], past[:, :1])[0]
    model = TreeModel(tree, (0, 1), 1, reward_bits=1, action_bits=1, num_actions=2)
    plan = RhoUCT(horizon=3, simulations=400_000, wave=wave, exploration=0.7).plan(model, KEY)
    wanted = [value(past.tolist(), action, 3) for action in (0, 1)]
    assert plan.action == np.argmax(wanted)
    assert plan.values.max() == pytest.approx(max(wanted), abs=0.015)


def test_values_converge_to_expectimax_on_the_true_tiger():
    """From a belief, three cycles ahead: listen twice, and open if the two hearings agree."""
    env = jaxagents.make("tiger")
    states = jax.vmap(env.reset)(jax.random.split(KEY, 50_000))[0]
    search = RhoUCT(horizon=3, simulations=300_000, wave=64, exploration=0.5)
    plan = search.plan(TrueModel(env, states), KEY)
    assert plan.action == 0
    assert plan.values[0] == pytest.approx(-2 + 10 * 0.85**2 - 100 * 0.15**2 - 0.255, abs=0.25)


def test_plans_through_the_end_of_an_episode():
    env = toys.Corridor(length=3)
    plan = RhoUCT(horizon=3, simulations=3000, exploration=0.3).plan(
        TrueModel.at(env, env.reset(KEY)[0]), KEY
    )
    assert plan.action == 2
    assert plan.values[2] == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(("simulations", "wave"), [(1, 16), (37, 16), (64, 16)])
def test_the_budget_of_simulations_is_exact(simulations, wave):
    plan = RhoUCT(simulations=simulations, wave=wave).plan(Dice(), KEY)
    assert plan.simulations == simulations
    assert plan.visits.sum() == simulations - 1  # the first is a bare playout
    assert 0 <= plan.action < 3


def test_a_budget_of_seconds_ends_at_the_first_look_at_a_late_clock(monkeypatch):
    start = 1000 * (2**32 - 150_000)  # the microseconds wrap round on the way
    clock = type("Clock", (), {"monotonic_ns": itertools.count(start, 10**8).__next__})
    monkeypatch.setattr(search, "time", clock)
    plan = RhoUCT(seconds=0.35).plan(Dice(), KEY)
    assert plan.simulations == 4 * search._SIMULATIONS_BETWEEN_CLOCKS


def test_lanes_plan_as_they_would_alone(schedule):
    keys, constants = jax.random.split(KEY, 3), jnp.array([0.1, 0.5, 2.0])

    def plan(key, exploration, wanted):
        return RhoUCT(simulations=100, exploration=exploration).plan(Dice(), key, wanted)

    together = jax.vmap(plan)(keys, constants, jnp.array([True, False, True]))
    assert together.simulations.tolist() == [100, 0, 100]
    for lane in (0, 2):
        alone = plan(keys[lane], constants[lane], True)
        np.testing.assert_array_equal(together.visits[lane], alone.visits)


def test_a_tree_too_large_for_memory_is_refused():
    with pytest.raises(InputError, match="ask for fewer simulations"):
        RhoUCT(simulations=2**22).shape(actions=200, percept_words=1)


def test_a_true_model_pays_nothing_after_the_end():
    env = Detour(reward_after_end=3.0)
    model = TrueModel.at(env, env.reset(jax.random.key(0))[0])
    path, rewards = model.begin(jnp.uint32(0), 2, True), []
    for _ in range(2):
        path, _, reward = model.step(path, EXIT_ACTION, False)
        rewards.append(reward)
    assert rewards == [1, 0]
