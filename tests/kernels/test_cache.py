import os

import pytest
from jax._src import compilation_cache

from jaxagents.kernels import cache


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(cache, "get_cache_directory", cache.get_default_directory)
    previous_umask = os.umask(0o002)
    yield cache.get_default_directory()
    os.umask(previous_umask)


def test_the_cache_is_private(directory):
    directory.mkdir()
    cache.prepare_directory()
    entry = directory / "a.program"
    cache.write_entry(entry, b"code")
    assert [path.stat().st_mode & 0o777 for path in (directory, entry)] == [0o700, 0o600]
    assert cache.read_entry(entry) == b"code"
    entry.chmod(0o664)
    assert cache.read_entry(entry) is None


def test_the_least_recently_used_entries_are_evicted(directory, monkeypatch):
    monkeypatch.setattr(cache, "DEFAULT_MAX_BYTES", 3500)
    for age, name in enumerate(["used.kernel", "jit_old-cache", "recent.program"]):
        cache.write_entry(directory / name, os.urandom(1000))
        os.utime(directory / name, (age, age))
    (directory / "notes.txt").write_bytes(bytes(5000))
    cache.read_entry(directory / "used.kernel")
    cache.write_entry(directory / "new.program", os.urandom(1000))
    expected = {"used.kernel", "recent.program", "new.program", "notes.txt"}
    assert {path.name for path in directory.iterdir()} == expected


def test_truncated_entries_of_jax_are_removed(directory):
    cache.prepare_directory()
    entry = compilation_cache.compress_executable(os.urandom(1000))
    for name, data in {"whole": entry, "cut": entry[:-9], "empty": b""}.items():
        (directory / f"{name}-cache").write_bytes(data)
    cache.prepare_directory()
    assert [path.name for path in directory.glob("*-cache")] == ["whole-cache"]
