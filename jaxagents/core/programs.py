"""Compiled programs kept on disk, so that a repeated command need not even trace them.

JAX's own cache is keyed by the traced program, and tracing Mario takes seconds. Here the key is
the function's name and its arguments' types, and an entry holds while no loaded module's file has
changed. That is sound only where nothing else can change the code, so only the command line turns
it on, and not with `--import`.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import platform
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import jax
from jax.experimental import serialize_executable
from jax.experimental.compilation_cache import compilation_cache

from jaxagents.kernels import cache, cpu, devices

Value = TypeVar("Value")
Stamps = dict[str, tuple[str, int]]  # by module: its file, and when that last changed

_began_ns: int | None = None
_in_memory: dict[Path, Callable[..., Any]] = {}


def keep(began_ns: int) -> None:
    """Turn it on. `began_ns` is a `time.time_ns()` from before the modules were loaded."""
    global _began_ns
    _began_ns = began_ns


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


@functools.cache
def _processor() -> Any:
    """A cache may be shared by machines with other instructions."""
    if sys.platform != "linux":
        return platform.node()
    return re.findall(r"(?m)^(?:flags|Features).*", Path("/proc/cpuinfo").read_text())[:1]


def _path(name: str, arguments: Any) -> Path | None:
    settings = jax.config.values
    directory = cache.get_cache_directory()
    if _began_ns is None or directory is None or jax.process_count() > 1:
        return None
    leaves, structure = jax.tree.flatten(arguments)
    types = [(jax.typeof(leaf), getattr(leaf, "sharding", None)) for leaf in leaves]
    flags = [os.environ.get(name) for name in ("XLA_FLAGS", "LIBTPU_INIT_ARGS")]
    kinds = [(d.id, d.device_kind, d.client.platform_version) for d in devices.get_global_devices()]
    code = (__file__, jax.__file__, sorted(settings.items()), flags)
    key = repr((name, structure, types, _processor(), kinds, code))
    return directory / f"{_digest(key)}.program"


def _changed_ns(file: str) -> int:
    return os.stat(file).st_ctime_ns if os.name == "posix" else os.stat(file).st_mtime_ns


def _loaded_files() -> dict[str, str]:
    modules = {name: vars(module) for name, module in sys.modules.copy().items() if module}
    return {name: file for name, parts in modules.items() if (file := parts.get("__file__"))}


def _is_what_runs(stamps: Stamps) -> bool:
    """No file has changed, or changed after this process read it, or is hidden by another."""
    loaded = _loaded_files()
    return all(
        loaded.get(name, file) == file and _changed_ns(file) == stamp < (_began_ns or 0)
        for name, (file, stamp) in stamps.items()
    )


def _write(path: Path, value: Any) -> None:
    files = {name: file for name, file in _loaded_files().items() if os.path.isfile(file)}
    stamps = {
        name: (file, _changed_ns(file)) for name, file in files.items() if "__main__" not in name
    }
    if _is_what_runs(stamps):
        cache.write_entry(path, pickle.dumps((stamps, pickle.dumps(value))))


def remembered(
    name: str,
    arguments: Any,
    compute: Callable[[], Value],
    pack: Callable[[Value], Any] = lambda value: value,
    unpack: Callable[[Any], Value] = lambda packed: packed,
) -> Value:
    """`compute()`, which may depend on the types of `arguments` but not on their values."""
    if (path := _path(name, arguments)) is None:
        return compute()
    with contextlib.suppress(Exception):  # an entry that is missing or unfit is made anew
        stamps, packed = pickle.loads(cache.read_entry(path) or b"")
        if _is_what_runs(stamps):
            return unpack(pickle.loads(packed))
    value = compute()
    with contextlib.suppress(Exception):  # a read-only cache, or a program that calls Python back
        _write(path, pack(value))
    return value


def compiled(function: Any, *arguments: Any, variant: Any = None) -> Callable[..., Any]:
    """A jitted function compiled for these arguments. `variant` tells apart two of one name."""
    name = f"{function.__module__}.{function.__name__} {variant}"
    lowered = functools.cache(lambda: function.lower(*arguments))
    if (path := _path(name, arguments)) is None:
        return lowered().compile(devices.get_compiler_options())

    available = devices.get_global_devices()

    def describe() -> tuple[str, Any]:
        return _digest(lowered().as_text(debug_info=True)), lowered().out_tree

    def pack(program: Any) -> Any:
        used = [available.index(d) for d in program.runtime_executable().local_devices()]
        text = lowered().as_text()
        kernels = {symbol: code for symbol, code in cpu.object_files.items() if symbol in text}
        return serialize_executable.serialize(program)[0], used, kernels

    def unpack(packed: Any) -> Any:
        for symbol, code in packed[2].items():  # lowering would have registered them
            cpu.register_object_file(symbol, code)
        inputs, used = jax.tree.structure((arguments, {})), [available[i] for i in packed[1]]
        return serialize_executable.deserialize_and_load(
            packed[0], inputs, outputs, used[0].client, used
        )

    if path not in _in_memory:
        # In two steps, because arguments that differ only in a name, such as a level's, share code.
        text, outputs = remembered(name, arguments, describe)
        build = _without_jax_cache()(lambda: lowered().compile(devices.get_compiler_options()))
        _in_memory[path] = remembered(name + text, jax.tree.leaves(arguments), build, pack, unpack)
    return _in_memory[path]


@contextlib.contextmanager
def _without_jax_cache() -> Iterator[None]:
    """A CPU program that was loaded from there serialises without its machine code."""
    try:
        jax.config.update("jax_enable_compilation_cache", False)
        compilation_cache.reset_cache()
        yield
    finally:
        jax.config.update("jax_enable_compilation_cache", True)
        compilation_cache.reset_cache()
