"""Levels as text, one character a tile: the Mario AI Framework's format and the VGLC's."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxagents.core.checks import InputError
from jaxagents.envs.mario.ids import MOST_ROWS, TILE_SIZE, Kind, Tile
from jaxagents.envs.mario.level import GENERATED_START, LONGEST

Cells = NDArray[np.uint8]  # [rows, columns]

_TILES = {  # the first character of each is the one written
    Tile.EMPTY: "-x12",
    Tile.GROUND: "X",
    Tile.FILL: ":",  # ours
    Tile.STAIR: "#",
    Tile.USED: "D",
    Tile.BRICK: "S",
    Tile.BRICK_COIN: "C",
    Tile.BRICK_POWER: "UL",
    Tile.QUESTION_COIN: "Q!",
    Tile.QUESTION_POWER: "?@",
    Tile.COIN: "o",
    Tile.PIPE: "tT<>[]",
    Tile.MUZZLE: "B",
    Tile.CANNON_BASE: "b*",
    Tile.PLATFORM: "%",
    Tile.HILL: "|",
}
_ENEMIES = {
    Kind.GOOMBA: "gE",
    Kind.WINGED_GOOMBA: "G",
    Kind.RED_KOOPA: "r",
    Kind.WINGED_RED_KOOPA: "R",
    Kind.GREEN_KOOPA: "k",
    Kind.WINGED_GREEN_KOOPA: "K",
    Kind.SPIKY: "y",
    Kind.WINGED_SPIKY: "Y",
}
_APPROXIMATED = "12L"  # hidden blocks and extra lives, which this game lacks
_STANDS, _DROPS, _EXIT = "M", "v", "F"  # `v` is ours: the generator's start, in the air
_TILE_SIGNS = "".join(_TILES.values())
_UNKNOWN = re.compile(f"[^{re.escape(_TILE_SIGNS + ''.join(_ENEMIES.values()))}MvF]")
_NOTE = re.compile(rf"=\s*(\d{{1,9}})\s+(\d{{1,9}})\s+([{re.escape(_TILE_SIGNS)}])")
_LARGEST_FILE = 2**22  # bytes
_ROOF_ROWS = 3  # a start up there, on a side wall, would let Mario run along the ceiling


class Plan(NamedTuple):
    """A level on the host."""

    tiles: Cells
    spawns: Cells
    start: tuple[float, float]  # pixels
    exit_column: int
    approximated_count: int = 0  # tiles that were replaced by the nearest that exists


def _lookup(signs: dict[int, str]) -> Cells:
    table = np.zeros(128, np.uint8)
    for value, characters in signs.items():
        table[list(characters.encode())] = value
    return table


_TILE_OF, _ENEMY_OF = _lookup(_TILES), _lookup(_ENEMIES)


def read(path: str | os.PathLike[str]) -> Plan:
    file = Path(path)
    if not file.is_file():
        raise InputError(f"{file} is {'not a file' if file.exists() else 'missing'}")
    if file.stat().st_size > _LARGEST_FILE:
        raise InputError(f"{file} is over {_LARGEST_FILE:,} bytes, too large for a level")
    try:
        return parse(file.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text; save it with that encoding") from None
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def parse(text: str) -> Plan:
    numbered = enumerate(re.split("\r\n|\r|\n", text.removeprefix("\ufeff")), start=1)
    lines = {number: line.rstrip() for number, line in numbered if line.strip()}
    rows = {number: line for number, line in lines.items() if not line.startswith("=")}
    signs = _grid(rows)
    tiles, spawns = _TILE_OF[signs], _ENEMY_OF[signs]
    tiles[(signs == ord("*")) & ~_above(_among(signs, "*B"))] = Tile.MUZZLE
    _place_piranhas(signs == ord("T"), tiles == Tile.PIPE, spawns)
    is_approximated = _among(signs, _APPROXIMATED)
    for number in sorted(lines.keys() - rows.keys()):
        note = _NOTE.fullmatch(lines[number])
        if not (note and 0 < int(note[1]) <= len(tiles) and 0 < int(note[2]) <= tiles.shape[1]):
            raise InputError(
                f"line {number}, column 1: a line that starts with = gives a row, a column "
                "and the tile there, such as = 12 40 |"
            )
        cell = int(note[1]) - 1, int(note[2]) - 1
        tiles[cell], is_approximated[cell] = _TILE_OF[ord(note[3])], note[3] in _APPROXIMATED
    exits = np.flatnonzero((signs == ord(_EXIT)).any(axis=0))
    exit_column = int(exits[-1]) if len(exits) else tiles.shape[1] - 1
    start = _start(signs, tiles, list(rows))
    if start[0] >= TILE_SIZE * exit_column:
        raise InputError(
            f"the exit, in column {exit_column + 1}, must lie right of the start, "
            f"in column {int(start[0]) // TILE_SIZE + 1}"
        )
    return Plan(tiles, spawns, start, exit_column, int(is_approximated.sum()))


def _grid(rows: dict[int, str]) -> Cells:
    """The characters' codes, from the rows under their line numbers."""
    if not rows:
        raise InputError("it holds no level")
    widths = [len(line) for line in rows.values()]
    width = max(widths[: MOST_ROWS + 1], key=widths[: MOST_ROWS + 1].count)
    for count, (number, line) in enumerate(rows.items(), start=1):
        if found := _UNKNOWN.search(line):
            raise InputError(
                f"line {number}, column {found.start() + 1}: unknown character {found[0]!r}"
            )
        if len(line) != width:
            raise InputError(
                f"line {number}, column {min(len(line), width) + 1}: "
                f"this row has {len(line)} tiles, and the others {width}"
            )
        if count > MOST_ROWS:
            raise InputError(f"line {number}: a level has at most {MOST_ROWS} rows")
    if width > LONGEST:
        raise InputError(f"a level has at most {LONGEST:,} columns, not {width:,}")
    return np.frombuffer("".join(rows.values()).encode(), np.uint8).reshape(len(rows), width)


