"""Observations as both libraries want them: dicts, tuples and arrays, with a space for each."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxagents.core.env import Spec

_MOST_CATEGORIES = 256  # trainers one-hot a Discrete field, so a wider one is given as a Box


def plain(tree: Any) -> Any:
    """With dicts for named tuples. It takes observations and specs alike."""
    if isinstance(tree, Spec):
        return tree
    if hasattr(tree, "_asdict") or isinstance(tree, Mapping):
        items = tree.items() if isinstance(tree, Mapping) else tree._asdict().items()
        return {name: plain(value) for name, value in items}
    return tuple(map(plain, tree)) if isinstance(tree, tuple | list) else tree


def is_category(spec: Spec, alone: bool) -> bool:
    """Whether it is a Discrete space. `alone` says that it is the whole observation."""
    whole = spec.shape == () and np.dtype(spec.dtype).kind in "biu" and spec.low == 0
    return whole and spec.high < (2**31 - 1 if alone else _MOST_CATEGORIES)


def space_of(spec: Any, library: Any, leaf_space: Callable[[Spec], Any]) -> Any:
    """`library` is a module with the classes `Dict` and `Tuple`."""
    spec = plain(spec)
    if isinstance(spec, Spec):
        return leaf_space(spec)
    if isinstance(spec, dict):
        return library.Dict({k: space_of(spec[k], library, leaf_space) for k in sorted(spec)})
    return library.Tuple([space_of(part, library, leaf_space) for part in spec])
