import csv
import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from scipy import stats

import jaxagents
from jaxagents import InputError
from jaxagents.cli import reports
from jaxagents.core.levels import LevelInfo
from jaxagents.runs import batch, memory, reporting
from jaxagents.runs.config import load_config
from jaxagents.runs.sweeps import results, running
from jaxagents.runs.sweeps.points import load_space
from tests.runs.helpers import RUNS, assert_same_metrics, assert_same_run
from tests.toys import CUE_RUN, Cue

GRID = CUE_RUN | {
    "run": {"iterations": 4},
    "sweep": {
        "agent": {"strategy": {"sigma": [0.0, 0.4, 3e38]}},
        "seed": [0, 1, 2],
        "per_device": 3,
    },
}


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    return jaxagents.sweep(GRID, out=tmp_path_factory.mktemp("grid"))


def test_points_are_the_runs_that_they_would_be_alone_beside_ones_that_diverge(grid, tmp_path):
    assert [row["status"] for row in grid.results] == ["finished"] * 6 + ["failed"] * 3
    assert "training diverged" in grid.results[8]["error"]
    for row in grid.results[:6]:
        values = {key: row[key] for key in ("agent.strategy.sigma", "seed")}
        alone = jaxagents.train(GRID, values, out=tmp_path / str(row["point"]))
        assert_same_metrics(grid.load(row["point"]), alone)
        np.testing.assert_allclose(grid.load(row["point"]).state.best, alone.state.best, atol=1e-6)
        again = jaxagents.evaluate(grid.path / row["folder"], seeds=row["evaluation_seeds"])
        assert again.mean_return == row["mean_return"]


def test_the_tables_and_the_plot(grid):
    rows, ranking = read_csv(grid.path / "results.csv"), read_csv(grid.path / "ranking.csv")
    assert [(row["agent.strategy.sigma"], row["seed"]) for row in rows[2:4]] == [
        ("0.0", "2"),
        ("0.4", "0"),
    ]
    assert [row["agent.strategy.sigma"] for row in ranking] == ["0.4", "0.0", "3e+38"]
    scores = [float(row["mean_return"]) for row in rows[:3]]
    interval = stats.t.interval(0.95, 2, np.mean(scores), stats.sem(scores))
    assert [float(ranking[1][end]) for end in ("low", "high")] == pytest.approx(interval)
    assert (ranking[2]["seeds"], ranking[2]["failed"]) == ("0", "3")
    assert Image.open(grid.path / "ranking.png").width > 500


def test_a_sweep_is_ranked_anew_without_training_and_can_be_extended(grid, tmp_path):
    folder, rows = shutil.copytree(grid.path, tmp_path / "sweep"), []
    worst = jaxagents.sweep(
        folder / "sweep.toml", ["sweep.minimize=true"], out=folder, on_iteration=rows.append
    )
    assert worst.ranking[0]["agent.strategy.sigma"] == 0
    assert all(row["point"] >= 6 for row in rows)
    longer = jaxagents.sweep(GRID, ["run.iterations=6"], out=folder)
    assert longer.load(4).metrics["iteration"].tolist() == [1, 2, 3, 4, 5, 6]


def test_a_callback_ends_one_point_and_the_others_finish(grid, tmp_path):
    def stop_one_point(row):
        if (row["point"], row["iteration"]) == (1, 2):
            raise jaxagents.StopTraining

    swept = jaxagents.sweep(GRID, out=tmp_path, on_iteration=stop_one_point)
    assert [row["status"] for row in swept.results[:3]] == ["finished", "unfinished", "finished"]
    assert swept.load(1).summary["iterations"] == 2
    assert_same_run(swept.load(2), grid.load(2))


def test_other_folders_are_refused(grid, tmp_path):
    with pytest.raises(InputError, match=r"different sweep \(sweep\.seed"):
        jaxagents.sweep(GRID, ["sweep.seed=[0, 1]"], out=grid.path)
    with pytest.raises(InputError, match="other files"):
        jaxagents.train(GRID, out=grid.path)
    with pytest.raises(InputError, match="other files"):
        jaxagents.sweep(GRID, out=grid.load(0).path)


