"""The parallel width of each kind of job, and the device that follows from it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import jax

from jaxagents.core.agent import Agent
from jaxagents.core.settings import SettingError
from jaxagents.kernels import placement

# The widths from which a job runs on the accelerator. Training's is `Agent.accelerator_threshold`.
EVALUATION_THRESHOLD = 512  # episodes times `Agent.evaluation_width`
GYMNASIUM_THRESHOLD = 1024  # games of a vector; each step copies its results to the host


@contextmanager
def _place_job(width: int | None, threshold: int, device: str) -> Iterator[None]:
    if device != "auto" and not placement.has_platform(device):
        raise SettingError(
            "run.device", f"JAX finds no {device} device in this process; use run.device=auto"
        )
    platform = placement.select_platform(width, threshold, device)
    # A job's programs are compiled ahead of time, which JAX_DISABLE_JIT=1 would refuse.
    with placement.use_platform(platform), jax.disable_jit(False):
        yield


def place_training(agent: Agent, device: str, run_count: int = 1) -> AbstractContextManager[None]:
    """For `run_count` runs in one batch. `device` is the value of `run.device`."""
    width = agent.training_width and agent.training_width * run_count
    return _place_job(width, agent.accelerator_threshold, device)


def place_evaluation(agent: Agent, device: str, episode_count: int) -> AbstractContextManager[None]:
    width = agent.evaluation_width and agent.evaluation_width * episode_count
    return _place_job(width, EVALUATION_THRESHOLD, device)


def place_rendering(agent: Agent | None, device: str) -> AbstractContextManager[None]:
    """For `watch` and `draw`, which record episodes step by step."""
    width = None if agent is not None and agent.evaluation_width is None else 1
    return _place_job(width, EVALUATION_THRESHOLD, device)
