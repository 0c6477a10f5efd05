"""Writing a file whole or not at all."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from jaxagents.core.checks import InputError

StrPath = str | os.PathLike[str]

PARTIAL = ".partial"

_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_DESCRIPTOR_DIRECTORIES = (Path("/dev/fd"), Path("/proc/self/fd"))


@contextlib.contextmanager
def name_file_in_errors(path: Path) -> Iterator[None]:
    """The error of a write to a full disk has no file name of its own."""
    try:
        yield
    except OSError as error:
        if error.errno in _WRITE_ERRORS and error.filename is None:
            error.filename = str(path)
        raise


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write, which takes the place of `path` once the block ends without an error."""
    if path.exists() and not path.is_file():
        raise InputError(f"cannot write {path}: it exists and is not a file")
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + PARTIAL)
    try:
        partial.write_bytes(b"")  # fail now, not after the work
        mode = partial.stat().st_mode  # a writer may put a private file of its own there
        with name_file_in_errors(path):
            yield partial
        if partial.stat().st_mode != mode:
            partial.chmod(mode)
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing_text(path: Path) -> Iterator[TextIO]:
    """A stream such as /dev/stdout cannot be replaced, so it is appended to."""
    descriptor = _find_descriptor(path)
    if descriptor is not None or path.is_fifo() or path.is_char_device():
        target = path if descriptor is None else os.dup(descriptor)  # it shares the file offset
        with name_file_in_errors(path), open(target, "a", encoding="utf-8", newline="") as file:
            yield file
        return
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        yield file


def _find_descriptor(path: Path) -> int | None:
    """The inherited file descriptor that `path` refers to, if any."""
    if path.parent in _DESCRIPTOR_DIRECTORIES and path.name.isdigit() and path.exists():
        return int(path.name)
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def as_text(cell: Any) -> Any:
    """A CSV cell that a spreadsheet will not run as a formula."""
    risky = isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r"))
    return f"'{cell}" if risky else cell


def sync(path: Path) -> None:
    """Make what was written outlast a power cut."""
    with name_file_in_errors(path), path.open("ab") as file:
        os.fsync(file.fileno())
