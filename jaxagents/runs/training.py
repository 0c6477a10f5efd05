"""The training loop, for one run or for the points of a sweep."""

import contextlib
import functools
import glob
import json
import logging
import os
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import jax

from jaxagents.core.checks import InputError, optional_module
from jaxagents.core.placement import place_training
from jaxagents.core.settings import PYTHON_ONLY, to_table
from jaxagents.kernels import devices
from jaxagents.runs import checkpoints, memory, reporting
from jaxagents.runs.batch import Batch, Row, Slots
from jaxagents.runs.config import Config, Overrides, Source, StrPath, identity, load_config
from jaxagents.runs.fingerprints import Fingerprint, compute_fingerprint
from jaxagents.runs.folder import Checkpoint, Run, RunFolder
from jaxagents.runs.hosts import SharedJob
from jaxagents.runs.job import Job, StopFlags
from jaxagents.runs.locks import TakenError
from jaxagents.runs.stopping import deferred_stop
from jaxagents.runs.transfer import adopt_input_encoding

Result = TypeVar("Result")
Ending = tuple[Job, Run | InputError]


def train(
    config: Source,
    overrides: Overrides = (),
    *,
    out: StrPath | None = None,
    on_iteration: Callable[[Row], None] | None = None,
) -> Run:
    """Train into the folder `out`, or go on from its checkpoint if it holds the same run.

    `config` is a file, a built-in name or a mapping. `on_iteration` receives each metrics row,
    and may raise `StopTraining` to end the run at that iteration.
    """
    loaded = trainable(load_config(config, overrides))
    folder = RunFolder(default_folder(config, loaded) if out is None else Path(out))
    folder.check_is_free_or_holds(loaded)
    with place_training(loaded.agent, loaded.run.device):
        job = (SharedJob if jax.process_count() > 1 else Job)(loaded, folder, on_iteration)
        reporting.figure_names(loaded)  # refuses an invalid summary before any training
        memory.needs(loaded)
        [(_, result)] = run_jobs([job])
    if isinstance(result, InputError):
        raise result
    return result


def trainable(config: Config) -> Config:
    if not config.agent.learns():
        name = to_table(config)["agent"]["name"]
        raise InputError(f"{name} is a fixed player: evaluate it instead")
    if config.run.tensorboard:
        optional_module("tensorboardX", "tensorboard")
    return adopt_input_encoding(config)


def default_folder(source: Source, config: Config) -> Path:
    """The directory under `runs/` that holds this run, or else a new one.

    That is `runs/NAME`, with a hash of the fingerprint if there are overrides or the name is taken.
    """
    fingerprint, name = compute_fingerprint(config), source_name(source)
    plain, hashed = Path("runs", name), Path("runs", f"{name}-{fingerprint.compute_hash()}")
    # The others were named by earlier releases, or before a source of starting weights was removed.
    others = sorted(Path("runs").glob(f"{glob.escape(name)}-{'[0-9a-f]' * 8}"))
    for path in dict.fromkeys([plain, hashed, *others]):
        if _holds_same_run(RunFolder(path), config, fingerprint):
            return path
    if not _is_unmodified(source, config):
        return hashed
    if not RunFolder(plain).holds_run:
        return plain
    if difference := RunFolder(plain).find_difference(config, fingerprint):
        message = "%s holds a different run (%s), so this one goes to %s"
        logging.getLogger("jaxagents").warning(message, plain, difference, hashed)
        return hashed
    return plain


def _holds_same_run(folder: RunFolder, config: Config, fingerprint: Fingerprint) -> bool:
    with contextlib.suppress(InputError):  # an unreadable directory is no candidate
        if folder.holds_run and not folder.find_difference(config, fingerprint):
            # Without a fingerprint, any two Python objects look equal.
            has_objects = PYTHON_ONLY in identity(to_table(config)).values()
            return not has_objects or folder.read_fingerprint() is not None
    return False


def _is_unmodified(source: Source, config: Config) -> bool:
    with contextlib.suppress(InputError):  # the config may be complete only with its overrides
        if isinstance(source, str | os.PathLike):
            return identity(to_table(config)) == identity(to_table(trainable(load_config(source))))
    return False


def source_name(source: Source) -> str:
    return Path(source).stem if isinstance(source, str | os.PathLike) else "run"


