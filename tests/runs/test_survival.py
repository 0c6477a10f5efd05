"""Real processes are killed, stopped and starved of disk, and their runs end as unbroken ones."""

import signal

import pytest

import jaxagents
from jaxagents.core import registry
from tests.runs.helpers import (
    RUNS,
    assert_same_run,
    config_file,
    finish,
    rows_in,
    start,
    wait_until,
)

ENDLESS = "run.iterations=1000000"


def assert_goes_on_as_if_unbroken(table, folder, tmp_path):
    length = [f"run.iterations={max(rows_in(folder), 60) + 5}"]
    resumed = jaxagents.train(table, length, out=folder)
    assert_same_run(resumed, jaxagents.train(table, length, out=tmp_path / "unbroken"))
    assert {path.suffix for path in (folder / "checkpoints").iterdir()} == {".safetensors"}


def test_every_learner_is_tried_here():
    assert {name for name, cls in registry.registered("agent").items() if cls.learns()} == set(RUNS)


@pytest.mark.parametrize("agent", RUNS)
def test_sigkill(agent, tmp_path):
    config, folder = config_file(tmp_path, RUNS[agent]), tmp_path / "run"
    process = start("train", config, ENDLESS, "run.checkpoint_seconds=0.01", "--out", folder)
    wait_until(lambda: rows_in(folder) >= 20, process)
    running = jaxagents.load(folder)
    assert running.metrics["iteration"].tolist() == list(range(1, running.iteration + 1))
    process.kill()
    process.communicate()
    assert_goes_on_as_if_unbroken(RUNS[agent], folder, tmp_path)


@pytest.mark.parametrize(
    ("number", "status"),
    [
        (signal.SIGTERM, -15),
        (signal.SIGINT, 130),
        pytest.param(signal.SIGHUP, -1, marks=pytest.mark.slow),
    ],
)
def test_a_request_to_stop_saves_first(number, status, tmp_path):
    config, folder = config_file(tmp_path, RUNS["evolution"]), tmp_path / "run"
    before = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    before += "; signal.signal(signal.SIGHUP, signal.SIG_DFL)"
    process = start("train", config, ENDLESS, "--out", folder, before=before)
    wait_until(lambda: rows_in(folder) >= 5, process)
    process.send_signal(number)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == status
    assert jaxagents.load(folder).iteration == rows_in(folder)


@pytest.mark.slow
def test_a_closed_pipe_saves_first(tmp_path):
    config, directory = config_file(tmp_path, RUNS["evolution"]), tmp_path / "run"
    with start("train", config, ENDLESS, "--out", directory) as process:
        next(line for line in process.stderr if line.startswith("iteration"))
        process.stderr.close()
        assert process.wait(timeout=120) != 0
    assert jaxagents.load(directory).iteration == rows_in(directory) > 1


@pytest.mark.parametrize("agent", ["evolution", "aixi"], ids=["at a row", "at a checkpoint"])
def test_a_full_disk(agent, tmp_path):
    config, folder = config_file(tmp_path, RUNS[agent]), tmp_path / "run"
    jaxagents.train(config, ["run.iterations=2"], out=folder)
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))"
    seconds = "run.checkpoint_seconds=0"
    process = start(
        "train",
        config,
        ENDLESS,
        seconds,
        "--out",
        folder,
        before=limit,
        JAX_ENABLE_COMPILATION_CACHE="false",
    )
    errors = process.communicate()[1]
    assert process.returncode == 1
    assert "Traceback" not in errors
    assert "File too large" in errors.splitlines()[-1]
    assert str(folder) in errors.splitlines()[-1]
    assert_goes_on_as_if_unbroken(RUNS[agent], folder, tmp_path)


def test_a_run_goes_on_with_another_number_of_devices(tmp_path):
    config, folder = config_file(tmp_path, RUNS["evolution"]), tmp_path / "run"
    jaxagents.train(config, ["run.iterations=4"], out=folder)
    finish(start("train", config, "--out", folder, JAX_NUM_CPU_DEVICES="3"))
    resumed = jaxagents.load(folder)
    assert resumed.summary["device"].startswith("3 x")
    assert_same_run(resumed, jaxagents.train(config, out=tmp_path / "unbroken"))


@pytest.mark.slow
def test_a_run_with_other_jax_settings_opens_but_resumes_only_with_them(tmp_path):
    config, directory = config_file(tmp_path, RUNS["evolution"]), tmp_path / "run"
    settings = {"JAX_ENABLE_X64": "1", "JAX_DEFAULT_PRNG_IMPL": "rbg"}
    finish(start("train", config, "--out", directory, **settings))
    run = jaxagents.load(directory)
    assert jaxagents.evaluate(run).mean_return == run.summary["mean_return"]
    with pytest.raises(jaxagents.InputError, match="jax_default_prng_impl is 'rbg' there"):
        jaxagents.train(config, out=directory)


@pytest.mark.slow
def test_sigkill_in_a_sweep(tmp_path):
    table = RUNS["evolution"] | {"sweep": {"seed": [0, 1, 2, 3, 4], "per_device": 2}}
    config, folder = config_file(tmp_path, table), tmp_path / "sweep"
    process = start("sweep", config, ENDLESS, "run.checkpoint_seconds=0.01", "--out", folder)
    wait_until(lambda: rows_in(folder / "points/0003") >= 10, process)
    with pytest.raises(jaxagents.InputError, match="still going"):
        jaxagents.sweep(config, [ENDLESS], out=folder)
    process.kill()
    process.communicate()
    length = [f"run.iterations={rows_in(folder / 'points/0000') + 5}"]
    resumed = jaxagents.sweep(config, length, out=folder)
    unbroken = jaxagents.sweep(config, length, out=tmp_path / "unbroken")
    for point in range(5):
        assert_same_run(resumed.load(point), unbroken.load(point))
    assert resumed.ranking == unbroken.ranking
