"""Two processes on the loopback address, and submitit's local executor."""

import csv
import os
import re
import signal
import socket

import pytest

import jaxagents
from jaxagents import InputError
from jaxagents.runs import startup
from tests.runs.helpers import (
    ROOT,
    RUNS,
    assert_same_run,
    config_file,
    finish,
    rows_in,
    start,
    wait_until,
)

RUN = RUNS["evolution"]
LOCAL_FLOCK = "import fcntl; fcntl.flock = lambda *_: None"  # it never sees another host's lock
DELAY = """
import time
from jaxagents.{module} import {owner} as owner
def call_late(*arguments, function=owner.{function}, **options):
    if {condition}:
        time.sleep({seconds})
    return function(*arguments, **options)
owner.{function} = call_late
"""
SLOW_REPORT = DELAY.format(
    module="runs", owner="reporting", function="write_report", condition=True, seconds=2
)
SLOW_COMPILE = DELAY.format(
    module="core",
    owner="programs",
    function="compiled",
    condition="arguments[0].__name__ == 'one_iteration'",
    seconds=45,
)


def on_two_hosts(*arguments, before=("", ""), **environment):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    options = ("--coordinator", address, "--hosts", 2, "--host")
    return [
        start(*arguments, *options, host, before=before[host], **environment) for host in (0, 1)
    ]


def test_two_hosts_share_a_run_and_both_stop_when_one_is_asked_to(tmp_path):
    config, folder = config_file(tmp_path, RUN), tmp_path / "run"
    hosts = on_two_hosts("train", config, "run.iterations=1000000", "--out", folder)
    try:
        wait_until(lambda: rows_in(folder) >= 3, hosts[0])
        hosts[1].send_signal(signal.SIGTERM)
        wait_until(lambda: all(host.poll() is not None for host in hosts))
    finally:
        for host in hosts:
            host.kill()
            host.communicate()
    assert jaxagents.load(folder).iteration == rows_in(folder)
    length = f"run.iterations={rows_in(folder) + 5}"
    before = (LOCAL_FLOCK + SLOW_REPORT, LOCAL_FLOCK)
    hosts = on_two_hosts("train", config, length, "--out", folder, before=before)
    outputs = [finish(host) for host in hosts]
    assert all("mean return 12.0" in output for output in outputs)
    shared = jaxagents.load(folder)
    assert shared.summary["hosts"] == 2
    assert_same_run(shared, jaxagents.train(config, [length], out=tmp_path / "alone"))


@pytest.mark.slow
def test_two_hosts_share_a_sweep(tmp_path):
    config, folder = config_file(tmp_path, RUN | {"sweep": {"seed": [0, 1, 2]}}), tmp_path / "sweep"
    before = (LOCAL_FLOCK + SLOW_REPORT, LOCAL_FLOCK)
    for host in on_two_hosts("sweep", config, "--out", folder, before=before):
        assert "points: 3 finished" in finish(host)
    for seed in range(3):
        alone = jaxagents.train(RUN, {"seed": seed}, out=tmp_path / str(seed))
        assert_same_run(jaxagents.load(folder / f"points/000{seed}"), alone, rounding=1e-6)


@pytest.mark.slow
def test_hosts_wait_for_a_slow_compilation_and_a_lone_task_keeps_all_gpus(tmp_path):
    config, directory = config_file(tmp_path, RUN), tmp_path / "run"
    slurm = {"JOB_ID": "1", "STEP_NODELIST": "127.0.0.1", "NTASKS": "2", "PROCID": "0"}
    slurm |= {"LOCALID": "0", "STEP_TASKS_PER_NODE": "1(x2)"}
    report = "import atexit, jax\natexit.register(lambda: print(jax.config.values['{}']))"
    before = (report.format("jax_cuda_visible_devices"), SLOW_COMPILE)
    environment = {f"SLURM_{name}": value for name, value in slurm.items()}
    hosts = on_two_hosts("train", config, "--out", directory, before=before, **environment)
    outputs = [finish(host) for host in hosts]
    assert outputs[0].splitlines()[-1] == "all"
    assert jaxagents.load(directory).summary["hosts"] == 2


