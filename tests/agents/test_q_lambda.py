import collections
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxagents
from jaxagents import InputError, Spec
from jaxagents.agents import QLambda
from jaxagents.agents.tabular import naive_bayes, updates
from jaxagents.agents.tabular.features import Features
from jaxagents.agents.tabular.updates import NO_ENTRY, Transition
from jaxagents.core import evaluation, hash_table
from tests.toys import Corridor, Cue, NoisyCue

KEY = jax.random.key(0)
RULES = ["watkins", "mcgovern", "peng"]
iterate = jax.jit(QLambda.iterate)


def learn(agent, env, iterations):
    state, rows = agent.init(env, KEY), []
    for key in jax.random.split(KEY, iterations):
        state, metrics = iterate(agent, env, agent.make_room(env, state), key)
        rows.append(metrics)
    return state, rows


def corridor_values(env, state):
    keys = jax.vmap(Features(env.observation_spec).key)(jnp.arange(env.length))
    rows = hash_table.find(state.table, keys)
    return np.where(rows[:, None] >= 0, state.values[rows], 0)


def mean_return(agent, env, state):
    player = evaluation.Player(env, agent, agent.learnt(state))
    return evaluation.evaluate(player, range(200)).mean_return


def algorithm_4(env, actions, rule, alpha, gamma, trace_decay):
    """With dictionaries, on the corridor, taking the given actions."""
    q, trace = collections.defaultdict(lambda: np.zeros(3)), {}
    place = steps = 0
    for action, next_action in itertools.pairwise(actions):
        after, steps = max(place + action - 1, 0), steps + 1
        terminal = after == env.length
        target = terminal - 0.1 * (action == 1) + (0 if terminal else gamma * q[after].max())
        greedy = np.isclose(q[after][next_action], q[after].max(), rtol=1e-6, atol=0)
        error = target - q[place][action]
        earlier_error = target - q[place].max() if rule == "peng" else error
        trace[place, action] = 1
        for (s, a), weight in trace.items():
            q[s][a] += alpha * weight * (error if (s, a) == (place, action) else earlier_error)
            trace[s, a] *= gamma * trace_decay * (greedy or rule != "watkins")
        place = after
        if terminal or steps == env.max_steps:
            place, steps, trace = 0, 0, {}
    return np.array([q[place] for place in range(env.length)])


@pytest.mark.parametrize("rule", RULES)
def test_one_lane_equals_the_dictionary_version(rule):
    env, settings = (
        Corridor(length=4, max_steps=9),
        {"alpha": 0.3, "gamma": 0.9, "trace_decay": 0.8},
    )
    agent = QLambda(
        lanes=1, steps=400, rule=rule, epsilon=0.7, trace_length=9, capacity=9, **settings
    )
    state, tried, metrics = jax.jit(QLambda.play)(agent, env, agent.init(env, KEY), KEY)
    actions = [*(tried[:, 0] % 3).tolist(), int(state.lanes.action[0])]
    assert 0.2 < metrics["mean_return"] < 0.9  # both endings occur
    expected = algorithm_4(env, actions, rule, **settings)
    np.testing.assert_allclose(corridor_values(env, state), expected, atol=1e-5)


def after_two_steps(rule, second_action):
    """From state 0 to state 1, whose greedy action 0 is worth 4, then to an end that pays 10."""
    values, trace = jnp.array([[0.0, 0.0], [4.0, 1.0]]), jnp.full((1, 3), NO_ENTRY)
    for step in ((0, 0, 4.0, second_action == 0, False), (1, second_action, 10.0, True, True)):
        step = Transition(*(jnp.array([value]) for value in step))
        values, trace = updates.q_lambda(values, trace, step, rule, alpha=1.0, decay=0.5)
    assert values[1, second_action] == 10
    assert (trace == NO_ENTRY).all()
    return values[0, 0]


def test_the_rules_differ_only_after_an_exploratory_action():
    assert [after_two_steps(rule, 0) for rule in RULES] == [4 + 0.5 * (10 - 4)] * 3
    assert [after_two_steps(rule, 1) for rule in RULES] == [
        4,
        4 + 0.5 * (10 - 1),
        4 + 0.5 * (10 - 4),
    ]


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("lanes", [4, 2048])
def test_the_optimal_values_are_reached_at_any_batch_size(rule, lanes):
    """Peng's and McGovern's learn about the exploring policy, so exploration has to fade."""
    env = Corridor(max_steps=12)
    agent = QLambda(
        **{"lanes": lanes, "steps": 400 if lanes == 4 else 20, "rule": rule, "capacity": 9},
        **{"alpha": 0.2, "trace_decay": 0.5, "epsilon": 0.01, "extra_epsilon": 0.9},
        exploring_iterations=25,
    )
    values = corridor_values(env, learn(agent, env, 50)[0])
    np.testing.assert_allclose(
        values, env.optimal_values(0.9), atol=1e-3 if rule == "watkins" else 0.05
    )


