from typing import Any

import jax.numpy as jnp
import numpy as np
import pytest

import jaxagents
from jaxagents import InputError, setting
from jaxagents.agents import RandomAgent
from jaxagents.runs.metrics import MetricsWriter, read_columns
from tests.toys import Cue

TEXT = "iteration,steps,loss,seconds\n1,8,0.5,0.1\n2,16,,0.2\n3,24,0.25,0.375\n"
LAST_ROW = {"iteration": "3", "steps": "24", "loss": "0.25", "seconds": "0.375"}


class Reporter(RandomAgent):
    """Ends a game in every second iteration."""

    name: str = "=1+1"
    shape: Any = setting((), static=True)

    def init(self, env, key):
        return jnp.int32(0)

    def iterate(self, env, state, key):
        games = state % 2
        metrics = {"steps": 1, "games": games, "mean_reward": 0.5, "is_odd": games == 1}
        metrics |= {"mean_return": 7 / games, "win_rate": 1.0 * games}
        return state + 1, metrics | {self.name: jnp.ones(self.shape)}


def test_undefined_means_are_empty_and_names_stay_text(tmp_path):
    rows, run = [], {"iterations": 2, "evaluate_at": [2]}
    config = {"env": Cue(), "agent": Reporter(), "run": run}
    metrics = jaxagents.train(config, out=tmp_path, on_iteration=rows.append).metrics
    only_second = {"mean_return", "win_rate", "evaluation_return", "evaluation_return_error"}
    assert rows[1].keys() - rows[0].keys() == only_second
    assert not any(isinstance(value, str | None) for row in rows for value in row.values())
    np.testing.assert_array_equal(metrics["mean_return"], [np.nan, 7])
    assert [metrics[name].tolist() for name in ("=1+1", "is_odd", "mean_reward")] == [
        [1, 1],
        [0, 1],
        [0.5, 0.5],
    ]
    assert ",'=1+1," in (tmp_path / "metrics.csv").read_text()


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (Reporter(name="iteration"), "reserved name 'iteration'"),
        (Reporter(name="seconds"), "reserved name 'seconds'"),
        (Reporter(name="evaluation_return"), "reserved name 'evaluation_return'"),
        (Reporter(name="q", shape=(3,)), r"'q' must be a scalar, but has shape \(3,\)"),
    ],
)
def test_invalid_metrics_are_refused_before_training(agent, message, tmp_path):
    with pytest.raises(InputError, match=message):
        jaxagents.train({"env": Cue(), "agent": agent}, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace(",", ";").replace(".", ","),
        TEXT.replace(",", "\t"),
        TEXT.replace("\n", ",,\n,,,,,\n"),
        '"' + TEXT.replace(",", '","').replace("\n", '"\n"')[:-1],
        TEXT[:-1],
        TEXT[:-3],
        TEXT[:-9],
        TEXT[: TEXT.index("3,24")],
        TEXT + "4,3",
    ],
)
def test_a_file_that_was_saved_again_or_cut_is_restored(text, tmp_path):
    path = tmp_path / "metrics.csv"
    path.write_bytes(text.encode())
    np.testing.assert_array_equal(read_columns(path, 3, LAST_ROW)["loss"], [0.5, np.nan, 0.25])
    MetricsWriter(path, 3, LAST_ROW).append_row({"iteration": 4, "seconds": 1, "steps": 32})
    assert path.read_text() == TEXT + "4,32,,1\n"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (TEXT.encode("utf-16"), "not UTF-8"),
        (b"", "no column 'iteration'"),
        (b"My run\n" + TEXT.encode(), "no column 'iteration'"),
        (TEXT.replace("0.5", "50%").encode(), "line 2: loss is '50%', not a number"),
        (TEXT.replace("2,16,,0.2\n", "").encode(), "line 3 has iteration '3' where 2 is expected"),
        (TEXT[:-9].encode(), "line 4 has 3 cells"),
        (TEXT[: TEXT.index("3,24")].encode(), "ends before iteration 3"),
    ],
)
def test_an_unreadable_file_is_named_and_left_as_it_is(data, message, tmp_path):
    path = tmp_path / "metrics.csv"
    path.write_bytes(data)
    with pytest.raises(InputError, match=rf"metrics\.csv.*{message}"):
        MetricsWriter(path, 3, None)
    assert path.read_bytes() == data


def test_a_new_metric_gets_a_column(tmp_path):
    path = tmp_path / "metrics.csv"
    path.write_text(TEXT)
    MetricsWriter(path, 3, None).append_row({"iteration": 4, "steps": 32, "new": 9, "seconds": 1})
    np.testing.assert_array_equal(read_columns(path, 4, None)["new"], [np.nan] * 3 + [9])
