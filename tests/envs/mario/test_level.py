import functools

import jax
import numpy as np
import pytest

from jaxagents import InputError
from jaxagents.envs import mario
from tests.envs.mario import recordings
from tests.envs.mario.reference_levels import ReferenceLevel

SEEDS_THAT_DRAW_AGAIN = (824498, 1066103, 2060210)  # at difficulty 1000


def assert_generates(settings, expected, max_length):
    generate = jax.vmap(functools.partial(mario.generate_level, max_length=max_length))
    levels = jax.jit(generate)(*np.array(settings, np.int32).T)
    grids = np.stack(mario.level_grids(levels), axis=1)
    assert grids.dtype == np.uint8
    for ours, (*_, length), (tiles, spawns, _) in zip(grids, settings, expected, strict=True):
        np.testing.assert_array_equal(ours[..., :length], [tiles, spawns])
        assert not ours[..., length:].any()
    assert levels.exit_column.tolist() == [exit_column for *_, exit_column in expected]


def test_recorded_levels(schedule):
    items = recordings.load(recordings.SUBSET / "levels.npz")
    settings = [[item[name] for name in recordings.LEVEL_SETTINGS] for item in items]
    assert_generates(settings, [(i["tiles"], i["spawns"], i["exit_column"]) for i in items], 4096)


def test_random_levels_equal_the_reference(schedule):
    random = np.random.default_rng(0)
    ranges = [(-(2**31), 2**31), (0, 41), (0, 3), (50, 301)]
    settings = np.transpose([random.integers(*bounds, 2000) for bounds in ranges]).tolist()
    settings += [[seed, 1000, 0, 200] for seed in SEEDS_THAT_DRAW_AGAIN]
    references = [ReferenceLevel(*setting) for setting in settings]
    assert all(level.r.redraws for level in references[-len(SEEDS_THAT_DRAW_AGAIN) :])
    assert_generates(settings, [(r.tiles, r.spawns, r.exit_column) for r in references], 300)


def test_one_level_without_jit():
    level, reference = mario.generate_level(456, 0, 0, 320), ReferenceLevel(456, 0, 0, 320)
    np.testing.assert_array_equal(mario.level_grids(level), [reference.tiles, reference.spawns])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((2**31, 0, 0, 200), "seed"),
        ((1.5, 0, 0, 200), "seed"),
        ((0, -1, 0, 200), "difficulty"),
        ((0, 0, 3, 200), "level_type"),
        ((0, 0, 0, 49), "length"),
        ((0, 0, 0, 10**7), "length"),
        ((0, 0, 0, 300, 200), "length"),
    ],
)
def test_bad_settings_are_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        mario.generate_level(*arguments)


def test_a_traced_length_needs_a_width_and_is_flagged_beyond_it():
    with pytest.raises(InputError, match="max_length"):
        jax.jit(mario.generate_level)(0, 0, 0, 200)
    start = jax.vmap(lambda length: mario.start(mario.generate_level(0, 0, 0, length, 100)))
    assert start(np.array([100, 101])).progress.overflow.tolist() == [False, True]
