"""The run folder: its files, who may write to it, and opening it again."""

import contextlib
import dataclasses
import functools
import json
import logging
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxagents.core.checks import InputError
from jaxagents.core.costs import Costs
from jaxagents.core.files import PARTIAL, replacing_text, sync
from jaxagents.core.settings import to_table
from jaxagents.runs import checkpoints, fingerprints
from jaxagents.runs.config import (
    Config,
    Overrides,
    StrPath,
    Table,
    flatten,
    identity,
    load_config,
    parse_overrides,
    read_table,
)
from jaxagents.runs.fingerprints import CHECKSUM_SUFFIX, Fingerprint, compute_fingerprint
from jaxagents.runs.locks import hold_lock
from jaxagents.runs.metrics import Cells, read_columns

_LOCK = ".lock"
_CHECKPOINTS_KEPT = 2
_RUN_FILES = ("config.toml", "metrics.csv", "summary.json", "curve.png", "episode.gif")
_SWEEP_FILES = ("sweep.toml", "results.csv", "ranking.csv", "ranking.png")

_logger = logging.getLogger("jaxagents")


class Checkpoint(NamedTuple):
    state: Any
    iteration: int  # how many are done
    costs: Costs
    last_row: Cells | None = None  # that iteration's metrics; format 1 lacks them
    fingerprint: Table | None = None  # `Fingerprint.values`; format 1 lacks it


@dataclasses.dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def config_file(self) -> Path:
        return self.path / "config.toml"

    @property
    def metrics_file(self) -> Path:
        return self.path / "metrics.csv"

    @property
    def summary_file(self) -> Path:
        return self.path / "summary.json"

    @property
    def failure_file(self) -> Path:
        return self.path / "failure.txt"

    def checkpoint_files(self) -> list[Path]:
        """The newest first."""
        return checkpoints.list_files(self.path)

    @property
    def holds_run(self) -> bool:
        return self.config_file.is_file() and (self.path / "checkpoints").is_dir()

    @contextlib.contextmanager
    def claimed(self, config: Config, fingerprint: Fingerprint | None = None) -> Iterator[None]:
        """Lock the directory for training. It must be new, empty, or this same run's."""
        self.check_is_free_or_holds(config, fingerprint)
        (self.path / "checkpoints").mkdir(parents=True, exist_ok=True)
        with hold_lock(self.path / _LOCK, "run"):
            self.check_is_free_or_holds(config, fingerprint)  # another run may have come and gone
            for pattern in (f"*{PARTIAL}", ".tmp*"):  # what a killed save left behind
                for leftover in self.path.glob(f"checkpoints/{pattern}"):
                    leftover.unlink()
            yield

    def check_is_free_or_holds(
        self, config: Config, fingerprint: Fingerprint | None = None
    ) -> None:
        if not self.path.exists():
            return
        if not self.path.is_dir():
            raise InputError(f"{self.path} is a file; choose a folder with --out")
        if not self.holds_run:
            leftovers = (self.config_file.name + PARTIAL, self.failure_file.name, "checkpoints")
            names = (path.name for path in self.path.rglob("*"))
            if any(name not in leftovers and not name.startswith(_LOCK) for name in names):
                raise InputError(f"{self.path} holds other files; choose another folder with --out")
        elif difference := self.find_difference(config, fingerprint or compute_fingerprint(config)):
            raise InputError(
                f"{self.path} holds a different run ({difference}); "
                "choose another directory with --out"
            )

    def read_fingerprint(self) -> Table | None:
        """None if there is no checkpoint yet, or only one of format 1."""
        for path in self.checkpoint_files():
            with contextlib.suppress(checkpoints.DamagedFileError, FileNotFoundError):
                return checkpoints.read_header(path).details.get("fingerprint")
        return None

    def find_difference(self, config: Config, fingerprint: Fingerprint) -> str | None:
        """Describes how the run in this directory differs from `config`, if it does."""
        if (stored_values := self.read_fingerprint()) is not None:
            return fingerprint.find_difference(stored_values)
        table = read_table(self.config_file)
        stored, settings = identity(table), identity(to_table(config))
        if all(settings.get(key) == value for key, value in stored.items()):
            with contextlib.suppress(InputError):  # it may hold what only Python can give back
                stored = identity(to_table(load_config(table))) | stored  # keys of later releases
        for key in sorted(stored | settings, key=lambda key: (key not in stored, key)):
            is_added_by_release = key not in stored and key in fingerprint.default_keys
            if stored.get(key) != settings.get(key) and not is_added_by_release:
                return fingerprints.describe_difference(key, stored.get(key), settings.get(key))
        return None

    def summary_at(self, iterations: int) -> dict[str, Any] | None:
        """The summary, if the run was finished at that length."""
        try:
            summary = json.loads(self.summary_file.read_text(encoding="utf-8"))
        except (FileNotFoundError, json.JSONDecodeError):
            return None
        return summary if summary.get("iterations") == iterations else None

    def write_config(self, config: Config) -> None:
        with replacing_text(self.config_file) as file:
            file.write(config.to_toml())

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        with replacing_text(self.summary_file) as file:
            file.write(json.dumps(summary, indent=2) + "\n")

    def save(self, checkpoint: Checkpoint) -> None:
        sync(self.metrics_file)
        details = {"iteration": checkpoint.iteration, "costs": dataclasses.asdict(checkpoint.costs)}
        details |= {"last_row": checkpoint.last_row, "fingerprint": checkpoint.fingerprint}
        path = self.path / "checkpoints" / f"{checkpoint.iteration:010}.safetensors"
        checkpoints.save(path, checkpoint.state, details)
        for old in [file for file in self.checkpoint_files() if file <= path][_CHECKPOINTS_KEPT:]:
            old.unlink()

    def restore(self, config: Config, check_shapes: bool = True) -> Checkpoint | None:
        """The newest sound checkpoint, or None if none was ever written."""
        template = config.agent.state_shapes(config.env)
        upgrade = functools.partial(config.agent.upgrade_checkpoint, config.env)
        for path in self.checkpoint_files():
            try:
                state, details = checkpoints.restore(
                    path, template, config.agent.grows, check_shapes=check_shapes, upgrade=upgrade
                )
            except checkpoints.DamagedFileError as error:
                _logger.warning("%s; trying the checkpoint before it", error)
            else:
                stored = (details.get("last_row"), details.get("fingerprint"))
                return Checkpoint(state, details["iteration"], Costs(**details["costs"]), *stored)
        if self.checkpoint_files():
            raise InputError(f"every checkpoint in {self.path} is damaged")
        if self.summary_file.exists():
            raise InputError(f"{self.path} holds a finished run whose checkpoints were removed")
        return None


