import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import jaxagents
from jaxagents import InputError, Spec, setting
from jaxagents.agents.aixi import Aixi, percepts
from jaxagents.runs.config import built_in_configs, load_config
from tests import toys

KEY = jax.random.key(0)
MAZE = {
    "env": {"name": "maze-1d", "episode_steps": 300},
    "agent": {"name": "aixi", "depth": 16, "horizon": 4, "simulations": 100, "capacity": 10},
    "run": {"iterations": 15, "picture": False},
}


class Echo(jaxagents.Env):
    """Endless. It pays for repeating the digit that it showed one step before the latest."""

    prize: float = 0.5
    highest: int = setting(2, static=True)

    num_actions = 3
    reward_range = (-0.5, 0.5)

    @property
    def observation_spec(self):
        return {"digit": Spec((), jnp.int8, 0, self.highest), "lamps": Spec((2,), jnp.bool_, 0, 1)}

    def _seeing(self, digits, reward):
        observation = {"digit": digits[0].astype(jnp.int8), "lamps": jnp.array([True, False])}
        return digits, toys.seeing(observation, reward)

    def reset(self, key):
        return self._seeing(jnp.zeros(2, jnp.int32), 0)

    def step(self, state, action, key):
        digits = jnp.stack([jax.random.randint(key, (), 0, 3), state[0]])
        return self._seeing(digits, jnp.where(action == state[1], self.prize, -0.5))


ECHO = {
    "env": Echo(),
    "agent": {"name": "aixi", "depth": 20, "horizon": 1, "simulations": 30, "steps": 30_000}
    | {"epsilon_decay": 1, "evaluation_steps": 200},
    "run": {"iterations": 2},
}


@pytest.fixture(scope="module")
def maze_run(tmp_path_factory):
    return jaxagents.train(MAZE, out=tmp_path_factory.mktemp("maze"))


def test_solves_the_maze_while_its_store_grows(maze_run):
    assert maze_run.summary["mean_reward"] == pytest.approx(0.5, abs=0.03)
    assert maze_run.summary["evaluation_steps"] == 8 * 300
    assert maze_run.state.model.capacity > maze_run.state.model.used > 1000
    metrics = maze_run.metrics
    np.testing.assert_allclose(metrics["epsilon"], 0.999 ** (metrics["steps"] - 1), rtol=1e-5)


def test_evaluating_at_ages_and_resuming_leave_training_as_it_was(maze_run, tmp_path):
    overrides = {"run.evaluate_at": [250, 1500], "run.evaluate_episodes": 8}
    jaxagents.train(MAZE, overrides | {"run.iterations": 6}, out=tmp_path)
    run = jaxagents.train(MAZE, overrides, out=tmp_path)
    jax.tree.map(np.testing.assert_array_equal, run.state.model, maze_run.state.model)
    rewards = run.metrics["evaluation_reward"]
    assert np.flatnonzero(~np.isnan(rewards)).tolist() == [2, 14]
    assert rewards[-1] == maze_run.summary["mean_reward"]


@pytest.mark.slow
def test_watch_shows_the_start_of_an_endless_game(maze_run, tmp_path):
    assert jaxagents.watch(maze_run.path, out=tmp_path / "maze.gif")["steps"] == 100
    assert Image.open(tmp_path / "maze.gif").n_frames > 50


@pytest.mark.slow
def test_learns_a_users_endless_env_that_needs_memory(tmp_path):
    run = jaxagents.train(ECHO, out=tmp_path)
    assert run.state.model.percept_bits == 2 + 2 + 1
    assert run.summary["mean_reward"] > 0.48
    with pytest.raises(InputError, match=r"cannot encode a reward .* in evaluation"):
        jaxagents.evaluate(run, {"env.prize": 0.25})


@pytest.mark.slow
def test_learns_an_episodic_env_with_fractional_rewards(tmp_path):
    agent = {"name": "aixi", "depth": 12, "reward_step": 0.1, "steps": 3000, "epsilon_decay": 1}
    config = {"env": {"name": "corridor", "length": 3}, "agent": agent, "run": {"iterations": 1}}
    summary = jaxagents.train(config, {"agent.horizon": 3}, out=tmp_path).summary
    assert (summary["mean_return"], summary["mean_steps"]) == (1, 3)


@pytest.mark.slow
def test_learnt_playouts_imitate_the_search_and_only_the_search():
    env = jaxagents.make("coin-flip", bias=0.95)
    agent = Aixi(depth=4, horizon=1, simulations=64, steps=2000, epsilon=0.8, epsilon_decay=1.0)

    def value(agent):
        state = agent.iterate(env, agent.init(env, KEY), KEY)[0]
        # With two simulations, one tree step is followed by 200 of the playout policy.
        long = agent.replace(horizon=201, simulations=2)
        plans = jax.vmap(long.plan, (None, 0))(agent.model(env, state), jax.random.split(KEY, 20))
        return plans.values.max(axis=1).mean() / 201

    assert value(agent) == pytest.approx(0.5, abs=0.03)
    assert value(agent.replace(playout="learnt")) == pytest.approx(0.95, abs=0.03)


