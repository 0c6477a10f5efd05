"""Digests of Python objects that are equal across processes.

A user's class or function counts with its code and all that the code refers to. A library's counts
by name, and with the values in its closure, which is where an optax optimiser keeps its settings.
"""

import contextlib
import copyreg
import dataclasses
import functools
import hashlib
import sys
import sysconfig
import types
from collections.abc import Mapping, Set
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxagents.runs.checkpoints import is_key
from jaxagents.runs.source_code import get_function_source, iterate_code

PREFIX = "sha256:"

_FRAMEWORKS = ("jaxagents", "flax")
# Written by dataclasses, NamedTuple, Enum, ABC and Flax, differently in each of their versions.
_GENERATED_MEMBERS = {
    *("__annotate__", "__annotate_func__", "__delattr__", "__eq__", "__getnewargs__", "__hash__"),
    *("__new__", "__replace__", "__repr__", "__setattr__", "_abc_impl", "_asdict", "_make"),
    *("_replace", "_compact_name_scope_methods", "_parent_ref", "_state"),
}
_FLAX_FIELDS = ("parent", "scope")


def compute_text_digest(text: str) -> str:
    return PREFIX + hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def compute_digest(value: Any) -> str:
    return _Hasher().hash_value(value)


def compute_source_digest(cls: type) -> str | None:
    """Of a part's class, even in an installed package. None for a built-in part."""
    package = _get_package(cls.__module__)
    return None if package in _FRAMEWORKS else _Hasher(package).hash_value(cls)


def _get_package(module_name: str | None) -> str:
    return (module_name or "").partition(".")[0]


@functools.cache
def _is_installed(file: str) -> bool:
    path = Path(file)
    is_standard = path.is_relative_to(sysconfig.get_path("stdlib"))
    return is_standard or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


class _Hasher:
    def __init__(self, user_package: str | None = None) -> None:
        self._user_package = user_package
        self._visited: dict[int, tuple[Any, str]] = {}  # the object is kept, so its id stays unique

    def hash_value(self, value: Any) -> str:
        if value is None or type(value) in (bool, int, float, complex, str, bytes):
            return repr(value)
        if id(value) not in self._visited:
            self._visited[id(value)] = (value, "cycle")
            parts = " ".join(map(self.hash_value, self._get_components(value)))
            self._visited[id(value)] = (value, compute_text_digest(parts))
        return self._visited[id(value)][1]

    def _is_library(self, module_name: str | None) -> bool:
        package = _get_package(module_name)
        if package in ("__main__", self._user_package):
            return False
        file = getattr(sys.modules.get(module_name or ""), "__file__", None)
        if package in _FRAMEWORKS or file is None:
            return package in (*_FRAMEWORKS, "jaxlib", *sys.stdlib_module_names)
        return _is_installed(file)

    def _get_components(self, value: Any) -> list[Any]:
        if isinstance(value, jax.core.Tracer):
            return ["tracer"]
        if isinstance(value, jax.Array | np.ndarray | np.generic):
            leaf: Any = value
            array = np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)
            content = array.tolist() if array.dtype.hasobject else _hash_bytes(array.tobytes())
            return ["array", str(value.dtype), str(value.shape), content]
        if isinstance(value, np.dtype):
            return ["dtype", str(value)]
        if isinstance(value, types.ModuleType):
            return ["module", value.__name__]
        if isinstance(value, type):
            return self._get_class_components(value)
        if isinstance(value, types.FunctionType):
            return self._get_function_components(value)
        if isinstance(value, types.MethodType):
            return ["method", value.__func__, value.__self__]
        if isinstance(value, property):
            return ["property", value.fget]
        if isinstance(value, functools.cached_property):
            return ["property", value.func]
        if isinstance(value, list | tuple):
            return [type(value), *value]
        if isinstance(value, Set):
            return ["set", *sorted(map(compute_digest, value))]
        if isinstance(value, Mapping):
            return ["mapping", *sorted(value.items(), key=lambda item: compute_digest(item[0]))]
        if dataclasses.is_dataclass(value):
            names = [f.name for f in dataclasses.fields(value) if f.init and f.name != "parent"]
            return [type(value), {name: getattr(value, name, None) for name in names}]
        return self._get_object_components(value)

    def _get_object_components(self, value: Any) -> list[Any]:
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if callable(value) and hasattr(value, "__wrapped__"):  # jit, custom_jvp, functools.cache
            return [value.__wrapped__]
        if callable(value) and isinstance(getattr(value, "__name__", None), str):
            is_bound = isinstance(getattr(value, "__self__", None), dict | list | np.ndarray)
            if self._is_library(type(value).__module__) and not is_bound:
                return [type(value), value.__name__]
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            state = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:  # an open file or a lock; each class raises its own error
            is_library = self._is_library(type(value).__module__)
            return [type(value), None if is_library else getattr(value, "__dict__", None)]
        if isinstance(state, str):
            return [type(value), state]
        return [type(value), *state[:3], *(list(items or ()) for items in state[3:5])]

    def _get_class_components(self, cls: type) -> list[Any]:
        if self._is_library(cls.__module__):
            # Not the module's path, which may change between releases.
            return ["class", _get_package(cls.__module__), cls.__qualname__]
        excluded = _GENERATED_MEMBERS
        if dataclasses.is_dataclass(cls):
            excluded = excluded | {"__init__", *_FLAX_FIELDS}
        members = {
            name: member
            for name, member in vars(cls).items()
            if name not in excluded
            and (isinstance(member, types.FunctionType) or not name.startswith("__"))
            and name not in getattr(cls, "_fields", ())
        }
        return ["class", cls.__name__, cls.__bases__, members]

    def _get_function_components(self, function: types.FunctionType) -> list[Any]:
        code, module_name = function.__code__, function.__globals__.get("__name__")
        variables = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # not assigned yet
                variables[name] = cell.cell_contents
        defaults = [function.__defaults__, function.__kwdefaults__]
        if self._is_library(module_name):
            if hasattr(function, "__wrapped__"):
                return [function.__wrapped__]
            name = f"{_get_package(module_name)}.{code.co_qualname}"
            return [name, variables, *defaults] if "<locals>" in name else [name]
        source = get_function_source(code)
        names = sorted({name for inner in iterate_code(code) for name in inner.co_names})
        variables = self._find_variables(function.__globals__, names, ()) | variables
        for name in source.mutated_names:
            variables.pop(name, None)
        return [source.text, variables, *defaults]

    def _find_variables(
        self, namespace: Mapping[str, Any], names: list[str], parents: tuple[str, ...]
    ) -> dict[str, Any]:
        """The values of `names`, also as attributes of the user's modules in `namespace`."""
        found = {}
        for name in names:
            if name in namespace and not name.startswith("__"):
                value = found[".".join([*parents, name])] = namespace[name]
                is_module = isinstance(value, types.ModuleType) and name not in parents
                if is_module and not self._is_library(value.__name__):
                    found |= self._find_variables(vars(value), names, (*parents, name))
        return found


def _hash_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
