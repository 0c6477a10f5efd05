"""Mario paper, Figures 8 and 9: wins and kills at difficulty 3, by rule and with naive Bayes."""

import functools
import itertools
from typing import Any

import numpy as np

import jaxagents
from experiments import q_runs
from experiments.lab import Lab, Row, band, main, summary, t_test, where

WATKINS, BAYES, MCGOVERN = "Watkins", "Watkins + Bayes", "McGovern + Bayes"
AGENTS = {
    WATKINS: ("watkins", "off"),
    BAYES: ("watkins", "evaluation"),
    MCGOVERN: ("mcgovern", "evaluation"),
}


def batches(lab: Lab, agent: Any, settings: Row) -> Row:
    """Wins and kills in each of three batches of test levels."""
    size, parts = lab.size(1000, 8), []
    jaxagents.evaluate(agent, settings, seeds=f"test:{3 * size}", on_rows=parts.append)
    won, kills = (np.concatenate([p[n] for p in parts]).reshape(3, -1) for n in ("won", "kills"))
    return {"wins": won.sum(axis=1).tolist(), "kills": kills.mean(axis=1).tolist()}


def experiment(lab: Lab) -> None:
    def measure(games: int) -> Row:
        rules = {rule for rule, _ in AGENTS.values()}
        runs = {r: q_runs.after(lab, f"q-rules-{r}", {"agent.rule": r}, games) for r in rules}
        return {
            name: batches(lab, runs[rule], {"agent.naive_bayes": bayes})
            | {"games": q_runs.played(runs[rule])}
            for name, (rule, bayes) in AGENTS.items()
        }

    def row(name: str, result: Row) -> Row:
        figures = summary(result["wins"], "wins", (0, lab.size(1000, 8)))
        figures |= summary(result["kills"], "kills", (0, np.inf))
        return {"agent": name, "games": result.get("games", 0)} | figures

    rows, tests = [], []
    for games in lab.size([10_000, 20_000, 40_000, 60_000, 100_000], [20]):
        results = lab.kept(f"q-rules-{games}", functools.partial(measure, games))
        rows += [row(name, result) for name, result in results.items()]
        pairs = (BAYES, WATKINS), (MCGOVERN, BAYES)
        for figure, (first, second) in itertools.product(("wins", "kills"), pairs):
            values = results[first][figure], results[second][figure]
            tests.append(t_test(f"{figure} at {games} games: {first} - {second}", *values))
    baselines = ("forward-jumping", "random")
    for name in baselines:
        play = functools.partial(batches, lab, name, {"env.difficulty": 3})
        rows.append(row(name, lab.kept(f"q-rules-{name}", play)))
    lab.write(rows)
    lab.write(tests, "_tests")
    with lab.plot(2) as panels:
        titles = {"wins": "wins in 1,000", "kills": "kills in a game"}
        for axes, (figure, title) in zip(panels, titles.items(), strict=True):
            for name in AGENTS:
                band(axes, where(rows, agent=name), "games", figure, marker=".", label=name)
            for name, style in zip(baselines, ("--", ":"), strict=True):
                axes.axhline(where(rows, agent=name)[0][figure], c="gray", ls=style, label=name)
            axes.set(title=title, xlabel="training games")


if __name__ == "__main__":
    main(experiment)
