"""The scripted agents and the evaluator, against the Java engine's own results."""

import csv
import gzip
import itertools

import jax
import numpy as np
import pytest

import jaxagents
from jaxagents import InputError
from jaxagents.envs.mario.players import RandomKeys
from tests.envs.mario import recordings


def read(file):
    with file as lines:
        return list(csv.DictReader(lines))


@pytest.mark.parametrize("agent", ["forward", "forward-jumping"])
def test_baselines_row_for_row(agent, tmp_path):
    recorded = read(gzip.open(recordings.SUBSET / "baselines.csv.gz", "rt"))  # noqa: SIM115
    recorded = [row for row in recorded if row["agent"] == agent.replace("-", "_")]
    assert len(recorded) == 5000
    for difficulty, group in itertools.groupby(recorded, lambda row: row["difficulty"]):
        settings = [f"env.difficulty={difficulty}", "env.max_sprites=20"]
        result = jaxagents.evaluate(agent, settings, seeds=range(1000), csv=tmp_path / "rows.csv")
        expected = list(group)
        for ours, row in zip(read((tmp_path / "rows.csv").open()), expected, strict=True):
            assert float(ours["x"]) == pytest.approx(float(row["x"]), abs=1e-3)
            assert {name: ours[name] for name in row} | {"x": row["x"]} == row
        assert result.wins == sum(row["status"] == "won" for row in expected)
        assert result.costs.steps == sum(int(row["steps"]) for row in expected)


@pytest.mark.parametrize(
    ("agent", "seed", "score", "cleared", "most"),
    [
        ("forward-jumping", 0, 14_846.28, 9, 46_411.2),
        ("forward-jumping", 1000, 14_828.55, 10, 46_382.4),
        ("forward", 0, 12_191.20, 6, 46_411.2),
        ("forward", 1000, 11_614.60, 5, 46_382.4),
    ],
)
def test_competition_scores(agent, seed, score, cleared, most):
    result = jaxagents.compete(agent, seed)
    assert (result.score, result.max_score) == pytest.approx((score, most), abs=0.006)
    assert result.cleared == cleared


def test_the_competition_refuses_other_rules():
    with pytest.raises(InputError, match=r"env\.time_limit is fixed"):
        jaxagents.compete("forward", 0, ["env.time_limit=500"])


@pytest.mark.slow
def test_overflowing_games_are_replayed_to_the_same_rows(tmp_path):
    results = [
        jaxagents.evaluate(
            "forward",
            {"env.difficulty": 5, "env.max_sprites": room},
            seeds=range(300),
            csv=tmp_path / f"{room}.csv",
        )
        for room in (5, 20)
    ]
    assert results[0].replayed > 100
    assert results[1].replayed == 0
    assert (tmp_path / "5.csv").read_text() == (tmp_path / "20.csv").read_text()


def test_random_keys_has_the_competitions_chances():
    act = jax.vmap(lambda key: RandomKeys().act(None, (), (), None, key)[0])
    masks = np.asarray(act(jax.random.split(jax.random.key(0), 100_000)))
    held = masks[:, None] >> np.arange(5) & 1
    np.testing.assert_allclose(held.mean(axis=0), [3 / 16, 1 / 2, 1 / 2, 1 / 2, 7 / 8], atol=0.006)
    assert not (held[:, 0] & held[:, 1]).any()
