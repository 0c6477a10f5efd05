"""Running a sweep: points that differ only in numbers share a program."""

import collections
import contextlib
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax

from jaxagents.core.agent import Agent
from jaxagents.core.checks import InputError, check_range, suggestion
from jaxagents.core.files import PARTIAL, replacing_text
from jaxagents.core.placement import place_training
from jaxagents.core.settings import SettingError
from jaxagents.kernels import coordination
from jaxagents.runs import locks, memory, reporting, training
from jaxagents.runs.batch import Row
from jaxagents.runs.config import (
    Overrides,
    Source,
    StrPath,
    check_same,
    identity,
    read_table,
    toml_text,
)
from jaxagents.runs.fingerprints import compute_fingerprint
from jaxagents.runs.job import Job
from jaxagents.runs.sweeps.numbering import DESCRIPTION, get_seeds, number_points, write_seed_groups
from jaxagents.runs.sweeps.points import Point, Space, load_space
from jaxagents.runs.sweeps.results import Sweep, gather, point_folder, read_summary

_BEST_METRICS = ("mean_reward", "mean_fitness", "mean_return")


def sweep(
    config: Source,
    overrides: Overrides = (),
    *,
    out: StrPath | None = None,
    on_iteration: Callable[[Row], None] | None = None,
    share: tuple[int, int] | None = None,
) -> Sweep:
    """Train every point of the config's [sweep] table into `out`, or go on where it stopped.

    `on_iteration` receives each metrics row, with its `point`. With `share=(i, n)` this process
    trains the i-th of n parts, and the tables show what all have finished by then.
    """
    space = load_space(config, overrides)
    return run_space(space, sweep_folder(config, space, out), on_iteration, share)


def sweep_folder(source: Source, space: Space, out: StrPath | None) -> Path:
    """Where the sweep goes, if it may."""
    objects = {d for p in space.points for d in compute_fingerprint(p.config).get_digests().items()}
    digests = {"digests": sorted(objects)} if objects else {}
    sweep_hash = training.short_hash(_identity(space.table) | digests)
    name = f"{training.source_name(source)}-sweep-{sweep_hash}"
    path = Path("runs", name) if out is None else Path(out)
    _check_is_free_or_holds(path, space)
    for point in number_points(path, space):
        point_folder(path, point).check_is_free_or_holds(point.config)
    return path


def _unfinished(path: Path, points: Sequence[Point], index: int, count: int) -> list[Point]:
    own = (point for point in points if point.number % count == index)
    return [p for p in own if not read_summary(path, p)]


def iterations_left(space: Space, path: Path) -> dict[int, int]:
    """For each point that this host has yet to finish."""
    left, points = {}, number_points(path, space)
    for point in _unfinished(path, points, jax.process_index(), jax.process_count()):
        saved = [int(file.stem) for file in point_folder(path, point).checkpoint_files()]
        left[point.number] = max(0, point.config.run.iterations - max(saved, default=0))
    return left


def run_space(
    space: Space,
    path: Path,
    on_iteration: Callable[[Row], None] | None = None,
    share: tuple[int, int] | None = None,
) -> Sweep:
    together = share is None and jax.process_count() > 1
    index, count = share or (jax.process_index(), jax.process_count())
    check_range("the share's number", index, 0, count - 1)
    space = space._replace(points=number_points(path, space))
    groups = _groups(space.points)
    figures = list({n: 0 for group in groups for n in reporting.figure_names(group[0].config)})
    place_group = functools.partial(
        _place_group, share_count=count, per_device=space.options.per_device
    )
    needs = []
    for group in groups:
        with place_group(group):
            needs.append(memory.needs(group[0].config))
    metric = space.options.metric or next(name for name in _BEST_METRICS if name in figures)
    if metric not in figures:
        raise SettingError("sweep.metric", f"unknown figure; {suggestion(metric, figures)}")

    with _claimed(path, space, index):
        for group, each in zip(groups, needs, strict=True):
            own = _unfinished(path, group, index, count)
            with place_group(group):
                _run_group(path, own, each, space.options.per_device, on_iteration)
    if together:
        coordination.wait_for_hosts()
    with locks.create_lease(path / ".lock-tables"):
        results = gather(path, space.points, figures, metric, space.options.minimize)
        results.write()
    return results


