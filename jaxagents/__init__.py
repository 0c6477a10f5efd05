"""Fast, exact reinforcement-learning environments and agents in JAX.

Importing this package starts no backend and sets no flag. Its names load on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.4.0"

if TYPE_CHECKING:
    from jaxagents.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(importlib.import_module("jaxagents.api"), name)
    raise AttributeError(f"module 'jaxagents' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


__all__ = [  # noqa: F405
    "Agent",
    "AutoReset",
    "Env",
    "InputError",
    "Spec",
    "StopTraining",
    "TimeStep",
    "check_env",
    "compete",
    "configure",
    "draw",
    "evaluate",
    "load",
    "make",
    "register",
    "save_policy",
    "setting",
    "submit",
    "sweep",
    "train",
    "watch",
]