@pytest.mark.parametrize(
    ("agent", "axes", "overrides"),
    [
        pytest.param(
            "q-lambda",
            {"agent.trace_decay": [0.2, 0.5, 0.9]},
            {"agent.capacity": 250},
            marks=pytest.mark.slow,
        ),
        ("qnet", {"agent.optimizer.learning_rate": [0.0, 0.01, 0.1]}, {}),
        ("aixi", {"agent.epsilon": [0.0, 0.5, 1.0]}, {"agent.capacity": 300}),
    ],
)
def test_every_learner_sweeps_under_vmap_while_its_tables_grow(agent, axes, overrides, tmp_path):
    table, overrides = RUNS[agent] | {"sweep": axes}, overrides | {"run.iterations": 6}
    assert len(running._groups(load_space(table, overrides).points)) == 1
    swept = jaxagents.sweep(table, overrides | {"sweep.per_device": 2}, out=tmp_path / "sweep")
    [(key, values)] = axes.items()
    overrides |= {key: values[1], "run.tuning": True}
    alone = jaxagents.train(table, overrides, out=tmp_path / "alone")
    assert_same_metrics(swept.load(1), alone, rtol=1e-4)
    assert swept.results[1]["mean_return"] == pytest.approx(alone.summary["mean_return"])


@pytest.mark.slow
def test_shapes_run_in_turn_and_numbers_share_a_compilation(tmp_path, caplog):
    axes = {"agent.population": [4, 6], "agent.epsilon": [0, 0.1, 0.2], "env.prize": [1, 2]}
    table = CUE_RUN | {"run": {"iterations": 2}, "sweep": axes | {"per_device": 1}}
    with jax.log_compiles():
        swept = jaxagents.sweep(table, out=tmp_path)
    assert caplog.text.count("Finished XLA compilation of jit(unbatched)") == 2
    assert [row["steps"] for row in swept.results] == [2 * 5 * 24] * 6 + [2 * 7 * 24] * 6
    alone = jaxagents.train(swept.load(9).path / "config.toml", out=tmp_path / "points" / "alone")
    assert_same_run(swept.load(9), alone, rounding=1e-6)


def test_mario_shares_one_program_over_difficulties_and_is_ranked_off_the_test_levels():
    space = load_space(
        "mario-qlambda", {"sweep.env.difficulty": [0, 10, 30], "sweep.agent.gamma": [0.5, 0.9]}
    )
    assert len(running._groups(space.points)) == 1
    config = space.points[0].config
    assert config.run.tuning
    assert not any(0 <= seed < 1_000_000 for seed in config.env.tuning_seeds)


def test_a_random_search_is_repeatable_and_crosses_its_draws_with_the_seeds():
    axes = {
        "samples": 100,
        "seed": [5, 6],
        "agent.alpha": {"low": 0.001, "high": 1, "log": True},
        "agent.epsilon": {"low": 0, "high": 1},
        "agent.exploring_iterations": {"low": 1, "high": 3},
        "agent.rule": ["peng", "watkins"],
    }
    points = load_space(RUNS["q-lambda"] | {"sweep": axes}).points
    assert [p.values for p in points] == [
        p.values for p in load_space(RUNS["q-lambda"] | {"sweep": axes}).points
    ]
    assert [point.config.seed for point in points] == [5, 6] * 100
    agents = [point.config.agent for point in points[::2]]
    assert stats.kstest(np.log10([a.alpha for a in agents]), stats.uniform(-3, 3).cdf).pvalue > 0.01
    assert stats.kstest([a.epsilon for a in agents], "uniform").pvalue > 0.01
    assert {a.exploring_iterations for a in agents} == {1, 2, 3}
    assert {a.rule for a in agents} == {"peng", "watkins"}


def test_a_random_search_resumes_and_a_damaged_point_stops_no_other(tmp_path):
    axes = {"samples": 2, "agent.epsilon": {"low": 0.99999, "high": 0.9999999}, "seed": [0]}
    table = CUE_RUN | {"sweep": axes | {"per_device": 1}}
    jaxagents.sweep(table, ["run.iterations=1"], out=tmp_path)
    for file in (tmp_path / "points/0000/checkpoints").iterdir():
        file.write_bytes(b"")
    first, second = jaxagents.sweep(table, ["run.iterations=2"], out=tmp_path).results
    assert "is damaged" in first["error"]
    assert second["iterations"] == 2
    assert 0.99999 < min(first["agent.epsilon"], second["agent.epsilon"]) < 0.999995


