"""Locks on a file system without `flock`, held by a real process that poses as another host."""

import contextlib
import errno
import fcntl
import subprocess
import sys

import pytest

from jaxagents.runs import locks
from tests.runs.helpers import ROOT

HOLDER = """
import errno, fcntl, pathlib, socket, sys
def refuse_flock(*_):
    raise OSError(errno.ENOSYS, "unsupported")
fcntl.flock, socket.gethostname = refuse_flock, lambda: "another-host"
from jaxagents.runs import locks
locks.LEASE_SECONDS = 1.5
with locks.hold_lock(pathlib.Path(sys.argv[1]), "run"):
    print("locked", flush=True)
    sys.stdin.read()
"""


def test_a_live_holder_is_named_and_a_killed_one_expires(tmp_path, monkeypatch):
    def refuse_flock(*_):
        raise OSError(errno.ENOLCK, "unsupported")

    monkeypatch.setattr(fcntl, "flock", refuse_flock)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.5)
    path, marker = tmp_path / ".lock", tmp_path / ".lock.lease"
    command, pipe = [sys.executable, "-c", HOLDER, path], subprocess.PIPE
    with subprocess.Popen(command, cwd=ROOT, stdin=pipe, stdout=pipe) as holder:
        assert holder.stdout.readline() == b"locked\n"
        with pytest.raises(locks.TakenError, match=r"still going: .*\.lock\.lease"):
            contextlib.ExitStack().enter_context(locks.hold_lock(path, "run"))
        holder.kill()
    assert "another-host" in marker.read_text()
    with locks.hold_lock(path, "run"):
        assert "another-host" not in marker.read_text()
