"""Reading and writing files of text levels, one or a folder of them."""

import collections
import functools
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array, lax
from jax.typing import ArrayLike

from jaxagents.core.checks import InputError, check_range
from jaxagents.core.files import StrPath, replacing_text
from jaxagents.envs.mario import grids, text
from jaxagents.envs.mario.level import LONGEST, SHORTEST, Level, level_grids
from jaxagents.envs.mario.text import Plan

MOST_COLUMNS = 2**26  # of all the levels in a folder: 1 GB
_WIDTH_STEP = 64  # few widths, so few compilations
_SIZE_CLASS_LIMITS = (1024, 8192)  # columns; each class compiles its own evaluation
_LIVELY_COLUMNS = 28  # those whose sprites can be alive at once


class LevelSet(struct.PyTreeNode):
    """Levels of any sizes, side by side. `at` takes one out, under `jit` and `vmap` too."""

    maps: Array  # uint32[4, columns]: the tiles' two words, then the spawn points'
    sizes: Array  # int32[levels, 4]: first column, length, exit column, rows
    starts: Array  # float32[levels, 2]
    approximated_counts: Array  # int32[levels]
    max_length: int = struct.field(pytree_node=False)
    max_rows: int = struct.field(pytree_node=False)
    most_enemies: int = struct.field(pytree_node=False)  # near one screen
    joined_names: str = struct.field(pytree_node=False)  # one text, since `jit` hashes it each call

    @property
    def names(self) -> list[str]:
        return self.joined_names.split("\0")

    def __len__(self) -> int:
        return self.sizes.shape[-2]

    def at(self, number: ArrayLike) -> Level:
        """Numbers past the last level start again from the first."""
        number = jnp.asarray(number) % len(self)
        first, length, exit_column, rows = jnp.asarray(self.sizes)[number]
        maps = lax.dynamic_slice_in_dim(self.maps, first, self.max_length, axis=1)
        maps *= np.arange(self.max_length) < length
        start = jnp.asarray(self.starts)[number]
        return Level(maps[:2], maps[2:], length, exit_column, rows, start, self.max_rows)

    def split_by_length(self) -> list[tuple["LevelSet", np.ndarray]]:
        """For each size class, the set with narrower arrays and its members, bool[levels].

        Empty if all levels are in one class.
        """
        lengths = np.asarray(self.sizes)[:, 1]
        classes = np.searchsorted(_SIZE_CLASS_LIMITS, lengths)
        masks = [classes == index for index in np.unique(classes)]
        if len(masks) == 1:
            return []
        return [(self.replace(max_length=_pad_length(lengths[m].max())), m) for m in masks]

    def find_shared(self, other: "LevelSet") -> str | None:
        """The name of a level that `other` contains too, under any name."""
        contents = set(other._serialize_levels())
        pairs = zip(self.names, self._serialize_levels(), strict=True)
        return next((name for name, content in pairs if content in contents), None)

    def _serialize_levels(self) -> Iterator[bytes]:
        maps = np.asarray(self.maps)
        for size, start in zip(np.asarray(self.sizes), np.asarray(self.starts), strict=True):
            columns = maps[:, size[0] : size[0] + size[1]]
            yield columns.tobytes() + size[1:].tobytes() + start.tobytes()

    def checksum(self) -> str:
        arrays = (np.ascontiguousarray(leaf).data for leaf in (self.maps, self.sizes, self.starts))
        return f"{functools.reduce(lambda so_far, new: zlib.crc32(new, so_far), arrays, 0):08x}"


def load_level(path: StrPath, max_length: int | None = None) -> Level:
    """A text level, at its own height. Its arrays are `max_length` wide, and at least 50."""
    return _level(text.read(path), max_length)


def level_from_text(level: str, max_length: int | None = None) -> Level:
    return _level(text.parse(level), max_length)


def _level(plan: Plan, max_length: int | None) -> Level:
    needed = max(plan.tiles.shape[1], SHORTEST)
    max_length = needed if max_length is None else max_length
    check_range("max_length", max_length, needed, LONGEST)
    return _gathered([plan], [""], max_length).at(0)


