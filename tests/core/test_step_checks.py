from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxagents
from jaxagents import Agent, AutoReset, Env, InputError, Spec, TimeStep, setting
from jaxagents.agents import RandomAgent
from jaxagents.core import rollout, step_checks
from jaxagents.core.evaluation import Player
from tests.conformance.tasks import Detour, NanDetour
from tests.toys import Corridor, Cue, seeing

KEY = jax.random.key(0)


class FixedAction(Agent):
    action: int = 0

    def memory(self, env, state):
        return jnp.int32(0)

    def act(self, env, state, memory, step, key):
        return self.action, memory + 1

    def summary(self, memory):
        return {"calls": memory}


class Counter(NamedTuple):
    count: jax.Array


class Restless(Env):
    """Ends at its third step, and then goes on counting and paying, with its flag cleared."""

    num_actions = 1
    reward_range = (0.0, 1.0)
    observation_spec = Spec((), jnp.int32, 0, 3)

    def reset(self, key):
        return Counter(jnp.int32(0)), seeing(jnp.int32(0))

    def step(self, state, action, key):
        count = state.count + 1
        return Counter(count), TimeStep(count, True, count == 3, False, {})

    def summary(self, state):
        return {"count": state.count}


@pytest.mark.parametrize(
    ("values", "low", "high", "expected"),
    [
        (np.uint8([0, 255]), -1, 1000, False),
        (np.uint8([0, 255]), 0.0, 254.0, True),
        (np.int32([2**31 - 1, 0]), 0, np.inf, False),
        (np.int32([2**24 + 1, 0]), 0, float(2**24), True),
        (np.uint32([2**32 - 1, 0]), 0, 2**32 - 1, False),
        (np.int8([-1, 0]), 0, 5, True),
        (np.array([True, False]), 0, 0, True),
        (np.float32([0.1, -0.1]), -0.1, 0.1, False),
        (np.float32([0, np.nan]), -np.inf, np.inf, True),
        (np.float32([1, 2]), 0, np.array([2, 1]), True),
    ],
)
def test_bounds_are_exact_in_every_dtype(values, low, high, expected):
    class Bounded(Env):
        observation_spec = Spec(values.shape, values.dtype, low, high)

    assert bool(step_checks.find_observation_fault(Bounded(), values)) == expected


def test_nothing_counts_after_the_end():
    means = jaxagents.evaluate(FixedAction(), env=Restless(), seeds=range(2)).means
    assert [means[name].mean for name in ("return", "steps", "count", "calls")] == [3] * 4


@pytest.mark.parametrize("action", [9, -1])
def test_an_invalid_action_is_named(action):
    with pytest.raises(InputError, match=f"chose action {action}, outside .* 0 to 8, in eval"):
        jaxagents.evaluate(FixedAction(action=action), ["env.name=tictactoe"], seeds=range(2))


@pytest.mark.slow
def test_watch_stops_at_an_invalid_action(tmp_path):
    with pytest.raises(InputError, match="chose action 9"):
        jaxagents.watch(FixedAction(action=9), ["env.name=tictactoe"], out=tmp_path / "game.gif")


def test_auto_reset_reports_an_invalid_action_to_a_users_learner():
    games = AutoReset(env=Restless())
    step = games.step(games.reset(KEY)[0], 1, KEY)[1]
    with pytest.raises(InputError, match="an action outside the env's actions, 0 to 0"):
        step_checks.raise_first_fault(games.reduce_faults(step.extras["fault"]), "")
    with pytest.raises(InputError, match=r"action must be an integer scalar, not float32\[\]"):
        games.step(games.reset(KEY)[0], 0.5, KEY)


@pytest.mark.slow
def test_a_nan_observation_stops_evaluation():
    with pytest.raises(InputError, match=r"observation\['cue'\] was NaN"):
        jaxagents.evaluate("random", env=NanDetour(invalid_cue_position=0), seeds=range(2))


def test_a_long_return_does_not_drift():
    class Constant(Restless):
        episode_steps = 2**20

        def step(self, state, action, key):
            return state, seeing(jnp.int32(0), -91 / 3)

    player = Player(Constant(), FixedAction(), ())
    episode = jax.lax.fori_loop(
        0,
        2**20,
        lambda _, episode: rollout.advance(player.env, player.policy, episode),
        player.episode(0, 0),
    )
    assert episode.total_reward / 2**20 == pytest.approx(-91 / 3, rel=1e-6)


def test_a_policy_is_evaluated_at_full_precision():
    def policy(memory, step, key):
        return (step.observation @ jnp.eye(3)).argmax(), memory

    episode = Player(Cue(), RandomAgent(), ()).episode(0, 0)
    assert "HIGHEST" in str(jax.make_jaxpr(lambda e: rollout.advance(Cue(), policy, e))(episode))


@pytest.mark.parametrize("env", [Detour(exit_truncates=True), AutoReset(env=Detour())])
def test_check_env_accepts_a_valid_env(env):
    assert jaxagents.check_env(env, steps=60) is None


class Broken(Corridor):
    defect: str = setting("", static=True)
    reward_scale: float = 1.0
    moves_after_end: bool = False

    def step(self, state, action, key):
        state, step = super().step(state, action, key)
        step = step._replace(reward=self.reward_scale * step.reward)
        moves = step.truncated & self.moves_after_end
        state = state._replace(place=jnp.where(moves, action, state.place))
        match self.defect:
            case "state dtype":
                state = state._replace(steps=jnp.float32(state.steps))
            case "observation dtype":
                step = step._replace(observation=jnp.uint8(step.observation))
            case "reward shape":
                step = step._replace(reward=step.reward[None])
            case "python branch":
                step = step if action else step._replace(reward=0.0)
        return state, step


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Env(), "Env does not define num_actions"),
        (Broken(defect="state dtype"), r"state.steps is float32\[\] after step, but int32"),
        (Broken(defect="observation dtype"), r"observation is uint8\[\] .* in observation_spec"),
        (Broken(defect="reward shape"), r"reward must be a scalar, not an array of shape \(1,\)"),
        (Broken(defect="python branch"), "step cannot be traced"),
        (Broken(reward_scale=2), "reward was outside the env's reward_range"),
        (Broken(moves_after_end=True), "state.place changed after the episode's end"),
        (Detour(invalid_cue_position=2), r"observation\['cue'\] was outside"),
        (Detour(has_nan_prize=True), "reward was NaN"),
        (Detour(reward_after_end=1.0), "reward was not 0 after the episode's end"),
    ],
)
def test_check_env_names_the_field_at_fault(env, message):
    with pytest.raises(InputError, match=message):
        jaxagents.check_env(env, steps=60)
