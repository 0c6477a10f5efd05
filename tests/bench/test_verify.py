import json
import sys

import jax.numpy as jnp
import pytest

from jaxagents.agents.tabular import updates
from jaxagents.bench import verify, workloads
from jaxagents.cli import main
from tests.bench.references import REFERENCES
from tests.envs.small.playing import NAMES


@pytest.mark.parametrize("name", workloads.WORKLOADS)
def test_the_shipped_digests_follow_from_the_plain_references(name):
    derived, shipped = verify.summarize_results(REFERENCES[name]()), verify.load_references()[name]
    assert derived.keys() == shipped.keys()
    assert verify.find_mismatches(derived, shipped) == []


def test_every_small_game_is_checked():
    assert set(workloads.SMALL_GAMES) == set(NAMES)


def run_command(monkeypatch, *options):
    """Returns the exit status. The test process is already configured."""
    monkeypatch.setattr(main, "_prepare", lambda modules: None)
    monkeypatch.setattr(sys, "argv", ["jaxagents", "verify", *options])
    with pytest.raises(SystemExit) as exit_info:
        main.main()
    return exit_info.value.code


def test_the_default_device_passes(monkeypatch, capsys):
    exit_status = run_command(monkeypatch, "--json")
    report = json.loads(capsys.readouterr().out)
    assert (report["errors"], report["failed"], exit_status) == ({}, [], 0)
    assert report["passed"] == list(REFERENCES)


def test_one_corrupted_value_fails_the_command(monkeypatch, capsys):
    update_values = updates.q_lambda

    def corrupt_update(*arguments):
        values, trace = update_values(*arguments)
        return values.at[5, 1].set(jnp.nextafter(values[5, 1], jnp.inf)), trace

    monkeypatch.setattr(updates, "q_lambda", corrupt_update)
    for name in workloads.WORKLOADS.keys() - {"q-table/peng", "small-games/tiger"}:
        monkeypatch.delitem(workloads.WORKLOADS, name)
    assert run_command(monkeypatch) == "error: q-table/peng failed"
    output = capsys.readouterr().out
    assert "FAILED: differs from the reference in values" in output
    assert "1 passed and 1 failed on " in output


@pytest.mark.parametrize(("error", "expected"), [(1e-6, 0), (1e-5, 1), (float("nan"), 1)])
def test_probabilities_are_held_to_float32_rounding(error, expected):
    shipped = verify.load_references()["ctw/plain"]
    first, *rest = shipped["probability"]
    actual = shipped | {"probability": [first + error, *rest]}
    assert verify.find_mismatches(actual, shipped) == ["probability"] * expected


def test_an_exception_fails_only_its_own_check(monkeypatch):
    def raise_error():
        raise RuntimeError("launch failed\ndetails")

    monkeypatch.setitem(workloads.WORKLOADS, "mario/ticks", raise_error)
    report = verify.verify_device(["mario/ticks", "small-games/coin-flip"])
    assert report["errors"] == {"mario/ticks": "RuntimeError: launch failed"}
    assert report["passed"] == ["small-games/coin-flip"]
