"""Locks on run directories, also on file systems without `flock`."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path

import filelock

from jaxagents.core.checks import InputError

LEASE_SECONDS = 30.0

_FLOCK_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


class TakenError(InputError):
    """A directory is not free for what was asked. Unlike a point's failure, this stops a sweep."""


@contextlib.contextmanager
def hold_lock(path: Path, holder: str) -> Iterator[None]:
    """Lock the file `path`, or raise `TakenError`. `holder` is "run" or "sweep"."""
    with contextlib.ExitStack() as stack:
        try:
            try:
                stack.enter_context(filelock.FileLock(path, blocking=False, fallback_to_soft=False))
            except OSError as error:
                if error.errno not in _FLOCK_UNSUPPORTED:
                    raise
                stack.enter_context(create_lease(path, timeout=1.5 * LEASE_SECONDS))
        except filelock.Timeout as error:
            raise TakenError(
                f"{path.parent} holds a {holder} that is still going: {error.lock_file} is locked"
            ) from None
        yield


def create_lease(path: Path, timeout: float = -1) -> filelock.BaseFileLock:
    """A lock that excludes other hosts on any file system, and expires if its holder is killed."""
    marker = path.with_name(f"{path.name}.lease")
    # filelock would observe each marker for a whole lease, and a sweep has one for every point.
    with contextlib.suppress(OSError):
        os.utime(path.parent)  # reads the file server's clock
        if path.parent.stat().st_mtime - marker.stat().st_mtime > LEASE_SECONDS:
            marker.unlink()
    return filelock.SoftFileLease(marker, lease_duration=LEASE_SECONDS, timeout=timeout)
