"""One run on the devices of several hosts, which share its folder."""

import contextlib
from collections.abc import Callable, Iterator

import jax

from jaxagents.core.checks import InputError
from jaxagents.kernels import coordination, devices
from jaxagents.runs.batch import Row, first_checkpoint
from jaxagents.runs.config import Config
from jaxagents.runs.folder import Checkpoint, Run, RunFolder
from jaxagents.runs.job import Job, StopFlags


@contextlib.contextmanager
def fail_together() -> Iterator[None]:
    """A barrier at the end of the block. An error on one host is raised on all."""
    try:
        yield
    except Exception as error:
        coordination.exchange_messages(str(error) or type(error).__name__)
        raise
    for host_index, message in coordination.exchange_messages("").items():
        raise InputError(f"host {host_index} failed: {message}")


def _leads() -> bool:
    return jax.process_index() == 0


class SharedJob(Job):
    """Every host computes, and the first alone writes."""

    def __init__(
        self, config: Config, folder: RunFolder, on_row: Callable[[Row], None] | None = None
    ) -> None:
        if not config.agent.spreads:
            raise InputError(
                "this agent trains on one device, so several hosts can only share a sweep of it"
            )
        super().__init__(config, folder, on_row)
        self.over = tuple(devices.get_global_devices())

    def open(self, held: contextlib.ExitStack) -> Checkpoint:
        with fail_together():
            if _leads():
                start = super().open(held)
            else:
                start = self.folder.restore(self.config) or first_checkpoint(self.config)
        if len(set(coordination.exchange_messages(self.fingerprint.compute_hash()).values())) > 1:
            raise InputError("the hosts were started with different configs or source code")
        if len(set(coordination.exchange_messages(str(start.iteration)).values())) > 1:
            raise InputError(
                f"the hosts see different checkpoints: they must share {self.folder.path}"
            )
        return start

    def record(self, row: Row, checkpoint: Callable[[], Checkpoint]) -> None:
        if _leads():
            super().record(row, checkpoint)

    def save(self, checkpoint: Callable[[], Checkpoint]) -> None:
        if _leads():
            super().save(checkpoint)

    def merge_flags(self, flags: StopFlags) -> StopFlags:
        own_names = " ".join(name for name, is_set in flags._asdict().items() if is_set)
        names = " ".join(coordination.exchange_messages(own_names).values()).split()
        return StopFlags(*(name in names for name in StopFlags._fields))

    def finish(self, end: Checkpoint) -> Run:
        with fail_together():
            run = super().finish(end) if _leads() else self.create_run(end)
        return run
