import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxagents
from jaxagents import AutoReset, InputError
from jaxagents.envs.mario import Key, Status
from tests.envs.mario import recordings

KEY = jax.random.key(0)


@jax.jit
def play(env, actions):
    def step(state, action):
        state, timestep = env.step(state, action, KEY)
        return state, timestep

    state, steps = jax.lax.scan(step, env.reset(KEY)[0], actions)
    return steps, env.summary(state)


def env_and_keys(episode, **settings):
    env = jaxagents.make(
        "mario",
        level_seed=episode["seed"],
        mode=episode["start_mode"],
        **{name: episode[name] for name in ("difficulty", "level_type", "length", "time_limit")},
        **{"actions": "all", "max_sprites": 40, "max_steps": 10_000} | settings,
    )
    return env, np.pad(episode["keys"][1:], (0, 3001 - len(episode["keys"]))).astype(np.int32)


EPISODES = [e for e in recordings.episodes(recordings.SUBSET) if e["length"] == 200]


def test_reward_fitness_and_endings_follow_the_paper():
    assert {int(episode["status"][-1]) for episode in EPISODES} == {0, 1, 2, 3}
    for episode in EPISODES:
        steps, summary = play(*env_and_keys(episode))
        ticks, status = len(episode["keys"]) - 1, episode["status"]
        change = {name: np.diff(episode[name]) for name in ("x", "mode", "kills", "coins")}
        reward = (
            np.where(change["x"] > 0, 0.75, 1) * change["x"]
            + 50 * (change["mode"] + change["kills"])
            + 50 * np.diff(episode["mushrooms"] + episode["flowers"])
            + 25 * change["coins"]
            - 1000 * (status[1:] >= Status.DEAD)
            - 0.5
        )
        np.testing.assert_allclose(steps.reward[:ticks], reward, atol=1e-3)
        np.testing.assert_array_equal(steps.terminated[:ticks], status[1:] != Status.RUNNING)
        assert not steps.truncated.any()
        if status[-1]:
            x, clock, coins, kills = (
                float(episode[n][-1]) for n in ("x", "clock", "coins", "kills")
            )
            ending = 1000 if status[-1] == Status.WON else -1000
            fitness = x + clock // 15 + 10 * coins + 50 * kills + ending
            assert summary["fitness"] == pytest.approx(fitness, abs=1e-3)


def test_max_steps_truncates_without_a_penalty():
    episode = max(EPISODES, key=lambda episode: len(episode["keys"]))
    steps, summary = play(*env_and_keys(episode, max_steps=50))
    assert steps.truncated.argmax() == 49
    assert not steps.terminated.any()
    assert not steps.reward[50:].any()
    assert (summary["status"], summary["x"]) == (Status.RUNNING, episode["x"][50])


def test_action_repeat_sums_the_ticks():
    env, keys = env_and_keys(next(e for e in EPISODES if e["status"][-1] == Status.DEAD))
    actions = keys[:1000] | Key.RIGHT
    single, single_summary = play(env, np.repeat(actions, 3))
    triple, triple_summary = play(env.replace(action_repeat=3), actions)
    np.testing.assert_allclose(triple.reward, single.reward.reshape(-1, 3).sum(axis=1), atol=1e-3)
    np.testing.assert_array_equal(triple.observation.scene, single.observation.scene[2::3])
    assert triple_summary == single_summary


def test_an_overflow_truncates_and_is_counted():
    episode = max(EPISODES, key=lambda episode: (episode["sprite_kind"] > 0).sum(axis=1).max())
    steps, summary = play(*env_and_keys(episode, max_sprites=4))
    np.testing.assert_array_equal(steps.truncated, steps.extras["overflow"])
    assert summary["overflow"]
    assert not steps.terminated.any()


def test_the_papers_actions():
    keys = jaxagents.make("mario").keys(jnp.arange(8)).tolist()
    ways, jumps, speeds = (Key.LEFT, Key.RIGHT), (0, Key.JUMP), (0, Key.SPEED)
    assert keys == [way | jump | speed for way in ways for jump in jumps for speed in speeds]


def drawn_seeds(count, **settings):
    env = jaxagents.make("mario", **settings)
    draw = jax.jit(jax.vmap(lambda key: env.reset(key)[0].level_seed))
    return np.asarray(draw(jax.random.split(KEY, count)))


def test_fresh_levels_are_never_test_levels():
    seeds = drawn_seeds(500_000)  # a hundred would be, by chance
    assert not ((seeds >= 0) & (seeds < 1_000_000)).any()
    assert len(np.unique(seeds)) > 499_900
    assert 0.49 < (seeds < 0).mean() < 0.51


def test_named_levels():
    assert set(drawn_seeds(100, level_seed=456)) == {456}
    assert set(drawn_seeds(100, level_seed=-2, level_count=5)) == {-2, -1, 0, 1, 2}
    with pytest.raises(InputError, match="level_count"):
        jaxagents.make("mario", level_count=5)
    with pytest.raises(InputError, match="level_count"):
        jaxagents.make("mario", level_seed=2**31 - 2, level_count=5)


def test_auto_reset_plays_a_new_level_every_episode():
    env, keys = AutoReset(env=jaxagents.make("mario", time_limit=1)), jax.random.split(KEY, 8)

    def step(state, _):
        state, timestep = jax.vmap(env.step)(state, jnp.full(8, 4), keys)
        return state, (state.state.level_seed, timestep)

    _, (seeds, steps) = jax.lax.scan(step, jax.vmap(env.reset)(keys)[0], length=14 * 10)
    done = np.asarray(steps.done)
    assert len(np.unique(seeds[done])) == done.sum() == 80
    assert (steps.extras["final_observation"].status[done] == Status.TIMEOUT).all()
    assert (steps.observation.clock[done] == 14).all()


def test_the_window_encoding_marks_obstacles_and_enemies():
    episode = max(EPISODES, key=lambda episode: episode["kills"][-1])
    ticks = len(episode["keys"]) - 1
    inputs = play(*env_and_keys(episode, observation={"name": "window", "size": 5}))[0].observation
    scene, sprites = (
        episode[name][1:, 9:14, 9:14].reshape(ticks, -1) for name in ("scene", "sprites")
    )
    flags = np.transpose([episode["may_jump"][1:], episode["on_ground"][1:]])
    expected = np.hstack([~np.isin(scene, (0, 3)), (sprites > 0) & (sprites < 12), flags])
    assert expected[:, 25:50].any()
    np.testing.assert_array_equal(inputs[:ticks], expected)


def test_training_lists_apply_to_a_named_level():
    env = jaxagents.make("mario", level_seed=456, training_types=[0, 1])
    states, _ = jax.vmap(env.reset)(jax.random.split(KEY, 16))
    assert set(states.level_seed.tolist()) == {456}
    assert len(np.unique(states.game.tiles, axis=0)) == 2
