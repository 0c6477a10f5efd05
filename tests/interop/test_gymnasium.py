import copy
import pickle

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

import jaxagents
from jaxagents import InputError
from jaxagents.interop.gymnasium import GymnasiumEnv, GymnasiumVectorEnv
from jaxagents.interop.gymnasium.packing import Packing
from tests import toys

IDS = [name for name in gymnasium.registry if name.startswith("jaxagents/")]
QUICK = ("jaxagents/Mario-v0", "jaxagents/Tiger-v0")


def test_every_game_is_registered():
    assert len(IDS) == 11


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in IDS]
)
def test_gymnasiums_checker(name):
    env = gymnasium.make(name, render_mode="rgb_array")
    check_env(env.unwrapped)
    env.reset(seed=0)
    assert env.render().dtype == np.uint8
    if "Mario" in name:
        observation, *_, info = env.step(5)
        assert info == {"x": observation["x"].item(), "y": observation["y"].item()}


@pytest.mark.slow
def test_mario_is_the_same_game():
    env, game, key = (
        gymnasium.make("jaxagents/Mario-v0"),
        jaxagents.make("mario"),
        jax.random.key(0),
    )
    observation, _ = env.reset(options={"episode": 7})
    state, step = game.reset_to(np.int32(7), key)
    for action in [5, 7, 7, 7, 4] * 600:
        for name, value in step.observation._asdict().items():
            np.testing.assert_array_equal(np.squeeze(observation[name]), value)
        if step.done:
            break
        observation, reward, terminated, truncated, info = env.step(action)
        state, step = game.step(state, action, key)
        assert (reward, terminated, truncated) == (step.reward, step.terminated, step.truncated)
    assert info == game.summary(state) | game.get_step_info(state)


def test_an_endless_game_is_truncated_and_its_steps_are_random():
    env = gymnasium.make("jaxagents/CoinFlip-v0", episode_steps=400)
    env.reset(seed=1)
    rewards, terminated, truncated = np.transpose([env.step(1)[1:4] for _ in range(400)])
    assert not terminated.any()
    assert np.flatnonzero(truncated).tolist() == [399]
    assert 0.6 < rewards.mean() < 0.8


def test_a_copy_plays_on_by_itself():
    env = GymnasiumEnv(toys.NoisyCue())
    env.reset(seed=0)
    env.step(0)
    twin = copy.deepcopy(env)
    assert data_equivalence([env.step(1) for _ in range(5)], [twin.step(1) for _ in range(5)])


@pytest.mark.parametrize("count", [1, 5])
def test_the_vector_restarts_in_the_same_step(count):
    """Short walks of random lengths end at all times, with a spare ready or not."""
    envs = GymnasiumVectorEnv("corridor", count, autoreset_mode="SameStep", length=2, max_steps=4)
    assert envs.metadata["autoreset_mode"] == gymnasium.vector.AutoresetMode.SAME_STEP
    random, (places, steps) = np.random.default_rng(0), np.zeros((2, count), int)
    assert envs.reset(seed=0)[0] in envs.observation_space
    for _ in range(60):
        actions = random.choice([0, 2, 2], count)
        observations, rewards, terminated, truncated, info = envs.step(actions)
        places, steps = np.maximum(places + actions - 1, 0), steps + 1
        assert terminated.tolist() == (rewards == 1).tolist() == (places == 2).tolist()
        assert truncated.tolist() == ((steps == 4) & (places < 2)).tolist()
        if (done := terminated | truncated).any():
            assert info["_final_obs"].tolist() == done.tolist()
            assert info["final_obs"].tolist() == np.where(done, places, None).tolist()
        places, steps = places * ~done, steps * ~done
        assert observations.tolist() == places.tolist()


