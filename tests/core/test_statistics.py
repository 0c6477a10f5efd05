import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxagents.core.statistics import LevelMeans, RunningMean, proportion_interval


@given(st.lists(st.lists(st.integers(-5000, 5000), min_size=1), min_size=1))
def test_batches_give_the_interval_of_the_whole(batches):
    running, values = RunningMean(), np.concatenate([*batches, [6000]])
    for batch in [*batches, [6000]]:
        running.add(np.array(batch))
    expected = stats.t.interval(0.95, len(values) - 1, values.mean(), stats.sem(values))
    assert running.interval == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("wins", "games"), [(0, 1), (0, 1000), (399, 1000), (20, 20)])
def test_win_rate_interval(wins, games):
    expected = stats.binomtest(wins, games).proportion_ci(method="wilson")
    assert proportion_interval(wins, games) == pytest.approx(tuple(expected), abs=1e-12)


def accumulate_levels(values, batch_size, repeats, level_count=None):
    means = LevelMeans(repeats, level_count, is_fair_sample=True)
    for start in range(0, len(values), batch_size):
        batch = values[start : start + batch_size]
        means.add({"x": batch}, len(batch))
    return means.get_means()["x"]


@pytest.mark.parametrize("batch_size", [1, 4, 7, 100])
@pytest.mark.parametrize(("repeats", "level_count"), [(1, None), (10, None), (2, 6), (2, 50)])
def test_the_episodes_of_a_level_are_one_value(batch_size, repeats, level_count):
    values = np.random.default_rng(0).normal(size=60)
    by_seed = values.reshape(-1, repeats).mean(axis=1)
    by_level = by_seed.reshape(-1, 6).mean(axis=0) if level_count == 6 else by_seed
    expected = stats.t.interval(0.95, len(by_level) - 1, values.mean(), stats.sem(by_level))
    running = accumulate_levels(values, batch_size, repeats, level_count)
    assert running.count == len(by_level)
    assert running.interval == pytest.approx(expected)


def test_levels_with_unequal_episode_counts_get_the_cluster_robust_error():
    values, levels = np.random.default_rng(0).normal(size=8), np.arange(8) % 6
    residuals = np.bincount(levels, values - values.mean())
    running = accumulate_levels(values, 3, 1, 6)
    assert running.mean == pytest.approx(values.mean())
    assert running.standard_error == pytest.approx(np.sqrt(6 / 5 * (residuals**2).sum()) / 8)
