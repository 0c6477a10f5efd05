import numpy as np
import pytest

import jaxagents
from jaxagents.runs import plots, reporting
from jaxagents.runs.config import load_config
from tests.runs.helpers import RUNS


def test_ppo_plots_the_return_of_an_episodic_task(tmp_path):
    run = jaxagents.train(RUNS["ppo"], ["run.iterations=2"], out=tmp_path)
    assert reporting._select_curves(run) == ["mean_return"]


@pytest.mark.parametrize("blank", [np.nan, 0.0])
def test_a_curve_skips_iterations_in_which_no_episode_ended(blank, tmp_path, monkeypatch):
    axes = plots._axes()
    monkeypatch.setattr(plots, "_axes", lambda: axes)
    metrics = {"iteration": [1, 2, 3], "games": [1, 0, 2], "mean_return": [500, blank, 400]}
    columns = {name: np.array(values, float) for name, values in metrics.items()}
    plots.learning_curve(columns, ["mean_return"], tmp_path / "curve.png")
    assert axes.lines[0].get_xydata().tolist() == [[1, 500], [3, 400]]


def test_an_agent_that_plays_few_episodes_plays_as_few_while_tuning():
    config = load_config("aixi-mario", ["env.level_seed=456", "run.tuning=true"])
    assert reporting.get_seeds_label(config) == f"tuning:{config.agent.evaluation_episodes}"


def test_the_final_evaluation_samples_a_long_range_of_training_levels():
    config = load_config("mario-ga", ["env.level_seed=0", "env.level_count=100000"])
    seeds = np.asarray(reporting._plan_evaluation(config, False).seeds)
    assert len(np.unique(seeds)) == 1000
    assert np.histogram(seeds, 4, (0, 100_000))[0] == pytest.approx([250] * 4, abs=50)