def validate_output_file(path: Path) -> None:
    """Refuse to overwrite a file that belongs to a run or a sweep."""
    directory, name = path.resolve().parent, path.resolve().name.lower()
    if (
        (name in _RUN_FILES and RunFolder(directory).holds_run)
        or (directory.name == "checkpoints" and RunFolder(directory.parent).holds_run)
        or (name in _SWEEP_FILES and (directory / "sweep.toml").is_file())
    ):
        raise InputError(f"{path} is one of a run's own files; choose another name")


@dataclasses.dataclass(frozen=True)
class Run:
    """A run directory, opened at its newest checkpoint. All that it gives is of `iteration`."""

    path: Path
    config: Config
    state: Any
    iteration: int
    last_row: Cells | None = None

    def __repr__(self) -> str:
        return (
            f"Run({str(self.path)!r}, iteration {self.iteration} of {self.config.run.iterations})"
        )

    @property
    def metrics(self) -> dict[str, np.ndarray]:
        """The columns up to `iteration`, with NaN for an empty cell."""
        return read_columns(RunFolder(self.path).metrics_file, self.iteration, self.last_row)

    @property
    def summary(self) -> dict[str, Any]:
        if (summary := RunFolder(self.path).summary_at(self.iteration)) is None:
            raise InputError(
                f"{self.path} has no summary of iteration {self.iteration}, which is its newest "
                "checkpoint; train it again to finish it"
            )
        return summary

    @property
    def policy(self) -> Any:
        """The Flax variables of the network that is evaluated."""
        stacked = self.config.agent.parameters(self.config.env, self.state)
        return jax.tree.map(lambda leaf: leaf[0], stacked)


def load(path: StrPath, overrides: Overrides = ()) -> Run:
    """Open a run folder, executing none of it. `overrides` can give back what only Python held."""
    overrides = parse_overrides(overrides)
    return open_run(Path(path), overrides, overridden_keys=overrides)


def open_run(path: Path, overrides: Table, overridden_keys: Collection[str]) -> Run:
    """Edited input files are refused, unless the caller sets their key (`overridden_keys`)."""
    folder = RunFolder(path)
    if not folder.config_file.is_file():
        raise InputError(f"{path} is not a run folder: it has no config.toml")
    table, stored = read_table(folder.config_file), folder.read_fingerprint() or {}
    if difference := fingerprints.find_edited_setting(stored, table):
        raise InputError(
            f"{folder.config_file} no longer matches its checkpoint ({difference}); "
            "restore it, and give the change as an override"
        )
    config = load_config(table, overrides)
    edited_keys = _find_edited_inputs(flatten(table), flatten(to_table(config)))
    for key in edited_keys:
        if not any(f"{key}.".startswith(f"{k.removesuffix('.name')}.") for k in overridden_keys):
            raise InputError(
                f"the files of {key} have changed since {path} was trained; restore them, "
                f"or give the override {key}={flatten(table)[key]} to use them as they are"
            )
    for difference in fingerprints.find_edited_sources(stored, config):
        _logger.warning("%s since %s was trained", difference, path)
    # Other levels give the games in flight other shapes.
    checkpoint = folder.restore(config, check_shapes=not edited_keys)
    if checkpoint is None:
        raise InputError(f"{path} has no checkpoint yet")
    return Run(path, config, checkpoint.state, checkpoint.iteration, checkpoint.last_row)


def _find_edited_inputs(stored: Table, current: Table) -> list[str]:
    return [
        key.removesuffix(CHECKSUM_SUFFIX)
        for key, checksum in stored.items()
        if key.endswith(CHECKSUM_SUFFIX)
        and key.removesuffix(CHECKSUM_SUFFIX) in stored
        and current.get(key) != checksum
    ]
