"""Handing a run or a sweep to Slurm through submitit, which requeues it when it is pre-empted."""

import contextlib
import dataclasses
import importlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxagents.core.annotations import ParsedNumber, validate_value
from jaxagents.core.checks import InputError, check_range, optional_module
from jaxagents.core.settings import SettingError, Settings, build, field_values, setting
from jaxagents.runs import training
from jaxagents.runs.config import (
    Overrides,
    Source,
    StrPath,
    launch_table,
    load_config,
    overrides_outside,
    parse_overrides,
    whole_table,
)
from jaxagents.runs.folder import RunFolder
from jaxagents.runs.startup import configure, import_modules
from jaxagents.runs.stopping import enforce_signal_timeout
from jaxagents.runs.sweeps.points import load_space
from jaxagents.runs.sweeps.running import sweep, sweep_folder

_SIGNAL_DELAY_SECONDS = 90  # submitit's default for how long before the time limit it warns
_SHELL_PARAMETERS = ("slurm_setup", "slurm_teardown")  # lines of the batch script by design


class Slurm(Settings):
    """The [slurm] table. Keys that start with `slurm_` go to submitit as they are."""

    jobs: int = setting(1, low=1, high=10_000)  # that share a sweep's points
    nodes: int = setting(1, low=1, high=10_000)
    timeout_min: int = setting(240, low=1)
    cpus_per_task: int | None = setting(None, low=1)
    gpus_per_node: int | None = setting(None, low=0)
    mem_gb: float | None = setting(None, low=0)
    most_timeouts: int = setting(100, low=0)  # after which a job is not requeued again
    local: bool = False  # submitit's own processes on this machine, to try things out


@dataclasses.dataclass
class _Task:
    table: dict[str, Any]
    overrides: dict[str, Any]
    out: Path
    modules: Sequence[str]
    is_sweep: bool
    slurm: Slurm
    signal_delay_seconds: float

    def __call__(self, number: int) -> None:
        warning_signal = importlib.import_module("submitit").JobEnvironment._usr_sig()
        # If no save is possible in time, the job is requeued from its previous checkpoint.
        with enforce_signal_timeout(warning_signal, self.signal_delay_seconds * 2 / 3):
            self._run_share(number)

    def _run_share(self, number: int) -> None:
        configure(coordinator=None if self.is_sweep or self.slurm.nodes == 1 else "auto")
        import_modules(self.modules)
        while True:
            # submitit ignores SIGTERM and waits for its own signal. The work is saved, so go on.
            with contextlib.suppress(KeyboardInterrupt):
                if self.is_sweep:
                    share = (number, self.slurm.jobs)
                    sweep(self.table, self.overrides, out=self.out, share=share)
                else:
                    training.train(self.table, self.overrides, out=self.out)
                return

    def checkpoint(self, number: int) -> Any:
        """What submitit requeues: the same call, which resumes."""
        return importlib.import_module("submitit.helpers").DelayedSubmission(self, number)


def _validate_option(key: str, value: Any) -> None:
    """Each option is one `#SBATCH` line, which no quoting can continue."""
    if isinstance(value, Mapping):
        value = [*value, *value.values()]
    if isinstance(value, list | tuple):
        for item in value:
            _validate_option(key, item)
    elif re.search(r"[\x00-\x1f]", str(value)):
        raise SettingError(key, f"must not contain a newline or control character: {value!r}")


def submit(
    config: Source,
    overrides: Overrides = (),
    *,
    out: StrPath | None = None,
    as_sweep: bool | None = None,
    modules: Sequence[str] = (),
) -> list[Any]:
    """Check a config, and queue it as its [slurm] table says. Returns submitit's jobs.

    It is a sweep if it has a [sweep] table. The jobs import `modules`, and log to `OUT.slurm`.
    """
    submitit = optional_module("submitit", "slurm")
    table, overrides = whole_table(config), parse_overrides(overrides)
    asked = launch_table("slurm", table, overrides)
    overrides = overrides_outside("slurm", overrides)
    passed_on = {key: asked.pop(key) for key in list(asked) if key.startswith("slurm_")}
    try:
        slurm = build(Slurm, asked)
    except SettingError as error:
        raise error.inside("slurm") from None
    for key, value in passed_on.items():
        passed_on[key] = validate_value(Any, value) if isinstance(value, ParsedNumber) else value
        if key not in _SHELL_PARAMETERS:
            _validate_option(f"slurm.{key}", [key, value])
    signal_delay_seconds = passed_on.get("slurm_signal_delay_s", _SIGNAL_DELAY_SECONDS)
    check_range("slurm.slurm_signal_delay_s", signal_delay_seconds, 1, 65_535)
    is_sweep = bool(launch_table("sweep", table, overrides)) if as_sweep is None else as_sweep
    if is_sweep:
        path = sweep_folder(config, load_space(table, overrides), out)
    else:
        loaded = training.trainable(load_config(table, overrides))
        path = training.default_folder(config, loaded) if out is None else Path(out)
        RunFolder(path).check_is_free_or_holds(loaded)
    if (slurm.nodes if is_sweep else slurm.jobs) > 1:
        raise InputError("a sweep is shared among slurm.jobs, and one run among slurm.nodes")

    path, cluster = path.resolve(), "local" if slurm.local else "slurm"
    _validate_option("--out", str(path))
    if character := re.search(r"[%\\]", str(path)):
        raise InputError(
            f"--out {path} contains '{character[0]}', which Slurm expands in the names of its "
            "log files; choose another directory"
        )
    limit = {f"{cluster}_max_num_timeout": slurm.most_timeouts}
    resources = {
        k: v for k, v in field_values(slurm).items() if k not in ("jobs", "most_timeouts", "local")
    }
    try:
        executor = submitit.AutoExecutor(f"{path}.slurm", cluster, **limit)
        executor.update_parameters(name=path.name, **resources, **passed_on)
        task = _Task(table, overrides, path, modules, is_sweep, slurm, signal_delay_seconds)
        return executor.map_array(task, range(slurm.jobs))
    except (NameError, RuntimeError, ValueError) as error:  # how submitit refuses
        raise InputError(f"slurm: {str(error).strip().splitlines()[0]}") from None
