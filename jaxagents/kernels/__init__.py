"""The compiler of branchy per-lane code for CPU and GPU, and device placement.

Its names load on first use, so that importing `errors` does not import JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxagents.kernels.tracing import lanewise

__all__ = ["lanewise"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(importlib.import_module("jaxagents.kernels.tracing"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