def test_a_runs_own_config_is_swept_off_the_test_levels(tmp_path):
    config = load_config("mario-ga")
    (tmp_path / "config.toml").write_text(config.to_toml())
    for source in (config, tmp_path / "config.toml"):
        points = load_space(source, ["sweep.env.actions=[paper, all]", "run.iterations=3"]).points
        assert [(p.config.run.tuning, p.config.env.num_actions) for p in points] == [
            (True, 8),
            (True, 32),
        ]


def test_an_override_holds_a_swept_key_fixed():
    points = load_space(GRID, ["seed=7"]).points
    assert [point.config.seed for point in points] == [7, 7, 7]


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({}, "nothing to sweep"),
        ({"agent.epsilom": [0.1]}, "agent.epsilom: unknown key; did you mean 'epsilon'"),
        ({"agent.epsilon": [0.1, 2]}, "agent.epsilon: must be at most 1"),
        ({"agent.epsilon": 0.1}, "sweep.agent.epsilon: needs a list"),
        ({"seed": []}, "sweep.seed: needs 1 to"),
        ({"seed": [1, 1]}, "none of them twice"),
        ({"seed": [1], "sample": 3}, "sweep.sample: unknown key; did you mean 'samples'"),
        ({"agent.epsilon": {"low": 0, "high": 1}}, "sweep.samples"),
        ({"samples": 2, "agent.epsilon": {"low": 0}}, "sweep.agent.epsilon.high: must be a number"),
        ({"seed": range(5000), "env.prize": [1, 2, 3]}, "at most 10,000 points"),
        ({"seed": [1], "metric": "mean_retrun"}, "sweep.metric: .* did you mean 'mean_return'"),
    ],
)
def test_bad_sweeps_are_refused_and_leave_nothing(axes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        jaxagents.sweep(CUE_RUN | {"sweep": axes}, out=tmp_path / "sweep")
    assert not (tmp_path / "sweep").exists()


def test_text_stays_text_in_the_tables(tmp_path):
    results._write_csv(tmp_path / "t.csv", [{"name": "=1+1", "number": -1.5}])
    assert read_csv(tmp_path / "t.csv") == [{"name": "'=1+1", "number": "-1.5"}]


def test_batches_fit_the_memory_and_are_filled_evenly(monkeypatch):
    monkeypatch.setattr(memory.devices, "on_cpu", lambda: False)
    monkeypatch.setattr(memory, "device_bytes", lambda: 2 * 10 * 6001)
    each = memory.Needs(state=1000, loop=1000)
    assert [memory.slots_for(runs, each, None).per_device for runs in (3, 20, 21)] == [2, 10, 6]


@pytest.mark.parametrize("agent", RUNS)
def test_a_batch_of_every_learner_exports_for_tpu(agent):
    config = load_config(RUNS[agent])
    arguments = ((config.agent, config.env, 0), config.agent.state_shapes(config.env), 0)
    stacked = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct((4, *leaf.shape), leaf.dtype),
        jax.eval_shape(lambda a: a, arguments),
    )
    program = batch._program(memory.devices.divided(), 2)
    metrics = jax.jit(lambda *arguments: program(*arguments)[1].metrics)
    module = jax.export.export(metrics, platforms=["tpu"])(*stacked).mlir_module()
    assert "stablehlo.while" in module
    assert "lanewise_" not in module


def test_more_seeds_extend_a_sweep_and_train_only_the_new_points(grid, tmp_path):
    directory, rows = shutil.copytree(grid.path, tmp_path / "sweep"), []
    more = jaxagents.sweep(GRID, ["sweep.seed=[7,0,1,2]"], out=directory, on_iteration=rows.append)
    assert more.results[:6] == grid.results[:6]
    assert [row["seed"] for row in more.results[9:]] == [7, 7, 7]
    assert {row["point"] for row in rows} - {6, 7, 8, 11} == {9, 10}  # the others diverge
    assert [row["seeds"] for row in more.ranking] == [4, 4, 0]
    assert more.load(10).config.agent.strategy.sigma == more.results[10]["agent.strategy.sigma"]
    again = jaxagents.sweep(directory / "sweep.toml", ["sweep.seed=[0,1,2,7,3]"], out=directory)
    assert again.results[9:11] == more.results[9:11]
    assert [row["seed"] for row in again.results[12:]] == [3, 3, 3]


