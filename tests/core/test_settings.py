import jax
import numpy as np
import pytest

import jaxagents
from jaxagents import InputError
from jaxagents.core.settings import to_table
from tests import toys


def test_numbers_are_leaves_and_sizes_are_static():
    def structure(**settings):
        return jax.tree.structure(jaxagents.make("mario", **settings))

    assert structure(difficulty=1, reward={"coin": 0}) == structure(difficulty=4, time_limit=9)
    assert structure(length=100) != structure(length=101)


def test_values_are_normalised():
    env = jaxagents.make("Mario", difficulty=np.int64(3), actions="ALL", reward={"coin": 2})
    table = to_table(env)
    assert [table["difficulty"], table["actions"], table["reward"]["coin"]] == [3, "all", 2.0]
    assert [type(table["difficulty"]), type(table["reward"]["coin"])] == [int, float]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dificulty": 3}, "env.dificulty: unknown key; did you mean 'difficulty'"),
        ({"difficulty": -1}, "env.difficulty: must be at least 0"),
        ({"difficulty": 1.5}, "env.difficulty: must be a whole number"),
        ({"difficulty": True}, "env.difficulty: must be a whole number"),
        ({"length": 10**9}, "env.length: must be at most"),
        ({"actions": "some"}, "env.actions: must be one of paper, all"),
        (
            {"observation": "windw"},
            "env.observation: unknown encoding 'windw'; did you mean 'window'",
        ),
        ({"observation": {"name": "window", "size": 0}}, "env.observation.size: must be at least"),
        ({"observation": toys.Cue()}, "env.observation: must be"),
        ({"reward": {"coin": float("nan")}}, "env.reward.coin: must be a number"),
    ],
)
def test_errors_name_the_key(settings, message):
    with pytest.raises(InputError, match=message):
        jaxagents.make("mario", **settings)


def test_constructors_check_too():
    with pytest.raises(InputError, match="shortest"):
        toys.Cue().replace(shortest=0)


def test_a_name_cannot_be_taken_twice():
    with pytest.raises(InputError, match="taken by MarioEnv"):
        jaxagents.register("env", "mario", toys.Cue)
