"""Results as text."""

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxagents.core import registry
from jaxagents.runs.config import built_in_configs
from jaxagents.runs.folder import Run
from jaxagents.runs.sweeps.results import Sweep

Figures = dict[str, Any]

_MOST_RANKED = 20


def _table(rows: Sequence[Sequence[str]], alignments: str) -> str:
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(f"{c:{a}{w}}" for c, a, w in zip(row, alignments, widths, strict=True)).rstrip()
        for row in rows
    )


def _costs(figures: Figures) -> str:
    rate = figures["steps"] / figures["run_seconds"]
    return (
        f"{figures['steps']:,} steps in {figures['run_seconds']:.2f} s ({rate:,.0f} a second), "
        f"after {figures['compile_seconds']:.1f} s of compiling, on {figures['device']}"
    )


def evaluation(figures: Figures) -> str:
    def row(name: str, style: str) -> list[str]:
        interval = figures[f"{name}_interval"]
        reach = f"{interval[0]:{style}} to {interval[1]:{style}}" if interval else ""
        return [name.removeprefix("mean_").replace("_", " "), f"{figures[name]:{style}}", reach]

    means = [n for n in figures if n.startswith("mean_") and not n.endswith("_interval")]
    rows = [row(name, ",.4f" if name == "mean_reward" else ",.2f") for name in means]
    title = f"{figures['episodes']:,} episodes"
    if "wins" in figures:
        title, rows = f"{figures['wins']:,} wins in {title}", [row("win_rate", ".1%"), *rows]
    level_count = figures["distinct_levels"]
    title += f", on seeds {figures['seeds']}"
    if level_count < figures["episodes"]:
        title += f" ({level_count:,} distinct)"
    has_intervals = any(cells[2] for cells in rows)
    lines = [title, _table([["", "mean", "95% interval" * has_intervals], *rows], "<><")]
    if level_count > 1 and not has_intervals:
        lines.append("no intervals: consecutive seeds give similar levels; use --seeds test:N")
    if figures["replayed"]:
        lines.append(
            f"{figures['replayed']:,} episodes filled a table and were replayed with more room"
        )
    if "iteration" in figures:
        lines.append(f"played by the checkpoint of iteration {figures['iteration']:,}")
    return "\n".join([*lines, _costs(figures)])


def competition(figures: Figures) -> str:
    return (
        f"score {figures['score']:,.2f} of {figures['max_score']:,.1f}; "
        f"{figures['cleared']} of {figures['episodes']} levels cleared\n"
        f"tie-breakers: time left {figures['time_left']:,}, kills {figures['kills']:,}, "
        f"mode {figures['mode']}\n{_costs(figures)}"
    )


def training(run: Run) -> str:
    summary = run.summary
    fitness = f", mean fitness {summary['mean_fitness']:,.1f}" if "mean_fitness" in summary else ""
    lines = [f"{run.iteration:,} iterations: {_costs(summary)}"]
    played, count = f"on seeds {summary['evaluation_seeds']} it", f"{summary['episodes']:,}"
    mean_return = f"with mean return {summary['mean_return']:,.1f}{fitness}"
    if "wins" in summary:
        lines.append(f"{played} won {summary['wins']:,} of {count}, {mean_return}")
    elif "mean_reward" not in summary:
        lines.append(f"{played} played {count} episodes, {mean_return}")
    if "mean_reward" in summary:
        reach = summary["mean_reward_interval"]
        lines.append(
            f"mean reward {summary['mean_reward']:.4f} over {summary['evaluation_steps']:,} steps"
            + (f" (95% interval {reach[0]:.4f} to {reach[1]:.4f})" if reach else "")
        )
    if "evaluation_device" in summary:  # summaries of release 0.3.0 lack it
        lines.append(f"evaluated on {summary['evaluation_device']}")
    if overflows := int(sum(run.metrics.get("overflows", ()))):
        lines.append(
            f"{overflows:,} training episodes ended early on a full table: see env.max_sprites"
        )
    files = sorted(path.name for path in run.path.iterdir() if not path.name.startswith("."))
    return "\n".join([*lines, f"{run.path}: {', '.join(files)}"])


