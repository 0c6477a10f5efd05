"""The CPU and memory limits that a container or Slurm sets through cgroup v1 or v2."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def _iterate_cgroups(controller: str) -> Iterator[Path]:
    """The directories of this process's groups and their ancestors, whose limits all apply."""
    for line in _MEMBERSHIP_FILE.read_text().splitlines() if _MEMBERSHIP_FILE.is_file() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = PurePosixPath(name.lstrip("/"))
            mount = _CGROUP_ROOT / controller if controllers else _CGROUP_ROOT
            yield from (mount / ancestor for ancestor in (group, *group.parents))


def _read_integers(*files: Path) -> list[int]:
    """Empty if a file is missing or sets no limit, which is written as "max" or -1."""
    with contextlib.suppress(OSError):
        words = [word for file in files for word in file.read_text().split()]
        if all(word.isdigit() for word in words):
            return list(map(int, words))
    return []


def get_cpu_count() -> int:
    """The cores that this process may run on, or fewer if its CPU time has a quota."""
    has_affinity = hasattr(os, "sched_getaffinity")
    counts = [len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1]
    for group in _iterate_cgroups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            if numbers := _read_integers(*(group / name for name in names)):
                quota, period = numbers
                counts.append(math.ceil(quota / period))
    return min(counts)


def get_memory_limits() -> list[int]:
    """In bytes."""
    return [
        limit
        for group in _iterate_cgroups("memory")
        for name in ("memory.max", "memory.limit_in_bytes")
        for limit in _read_integers(group / name)
    ]
