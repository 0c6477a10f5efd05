"""A sweep's table of results, its ranking, and their plot."""

import collections
import csv
import dataclasses
import math
import os
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxagents.core.files import as_text, replacing, replacing_text
from jaxagents.core.statistics import RunningMean
from jaxagents.runs import reporting
from jaxagents.runs.batch import Row
from jaxagents.runs.folder import Run, RunFolder, load
from jaxagents.runs.sweeps.points import Point, label

_MOST_PLOTTED = 30
_LABEL_WIDTH = 48  # characters on a line of the plot's labels


@dataclasses.dataclass(frozen=True)
class Sweep:
    """`results` has a row per point, and `ranking` one per setting, the best first."""

    path: Path
    keys: list[str]  # the swept ones, but for the seed
    metric: str
    results: list[Row]
    ranking: list[Row]

    def load(self, point: int) -> Run:
        return load(self.path / self.results[point]["folder"])

    @property
    def training_metric(self) -> str | None:
        """The column of the metric on the training levels, if they are a fixed set."""
        name = f"training_{self.metric}"
        return name if name in self.ranking[0] else None

    def format_seeds(self) -> str:
        """The seeds on which the settings were ranked."""
        return ", ".join(dict.fromkeys(row["evaluation_seeds"] for row in self.ranking))

    def write(self) -> None:
        _write_csv(self.path / "results.csv", self.results)
        _write_csv(self.path / "ranking.csv", self.ranking)
        _plot(self, self.path / "ranking.png")


def point_folder(sweep: Path, point: Point) -> RunFolder:
    return RunFolder(sweep / "points" / f"{point.number:04}")


def read_summary(sweep: Path, point: Point) -> Row:
    """Empty unless the point is finished, and was evaluated on the seeds that now rank it."""
    summary = point_folder(sweep, point).summary_at(point.config.run.iterations) or {}
    is_current = summary and summary["evaluation_seeds"] == reporting.get_seeds_label(point.config)
    return summary if is_current else {}


def _cell(value: Any) -> Any:
    return value if type(value) in (int, float) else label(value)


def _label_settings(points: Sequence[Point], keys: Sequence[str]) -> dict[int, Row]:
    """The swept keys' cells by setting index. Settings that would read alike are numbered."""
    labels: dict[int, Row] = {}
    counts: collections.Counter[str] = collections.Counter()
    for point in points:
        if point.setting_index not in labels:
            cells = labels[point.setting_index] = {key: _cell(point.values[key]) for key in keys}
            counts[text := repr([*map(str, cells.values())])] += 1
            if counts[text] > 1:
                cells[keys[-1]] = f"{cells[keys[-1]]} (#{counts[text]})"
    return labels


def _result(sweep: Path, point: Point, labels: Row, figures: Sequence[str]) -> Row:
    folder, summary = point_folder(sweep, point), read_summary(sweep, point)
    failed = not summary and folder.failure_file.is_file()
    return {
        "point": point.number,
        **labels,
        "seed": point.config.seed,
        "status": "finished" if summary else "failed" if failed else "unfinished",
        "evaluation_seeds": reporting.get_seeds_label(point.config),
        **{name: summary.get(name) for name in (*figures, "iterations", "steps", "run_seconds")},
        "folder": folder.path.relative_to(sweep).as_posix(),
        "error": folder.failure_file.read_text(encoding="utf-8").strip() if failed else None,
    }


def _average(rows: Sequence[Row], name: str) -> RunningMean:
    running = RunningMean()
    if values := [row[name] for row in rows if row[name] is not None]:
        running.add(np.array(values))
    return running