def sweep(result: Sweep) -> str:
    def number(value: float | None) -> str:
        return "" if value is None else f"{value:,.1f}" if abs(value) >= 1000 else f"{value:.4g}"

    training = [result.training_metric] if result.training_metric else []
    scores = [result.metric, "95% interval", "evaluated on", *training]
    rows = [["rank", *result.keys, *scores, "seeds", "first point"]]
    for row in result.ranking[:_MOST_RANKED]:
        reach = "" if row["low"] is None else f"{number(row['low'])} to {number(row['high'])}"
        values = [str(row[key]) for key in ("rank", *result.keys)]
        seeds = f"{row['seeds']}" + (f" ({row['failed']} failed)" if row["failed"] else "")
        folder = result.results[row["first_point"]]["folder"]
        scores = [number(row[result.metric]), reach, row["evaluation_seeds"]]
        rows.append([*values, *scores, *(number(row[name]) for name in training), seeds, folder])
    counts = collections.Counter(row["status"] for row in result.results)
    return "\n".join(
        [
            _table(rows, ">" * (len(result.keys) + 2) + "<<" + ">" * len(training) + "<<"),
            f"points: {', '.join(f'{count:,} {status}' for status, count in counts.items())}",
            f"{result.path}: results.csv, ranking.csv, ranking.png, points",
        ]
    )


def episode(outcome: Figures, path: Path) -> str:
    ending = f"{outcome['status']} after " if "status" in outcome else ""
    return (
        f"{path}: seed {outcome['seed']}, {ending}{outcome['steps']:,} steps, "
        f"return {outcome['return']:,.1f}"
    )


def drawing(drawn: Figures, path: Path, repeats: int) -> str:
    wins = [f"; {name} won {won} of {repeats}" for name, won in drawn["wins"].items()]
    return f"{path}: seed {drawn['seed']}, {' x '.join(map(str, drawn['size']))}{''.join(wins)}"


def benchmarks(report: Figures) -> str:
    def number(value: float | None) -> str:
        return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    def times_slower(result: Figures, than: str) -> str:
        return "" if result[than] is None else f"{number(result[than] / result['rate'])}x"

    costs = {"run s": "run_seconds", "compile s": "compile_seconds", "peak GB": "peak_gigabytes"}
    rows = [["name", "ours", "unit", "baseline", "which is", "ratio", *costs, "parts", "floor"]]
    rows += [
        [
            *(r["name"], number(r["rate"]), r["unit"], number(r["baseline"]), r["baseline_is"]),
            "" if r["ratio"] is None else f"{r['ratio']:.1f}x",
            *(number(r[cost] and round(r[cost], 2)) for cost in costs.values()),
            *(times_slower(r, than) for than in ("parts", "floor")),
        ]
        for r in report["results"]
    ]
    return (
        f"{_table(rows, '<><><>>>>>>')}\n"
        "parts, floor: its cost over that of its parts, and of its bytes and multiplications\n"
        f"on {report['device']}, JAX {report['jax']}"
    )


def format_verification(report: Figures) -> str:
    rows = [[name, "passed"] for name in report["passed"]]
    rows += [[name, f"FAILED: {cause}"] for name, cause in report["errors"].items()]
    return (
        f"{_table(rows, '<<')}\n{len(report['passed'])} passed and {len(report['failed'])} failed "
        f"on {report['device']}, JAX {report['jax']}, in {report['seconds']:.0f} s"
    )


def catalogue() -> str:
    from jaxagents.runs.benchmarks import BENCHMARKS  # no other report should wait for them

    titles = {"environments": "env", "agents": "agent", "networks": "network"}
    titles |= {"strategies": "strategy", "optimizers": "optimizer"}
    titles |= {"encodings": "encoding", "rewards": "reward"}
    names: dict[str, Any] = {title: registry.registered(kind) for title, kind in titles.items()}
    names |= {"configs": built_in_configs(), "benchmarks": BENCHMARKS}
    return _table([[title, ", ".join(sorted(items))] for title, items in names.items()], "<<")
