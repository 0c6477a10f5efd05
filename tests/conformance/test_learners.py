"""What every learning agent must do, on tasks with known answers."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxagents
from jaxagents import InputError
from jaxagents.core import registry
from jaxagents.runs import checkpoints
from jaxagents.runs.config import load_config
from jaxagents.runs.training import trainable
from tests.conformance import tasks
from tests.conformance.learners import (
    LEARNERS,
    NETWORK_LEARNERS,
    build_agent,
    compute_mean_return,
    get_agent_table,
    init_state,
    run_iterations,
    train_learner,
)
from tests.conformance.tasks import EXIT_REWARD, PRIZE, Detour
from tests.runs.helpers import assert_same_run

ENV = Detour()
KEY = jax.random.key(0)
each_learner = pytest.mark.parametrize("name", LEARNERS)


@functools.cache
def get_trained_state(name):
    return train_learner(name, ENV)[0]


def assert_equal_states(actual, expected):
    for leaves in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(
            *(jax.random.key_data(x) if checkpoints.is_key(x) else x for x in leaves)
        )


def test_every_registered_learner_is_in_the_suite():
    registered = {
        name
        for name, cls in registry.registered("agent").items()
        if cls.learns() and cls.__module__.startswith("jaxagents.")
    }
    assert registered == set(LEARNERS)


@each_learner
def test_solves_an_episodic_task(name):
    assert compute_mean_return(name, ENV, get_trained_state(name)) == PRIZE


@each_learner
def test_both_ending_flags_mean_termination(name):
    state = train_learner(name, ENV.replace(exit_truncates=True))[0]
    assert_equal_states(state, get_trained_state(name))


@each_learner
def test_truncation_alone_bootstraps(name):
    env = ENV.replace(exit_terminates=False, exit_truncates=True)
    expected = EXIT_REWARD if LEARNERS[name].bootstraps else PRIZE
    assert compute_mean_return(name, env, train_learner(name, env)[0]) == expected


@each_learner
def test_rewards_after_the_end_do_not_count(name):
    env = ENV.replace(reward_after_end=3.0)
    state = train_learner(name, env)[0]
    assert_equal_states(state, get_trained_state(name))
    assert compute_mean_return(name, env, state) == PRIZE


@each_learner
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        *(
            ({"invalid_cue_position": position}, r"observation\['cue'\] was outside .* \(0 to 1\)")
            for position in (tasks.START, tasks.CHOICE, tasks.END)
        ),
        ({"has_nan_prize": True}, "reward was NaN"),
    ],
)
def test_an_invalid_step_stops_training_and_evaluation(name, changes, message):
    env = ENV.replace(**changes)
    with pytest.raises(InputError, match=f"{message}.* in iteration 1$"):
        train_learner(name, env)
    with pytest.raises(InputError, match=f"{message}.* in evaluation$"):
        compute_mean_return(name, env, get_trained_state(name))


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in LEARNERS if LEARNERS[name].accepts_floats])
def test_a_nan_observation_stops_train(name, tmp_path):
    config = {"env": tasks.NanDetour(invalid_cue_position=1), "agent": get_agent_table(name)}
    with pytest.raises(InputError, match=r"observation\['cue'\] was NaN .* in iteration 1"):
        jaxagents.train(config, out=tmp_path)


@pytest.mark.parametrize("name", NETWORK_LEARNERS)
def test_a_masked_action_is_never_taken(name):
    env = ENV.replace(rejects_masked_action=True)
    state, metrics = train_learner(name, env)
    assert compute_mean_return(name, env, state) == PRIZE
    assert all(np.isfinite(value).all() for value in jax.tree.leaves(metrics))


@each_learner
def test_traces_with_legacy_keys_64_bits_boolean_rewards_and_no_rank_promotion(name):
    env, agent, key = tasks.BooleanDetour(), build_agent(name), jax.random.PRNGKey(0)

    def list_types(state):
        return [(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(state)]

    expected = list_types(jax.eval_shape(init_state, agent, env, key))
    with jax.enable_x64(), jax.numpy_rank_promotion("raise"):
        state = jax.eval_shape(init_state, agent, env, key)
        next_state = jax.eval_shape(type(agent).iterate, agent, env, state, key)[0]
    assert list_types(state) == list_types(next_state) == expected


@pytest.mark.slow
@each_learner
def test_legacy_keys_give_the_same_run(name):
    state = train_learner(name, ENV, jax.random.PRNGKey)[0]
    assert_equal_states(state, get_trained_state(name))


@pytest.mark.slow
@each_learner
def test_solves_the_task_in_64_bit_mode(name):
    with jax.enable_x64():
        assert compute_mean_return(name, ENV, train_learner(name, ENV)[0]) == PRIZE


@each_learner
def test_a_checkpoint_resumes_bit_for_bit(name, tmp_path):
    agent, count = build_agent(name), LEARNERS[name].iterations
    state = run_iterations(agent, ENV, init_state(agent, ENV, jax.random.key(1000)), range(3))[0]
    checkpoints.save(tmp_path / "state", state, {})
    state = checkpoints.restore(tmp_path / "state", state, agent.grows)[0]
    state = run_iterations(agent, ENV, state, range(3, count))[0]
    assert_equal_states(state, get_trained_state(name))


@pytest.mark.slow
@each_learner
def test_a_stopped_run_resumes_bit_for_bit(name, tmp_path):
    config = {"env": ENV, "agent": get_agent_table(name)}
    config["run"] = {"iterations": 4, "checkpoint_seconds": 0}

    def stop_run(row):
        if row["iteration"] == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        jaxagents.train(config, out=tmp_path / "stopped", on_iteration=stop_run)
    resumed = jaxagents.train(config, out=tmp_path / "stopped")
    assert_same_run(resumed, jaxagents.train(config, out=tmp_path / "whole"))


def compute_actions(agent, state):
    """The greedy action in every state of the task."""

    def act(position, cue):
        step = ENV.make_step(tasks.DetourState(position, cue, jnp.bool_(False)), 0)
        return agent.act(ENV, state, agent.memory(ENV, state), step, KEY)[0]

    return jax.jit(jax.vmap(act))(*np.indices((3, 2), np.int32).reshape(2, -1)).tolist()


@pytest.mark.parametrize(
    ("source", "target"),
    [
        pytest.param(*pair, marks=[] if pair[1] == "evolution" else [pytest.mark.slow])
        for pair in itertools.product(NETWORK_LEARNERS, repeat=2)
    ],
)
def test_a_policy_acts_the_same_under_another_agent(source, target, tmp_path):
    source_agent, source_state = build_agent(source), get_trained_state(source)
    parameters = jax.device_get(source_agent.parameters(ENV, source_state))
    jaxagents.save_policy(jax.tree.map(lambda leaf: leaf[0], parameters), tmp_path / "policy")
    table = {"env": ENV, "agent": get_agent_table(target)}
    agent = trainable(load_config(table, {"run.start_from": tmp_path / "policy"})).agent
    state = agent.init_from(ENV, parameters, KEY)
    assert compute_actions(agent, state) == compute_actions(source_agent, source_state)
