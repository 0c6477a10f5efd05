"""The names by which configs refer to environments, agents and their parts."""

import re
from typing import Any

from jaxagents.core.checks import InputError, unknown

_UNREGISTERED = "custom-"
_REGISTRY: dict[str, dict[str, Any]] = {
    kind: {} for kind in ("env", "agent", "network", "strategy", "optimizer", "encoding", "reward")
}


def register(kind: str, name: str, cls: type | None = None) -> Any:
    """Name a dataclass for configs, directly or as a decorator. Its fields become config keys."""
    if cls is None:
        return lambda cls: register(kind, name, cls)
    if not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
        raise InputError(f"{name!r} is no name: use lower-case letters, digits, '-' and '_'")
    if not (isinstance(cls, type) and hasattr(cls, "__dataclass_fields__")):
        raise InputError(f"register takes a class such as an Env or a Flax module, not {cls!r}")
    taken = registered(kind).get(name, cls)
    # Running a notebook cell again makes a new class of the same name, which may take over.
    if (taken.__module__, taken.__qualname__) != (cls.__module__, cls.__qualname__):
        raise InputError(f"the {kind} name {name!r} is taken by {taken.__qualname__}")
    _REGISTRY[kind][name] = cls
    return cls


def registered(kind: str) -> dict[str, Any]:
    if kind not in _REGISTRY:
        raise unknown("kind", kind, _REGISTRY)
    return dict(_REGISTRY[kind])


def lookup(kind: str, name: str) -> Any:
    known = registered(kind)
    if name.lower() not in known:
        if name.startswith(_UNREGISTERED):
            raise InputError(f"{name!r} was made in Python: register its class under that name")
        raise unknown(kind, name, known)
    return known[name.lower()]


def name_of(kind: str, thing: Any) -> str:
    """The registered name of an instance's class, or else the class's own after `custom-`."""
    names = [name for name, cls in registered(kind).items() if cls is type(thing)]
    return names[0] if names else _UNREGISTERED + type(thing).__name__.lower()
