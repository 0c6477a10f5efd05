import numpy as np
import pytest
from scipy import stats

import jaxagents
from jaxagents import InputError
from jaxagents.core.seeds import SeedRequest, SeedSample, format_seeds, parse_seeds
from jaxagents.envs.mario.env import TEST_SAMPLE, TUNING_SAMPLE
from tests.toys import Cue


def test_the_default_samples_never_change():
    env = jaxagents.make("mario")
    assert list(env.evaluation_seeds[:4]) == [569041, 592430, 405174, 234999]
    assert list(env.tuning_seeds[:4]) == [822020129, 1312852529, -1094032619, 2009062777]
    assert len(env.evaluation_seeds) == len(env.tuning_seeds) == 1000


def test_the_test_sample_is_a_shuffle_of_the_test_levels():
    everything = np.asarray(TEST_SAMPLE.resize(10**6))
    np.testing.assert_array_equal(np.sort(everything), np.arange(10**6))
    assert everything[:1000].tolist() == list(TEST_SAMPLE)
    assert everything[990:10:-7].tolist() == list(TEST_SAMPLE[990:10:-7])
    assert 456 not in everything[:10_000]  # the experiments rely on it


@pytest.mark.parametrize("sample", [TEST_SAMPLE, TUNING_SAMPLE], ids=str)
@pytest.mark.parametrize("count", [30, 200, 1000])
def test_every_prefix_is_uniform(sample, count):
    uniform = stats.uniform(sample.population.start, len(sample.population))
    assert stats.kstest(np.asarray(sample[:count]), uniform.cdf).pvalue > 0.01


def test_tuning_seeds_are_neither_test_nor_training_levels():
    env = jaxagents.make("mario", level_seed=10**6, level_count=2 * 10**9)
    seeds = np.asarray(env.tuning_seeds.resize(100_000))
    assert len(np.unique(seeds)) == 100_000
    assert ((seeds < 0) | (seeds >= 10**6 + 2 * 10**9)).all()
    assert list(jaxagents.make("mario", level_seed=456).tuning_seeds) == list(TUNING_SAMPLE)


def test_default_tuning_seeds_are_held_out_unless_the_environment_lists_its_levels():
    class Listed(Cue):
        evaluation_seeds = range(7)

        def reset_to(self, seed, key):
            return self.reset(key)

    assert Cue().tuning_seeds == range(1000, 2000)
    assert Listed().tuning_seeds == range(7)


@pytest.mark.parametrize("size", [1, 2, 5, 64, 65])
def test_a_small_population(size):
    assert sorted(SeedSample("", range(-3, size - 3), range(size))) == list(range(-3, size - 3))


def test_seeds_as_text():
    assert parse_seeds("-2:5") == range(-2, 5)
    assert parse_seeds("7") == range(7, 8)
    assert parse_seeds(format_seeds(TUNING_SAMPLE[:50])) == SeedRequest(is_tuning=True, size=50)
    for text in ("test", "test:0", "train:5", "5:5"):
        with pytest.raises(InputError, match="--seeds"):
            parse_seeds(text)
    with pytest.raises(InputError, match=r"number of test seeds must be .* 1 to 1000000"):
        TEST_SAMPLE.resize(10**6 + 1)


@pytest.mark.slow
def test_about_95_of_100_intervals_cover_the_true_mean():
    """The true means are estimated from all 200,000 levels, of which a block is 0.5%."""
    sample = TEST_SAMPLE.resize(200_000)
    blocks = [
        jaxagents.evaluate(
            "forward-jumping", {"env.difficulty": 3}, seeds=sample[start : start + 1000]
        ).as_dict()
        for start in range(0, len(sample), 1000)
    ]
    assert np.mean([block["win_rate"] for block in blocks]) == pytest.approx(0.435, abs=0.005)
    for name in ("win_rate", "mean_x", "mean_return"):
        true_mean = np.mean([block[name] for block in blocks])
        low, high = np.transpose([block[f"{name}_interval"] for block in blocks])
        coverage = np.mean((low <= true_mean) & (true_mean <= high))
        assert 0.91 <= coverage <= 0.99, name
