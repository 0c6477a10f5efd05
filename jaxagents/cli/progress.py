"""Progress on standard error: a bar in a terminal, plain lines elsewhere."""

import contextlib
import datetime
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_SECONDS_BETWEEN_LINES = 5


@contextlib.contextmanager
def _meter(unit: str, total: int | None) -> Iterator[Callable[[int, str], None]]:
    """Yields `show(done, details)`."""
    console = Console(stderr=True)
    if not console.is_terminal:
        printed_at, first = -math.inf, None

        def print_line(done: int, details: str) -> None:
            nonlocal printed_at, first
            first = first or (done, time.monotonic())  # after compiling, and after a resumed part
            if done == total or time.monotonic() - printed_at >= _SECONDS_BETWEEN_LINES:
                progress = f"{done:,}/{total:,}" if total else f"{done:,}"
                if total and first[0] < done < total:
                    left = (time.monotonic() - first[1]) * (total - done) / (done - first[0])
                    details = f"{details}  {datetime.timedelta(seconds=round(left))} left".lstrip()
                print(f"{unit} {progress}  {details}".rstrip(), file=sys.stderr)
                printed_at = time.monotonic()

        yield print_line
        return
    columns = (BarColumn(20), MofNCompleteColumn(), TimeRemainingColumn())
    details = TextColumn("{task.description}", markup=False)
    with Progress(*columns, details, console=console, transient=True) as bar:
        task = bar.add_task("compiling", total=total)
        yield lambda done, details: bar.update(task, completed=done, description=details)


@contextlib.contextmanager
def training(iterations: int, curves: Sequence[str]) -> Iterator[Callable[[dict[str, Any]], None]]:
    with _meter("iteration", iterations) as show:

        def show_row(row: dict[str, Any]) -> None:
            figures = [
                f"{name.replace('_', ' ')} {row[name]:.5g}" for name in curves if name in row
            ]
            speed = f"{row['steps'] / max(row['seconds'], 1e-3):,.0f} steps/s"
            last = ["evaluating"] if row["iteration"] == iterations else []
            show(row["iteration"], "  ".join([*figures, speed, *last]))

        yield show_row


@contextlib.contextmanager
def sweep(left: Mapping[int, int]) -> Iterator[Callable[[dict[str, Any]], None]]:
    """`left` has the iterations that each point has yet to do."""
    done, steps, seconds = 0, 0, 0.0
    latest: dict[int, tuple[int, float]] = {}
    with _meter("iteration", sum(left.values())) as show:

        def show_row(row: dict[str, Any]) -> None:
            nonlocal done, steps, seconds
            before, latest[row["point"]] = (
                latest.get(row["point"], (0, 0)),
                (row["steps"], row["seconds"]),
            )
            done, steps, seconds = (
                done + 1,
                steps + row["steps"] - before[0],
                seconds + row["seconds"] - before[1],
            )
            speed = f"{steps / max(seconds, 1e-3):,.0f} steps/s"
            show(done, f"{len(latest):,} of {len(left):,} points begun  {speed}")

        yield show_row


@contextlib.contextmanager
def episodes(total: int | None) -> Iterator[Callable[[dict[str, Any]], None]]:
    done = 0
    with _meter("episode", total) as show:

        def show_rows(rows: dict[str, Any]) -> None:
            nonlocal done
            done += len(rows["steps"])
            if len(rows["steps"]) < done != total:  # a single batch needs no progress
                show(done, "")

        yield show_rows