def gather(
    path: Path, points: Sequence[Point], figures: Sequence[str], metric: str, minimize: bool
) -> Sweep:
    """From the points' folders, as they stand."""
    keys = [key for key in points[0].values if key != "seed"]
    labels = _label_settings(points, keys)
    has_training_score = any(reporting.scores_training_levels(point.config) for point in points)
    figures = [*figures, *[f"training_{name}" for name in ("seeds", *figures)] * has_training_score]
    results = [_result(path, point, labels[point.setting_index], figures) for point in points]
    by_setting = collections.defaultdict(list)
    for point, row in zip(points, results, strict=True):
        by_setting[point.setting_index].append(row)
    ranking: list[Row] = []
    for index, rows in by_setting.items():
        score = _average(rows, metric)
        low, high = score.interval or (None, None)
        if metric == "win_rate" and low is not None and high is not None:
            low, high = max(low, 0.0), min(high, 1.0)
        row = labels[index] | {
            metric: score.mean if score.count else None,
            "low": low,
            "high": high,
        }
        row["evaluation_seeds"] = rows[0]["evaluation_seeds"]
        if has_training_score:
            training = _average(rows, f"training_{metric}")
            row[f"training_{metric}"] = training.mean if training.count else None
        row |= {"seeds": score.count, "failed": sum(own["status"] == "failed" for own in rows)}
        ranking.append(row | {"first_point": rows[0]["point"]})
    # A setting whose bad seeds failed would otherwise win on its good ones.
    sign = 1 if minimize else -1
    ranking.sort(
        key=lambda r: (r["failed"] > 0, math.inf if r[metric] is None else sign * r[metric])
    )
    ranking = [{"rank": rank} | row for rank, row in enumerate(ranking, 1)]
    return Sweep(path, keys, metric, results, ranking)


def _write_csv(path: Path, rows: Sequence[Row]) -> None:
    with replacing_text(path) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerows(map(as_text, row) for row in [rows[0], *(row.values() for row in rows)])


def _shorten_labels(labels: Sequence[str]) -> list[str]:
    """Long labels lose the words that all of them start with, so they still differ."""
    prefix = os.path.commonprefix(list(labels))  # noqa: RUF071
    start = max(prefix.rfind(separator) for separator in " /\\") + 1
    if start < 2 or max(map(len, labels)) <= _LABEL_WIDTH:
        return list(labels)
    return [f"…{text[start:]}" for text in labels]


def _format_tick_labels(keys: Sequence[str], rows: Sequence[Row]) -> list[str]:
    columns = [_shorten_labels([str(row[key]) for row in rows]) for key in keys]
    labels = []
    for index, row in enumerate(rows):
        text = ", ".join(column[index] for column in columns) or "all seeds"
        text += f" ({row['failed']} failed)" if row["failed"] else ""
        labels.append(textwrap.fill(text, _LABEL_WIDTH))
    return labels


def _plot(sweep: Sweep, path: Path) -> None:
    from matplotlib.figure import Figure  # slow to import

    rows, metric = sweep.ranking[:_MOST_PLOTTED], sweep.metric
    names = _format_tick_labels(sweep.keys, rows)
    row_height = 0.11 + 0.17 * max(name.count("\n") + 1 for name in names)  # inches
    size = (8, min(1.7 + row_height * len(rows), 100))
    figure = Figure(figsize=size, dpi=130, layout="constrained")
    axes = figure.subplots()
    for place, row in enumerate(rows):
        own = [r for r in sweep.results if all(r[key] == row[key] for key in sweep.keys)]
        scores = [result[metric] for result in own if result[metric] is not None]
        axes.plot(scores, [place] * len(scores), "|", color="0.55", markersize=9)
        if row["low"] is not None:
            axes.hlines(place, row["low"], row["high"], color="C0")
        if row[metric] is not None:
            axes.plot(row[metric], place, "o", color="C0")
    if training := sweep.training_metric:
        scores = [math.nan if row[training] is None else row[training] for row in rows]
        axes.plot(scores, range(len(rows)), "x", color="C1", label="on the training levels")
        figure.legend(frameon=False, loc="outside lower right")
    axes.set_yticks(range(len(rows)), names, parse_math=False)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    played = textwrap.fill(f"{metric.replace('_', ' ')} on {sweep.format_seeds()}", _LABEL_WIDTH)
    axes.set_xlabel(f"{played}\neach seed, their mean, and its 95% interval")
    part = f"the best {len(rows)} of {len(sweep.ranking):,} by " * (len(rows) < len(sweep.ranking))
    figure.suptitle(part + ", ".join(sweep.keys), fontsize=10, parse_math=False, wrap=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="x", alpha=0.25)
    with replacing(path) as file:
        figure.savefig(file, format="png")