def short_hash(table: dict[str, Any]) -> str:
    return f"{zlib.crc32(json.dumps(table, sort_keys=True).encode()):08x}"


def run_jobs(jobs: Sequence[Job], slots: Callable[[int], Slots] | None = None) -> Iterator[Ending]:
    """Train runs that differ only in numbers, and yield each as it ends.

    `slots` lays out a batch, given the bytes of a run's state. Without it they run one by one.
    """
    waiting = list(jobs)
    while waiting:
        with contextlib.ExitStack() as held:
            taken, batch = yield from _next_batch(waiting, slots, held)
            if batch is None:
                continue
            failures = _advance(batch, taken)
            unfinished = []
            for run, job in enumerate(taken):
                if job in failures:
                    yield job, failures[job]
                elif job.is_ended_early or batch.iterations[run] == job.config.run.iterations:
                    yield job, _attempt(job.finish, batch.checkpoint(run))
                else:
                    unfinished.append(job)
            waiting[:0], batch = unfinished, None


def _attempt(action: Callable[..., Result], *arguments: Any) -> Result | InputError:
    """What goes wrong with one run must not stop the others."""
    try:
        return action(*arguments)
    except TakenError:
        raise
    except InputError as error:
        return error


def _next_batch(
    waiting: list[Job], slots: Callable[[int], Slots] | None, held: contextlib.ExitStack
) -> Generator[Ending, None, tuple[list[Job], Batch | None]]:
    """Take the first waiting job and others of its state's shape. Yields those that are over."""
    starts: dict[Job, Checkpoint] = {}
    shapes, layout = None, None
    for job in list(waiting):
        if len(starts) == (layout.size if layout else 1):
            break
        if starts and job.shapes not in (None, shapes):
            continue
        with contextlib.ExitStack() as claim:
            start: Any = _attempt(job.open, claim)
            if isinstance(start, Checkpoint):
                finished = start.iteration == job.config.run.iterations
                start = _attempt(job.finish if finished else job.with_room, start)
            if not isinstance(start, Checkpoint):
                waiting.remove(job)
                yield job, start
                continue
            job.shapes = checkpoints.shapes(start.state)
            if not starts:
                shapes, layout = job.shapes, slots(devices.bytes_of(start.state)) if slots else None
            if job.shapes == shapes:
                held.enter_context(claim.pop_all())
                waiting.remove(job)
                # A batch's states would not all fit on the device that made them.
                state = jax.device_get(start.state) if layout else start.state
                starts[job], job.shapes = start._replace(state=state), None
    if not starts:
        return [], None
    taken = list(starts)
    return taken, Batch([job.config for job in taken], list(starts.values()), layout, taken[0].over)


def _advance(batch: Batch, jobs: Sequence[Job]) -> dict[Job, InputError]:
    """Step until some run ends or outgrows the batch, and save. A failed run idles in its slot."""
    failures: dict[Job, InputError] = {}
    sound = dict(enumerate(jobs))

    def note(run: int, outcome: Any) -> None:
        if isinstance(outcome, InputError):
            failures[sound.pop(run)] = outcome

    with deferred_stop() as asked:
        leaving = stopping = False
        while sound and not leaving:
            batch.make_room()
            rows = batch.step()
            for run, job in list(sound.items()):
                row, latest = rows[run], functools.partial(batch.checkpoint, run)
                note(run, row if isinstance(row, InputError) else _attempt(job.record, row, latest))
            is_interrupted = asked() or any(job.callback_error for job in jobs)
            is_ended_early = any(job.is_ended_early for job in jobs)
            flags = jobs[0].merge_flags(StopFlags(is_interrupted, is_ended_early))
            if len(jobs) == 1:  # only the first of several hosts calls `on_iteration`
                jobs[0].is_ended_early = flags.is_ended_early
            stopping = flags.is_interrupted
            leaving = stopping or flags.is_ended_early or any(map(batch.must_leave, sound))
            if leaving or any(job.is_due_to_save for job in sound.values()):
                for run, job in list(sound.items()):
                    note(run, _attempt(job.save, functools.partial(batch.checkpoint, run)))
            if jobs[0].merge_flags(StopFlags(has_failed=not sound)).has_failed and sound:
                note(0, InputError("the run failed on another host"))
    for job in jobs:
        if job.callback_error:
            raise job.callback_error
    if stopping:
        raise KeyboardInterrupt  # another host was asked to stop
    return failures