@pytest.mark.slow
def test_an_exception_on_one_host_ends_all_at_once(tmp_path):
    crash = "from jaxagents.runs import reporting; reporting.write_report = lambda *_: 1 / 0"
    arguments = ("train", config_file(tmp_path, RUN), "--out", tmp_path / "run")
    hosts = on_two_hosts(*arguments, before=(crash, ""))
    try:
        errors = [host.communicate(timeout=90)[1] for host in hosts]
    finally:
        for host in hosts:
            host.kill()
    assert "ZeroDivisionError" in errors[0]
    assert all(host.returncode for host in hosts)


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, None),
        ({"SLURM_STEP_TASKS_PER_NODE": "1(x4)", "SLURM_LOCALID": "0", "SLURM_NODEID": "3"}, []),
        ({"SLURM_STEP_TASKS_PER_NODE": "1,2", "SLURM_LOCALID": "1", "SLURM_NODEID": "1"}, [2, 3]),
        ({"SLURM_STEP_TASKS_PER_NODE": "4", "SLURM_LOCALID": "1", "SLURM_GPUS_PER_TASK": "1"}, []),
        ({"SLURM_NTASKS": "2", "SLURM_STEP_NUM_NODES": "2", "SLURM_LOCALID": "0"}, []),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "4", "OMPI_COMM_WORLD_LOCAL_RANK": "2"}, [2]),
        ({"SLURM_STEP_TASKS_PER_NODE": "1", "JAX_LOCAL_DEVICE_IDS": "1"}, None),
    ],
)
def test_the_tasks_of_a_node_divide_its_gpus(environment, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", environment | {"CUDA_VISIBLE_DEVICES": "0,1,2,3"})
    assert startup._select_local_devices() == expected


@pytest.mark.slow
def test_a_job_is_requeued_during_an_iteration_that_outlasts_the_warning(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("BLOCK_ONCE_MARKER", str(tmp_path / "blocked"))
    overrides = {"slurm.local": True, "slurm.slurm_signal_delay_s": 3}
    modules = ["tests.toys", "tests.runs.announce", "tests.runs.block_once"]
    (job,) = jaxagents.submit(RUN, overrides, out=tmp_path / "run", modules=modules)
    wait_until(lambda: (tmp_path / "blocked").exists() or job.done())
    os.kill(int(re.search(r"process (\d+)", job.stdout())[1]), signal.SIGUSR2)
    wait_until(job.done)
    assert len(set(re.findall(r"process (\d+)", job.stdout()))) == 2
    assert jaxagents.load(tmp_path / "run").summary["iterations"] == 12


@pytest.mark.parametrize(("name", "message"), [("a\nb", "newline"), ("top10%job", "'%'")])
def test_an_output_directory_that_slurm_would_misread_is_refused(name, message, tmp_path):
    with pytest.raises(InputError, match=f"--out.*{message}"):
        jaxagents.submit(RUN, {"slurm.local": True}, out=tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_a_pre_empted_job_saves_is_requeued_and_ends(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    folder, overrides = tmp_path / "run", {"run.iterations": 1500, "slurm.local": True}
    (job,) = jaxagents.submit(
        RUN, overrides, out=folder, modules=["tests.toys", "tests.runs.announce"]
    )
    wait_until(lambda: rows_in(folder) >= 5 or job.done())
    os.kill(int(re.search(r"process (\d+)", job.stdout())[1]), signal.SIGUSR2)
    job.result()
    assert len(set(re.findall(r"process (\d+)", job.stdout()))) == 2
    assert_same_run(
        jaxagents.load(folder),
        jaxagents.train(RUN, ["run.iterations=1500"], out=tmp_path / "alone"),
    )


@pytest.mark.slow
def test_jobs_share_a_sweep(tmp_path):
    table = RUN | {"sweep": {"seed": [0, 1, 2]}, "slurm": {"local": True, "jobs": 2}}
    folder = tmp_path / "sweep"
    output = finish(start("sweep", config_file(tmp_path, table), "--slurm", "--out", folder))
    assert output.count("is queued") == 2

    def statuses():
        with (folder / "results.csv").open() as file:
            return [row["status"] for row in csv.DictReader(file)]

    wait_until(lambda: (folder / "results.csv").exists() and statuses() == ["finished"] * 3)
    assert all(jaxagents.load(path).iteration == 12 for path in (folder / "points").iterdir())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"slurm.timeout": 5}, "slurm.timeout: unknown key; did you mean 'timeout_min'"),
        ({"slurm.jobs": 2}, "a sweep is shared among slurm.jobs"),
        ({"agent.levels": 0}, "agent.levels: must be at least 1"),
        ({"slurm.slurm_partiton": "gpu"}, "Unknown argument 'partiton'"),
        ({"slurm.slurm_comment": "a\nb"}, "slurm.slurm_comment: must not contain a newline"),
        ({"slurm.slurm_srun_args": ["a\n"]}, "slurm.slurm_srun_args: must not contain a newline"),
    ],
)
def test_bad_jobs_are_refused_before_they_are_queued(overrides, message, tmp_path):
    with pytest.raises(InputError, match=message):
        jaxagents.submit(RUN, overrides | {"slurm.local": True}, out=tmp_path / "run")
