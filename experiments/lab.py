"""What the experiments share: their options, their files and their statistics."""

import argparse
import contextlib
import csv
import dataclasses
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

import jaxagents
from jaxagents.core.statistics import Interval

Row = dict[str, Any]
Size = TypeVar("Size")


@dataclasses.dataclass(frozen=True)
class Lab:
    name: str
    quick: bool
    runs: Path  # shared by all experiments, since some build on others
    results: Path

    def size(self, full: Size, quick: Size) -> Size:
        return quick if self.quick else full

    def kept(self, name: str, compute: Callable[[], Any]) -> Any:
        """`compute()`, or what it gave before: a run that has moved on cannot give it again."""
        file = self.runs / "kept" / f"{name}.json"
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.with_suffix(".partial").write_text(json.dumps(compute()))
            file.with_suffix(".partial").replace(file)
        return json.loads(file.read_text())

    def trained(self, name: str, config: Any, overrides: Row) -> Path:
        """The folder of a finished run."""
        folder, quiet = self.runs / name, {"run.picture": False, "run.tuning": True}
        self.kept(name, lambda: jaxagents.train(config, quiet | overrides, out=folder).iteration)
        return folder

    def evaluated(self, name: str, agent: Any, overrides: Row, **options: Any) -> Row:
        return self.kept(name, lambda: jaxagents.evaluate(agent, overrides, **options).as_dict())

    def write(self, rows: Sequence[Row], part: str = "") -> None:
        self.results.mkdir(parents=True, exist_ok=True)
        with (self.results / f"{self.name}{part}.csv").open(
            "w", newline="", encoding="utf-8"
        ) as file:
            writer = csv.DictWriter(file, rows[0], lineterminator="\n")
            writer.writeheader()
            for row in rows:
                writer.writerow(
                    {k: f"{v:.6g}" if isinstance(v, float) else v for k, v in row.items()}
                )

    @contextlib.contextmanager
    def plot(self, panels: int, columns: int = 0, **options: Any) -> Iterator[list[Any]]:
        """Axes to draw on. The first one's labels become the legend."""
        columns = min(columns or panels, panels)
        rows = -(-panels // columns)
        size = (max(6, min(4.2 * columns, 13)), 0.6 + 3 * rows)
        figure = Figure(figsize=size, dpi=90, layout="constrained")
        axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
        yield axes[:panels]
        for panel in axes:
            panel.spines[["top", "right"]].set_visible(False)
            panel.set_axisbelow(True)
            panel.grid(alpha=0.25)
        handles, labels = axes[0].get_legend_handles_labels()
        if handles:
            figure.legend(handles, labels, frameon=False, loc="outside upper center", ncols=4)
        figure.savefig(self.results / f"{self.name}.png")


def main(experiment: Callable[[Lab], None], arguments: Sequence[str] | None = None) -> None:
    source = Path(experiment.__code__.co_filename)
    parser = argparse.ArgumentParser(description=experiment.__globals__["__doc__"])
    parser.add_argument("--quick", action="store_true", help="a tiny size, written under --out")
    parser.add_argument("--out", type=Path, default="runs/experiments", help="for the runs")
    options = parser.parse_args(arguments)
    runs = options.out / ("quick" if options.quick else "full")
    results = (runs if options.quick else source.parent) / "results"
    if arguments is None:
        jaxagents.configure()
    experiment(Lab(source.stem, options.quick, runs, results))
    print(f"wrote {results / source.stem}.csv and .png")


def summary(values: Any, name: str, bounds: Interval = (-np.inf, np.inf)) -> Row:
    """The mean of independent values, with its 95% Student interval within `bounds`."""
    mean, reach = float(np.mean(values)), stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    low, high = np.clip([mean - reach, mean + reach], *(0, 1) if name == "win_rate" else bounds)
    return {name: mean, f"{name}_low": low, f"{name}_high": high}


def figure(evaluation: Row, name: str) -> Row:
    """One of an evaluation's figures, in the form of `summary`."""
    (low, high), short = evaluation[f"{name}_interval"], name.removeprefix("mean_")
    return {short: evaluation[name], f"{short}_low": low, f"{short}_high": high}


def t_test(comparison: str, first: Any, second: Any, paired: bool = False) -> Row:
    """Student's, two-sided. The paper's are unpaired."""
    test = (stats.ttest_rel if paired else stats.ttest_ind)(first, second)
    low, high = test.confidence_interval()
    means = {"first": float(np.mean(first)), "second": float(np.mean(second))}
    difference = {"difference": means["first"] - means["second"], "low": low, "high": high}
    return {"comparison": comparison, **means, **difference, "p": test.pvalue}


def where(rows: Sequence[Row], **wanted: Any) -> list[Row]:
    return [row for row in rows if all(row[key] == value for key, value in wanted.items())]


def column(rows: Sequence[Row], name: str) -> list[Any]:
    return [row[name] for row in rows]


def band(axes: Any, rows: Sequence[Row], x: str, y: str, **style: Any) -> None:
    """A line with its interval."""
    (line,) = axes.plot(column(rows, x), column(rows, y), **style)
    ends = (column(rows, f"{y}_{end}") for end in ("low", "high"))
    axes.fill_between(column(rows, x), *ends, color=line.get_color(), alpha=0.18, linewidth=0)


def bars(axes: Any, rows: Sequence[Row], x: str, y: str) -> None:
    reach = [[abs(row[f"{y}_{end}"] - row[y]) for row in rows] for end in ("low", "high")]
    axes.barh([str(row[x]) for row in rows], column(rows, y), xerr=reach, capsize=3, alpha=0.8)
    axes.yaxis.set_inverted(True)
