# ruff: noqa: E402
import pytest

gymnax = pytest.importorskip("gymnax")

import copy

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.wrappers import FlattenObservationWrapper, LogWrapper

import jaxagents
from jaxagents import InputError
from jaxagents.interop import gymnax as adapter
from jaxagents.runs.config import load_config
from tests import toys

KEY = jax.random.key(0)


def rollout(env, params, action, steps):
    def step(state, key):
        observation, state, *rest = env.step(key, state, action, params)
        return state, (observation, *rest)

    return jax.lax.scan(step, env.reset(KEY, params)[1], jax.random.split(KEY, steps))[1]


def test_ours_end_and_restart_as_gymnaxs_do():
    env, params = adapter.make(toys.Corridor(length=3))
    seen, rewards, terminated, truncated, info = rollout(env, params, 2, 6)
    assert seen.tolist() == [1, 2, 0] * 2
    assert info["final_observation"].tolist() == [1, 2, 3] * 2
    assert rewards.tolist() == terminated.tolist() == [0, 0, 1] * 2
    assert not truncated.any()
    assert all(env.observation_space(params).contains(one) for one in seen)
    seen, _, terminated, truncated, _ = rollout(env, params.replace(max_steps_in_episode=2), 2, 4)
    assert (seen.tolist(), truncated.tolist()) == ([1, 0] * 2, [False, True] * 2)
    assert not terminated.any()


def test_ours_under_its_wrappers_and_over_a_batch_of_params():
    env, params = adapter.make("cue", shortest=4, longest=4)
    env = LogWrapper(FlattenObservationWrapper(env))

    def returns(prize):
        info = rollout(env, params.replace(env=params.env.replace(prize=prize)), 0, 40)[-1]
        return info["returned_episode_returns"][3::4]

    once, thrice = jax.vmap(returns)(jnp.array([1.0, 3.0]))
    assert once.any()
    np.testing.assert_array_equal(3 * once, thrice)


def test_marios_observation_fits_its_space():
    env, params = adapter.make("mario")
    observation, _ = jax.eval_shape(env.reset, KEY, params)
    spaces = env.observation_space(params).spaces
    assert {k: v.shape for k, v in observation.items()} == {k: v.shape for k, v in spaces.items()}


def test_theirs_is_the_same_game():
    ours = jaxagents.make("gymnax", id="cartpole-v1", params={"gravity": 20.0})
    theirs, params = gymnax.make("CartPole-v1")
    (state, step), (_, inner) = ours.reset(KEY), theirs.reset(KEY, params)
    for _ in range(100):
        state, step = ours.step(state, 1, KEY)
        _, inner, reward, ended, _, info = theirs.step(KEY, inner, 1, params.replace(gravity=20.0))
        np.testing.assert_allclose(step.observation, info["final_observation"], atol=1e-5)
        assert (step.reward, step.terminated) == (reward, ended)
        if ended:
            break
    assert step.terminated


def test_its_settings_survive_a_config_file(tmp_path):
    config = load_config("gymnax-cartpole-ga", ["env.params.max_steps_in_episode=7"])
    (tmp_path / "config.toml").write_text(config.to_toml())
    env = load_config(tmp_path / "config.toml").env
    assert env == config.env
    assert jaxagents.evaluate("random", env=env, seeds=range(8)).means["steps"].mean == 7


@pytest.mark.slow
def test_the_genetic_agent_solves_cartpole(tmp_path):
    assert jaxagents.train("gymnax-cartpole-ga", out=tmp_path).summary["mean_return"] >= 475


@pytest.mark.slow
def test_q_lambda_solves_catch(tmp_path):
    assert jaxagents.train("gymnax-catch-qlambda", out=tmp_path).summary["mean_return"] == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"id": "CartPol-v1"}, "env.id: .* did you mean 'cartpole-v1'"),
        ({"id": "Pendulum-v1"}, "continuous actions"),
        ({"params": {"gravty": 1}}, "env.params.gravty: unknown key"),
        ({"params": 3}, "must be a table"),
        ({"options": {"colour": 1}}, "env.options: gymnax refused"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(InputError, match=message):
        jaxagents.make("gymnax", **settings)


def test_five_results_for_older_trainers():
    env, params = adapter.make(toys.Corridor(length=3))
    env = copy.deepcopy(adapter.SingleDoneWrapper(env))
    seen, _, done, info = rollout(env, params.replace(max_steps_in_episode=2), 2, 4)
    assert (seen.tolist(), done.tolist()) == ([1, 0] * 2, [False, True] * 2)
    assert info["truncated"].tolist() == done.tolist()


@pytest.mark.slow
def test_rejax_learns_one_of_ours():
    rejax = pytest.importorskip("rejax")
    env, params = adapter.make("cue")
    sizes = {"num_envs": 16, "num_steps": 16, "total_timesteps": 8192, "eval_freq": 8192}
    agent = rejax.PPO.create(
        env=adapter.SingleDoneWrapper(env), env_params=params, learning_rate=0.003, **sizes
    )
    _, (_, returns) = jax.jit(agent.train)(KEY)
    assert returns[-1].mean() > 10