def test_updates_of_one_entry_add_up_and_then_average():
    def updated(lanes, alpha):
        step = Transition(*(jnp.full(lanes, value) for value in (0, 0, 8.0, True, False)))
        trace = jnp.full((lanes, 2), NO_ENTRY)
        return updates.q_lambda(jnp.zeros((1, 1)), trace, step, "watkins", alpha, 0.5)[0].item()

    assert [updated(1, 0.25), updated(2, 0.25), updated(4, 0.25), updated(64, 0.25)] == [2, 4, 8, 8]


def test_the_default_trace_length_follows_the_largest_decay():
    assert 0.81 ** QLambda().kept_steps < 1e-3 < 0.81 ** (QLambda().kept_steps - 1)
    swept = QLambda(trace_decay=np.array([0.1, 0.99, 0.5]))
    assert swept.trace_size == QLambda().replace(trace_decay=0.99).kept_steps == 60
    with pytest.raises(InputError, match="trace_length"):
        QLambda(gamma=1, trace_decay=1)


def test_ties_are_broken_evenly_and_epsilon_explores_evenly():
    choose = jax.vmap(updates.choose, (None, None, 0))
    actions = choose(jnp.array([1.0, 3, 3, 0]), 0.2, jax.random.split(KEY, 40_000))
    np.testing.assert_allclose(np.bincount(actions) / 40_000, [0.05, 0.45, 0.45, 0.05], atol=0.008)


@given(
    st.lists(st.tuples(st.integers(-5, 5), st.integers(1, 700)), min_size=1, max_size=9),
    st.randoms(),
)
def test_keys_hold_every_feature_whole(ranges, random):
    features = Features([Spec((2,), jnp.int32, low, low + count - 1) for low, count in ranges])
    offsets = [[count - 1, random.randrange(count)] for _, count in ranges]
    observation = [np.add(pair, low) for pair, (low, _) in zip(offsets, ranges, strict=True)]
    assert (
        jax.jit(lambda x: features.of_key(features.key(x)))(observation).tolist()
        == np.ravel(offsets).tolist()
    )


def test_a_wide_number_is_split_into_digits():
    features = Features(
        [jaxagents.Spec((), jnp.int32, -1, 174_761), jaxagents.Spec((), jnp.int32, 0, 2)]
    )
    digits = features.of_key(features.key([jnp.int32(0x2A3F0), jnp.int32(2)]))
    assert digits.tolist() == [1, 15, 3, 10, 2, 2]
    assert features.decode_key(features.key([jnp.int32(0x2A3F0), jnp.int32(2)])) == [0x2A3F0, 2]
    QLambda().check(jaxagents.make("tictactoe"))


def test_observations_that_are_not_discrete_are_refused():
    with pytest.raises(InputError, match="whole-number observations"):
        QLambda().check(Cue())


def test_an_observation_outside_its_spec_stops_the_run(tmp_path):
    class OffByOne(Corridor):
        observation_spec = Spec((), jnp.int32, 0, 1)

    with pytest.raises(InputError, match="outside the env's observation_spec"):
        jaxagents.train({"env": OffByOne(), "agent": SMALL}, out=tmp_path)


def test_naive_bayes_equals_the_textbook_formula():
    random, features = np.random.default_rng(0), Features(Spec((4,), jnp.int32, 0, 2))
    states, labels = random.integers(0, 3, (60, 4)), random.integers(0, 3, 60)
    keys = jax.vmap(features.key)(states)
    model = naive_bayes.fit(
        features, naive_bayes.count(features, keys, jnp.eye(3)[labels], jnp.ones(60))
    )
    for state, ours in zip(states, naive_bayes.scores(features, model, keys), strict=True):
        classes = [states[labels == label] for label in range(3)]
        joint = [
            (len(c) + 1) * np.prod(((c == state).sum(axis=0) + 1) / (len(c) + 3)) for c in classes
        ]
        np.testing.assert_allclose(jax.nn.softmax(ours), joint / np.sum(joint), rtol=1e-4)


SMALL = QLambda(lanes=32, steps=30, capacity=1000, gamma=0, evaluation_epsilon=0)


