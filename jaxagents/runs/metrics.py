"""A run's `metrics.csv`. It is read as a spreadsheet may have saved it, and validated."""

import csv
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxagents.core.annotations import format_value
from jaxagents.core.checks import InputError
from jaxagents.core.files import as_text, name_file_in_errors, replacing_text

Cells = dict[str, str]  # a row by column name; "" is an empty cell

_REQUIRED_COLUMNS = {"iteration", "steps", "seconds"}


def format_row(row: Mapping[str, Any]) -> Cells:
    return {name: "" if value is None else str(value) for name, value in row.items()}


def read_rows(path: Path, row_count: int, last_row: Cells | None = None) -> Iterator[Cells]:
    """Iterations 1 to `row_count`. The checkpoint's copy, `last_row`, repairs a cut file."""
    if not path.is_file():
        raise InputError(f"{path} is missing")
    with path.open(encoding="utf-8-sig", newline="") as file:
        try:
            header = file.readline()
            delimiter = max(",;\t", key=header.count)
            reader = csv.reader(itertools.chain([header], file), delimiter=delimiter)
            names = [_unescape_name(name) for name in next(reader)]
            if missing := _REQUIRED_COLUMNS.union(last_row or ()).difference(names):
                raise InputError(f"{path} has no column {min(missing)!r} in its first line")
            records = (record for record in reader if any(map(str.strip, record)))
            for iteration in range(1, row_count + 1):
                record = next(records, None)
                if last_row and iteration == row_count:
                    yield {name: "" for name in names if name} | last_row
                elif record is None:
                    raise InputError(f"{path} has lost rows: it ends before iteration {iteration}")
                else:
                    location = f"{path}, line {reader.line_num}"
                    yield _parse_record(record, names, delimiter, iteration, location)
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text; save it with that encoding") from None
        except csv.Error as error:
            raise InputError(f"{path} is not valid CSV: {error}") from None


def _unescape_name(name: str) -> str:
    return name[1:] if name and as_text(name[1:]) == name else name


def _parse_record(
    record: list[str], names: list[str], delimiter: str, iteration: int, location: str
) -> Cells:
    if len(record) < len(names) or any(map(str.strip, record[len(names) :])):
        raise InputError(f"{location} has {len(record)} cells, and the header has {len(names)}")
    cells = {}
    for name, cell in zip(names, record, strict=False):
        # A spreadsheet separates with semicolons where the comma is the decimal mark.
        text = (cell.replace(",", ".") if delimiter == ";" else cell).strip()
        try:
            float(text or 0)
        except ValueError:
            raise InputError(f"{location}: {name} is {format_value(cell)}, not a number") from None
        cells[name] = text
    if cells.pop("", ""):
        raise InputError(f"{location} has a value in a column with no name")
    if float(cells["iteration"] or 0) != iteration:
        found = format_value(cells["iteration"])
        raise InputError(f"{location} has iteration {found} where {iteration} is expected")
    return cells


def read_columns(path: Path, row_count: int, last_row: Cells | None) -> dict[str, np.ndarray]:
    rows = read_rows(path, row_count, last_row)
    first_row = next(rows)
    values = np.fromiter(
        (
            float(row[name] or "nan")
            for row in itertools.chain([first_row], rows)
            for name in first_row
        ),
        np.float64,
    )
    return dict(zip(first_row, values.reshape(row_count, -1).T, strict=True))


class MetricsWriter:
    """Appends to the first `row_count` rows. Those after the checkpoint are dropped."""

    def __init__(self, path: Path, row_count: int, last_row: Cells | None) -> None:
        self._path, self._row_count, self.last_row = path, row_count, last_row
        self._names: list[str] = []
        self._rewrite_file({})

    def _rewrite_file(self, new_row: Cells) -> None:
        """Write the rows in standard form, with columns for `new_row` too."""
        stored = read_rows(self._path, self._row_count, self.last_row)
        with replacing_text(self._path) as file:
            rows = stored if self._row_count else iter(())
            first_rows = list(itertools.islice(rows, 1))
            self._names = list(dict.fromkeys(itertools.chain(*first_rows, new_row)))
            writer = csv.DictWriter(file, self._names, lineterminator="\n")
            if self._names:
                writer.writerow({name: as_text(name) for name in self._names})
            writer.writerows(itertools.chain(first_rows, rows))

    def append_row(self, row: Mapping[str, Any]) -> None:
        cells = format_row(row)
        if cells.keys() - self._names:  # the first row, or a metric that a later release added
            self._rewrite_file(cells)
        with (
            name_file_in_errors(self._path),
            self._path.open("a", encoding="utf-8", newline="") as file,
        ):
            csv.DictWriter(file, self._names, lineterminator="\n").writerow(cells)
        self._row_count, self.last_row = self._row_count + 1, cells