def _among(signs: Cells, characters: str) -> NDArray[np.bool_]:
    return _lookup({1: characters})[signs] == 1


def _above(cells: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return np.vstack([np.zeros_like(cells[:1]), cells[:-1]])


def _place_piranhas(marked: NDArray[np.bool_], pipe: NDArray[np.bool_], spawns: Cells) -> None:
    """One at the top left of each pipe that has a mark anywhere. Pipes pair off from the left."""
    if not marked.any():
        return
    for row in range(len(marked) - 2, -1, -1):
        marked[row] |= marked[row + 1] & pipe[row]
    top, columns = pipe & ~_above(pipe), np.arange(pipe.shape[1])
    offset = columns - np.maximum.accumulate(np.where(top, -1, columns), axis=1) - 1
    ends_run = ~np.pad(top, ((0, 0), (0, 1)))[:, 1:]
    # The odd column of a wide pipe belongs to the pair before it.
    left = columns - np.where(ends_run & (offset % 2 == 0) & (offset > 0), 2, offset % 2)
    spawns[np.nonzero(marked & top)[0], left[marked & top]] = Kind.PIRANHA


def _start(signs: Cells, tiles: Cells, line_numbers: list[int]) -> tuple[float, float]:
    places = np.argwhere(_among(signs, _STANDS + _DROPS)).tolist()
    if len(places) > 1:
        row, column = places[1]
        raise InputError(f"line {line_numbers[row]}, column {column + 1}: this is a second start")
    if places:
        row, column = places[0]
        if signs[row, column] == ord(_DROPS):
            return float(TILE_SIZE * column), float(TILE_SIZE * row)
    else:
        floors = np.isin(tiles, Tile.FLOORS) & ~_above(np.isin(tiles, Tile.SOLID))
        floors[: min(_ROOF_ROWS, max(len(tiles) - 1, 1))] = False
        if not floors.any():
            raise InputError("it has no floor to start on; mark the start with M")
        column = int(floors.any(axis=0).argmax())
        row = int(np.flatnonzero(floors[:, column])[-1]) - 1
    return TILE_SIZE * (column + 0.5), TILE_SIZE * (row + 1) - 1.0


def write(plan: Plan) -> str:
    """Text that `parse` turns into the same plan."""
    signs = np.array([_TILES[tile][0] for tile in range(16)])[plan.tiles]
    marks = np.full(plan.tiles.shape, "")
    for kind, characters in (_ENEMIES | {Kind.PIRANHA: "T"}).items():
        marks[plan.spawns == kind] = characters[0]
    column, row = (int(pixels) // TILE_SIZE for pixels in plan.start)
    drops = plan.start[0] % TILE_SIZE == GENERATED_START[0] % TILE_SIZE
    marks[row, column] = marks[row, column] or (_DROPS if drops else _STANDS)
    free = np.flatnonzero((marks == "")[:, plan.exit_column])
    empty = free[plan.tiles[free, plan.exit_column] == Tile.EMPTY]
    marks[(empty if len(empty) else free)[-1:], plan.exit_column] = _EXIT

    hidden = (marks != "") & (plan.tiles != np.where(marks == "T", Tile.PIPE, Tile.EMPTY))
    notes = [
        f"= {row + 1} {column + 1} {signs[row, column]}" for row, column in np.argwhere(hidden)
    ]
    text = "\n".join([*map("".join, np.where(marks == "", signs, marks)), *notes, ""])
    again = parse(text)
    if again[2:4] != plan[2:4] or (again.spawns != plan.spawns).any():
        raise InputError("text cannot hold this level: a piranha or the start is out of place")
    return text
