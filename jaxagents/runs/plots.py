"""Plots of a run, and of the benchmarks."""

import collections
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxagents.core.files import replacing

_BOOKKEEPING = ("iteration", "steps", "seconds")
_EVALUATED = ("evaluation_reward", "evaluation_return")


def _axes() -> Any:
    from matplotlib.figure import Figure  # slow to import, and most commands plot nothing

    axes = Figure(figsize=(7, 4), dpi=130, layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return axes


def learning_curve(metrics: Mapping[str, np.ndarray], names: Sequence[str], path: Path) -> None:
    """The named metrics against the iteration; all of them if none is named."""
    axes = _axes()
    evaluated = [name for name in _EVALUATED if name in metrics]
    others = [name for name in metrics if not name.startswith(_BOOKKEEPING + _EVALUATED)]
    for name in names or others:
        has_value = ~np.isnan(metrics[name])  # an empty cell would break the line
        if name == "mean_return" and "games" in metrics:  # release 0.3.0 wrote 0 for no games
            has_value &= metrics["games"] > 0
        axes.plot(
            metrics["iteration"][has_value],
            metrics[name][has_value],
            marker="." if has_value.sum() < 30 else None,
            linewidth=1,
            label=name.replace("_", " "),
        )
    for name in evaluated:  # only some iterations have one
        values, errors = metrics[name], metrics[f"{name}_error"]
        axes.errorbar(metrics["iteration"], values, errors, fmt="o", label=name.replace("_", " "))
    axes.set_xlabel("iteration")
    axes.locator_params("x", integer=True)
    if axes.lines:
        axes.figure.legend(frameon=False, loc="outside upper center", ncols=4)
    with replacing(path) as file:
        axes.figure.savefig(file, format="png")


def throughput(results: Sequence[Mapping[str, Any]], file: Path) -> None:
    """A line for each benchmark that was timed at several numbers of games."""
    axes, lines = _axes(), collections.defaultdict(list)
    for result in results:
        if result["games"]:
            label = f"{result['name'].partition('/')[0]} ({result['unit']})"
            lines[label].append((result["games"], result["rate"]))
    for label, points in lines.items():
        axes.loglog(*zip(*points, strict=True), marker="o", label=label)
    axes.set(xlabel="games", ylabel="live steps")
    axes.legend(frameon=False, loc="lower right")
    axes.figure.savefig(file, format="png")