@pytest.mark.slow
def test_agents_under_vmap_learn_as_they_would_alone():
    env, keys = jaxagents.make("biased-rps"), jax.random.split(KEY, 3)

    def train(epsilon, key):
        agent = Aixi(depth=12, horizon=2, simulations=40, steps=150, capacity=999, epsilon=epsilon)
        return agent.iterate(env, agent.init(env, key), key)

    epsilons = jnp.array([0.0, 0.5, 1.0])
    states, metrics = jax.jit(jax.vmap(train))(epsilons, keys)
    assert metrics["searches"][0] == 150 > metrics["searches"][1] > metrics["searches"][2]
    for lane in range(3):
        alone = jax.jit(train)(epsilons[lane], keys[lane])[0]
        np.testing.assert_array_equal(states.model.history[lane], alone.model.history)


def test_a_slow_decay_keeps_its_rate():
    epsilon = jax.jit(Aixi.epsilon_at)(Aixi(epsilon_decay=0.9999999), jnp.int32(10**7))
    assert epsilon == pytest.approx(np.exp(-1), rel=1e-4)


@pytest.mark.parametrize(
    ("game", "widths"),
    [("cheese-maze", (2, 4, 5)), ("tictactoe", (4, 18, 3)), ("pacman", (2, 16, 8))],
)
def test_bit_widths_are_the_papers(game, widths):
    env = jaxagents.make(game)
    observation = sum(percepts.observation_widths(env))
    assert (percepts.action_bits(env), observation, percepts.reward_bits(env, 1)) == widths


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"env.prize": 0.25}, "cannot encode a reward .* in iteration 1"),
        ({"env.prize": 1.5}, "cannot encode a reward"),
        ({"env.highest": 1}, "outside the env's observation_spec"),
        ({"agent.reward_step": 0.3}, "cannot encode rewards from -0.5 to 0.5"),
        ({"env": "cue"}, "whole-number observations"),
        ({"env": "mario"}, "env.observation=sensors"),
        ({"env": "tiger", "agent.reward_bits": 3}, "agent.reward_bits: must be at least 7"),
        ({"run.evaluate_at": 5}, "run.evaluate_at: must be a list"),
    ],
)
def test_what_cannot_be_encoded_is_a_clear_error(overrides, message, tmp_path):
    with pytest.raises(InputError, match=message):
        jaxagents.train(ECHO, overrides, out=tmp_path)


# Per game: the most experience allowed, and the least mean reward over five seeds.
TARGETS = {
    "coin-flip": (5000, 0.69),
    "maze-1d": (5000, 0.49),
    "cheese-maze": (50_000, 1.45),
    "tiger": (50_000, 1.0),
    "extended-tiger": (50_000, 4.2),
    "grid-4x4": (25_000, 0.235),
    "tictactoe": (500_000, 0.6),
    "biased-rps": (1_000_000, 0.24),
    "kuhn-poker": (5_000_000, 0.05),
    "pacman": (500_000, 0),
}


@pytest.mark.parametrize("game", TARGETS)
def test_built_in_configs_stay_within_the_papers_experience(game):
    config = load_config(built_in_configs()[f"aixi-{game}"])
    assert config.env == jaxagents.make(game)
    assert config.run.iterations * config.agent.steps <= TARGETS[game][0]


@pytest.mark.slow
@pytest.mark.parametrize("game", ["cheese-maze", "biased-rps"])
def test_built_in_configs_reach_their_targets(game, tmp_path):
    assert jaxagents.train(f"aixi-{game}", out=tmp_path).summary["mean_reward"] >= TARGETS[game][1]


def test_a_trained_model_knows_its_action_width(maze_run):
    assert 0 < maze_run.state.model.predict([1]) < 1
    with pytest.raises(InputError, match="action must be 1 bits wide"):
        maze_run.state.model.predict([0] * 5)


class Recall(jaxagents.Env):
    """A cue, two steps of corridor, then 1 for repeating the cue and otherwise -1."""

    num_actions = 2
    reward_range = (-1.0, 1.0)
    observation_spec = Spec((), jnp.int32, 0, 3)

    def make_step(self, cue, time, reward):
        observation = jnp.where(time == 0, cue, jnp.where(time == 3, 3, 2))
        return (cue, time), toys.seeing(observation, reward)._replace(terminated=time == 4)

    def reset(self, key):
        return self.make_step(jax.random.randint(key, (), 0, 2), jnp.int32(0), 0)

    def step(self, state, action, key):
        cue, time = state
        reward = (time == 3) * jnp.where(action == cue, 1, -1)
        return self.make_step(cue, jnp.minimum(time + 1, 4), reward)


@pytest.mark.slow
def test_evaluation_starts_from_a_context_that_training_saw(tmp_path):
    agent = {"name": "aixi", "depth": 24, "horizon": 1, "simulations": 64, "steps": 20_000}
    agent |= {"epsilon_decay": 1, "evaluation_episodes": 200}
    run = jaxagents.train({"env": Recall(), "agent": agent, "run": {"iterations": 2}}, out=tmp_path)
    assert run.summary["mean_return"] > 0.95
