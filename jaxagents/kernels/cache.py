"""The directory of compiled code: private to its owner, bounded in size, and repaired."""

import contextlib
import os
import stat
import tempfile
import time
import zlib
from pathlib import Path

import jax
from jax._src import compilation_cache

DEFAULT_MAX_BYTES = 2**31

_OWN_SUFFIXES = (".program", ".kernel", ".unfinished")
_JAX_SUFFIX = "-cache"
_VERIFIED_MARKER = ".verified"
_CLOCK_MARGIN_SECONDS = 2  # the coarsest resolution of a file's timestamp


def get_cache_directory() -> Path | None:
    settings = jax.config.values
    directory = settings["jax_enable_compilation_cache"] and settings["jax_compilation_cache_dir"]
    return Path(directory) if directory and "://" not in directory else None


def get_default_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "jaxagents")


def prepare_directory() -> None:
    """Create the directory, remove JAX's truncated entries, and apply the size limit."""
    if (directory := get_cache_directory()) is None:
        return
    with contextlib.suppress(OSError):  # a read-only cache
        directory.mkdir(0o700, parents=True, exist_ok=True)
        if directory == get_default_directory():
            directory.chmod(0o700)
        _evict_entries(directory)
        _remove_truncated_entries(directory)


def read_entry(path: Path) -> bytes | None:
    """None if the entry is missing or damaged, or if another user could have written it."""
    with contextlib.suppress(OSError, zlib.error), path.open("rb") as file:
        status = os.fstat(file.fileno())
        is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        if os.name == "posix" and (is_shared or status.st_uid != os.getuid()):
            return None
        data = zlib.decompress(file.read())
        with contextlib.suppress(OSError):
            os.utime(path)  # for eviction; a mount may not record access times
        return data
    return None


def write_entry(path: Path, data: bytes) -> None:
    with contextlib.suppress(OSError):  # a read-only cache, or a full disk
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        descriptor, temporary = tempfile.mkstemp(".unfinished", dir=path.parent)  # mode 0o600
        try:
            with open(descriptor, "wb") as file:
                file.write(zlib.compress(data, 1))
            os.replace(temporary, path)
        finally:
            Path(temporary).unlink(missing_ok=True)
        _evict_entries(path.parent)


def _list_entries(directory: Path, suffixes: tuple[str, ...]) -> dict[Path, os.stat_result]:
    entries = {}
    for path in directory.iterdir():
        if path.name.endswith(suffixes):
            with contextlib.suppress(FileNotFoundError):  # another process removed it
                entries[path] = path.stat()
    return entries


def _evict_entries(directory: Path) -> None:
    """The least recently used go first. In a directory that the user chose, JAX manages its own."""
    is_default = directory == get_default_directory()
    entries = _list_entries(directory, _OWN_SUFFIXES + (_JAX_SUFFIX,) * is_default)
    max_bytes = jax.config.values["jax_compilation_cache_max_size"]
    excess = sum(status.st_size for status in entries.values())
    excess -= DEFAULT_MAX_BYTES if max_bytes < 0 else max_bytes
    for path in sorted(entries, key=lambda p: max(entries[p].st_atime, entries[p].st_mtime)):
        if excess <= 0:
            break
        path.unlink(missing_ok=True)
        excess -= entries[path].st_size


def _remove_truncated_entries(directory: Path) -> None:
    """JAX writes an entry in place and never replaces it, so it would warn about one for ever."""
    marker, start_time = directory / _VERIFIED_MARKER, time.time() - _CLOCK_MARGIN_SECONDS
    verified_time = marker.stat().st_mtime if marker.exists() else 0
    for path, status in _list_entries(directory, (_JAX_SUFFIX,)).items():
        if status.st_mtime >= verified_time and not _is_complete(path.read_bytes()):
            path.unlink(missing_ok=True)
    marker.touch(0o600)
    os.utime(marker, (start_time, start_time))


def _is_complete(entry: bytes) -> bool:
    try:
        return bool(compilation_cache.decompress_executable(entry))
    except Exception:  # each compression library has its own error
        return False