def level_to_text(level: Level) -> str:
    rows, length = int(level.rows), int(level.length)
    tiles, spawns = (np.asarray(cells)[:rows, :length] for cells in level_grids(level))
    x, y = np.asarray(level.start).tolist()
    return text.write(Plan(tiles, spawns, (x, y), int(level.exit_column)))


def save_level(level: Level, path: StrPath) -> None:
    """Write a level, generated or not, as text that `load_level` reads back to the same game."""
    with replacing_text(Path(path)) as file:
        file.write(level_to_text(level))


def load_levels(path: StrPath) -> LevelSet:
    """A file, or every .txt file in and below a folder, in the order of their names."""
    root = Path(path)
    if root.is_dir():
        names = _list_level_files(root)
        if not names:
            raise InputError(f"{root} holds no .txt file")
    elif root.exists():
        root, names = root.parent, [root.name]
    else:
        raise InputError(f"{root} is missing")
    names.sort(key=_naturally)
    stats = (os.stat(root / name) for name in names)
    return _load(root.resolve(), tuple(names), tuple((s.st_ctime_ns, s.st_size) for s in stats))


def _list_level_files(root: Path) -> list[str]:
    """Relative paths. Links are followed last, and no directory is listed twice."""
    names, visited = [], set(root.resolve().parents)
    pending = collections.deque([""])
    while pending:
        prefix = pending.popleft()
        if (directory := (root / prefix).resolve()) in visited:
            continue
        visited.add(directory)
        for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
            if entry.name.startswith("."):
                continue
            if entry.is_dir():
                enqueue = pending.append if entry.is_symlink() else pending.appendleft
                enqueue(f"{prefix}{entry.name}/")
            elif entry.name.lower().endswith(".txt"):
                names.append(prefix + entry.name)
    return names


def _pad_length(length: int) -> int:
    return -(-int(length) // _WIDTH_STEP) * _WIDTH_STEP


def _naturally(name: str) -> tuple[str, str]:
    """So that level-2 comes before level-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.lower()), name


@functools.lru_cache(maxsize=2)  # a command builds its environment several times
def _load(root: Path, names: tuple[str, ...], versions: tuple[tuple[int, int], ...]) -> LevelSet:
    plans, columns = [], 0
    for name in names:
        plans.append(text.read(root / name))
        columns += plans[-1].tiles.shape[1]
        if columns > MOST_COLUMNS:
            raise InputError(f"the levels in {root} have over {MOST_COLUMNS:,} columns; split them")
    widest = max(plan.tiles.shape[1] for plan in plans)
    # Bytes that are not UTF-8 are escaped, so that every name can be printed and written.
    printable = [os.fsencode(name).decode(errors="backslashreplace") for name in names]
    return _gathered(plans, printable, _pad_length(widest))


def _gathered(plans: Sequence[Plan], names: Sequence[str], max_length: int) -> LevelSet:
    rows, lengths = np.transpose([plan.tiles.shape for plan in plans])
    maps = [np.vstack([grids.pack(plan.tiles), grids.pack(plan.spawns)]) for plan in plans]
    exits = [plan.exit_column for plan in plans]
    lively = np.ones(_LIVELY_COLUMNS, int)
    return LevelSet(
        maps=np.hstack([*maps, np.zeros((4, max_length), np.uint32)]),  # type: ignore[arg-type]
        sizes=np.stack([lengths.cumsum() - lengths, lengths, exits, rows], 1, dtype=np.int32),  # type: ignore[arg-type]
        starts=np.array([plan.start for plan in plans], np.float32),  # type: ignore[arg-type]
        approximated_counts=np.array([plan.approximated_count for plan in plans], np.int32),  # type: ignore[arg-type]
        max_length=max_length,
        max_rows=int(rows.max()),
        most_enemies=max(int(np.convolve((p.spawns > 0).sum(0), lively).max()) for p in plans),
        joined_names="\0".join(names),
    )
