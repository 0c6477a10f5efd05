"""Training the paper's Q(λ) for a number of games, which is how the paper counts experience."""

import math
from pathlib import Path
from typing import Any

import jaxagents
from experiments.lab import Lab, Row

_QUICK = {"agent.lanes": 8, "agent.steps": 512, "agent.capacity": 100_000, "env.time_limit": 10}


def settings_for(lab: Lab, settings: Row) -> Row:
    quiet = {"run.picture": False, "run.tuning": True, "run.checkpoint_seconds": 300}
    return quiet | settings | lab.size({}, _QUICK)


def after(lab: Lab, name: str, settings: Row, games: int) -> Any:
    """The run, once it has played at least so many. Ask for ever more."""
    folder: Path = lab.runs / name
    run = jaxagents.load(folder) if any(folder.glob("checkpoints/*.safetensors")) else None
    while run is None or played(run) < games:
        done = run.iteration if run else 0
        pace = max(run.metrics["games"][done - 1], 1) if run else 1000  # games an iteration
        more = math.ceil(1.02 * (games - (played(run) if run else 0)) / pace)
        more = more if done >= 8 else min(more, 8)  # the first games are far longer than the rest
        run = None  # its table can be large
        changes = settings_for(lab, settings) | {"run.iterations": done + more}
        run = jaxagents.train("mario-qlambda-paper", changes, out=folder)
    return run


def played(run: Any) -> int:
    return int(run.metrics["games"][: run.iteration].sum())