def _groups(points: Sequence[Point]) -> list[list[Point]]:
    groups = collections.defaultdict(list)
    for point in points:
        leaves, structure = jax.tree.flatten((point.config.env, point.config.agent))
        groups[structure, tuple(map(jax.typeof, leaves)), point.config.run.device].append(point)
    return list(groups.values())


def _can_batch(agent: Agent) -> bool:
    """Without `has_room`, a batch would have to be taken apart for every iteration."""
    kind = type(agent)
    return kind.make_room is Agent.make_room or kind.has_room is not Agent.has_room


def _place_group(
    group: Sequence[Point], share_count: int, per_device: int | None
) -> contextlib.AbstractContextManager[None]:
    """Finished points count too, so that a resumed sweep stays on the same platform."""
    config, point_count = group[0].config, -(-len(group) // share_count)
    run_count = min(point_count, per_device or point_count) if _can_batch(config.agent) else 1
    return place_training(config.agent, config.run.device, run_count)


def _run_group(
    path: Path,
    points: Sequence[Point],
    needs: memory.Needs,
    per_device: int | None,
    on_iteration: Callable[[Row], None] | None,
) -> None:
    def report(number: int, row: Row) -> None:
        if on_iteration:
            on_iteration({"point": number} | row)

    jobs = [
        Job(point.config, point_folder(path, point), functools.partial(report, point.number))
        for point in points
    ]

    def slots(state_bytes: int) -> Any:
        grown = memory.Needs(state_bytes, needs.loop + state_bytes - needs.state)
        return memory.slots_for(len(jobs), grown, per_device)

    is_batched = len(jobs) > 1 and _can_batch(points[0].config.agent)
    for job, ending in training.run_jobs(jobs, slots if is_batched else None):
        if isinstance(ending, InputError):
            logging.getLogger("jaxagents").warning("%s failed: %s", job.folder.path, ending)
            with replacing_text(job.folder.failure_file) as file:
                file.write(f"{ending}\n")


def _identity(table: dict[str, Any]) -> dict[str, Any]:
    may_change = ("sweep.metric", "sweep.minimize", "sweep.per_device")
    return {key: value for key, value in identity(table).items() if key not in may_change}


def _check_is_free_or_holds(path: Path, space: Space) -> None:
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file; choose a folder with --out")
    if (path / DESCRIPTION).is_file() and (path / "points").is_dir():
        stored = read_table(path / DESCRIPTION)
        with contextlib.suppress(InputError):  # it may hold what only Python can give back
            stored = load_space(stored).table  # with the keys that later releases added
        old, new = _identity(stored), _identity(space.table)
        if {*get_seeds(stored)} <= {*get_seeds(space.table)}:  # more seeds extend a sweep
            old["sweep.seed"] = new["sweep.seed"] = None
        check_same(path, "sweep", old, new)
    elif any(
        not (item.name.startswith(".lock-") or item.name in ("points", DESCRIPTION + PARTIAL))
        for item in path.rglob("*")
    ):
        raise InputError(f"{path} holds other files; choose another folder with --out")


@contextlib.contextmanager
def _claimed(path: Path, space: Space, share: int) -> Iterator[None]:
    (path / "points").mkdir(parents=True, exist_ok=True)
    with locks.hold_lock(path / f".lock-{share}", "sweep"):
        with locks.create_lease(path / ".lock-tables"):
            _check_is_free_or_holds(path, space)
            write_seed_groups(path, space)
            with replacing_text(path / DESCRIPTION) as file:
                file.write(toml_text(space.table))
        yield