def test_a_point_that_was_evaluated_on_other_seeds_is_evaluated_again(grid, tmp_path):
    directory = shutil.copytree(grid.path, tmp_path / "sweep")
    stale = grid.load(0).summary | {"evaluation_seeds": "0:1000", "mean_return": 99}
    (directory / "points/0000/summary.json").write_text(json.dumps(stale))
    assert jaxagents.sweep(GRID, out=directory).results[0] == grid.results[0]


@jaxagents.register("env", "memorized-cue")
class MemorizedCue(Cue):
    """It wins on its three training levels, and elsewhere by chance."""

    evaluation_seeds, tuning_seeds = range(3), range(100, 102)

    def get_level_info(self):
        return LevelInfo(trains_on_evaluation_seeds=True)

    def get_tuning_env(self):
        return self

    def check_training_levels(self):
        assert self.prize > 0

    def reset_to(self, seed, key):
        state, step = self.reset(key)
        is_won = (seed < 3) | jax.random.bernoulli(key)
        return state._replace(rounds=is_won.astype(jnp.int32)), step

    def summary(self, state):
        return {"won": state.rounds == 1}


def test_the_ranking_names_its_levels_and_has_the_training_score(tmp_path):
    table = CUE_RUN | {"env": "memorized-cue", "sweep": {"seed": [0, 1, 2], "metric": "win_rate"}}
    swept = jaxagents.sweep(table, ["run.iterations=1"], out=tmp_path)
    [row] = swept.ranking
    assert (row["evaluation_seeds"], row["training_win_rate"]) == ("tuning:2", 1)
    assert 0 <= row["low"] < row["win_rate"] < row["high"] == 1
    assert swept.results[0]["training_seeds"] == "0:3"
    assert "tuning:2" in reports.sweep(swept)
    assert "training_win_rate" in reports.sweep(swept)


@pytest.mark.parametrize("overrides", [{}, {"env.level_count": 100}])
def test_a_sweep_on_named_levels_plays_only_tuning_levels(overrides):
    config = load_space("mario-ga", overrides | {"sweep.seed": [0]}).points[0].config
    tuning_seeds = list(jaxagents.make("mario").tuning_seeds)
    assert list(reporting._plan_evaluation(config, True).seeds) == tuning_seeds
    assert list(reporting._plan_evaluation(config, True, 50).seeds) == tuning_seeds[:50]
    assert reporting.scores_training_levels(config)
    own = reporting._plan_evaluation(config, False, 200)
    assert own.seeds == config.env.evaluation_seeds
    assert len(own.seeds) * own.repeats == 200


def get_labels(table, overrides=()):
    points = load_space(table, overrides).points
    labels = results._label_settings(points, [*points[0].values])
    return [tuple(cells.values()) for cells in labels.values()]


def test_labels_are_what_runs():
    networks = [{"name": "mlp", "hidden": 5}, {"name": "mlp", "hidden": 20}]
    table = CUE_RUN | {"sweep": {"agent.network": networks}}
    assert get_labels(table) == [("mlp hidden=5",), ("mlp hidden=20",)]
    assert get_labels(table, ["agent.network.hidden=7"]) == [("mlp hidden=7",)]
    assert get_labels(table, ["agent.network.layers=3"]) == [
        ("mlp hidden=5 layers=3",),
        ("mlp hidden=20 layers=3",),
    ]


def test_a_capacity_that_is_swept_inside_a_table_is_not_raised():
    axes = {"env": [{"max_sprites": 8}, {"max_sprites": 64}]}
    points = load_space({"agent": "ppo", "sweep": axes}).points
    assert [point.config.env.max_sprites for point in points] == [8, 64]


def test_values_that_differ_in_white_space_are_two_settings():
    table = CUE_RUN | {"sweep": {"run.start_from": ["a\nb", "a b", "none", None]}}
    assert get_labels(table) == [('"a\\nb"',), ("a b",), ("none",), ("none (#2)",)]


def test_long_labels_differ_in_the_plot():
    rows = [{"key": f"{'/directory' * 9}/{'x' * 60}{end}", "failed": 0} for end in "12"]
    labels = results._format_tick_labels(["key"], rows)
    assert [text.replace("\n", "") for text in labels] == [f"…{'x' * 60}{end}" for end in "12"]