@pytest.mark.slow
def test_naive_bayes_chooses_in_unseen_states():
    state, _ = learn(SMALL.replace(capacity=10_000, naive_bayes="off"), NoisyCue(), 3)
    assert mean_return(SMALL, NoisyCue(), state) == 12
    assert mean_return(SMALL.replace(naive_bayes="off"), NoisyCue(), state) == pytest.approx(
        4, abs=0.4
    )


def contents(state):
    keys, values = (
        np.asarray(array[: state.table.used]) for array in (state.table.keys, state.values)
    )
    return {tuple(key): tuple(row) for key, row in zip(keys.tolist(), values.tolist(), strict=True)}


@pytest.mark.slow
def test_a_growing_table_learns_what_a_large_one_does():
    agent = SMALL.replace(gamma=0.9, naive_bayes="off", rule="mcgovern", alpha=0.01)
    grown, large = (learn(agent.replace(capacity=size), NoisyCue(), 4)[0] for size in (1000, 8000))
    assert grown.table.capacity == 4000
    assert contents(grown) == contents(large)


@pytest.mark.parametrize("when_full", ["cull-small", "cull-agreeing"])
def test_culling_drops_exactly_its_states_and_counts_them(when_full):
    agent, env = SMALL.replace(capacity=3500, when_full=when_full, small_value=0.05), NoisyCue()
    full = learn(agent, env, 3)[0]
    culled, before = agent.make_room(env, full), contents(full)
    cues = {key: key[0] & 3 for key in before}
    stay = {
        key: values
        for key, values in before.items()
        if (max(values) > 0.05 if when_full == "cull-small" else values[cues[key]] < max(values))
    }
    assert contents(culled) == stay
    state, metrics = iterate(agent, env, culled, KEY)
    assert metrics["culled"] == len(before) - len(stay) > 1000
    assert (state.table.capacity, mean_return(agent, env, state)) == (3500, 12)


def test_learning_in_evaluation_escapes_a_bad_table():
    env, agent = (
        Corridor(length=1),
        QLambda(lanes=1, steps=1, capacity=4, evaluation_epsilon=0, alpha=0.5),
    )
    state = learn(agent, env, 1)[0]
    state = state._replace(values=jnp.tile(jnp.array([-1.0, 0.5, 0]), (4, 1)))  # stay for ever
    assert mean_return(agent, env, state) == pytest.approx(-5)
    steps_of_staying = (
        9  # until q <- q + 0.5 * (-0.1 + 0.9 q - q) is negative, and one chosen before
    )
    assert mean_return(agent.replace(evaluation_notes=2), env, state) == pytest.approx(
        1 - 0.1 * steps_of_staying
    )


@pytest.mark.slow
def test_a_run_resumes_bit_for_bit_across_growth(tmp_path):
    config = {"env": NoisyCue(), "agent": SMALL.replace(gamma=0.9), "run": {"iterations": 4}}
    whole = jaxagents.train(config, out=tmp_path / "whole")
    jaxagents.train(config, ["run.iterations=2"], out=tmp_path / "parts")
    jaxagents.train(config, out=tmp_path / "parts")
    resumed = jaxagents.load(tmp_path / "parts")
    assert contents(resumed.state) == contents(whole.state)
    np.testing.assert_array_equal(resumed.metrics["mean_return"], whole.metrics["mean_return"])
    assert whole.summary["mean_surprises"] == pytest.approx(12, abs=0.01)
    doubled = jaxagents.evaluate(tmp_path / "parts", ["env.prize=2"])
    assert doubled.mean_return == 2 * whole.summary["mean_return"]


@pytest.mark.parametrize("sizes", [{}, {"lanes": 1, "trace_decay": 0.0}])
def test_an_iteration_never_copies_the_table(sizes):
    agent, env = QLambda(capacity=5_000_000, naive_bayes="always", **sizes), NoisyCue()
    state = jax.eval_shape(agent.init, env, KEY)
    program = jax.jit(QLambda.iterate, donate_argnums=2).lower(agent, env, state, KEY).compile()
    assert program.memory_analysis().temp_size_in_bytes < 4 * agent.capacity


def test_twenty_million_states_fit_in_two_gigabytes():
    for size in (6, 8):
        env = jaxagents.make("mario", observation={"name": "discrete", "size": size})
        agent = QLambda(capacity=4 * QLambda().capacity)  # after growing twice
        state = jax.eval_shape(agent.init, env, KEY)
        assert len(state.values) > 20_000_000 + agent.most_new_states
        assert sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state)) < 1.5e9