def test_the_vector_restarts_in_the_next_step_as_gymnasiums_own_do():
    settings = {"length": 2, "max_steps": 4}
    ours = GymnasiumVectorEnv("corridor", 3, **settings)
    theirs = gymnasium.vector.SyncVectorEnv([lambda: GymnasiumEnv("corridor", **settings)] * 3)
    assert ours.metadata["autoreset_mode"] == theirs.metadata["autoreset_mode"]
    assert data_equivalence(ours.reset(seed=0), theirs.reset(seed=0))
    for actions in np.random.default_rng(0).choice([0, 2, 2], (60, 3)):
        assert data_equivalence(ours.step(actions), theirs.step(actions))


def test_the_vector_shows_each_new_episodes_own_start():
    envs = GymnasiumVectorEnv(toys.NoisyCue(shortest=1, longest=3), 8, autoreset_mode="SameStep")
    (cues, _), lengths = envs.reset(seed=[*range(8)])[0], set()
    for _ in range(40):
        observations, rewards, _, _, info = envs.step(cues)
        assert observations in envs.observation_space
        assert rewards.all()
        cues = observations[0]
        if info:
            assert all(seen in envs.single_observation_space for seen in info["final_obs"] if seen)
            lengths |= {*info["final_info"]["rounds"][info["_final_info"]].tolist()}
    assert lengths == {1, 2, 3}


@pytest.mark.slow
def test_mario_as_a_vector_under_gymnasiums_wrappers():
    envs = gymnasium.make_vec(
        "jaxagents/Mario-v0", 4, autoreset_mode="SameStep", time_limit=1, render_mode="rgb_array"
    )
    envs = gymnasium.wrappers.vector.DictInfoToList(envs)
    envs.reset(seed=0)
    for _ in range(14):
        observations, _, terminated, _, infos = envs.step(np.full(4, 5))
    assert terminated.all()
    assert observations in envs.observation_space
    assert (observations["clock"] == 14).all()
    assert [info["final_obs"]["status"] for info in infos] == [3] * 4
    assert [info["x"] for info in infos] == observations["x"].ravel().tolist()
    assert all(info["final_info"]["x"] == info["final_obs"]["x"] > info["x"] for info in infos)
    assert np.shape(envs.render()) == (4, 240, 320, 3)


def test_bad_use():
    env, envs = GymnasiumEnv("tiger"), GymnasiumVectorEnv("tiger", 2)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
    for call, message in [
        (lambda: env.step(3), "from 0 to 2, not 3"),
        (lambda: env.step(0.5), "whole number"),
        (lambda: env.reset(options={"episod": 1}), "did you mean 'episode'"),
        (lambda: envs.step([0, -1]), "2 whole numbers from 0 to 2"),
        (lambda: envs.step([0]), "2 whole numbers"),
        (lambda: envs.reset(seed=[1]), "as many seeds"),
        (lambda: envs.reset(seed=[1, -1]), "a seed must be a whole number"),
        (lambda: envs.reset(options={"reset_mask": [1, 0]}), "reset_mask must be 2 bools"),
        (lambda: GymnasiumVectorEnv("tiger", max_episode_steps=0), "max_episode_steps must be"),
        (lambda: GymnasiumEnv("tiger", render_mode="human"), "rgb_array"),
        (lambda: gymnasium.make("jaxagents/Mario-v0", dificulty=1), "did you mean 'difficulty'"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_a_vector_may_hold_one_game():
    vector, single = (
        gymnasium.make_vec("jaxagents/Tiger-v0", 1),
        gymnasium.make("jaxagents/Tiger-v0"),
    )
    vector.reset(seed=0), single.reset(seed=0)
    observations, rewards, terminated, _, _ = vector.step([0])
    assert observations in vector.observation_space
    assert (rewards.tolist(), terminated.tolist()) == ([-1], [False])
    assert single.step(0)[1:4] == (-1, False, False)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 5000),
        ({"max_episode_steps": 6000}, 6000),
        ({"max_episode_steps": 7}, 7),
        ({"episode_steps": 6000}, 6000),
        ({"episode_steps": 7, "max_episode_steps": 9}, 7),
    ],
)
def test_time_limits(options, expected):
    env = gymnasium.make("jaxagents/Tiger-v0", **options)
    for stepped, action in (
        (env, 0),
        (gymnasium.make(env.spec), 0),
        (gymnasium.make_vec("jaxagents/Tiger-v0", 1, **options), [0]),
    ):
        stepped.reset(seed=0)
        assert next(count for count in range(1, 7000) if stepped.step(action)[3]) == expected


