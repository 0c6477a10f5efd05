"""Point numbers that stay the same when seeds are added to a sweep."""

import json
from pathlib import Path

from jaxagents.core.checks import InputError
from jaxagents.core.files import replacing_text
from jaxagents.runs.config import Table, read_table
from jaxagents.runs.sweeps.points import Point, Space

DESCRIPTION = "sweep.toml"
_SEED_GROUPS = "seeds.json"  # the seeds, in a list for each command that added some


def get_seeds(table: Table) -> list[int]:
    """Of a `Space.table`, or of a stored description."""
    return list(table.get("sweep", {}).get("seed", [table.get("seed", 0)]))


def _read_seed_groups(path: Path, space: Space) -> list[list[int]]:
    """The stored groups, then one of the seeds that `space` adds."""
    groups: list[list[int]] = []
    if (path / DESCRIPTION).is_file():
        groups = [get_seeds(read_table(path / DESCRIPTION))]
    if (file := path / _SEED_GROUPS).is_file():  # read second, because it is written first
        try:
            groups = [[int(seed) for seed in group] for group in json.loads(file.read_bytes())]
        except (ValueError, TypeError):
            raise InputError(f"{file} is damaged: it must hold lists of seeds") from None
    stored = {seed for group in groups for seed in group}
    added = [seed for seed in get_seeds(space.table) if seed not in stored]
    return [*groups, added] if added else groups


def write_seed_groups(path: Path, space: Space) -> None:
    """Call it before the description is replaced."""
    if len(groups := _read_seed_groups(path, space)) > 1:
        with replacing_text(path / _SEED_GROUPS) as file:
            file.write(json.dumps(groups) + "\n")


def number_points(path: Path, space: Space) -> list[Point]:
    """The points in the order of their directories: by seed group, setting and seed."""
    groups = _read_seed_groups(path, space)
    positions = {seed: (g, i) for g, group in enumerate(groups) for i, seed in enumerate(group)}

    def get_order(point: Point) -> tuple[int, int, int]:
        group, index = positions[point.config.seed]
        return group, point.setting_index, index

    ordered = sorted(space.points, key=get_order)
    return [point._replace(number=number) for number, point in enumerate(ordered)]
