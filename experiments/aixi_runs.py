"""The ten games' trained agents, and their curves of reward against experience."""

import csv
import json
from pathlib import Path
from typing import NamedTuple

from scipy import stats

from experiments.lab import Lab, Row, figure

EPISODES = 5  # of an evaluation


class Game(NamedTuple):
    optimum: float | None
    ages: tuple[int, ...]  # in cycles; the last is the slides' experience, where they give one
    cycles: int = 5000  # of an evaluation: the paper's, or more where noise would hide everything


GAMES = {
    "coin-flip": Game(0.7, (100, 500, 2000)),
    "maze-1d": Game(0.5, (500, 1000, 2500, 5000)),
    "cheese-maze": Game(1.558, (1000, 5000, 10_000, 25_000, 50_000)),
    "tiger": Game(1.084, (1000, 5000, 10_000, 25_000, 50_000), 10_000),
    "extended-tiger": Game(4.779, (1000, 5000, 10_000, 25_000, 50_000)),
    "grid-4x4": Game(0.242, (500, 2500, 10_000, 25_000)),
    "tictactoe": Game(0.629, (5000, 50_000, 250_000, 500_000)),
    "biased-rps": Game(0.25, (2000, 10_000, 100_000, 1_000_000)),
    "kuhn-poker": Game(0.0556, (5000, 50_000, 500_000, 5_000_000), 50_000),
    "pacman": Game(None, (10_000, 50_000, 200_000)),
}


def games(lab: Lab, names: list[str] | None = None) -> dict[str, Game]:
    quick = {"biased-rps": Game(0.25, (2000, 4000), 50)}
    return lab.size({name: GAMES[name] for name in names or GAMES}, quick)


def trained(lab: Lab, name: str, game: Game) -> Path:
    """With its built-in config, but for the experience and the evaluations."""
    steps = game.ages[0]
    settings = {
        "agent.steps": steps,
        "agent.evaluation_episodes": EPISODES,
        "agent.evaluation_steps": game.cycles // EPISODES,
        "run.iterations": game.ages[-1] // steps,
        "run.evaluate_at": list(game.ages[:-1]) or None,
        "run.evaluate_episodes": None,
        "run.tuning": False,  # these evaluations are the reported figures
    }
    return lab.trained(f"aixi-{name}-{game.ages[0]}", f"aixi-{name}", settings)


def curve(folder: Path) -> list[Row]:
    """The greedy reward at each age of a run, with its 95% interval."""
    with (folder / "metrics.csv").open() as file:
        metrics = list(csv.DictReader(file))
    rows, spread = [], stats.t.ppf(0.975, EPISODES - 1)
    for row in metrics[:-1]:
        if row["evaluation_reward"]:
            mean, reach = (
                float(row["evaluation_reward"]),
                spread * float(row["evaluation_reward_error"]),
            )
            rows.append(
                {
                    "cycles": int(row["steps"]),
                    "reward": mean,
                    "reward_low": mean - reach,
                    "reward_high": mean + reach,
                }
            )
    final = json.loads((folder / "summary.json").read_text())
    return [*rows, {"cycles": final["steps"]} | figure(final, "mean_reward")]