def make_tiger_vector(**options):
    return gymnasium.make_vec("jaxagents/Tiger-v0", 2, episode_steps=3, **options)


def test_the_default_mode_suits_gymnasiums_wrappers():
    wrappers = gymnasium.wrappers.vector
    envs = wrappers.RecordEpisodeStatistics(wrappers.FlattenObservation(make_tiger_vector()))
    envs.reset(seed=0)
    infos = [envs.step([0, 0])[4] for _ in range(12)]
    episodes = [info["episode"] for info in infos if "episode" in info]
    assert [(episode["l"][0], episode["r"][0]) for episode in episodes] == [(3, -3)] * 3


def test_a_list_of_seeds_seeds_each_games_later_resets():
    def play(seeds, reset_count):
        envs = make_tiger_vector()
        envs.reset(seed=seeds)
        for _ in range(reset_count):
            envs.reset()
        return np.transpose([envs.step([1, 1])[1] for _ in range(40)]).tolist()

    first, second = play([1, 2], 1)
    assert play([1, 2], 1) == [first, second]
    assert play([2, None], 1)[0] == second
    assert first not in (play([1, 2], 0)[0], play([1, 2], 2)[0])


def test_a_copied_vector_plays_on_alike():
    envs = pickle.loads(pickle.dumps(make_tiger_vector()))
    envs.reset(seed=0)
    for _ in range(3):  # so that a restart is pending
        envs.step([0, 0])
    vectors = [copy.copy(envs), copy.deepcopy(envs), pickle.loads(pickle.dumps(envs)), envs]
    *copies, original = ([vector.step([0, 1]) for _ in range(20)] for vector in vectors)
    assert all(data_equivalence(steps, original) for steps in copies)


@pytest.mark.parametrize("mode", ["Disabled", "NextStep", "SameStep"])
def test_partial_resets_match_gymnasiums_own(mode):
    settings, random = {"length": 2, "max_steps": 4}, np.random.default_rng(0)
    ours = GymnasiumVectorEnv("corridor", 5, autoreset_mode=mode, **settings)
    makers = [lambda: GymnasiumEnv("corridor", **settings)] * 5
    theirs = gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=mode)
    ours.reset(seed=0), theirs.reset(seed=0)
    for actions in random.choice([0, 2, 2], (60, 5)):
        results = ours.step(actions)[:4]
        assert data_equivalence(results, theirs.step(actions)[:4])
        results[0][:] = 9  # the caller's own copy
        mask = (random.random(5) < 0.2) | (results[2] | results[3]) & (mode == "Disabled")
        if mask.any():
            assert data_equivalence(
                *(v.reset(options={"reset_mask": mask}) for v in (ours, theirs))
            )


def test_without_autoreset_an_ended_game_stays_ended():
    envs = GymnasiumVectorEnv("corridor", 5, autoreset_mode="Disabled", length=2, max_steps=4)
    envs.reset(seed=0)
    steps = [[values[0] for values in envs.step([2] * 5)[:3]] for _ in range(4)]
    assert steps == [[1, 0, False], [2, 1, True], [2, 0, True], [2, 0, True]]


def test_unpacking_does_not_depend_on_the_memory_layout():
    tree = [np.arange(3, dtype=np.int32), np.float32([4, 5, 6]), np.int32(np.eye(3, 4, 1))]
    packing = Packing(tree, 3)
    unpacked = packing.unpack([np.asfortranarray(buffer) for buffer in packing.pack(tree)])
    assert [leaf.tolist() for leaf in unpacked] == [leaf.tolist() for leaf in tree]
