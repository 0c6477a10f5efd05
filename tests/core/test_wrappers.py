import jax
import numpy as np
import pytest

import jaxagents
from jaxagents import AutoReset, Env
from jaxagents.core.wrappers import StepLimit, Wrapper
from tests.conformance.tasks import EXIT_ACTION, Detour
from tests.toys import Cue

ENV, STEPS = Cue(shortest=1, longest=6), 30


def wrapped(key):
    env = AutoReset(env=ENV)

    def step(state, number):
        state, step = env.step(state, number % 3, jax.random.fold_in(key, 1000 + number))
        return state, (step.observation, step.extras["final_observation"], step.reward, step.done)

    return jax.lax.scan(step, env.reset(key)[0], np.arange(STEPS))[1]


def by_hand(key):
    reset, step_once = jax.jit(ENV.reset), jax.jit(ENV.step)
    episode, results = 0, []
    state, _ = reset(jax.random.fold_in(key, 0))
    for number in range(STEPS):
        state, step = step_once(state, number % 3, jax.random.fold_in(key, 1000 + number))
        shown = step
        if step.done:
            episode += 1
            state, shown = reset(jax.random.fold_in(key, episode))
        results.append((shown.observation, step.observation, step.reward, step.done))
    return [np.array(values) for values in zip(*results, strict=True)]


@pytest.mark.parametrize("shape", [(), (1,), (700,), (3, 4)])
def test_auto_reset_equals_resetting_by_hand_in_any_batch(shape):
    keys, play = jax.random.split(jax.random.key(0), shape), wrapped
    for _ in shape:
        play = jax.vmap(play)
    results = jax.jit(play)(keys)
    for lane in list(np.ndindex(shape))[::-97][:4]:
        for ours, expected in zip(results, by_hand(keys[lane]), strict=True):
            np.testing.assert_array_equal(ours[lane], expected)


def test_a_wrapper_forwards_every_member_of_env():
    members = {name for name in vars(Env) if not name.startswith("_")}
    assert members - set(vars(Wrapper)) == {"reset", "reset_to", "step"}


@pytest.mark.parametrize("wrapper", [AutoReset, StepLimit])
def test_a_wrapper_changes_only_what_it_is_for(wrapper):
    mario = jaxagents.make("mario", action_repeat=2)
    env = wrapper(env=mario)
    for name in ("tuning_seeds", "evaluation_seeds", "labels", "frames_per_second"):
        np.testing.assert_equal(getattr(env, name), getattr(mario, name), name)
    assert env.with_more_room() == wrapper(env=mario.with_more_room())
    assert env.describe(5) == mario.describe(5)
    assert (env.has_pictures(), wrapper(env=ENV).has_pictures()) == (True, False)
    assert wrapper(env=jaxagents.make("tiger")).episode_steps is not None


@pytest.mark.parametrize("wrapper", [AutoReset, StepLimit])
def test_both_ending_flags_mean_termination(wrapper):
    env, key = wrapper(env=Detour(exit_truncates=True)), jax.random.key(0)
    step = jax.jit(lambda: env.step(env.reset(key)[0], EXIT_ACTION, key)[1])()
    assert (step.terminated, step.truncated) == (True, False)


@pytest.mark.slow
def test_evaluation_under_auto_reset_reports_the_ended_episode():
    result = jaxagents.evaluate("random", env=AutoReset(env=AutoReset(env=ENV)), seeds=range(50))
    expected = jaxagents.evaluate("random", env=ENV, seeds=range(50))
    assert result.means["rounds"].mean == result.means["steps"].mean
    assert result.mean_return == expected.mean_return
