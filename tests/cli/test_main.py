"""The command, as a user runs it."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

import jaxagents
from jaxagents.envs.mario.render import PALETTE
from tests.runs.helpers import assert_same_run

ROOT = Path(__file__).parents[2]
COSTS = {"steps", "compile_seconds", "run_seconds", "cpu_seconds"}


def run(command, *more):
    arguments = [sys.executable, "-m", "jaxagents", *command.split(), *map(str, more)]
    return subprocess.run(arguments, capture_output=True, text=True, cwd=ROOT)


def output(command, *more):
    result = run(command, *more)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_main_job_then_evaluate_and_watch(tmp_path):
    folder = tmp_path / "run"
    result = run("train mario-ga run.iterations=60 --out", folder)
    assert result.returncode == 0, result.stderr
    assert "iteration 60/60" in result.stderr
    summary = json.loads((folder / "summary.json").read_text())
    assert COSTS | {"versions", "device"} <= summary.keys()
    assert summary["wins"] == summary["episodes"] == 1
    with (folder / "metrics.csv").open() as file:
        best = [float(row["best_fitness"]) for row in csv.DictReader(file)]
    assert best == sorted(best)
    assert best[0] < best[-1] == summary["mean_fitness"]

    with Image.open(folder / "episode.gif") as gif:
        durations = [frame.info["duration"] for frame in ImageSequence.Iterator(gif)]
        colours = np.unique(np.reshape(gif.convert("RGB"), (-1, 3)), axis=0)
    assert sum(durations) == 40 * summary["mean_steps"] + 1500
    assert set(map(tuple, colours)) <= set(map(tuple, PALETTE))

    assert json.loads(output("evaluate --json", folder))["wins"] == 1
    figures = json.loads(
        output("evaluate", folder, *["env.difficulty=2", "--seeds", "0:50", "--json"])
    )
    assert figures["episodes"] == 50
    assert COSTS | {"wins", "mean_return"} <= figures.keys()
    assert "seed 456, won" in output("watch", folder, "--out", tmp_path / "again.gif")
    assert (tmp_path / "again.gif").read_bytes() == (folder / "episode.gif").read_bytes()


@pytest.mark.slow
def test_evaluate_prints_a_table():
    command = "evaluate forward-jumping env.difficulty=3"
    scattered, consecutive = output(command), output(f"{command} --seeds 0:1000")
    assert "446 wins in 1,000 episodes, on seeds test:1000" in scattered
    assert "41.5% to 47.7%" in scattered
    assert "399 wins in 1,000 episodes, on seeds 0:1000" in consecutive
    assert "no intervals" in consecutive
    assert "% to " not in consecutive


@pytest.mark.slow
def test_evaluate_prints_the_competition_score():
    figures = json.loads(output("evaluate forward --competition 0 --json"))
    assert (round(figures["score"], 2), figures["cleared"]) == (12_191.20, 6)


def test_a_repeated_command_loads_its_programs_and_gives_the_same_run(tmp_path):
    command = "train aixi-coin-flip run.iterations=2 run.picture=false agent.simulations=8 --out"
    folders = [tmp_path / "first", tmp_path / "second"]
    for folder in folders:
        output(command, folder)
    assert list(Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).glob("*.program"))
    assert_same_run(*map(jaxagents.load, folders))


@pytest.mark.slow
def test_a_search_that_reads_the_clock_cannot_be_kept_and_runs_all_the_same(tmp_path):
    command = "train aixi-coin-flip run.iterations=1 run.picture=false agent.seconds=0.001"
    few = ["agent.simulations=8", "agent.evaluation_steps=4", "agent.epsilon=0"]
    for name in ("first", "second"):
        assert "mean reward" in output(command, *few, "--out", tmp_path / name)


def test_users_parts_come_in_through_import():
    assert "noisy-cue" in output("list --import tests.toys")
    figures = json.loads(output("evaluate random env.name=cue --import tests.toys --json"))
    assert figures["steps"] == 12_000


def test_bench_prints_one_json_object():
    (result,) = json.loads(output("bench mario-levels --json"))["results"]
    assert result["name"] == "mario-levels"
    assert result["ratio"] == pytest.approx(result["rate"] / result["baseline"])
    assert min(result[name] for name in ("run_seconds", "compile_seconds", "peak_gigabytes")) > 0
    assert result["floor"] > result["rate"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train mario-gaa", "did you mean 'mario-ga'"),
        ("train mario-ga agent.population", "key=value"),
        ("train mario-ga env.length=9", "env.length: must be at least 50"),
        ("train mario-ga --out README.md", "is a file"),
        ("train mario-ga agent=forward env.actions=all env.observation=grids", "fixed player"),
        ("train mario-ga slurm.nodes=4", "no effect without the option --slurm"),
        ("sweep mario-ga", "nothing to sweep"),
        ("evaluate forwrd", "did you mean 'forward'"),
        ("evaluate evolution", "train it"),
        ("evaluate docs", "not a run folder"),
        ("evaluate forward --seeds 9:3", "empty"),
        ("evaluate forward --seeds 1-5", "A:B"),
        ("evaluate forward env.actions=paper", "env.actions=all"),
        ("evaluate forward --csv README.md/rows.csv", "README.md"),
        ("watch forward --out game.mp4", ".gif"),
        ("list --import no_such_module", "no_such_module"),
        ("bench mario-stepp", "did you mean 'mario-step'"),
        ("bench mario-step --plot speed.png", "a plot needs one of"),
    ],
)
def test_bad_input_gets_one_line(command, cause):
    result = run(command)
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert cause in line
