import ctypes
import os
import sys
import types

import pytest

from jaxagents.runs import limits, memory, startup
from jaxagents.runs.benchmarks import measuring

V1_MEMBERSHIP = "4:memory:/pod/box\n3:cpu,cpuacct:/pod/box\n0::/\n"


@pytest.mark.parametrize(
    ("membership", "files", "cpu_count"),
    [
        ("0::/\n", {"cpu.max": "200000 100000", "memory.max": "4096"}, 2),
        ("0::/\n", {"cpu.max": "max 100000", "memory.max": "4096"}, 64),
        (
            "0::/pod/box\n",
            {"pod/cpu.max": "250000 100000", "pod/memory.max": "4096", "pod/box/memory.max": "max"},
            3,
        ),
        (
            V1_MEMBERSHIP,
            {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}
            | {"memory/pod/memory.limit_in_bytes": "4096"},
            1,
        ),
        (
            V1_MEMBERSHIP,
            {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}
            | {"memory/memory.limit_in_bytes": "4096"},
            64,
        ),
    ],
)
def test_cgroup_limits_are_read(membership, files, cpu_count, tmp_path, monkeypatch):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(limits, "_MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr(limits, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert (limits.get_cpu_count(), memory.host_bytes()) == (cpu_count, 4096)


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, "false"),
        ({"XLA_PYTHON_CLIENT_PREALLOCATE": "true"}, "true"),
        ({"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.5"}, None),
    ],
)
def test_gpu_memory_is_preallocated_only_on_request(environment, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(environment))
    startup.configure(cache=False)
    assert os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE") == expected


def test_peak_memory_on_windows_needs_no_resource_module(monkeypatch):
    def read_counters(process, counters, size):
        counters.contents.peak_working_set = 2 * 10**9

    psapi = types.SimpleNamespace(GetProcessMemoryInfo=read_counters)
    monkeypatch.setattr(ctypes, "windll", types.SimpleNamespace(psapi=psapi), raising=False)
    monkeypatch.setattr(measuring, "sys", types.SimpleNamespace(platform="win32"))
    monkeypatch.setattr(measuring.devices, "on_cpu", lambda: True)
    monkeypatch.setitem(sys.modules, "resource", None)
    assert measuring.peak_gigabytes() == 2
