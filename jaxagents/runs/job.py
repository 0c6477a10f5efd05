"""One run's side of the training loop: what it reads from its folder, and writes to it."""

import contextlib
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jaxagents.core.checks import optional_module
from jaxagents.runs import reporting
from jaxagents.runs.batch import Row, first_checkpoint, first_fault, nan_faults
from jaxagents.runs.config import Config
from jaxagents.runs.fingerprints import Fingerprint, compute_fingerprint
from jaxagents.runs.folder import Checkpoint, Run, RunFolder
from jaxagents.runs.locks import TakenError
from jaxagents.runs.metrics import MetricsWriter
from jaxagents.runs.stopping import StopTraining

_SECONDS_BETWEEN_SAVES, _SHARE_SPENT_SAVING = 30, 0.02


class StopFlags(NamedTuple):
    is_interrupted: bool = False  # by a signal, or by an error in `on_iteration`
    is_ended_early: bool = False  # by `StopTraining`
    has_failed: bool = False


class Job:
    over: Sequence[Any] | None = None  # the devices for its agent, if not the local ones

    def __init__(
        self, config: Config, folder: RunFolder, on_row: Callable[[Row], None] | None = None
    ) -> None:
        self.config, self.folder, self.on_row = config, folder, on_row
        self.shapes: Any = None  # of its state, once it was opened and had to wait
        self._age, self._save_due, self._board = 0, 0.0, None
        self.is_ended_early = False
        self.callback_error: BaseException | None = None

    @functools.cached_property
    def fingerprint(self) -> Fingerprint:
        return compute_fingerprint(self.config)

    def open(self, held: contextlib.ExitStack) -> Checkpoint:
        """Claim the folder for as long as `held`, and return where the run stands."""
        config, folder = self.config, self.folder
        # Before the folder is made, so that a bad start leaves nothing behind.
        fresh = None if folder.checkpoint_files() else first_checkpoint(config)
        held.enter_context(folder.claimed(config, self.fingerprint))
        start = folder.restore(config) or fresh or first_checkpoint(config)
        if start.iteration > config.run.iterations:
            raise TakenError(
                f"run.iterations is {config.run.iterations}, "
                f"but {folder.path} has already done {start.iteration}"
            )
        folder.write_config(config)
        self._metrics = MetricsWriter(folder.metrics_file, start.iteration, start.last_row)
        # A run keeps the digest of its starting weights, even if their source is gone.
        self._fingerprint_values = self.fingerprint.values | (start.fingerprint or {})
        folder.failure_file.unlink(missing_ok=True)
        if config.run.tensorboard:
            board = optional_module("tensorboardX", "tensorboard")
            path, after = str(folder.path / "tensorboard"), start.iteration + 1
            self._board = held.enter_context(
                board.SummaryWriter(path, purge_step=after, flush_secs=5)
            )
        self._age = start.costs.steps
        # A new run saves at once: that finds a full disk early, and leaves something to go back to.
        self._save_due = time.monotonic() + (self._pause(0) if start.iteration else 0)
        return start

    def with_room(self, start: Checkpoint) -> Checkpoint:
        with start.costs.running():
            return start._replace(state=self.config.agent.make_room(self.config.env, start.state))

    def _pause(self, seconds_to_save: float) -> float:
        if self.config.run.checkpoint_seconds is not None:
            return self.config.run.checkpoint_seconds
        return max(_SECONDS_BETWEEN_SAVES, seconds_to_save / _SHARE_SPENT_SAVING)

    def record(self, row: Row, checkpoint: Callable[[], Checkpoint]) -> None:
        if ages := self.config.run.evaluate_at:
            due = any(self._age < age <= row["steps"] for age in ages)
            row = row | reporting.age_columns(self.config, checkpoint().state if due else None)
        self._age = row["steps"]
        self._metrics.append_row(row)
        row = {name: v for name, v in row.items() if not (v is None or isinstance(v, str))}
        if self._board:
            for name, value in row.items():
                if name != "iteration":
                    self._board.add_scalar(name, value, row["iteration"])
        try:
            if self.on_row:
                self.on_row(row)
        except StopTraining:
            self.is_ended_early = True
        except BaseException as error:  # the loop raises it again after saving
            self.callback_error = error

    @property
    def is_due_to_save(self) -> bool:
        return time.monotonic() >= self._save_due

    def save(self, checkpoint: Callable[[], Checkpoint]) -> None:
        began, latest = time.monotonic(), checkpoint()
        if fault := first_fault(nan_faults(latest.state), latest.iteration):
            raise fault
        self.folder.save(
            latest._replace(last_row=self._metrics.last_row, fingerprint=self._fingerprint_values)
        )
        self._save_due = time.monotonic() + self._pause(time.monotonic() - began)

    def merge_flags(self, flags: StopFlags) -> StopFlags:
        """The flags that are set on any host."""
        return flags

    def create_run(self, end: Checkpoint) -> Run:
        config = self.config
        if end.iteration != config.run.iterations:  # ended early; its config must still repeat it
            config = config.replace(run=config.run.replace(iterations=end.iteration))
        return Run(self.folder.path, config, end.state, end.iteration)

    def finish(self, end: Checkpoint) -> Run:
        run = self.create_run(end)
        if run.config is not self.config:
            self.folder.write_config(run.config)
        reporting.write_report(run, end.costs)
        return run
