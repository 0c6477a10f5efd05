"""Recordings of the competition's Java engine: a subset in `data`, and all of them if at hand."""

from pathlib import Path

import numpy as np
import pytest

SUBSET = Path(__file__).parent / "data"
ALL = Path(__file__).parents[4] / "shared" / "mario"
FOLDERS = [
    pytest.param(SUBSET, id="subset"),
    pytest.param(
        ALL,
        id="all",
        marks=[pytest.mark.slow, pytest.mark.skipif(not ALL.is_dir(), reason=f"no {ALL}")],
    ),
]
LEVEL_SETTINGS = ("seed", "difficulty", "level_type", "length")
_MAPS = ("tiles", "spawns", "final_tiles")


def load(*paths):
    """A dictionary for each level or episode in the files."""
    items = []
    for path in paths:
        arrays = dict(np.load(path))
        columns, ticks = arrays.pop("column_offset"), arrays.pop("tick_offset", None)
        count = len(arrays["seed"])
        for i in range(count):
            items.append({})
            for name, values in arrays.items():
                if name in _MAPS:
                    items[-1][name] = values[:, columns[i] : columns[i + 1]]
                else:
                    items[-1][name] = (
                        values[i] if len(values) == count else values[ticks[i] : ticks[i + 1]]
                    )
    return items


def episodes(folder):
    return load(folder / "episodes.npz", folder / "crowded.npz")


def column(items, name):
    return np.array([item[name] for item in items])
