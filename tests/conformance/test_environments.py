"""The built-in environments under `check_env` and under JAX's strict and debugging modes."""

import jax
import numpy as np
import pytest

import jaxagents
from jaxagents.core import registry
from jaxagents.envs.small.games import SmallGame
from jaxagents.runs.config import load_config
from tests.envs.mario import recordings

KEY = jax.random.key(0)
SMALL_GAMES = [
    name for name, cls in registry.registered("env").items() if issubclass(cls, SmallGame)
]
ENCODINGS = [
    name
    for name, cls in registry.registered("encoding").items()
    if cls.__module__.startswith("jaxagents.")
]


@pytest.mark.parametrize("directory", recordings.FOLDERS)
def test_marios_spec_covers_the_recorded_games(directory):
    specs = jaxagents.make("mario").observation_spec._asdict()
    episodes = recordings.episodes(directory)
    names = specs.keys() & episodes[0].keys()
    assert names >= {"x", "y", "vx", "vy", "clock"}
    for name in names:
        values = np.concatenate([np.ravel(episode[name]) for episode in episodes])
        assert specs[name].low <= values.min() <= values.max() <= specs[name].high, name


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_mario_is_as_conformant_as_it_declares(encoding):
    env = jaxagents.make("mario", observation=encoding, difficulty=10, time_limit=20, actions="all")
    assert env.is_conformant
    with jax.numpy_rank_promotion("raise"):
        jaxagents.check_env(env, episodes=64, steps=320)


def test_a_users_encoding_is_checked():
    class UserEncoding(jaxagents.envs.mario.encodings.Grids):
        pass

    assert not jaxagents.make("mario", observation=UserEncoding()).is_conformant


@pytest.mark.parametrize("name", ["pacman", pytest.param("mario", marks=pytest.mark.slow)])
def test_rank_promotion_is_not_needed(name):
    env = jaxagents.make(name)
    with jax.numpy_rank_promotion("raise"):
        state = jax.eval_shape(env.reset, KEY)[0]
        state = jax.eval_shape(env.step, state, 0, KEY)[0]
        assert jax.eval_shape(env.render, state).ndim == 3


@pytest.mark.slow
def test_mario_ppo_trains_in_64_bit_mode():
    overrides = {"agent.lanes": 2, "agent.steps": 8, "agent.network.hidden": 8}
    with jax.enable_x64(), jax.numpy_rank_promotion("raise"):
        config = load_config("mario-ppo", overrides)
        agent, env = config.agent, config.env
        metrics = jax.jit(lambda: agent.iterate(env, agent.init(env, KEY), KEY)[1])()
    assert not any(metrics["faults"].values())
    assert metrics["entropy"] == pytest.approx(np.log(8), abs=1)


@pytest.mark.slow
@pytest.mark.parametrize("name", SMALL_GAMES)
def test_a_small_game_steps_without_jit(name):
    env = jaxagents.make(name)
    expected = env.step(env.reset(KEY)[0], 1, KEY)[1]
    with jax.disable_jit():
        actual = env.step(env.reset(KEY)[0], 1, KEY)[1]
    assert actual[:4] == expected[:4]


@pytest.mark.slow
def test_jobs_run_without_jit(tmp_path):
    config = {"env": {"name": "coin-flip", "bias": 1, "episode_steps": 5}}
    config["agent"] = {"name": "q-lambda", "lanes": 2, "steps": 50, "capacity": 500}
    overrides = ["run.iterations=2", "agent.evaluation_epsilon=0", "agent.epsilon=0.5"]
    with jax.disable_jit():
        run = jaxagents.train(config, overrides, out=tmp_path)
        assert jaxagents.evaluate(run.path).mean_reward == run.summary["mean_reward"] == 1


@pytest.mark.slow
def test_the_gymnasium_adapter_runs_without_jit():
    gymnasium = pytest.importorskip("gymnasium")
    pytest.importorskip("jaxagents.interop.gymnasium")
    with jax.disable_jit():
        env = gymnasium.make("jaxagents/Tiger-v0")
        env.reset(seed=0)
        assert env.step(0)[1] == -1
