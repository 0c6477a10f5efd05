"""AIXI slides, "Resources Required for (Near)Optimal Performance", with ours beside theirs."""

from typing import NamedTuple

from experiments import aixi_runs, aixi_simulations
from experiments.lab import Lab, Row, column, main, where

NEAR = 0.9  # of the optimum


class Slide(NamedTuple):
    simulations: int
    seconds: float  # a decision, on two quad-core Xeons at 2.53 GHz
    horizon: int  # from their paper


SLIDES = {
    "cheese-maze": Slide(500, 0.9, 8),
    "tiger": Slide(10_000, 10.8, 5),
    "grid-4x4": Slide(1000, 0.7, 12),
    "tictactoe": Slide(5000, 8.4, 9),
    "biased-rps": Slide(10_000, 4.8, 4),
    "kuhn-poker": Slide(3000, 1.5, 2),
}


def least(rows: list[Row], name: str, optimum: float) -> int | None:
    """From where on every mean is near the optimum."""
    short = [row[name] for row in rows if row["reward"] < NEAR * optimum]
    return min((row[name] for row in rows if row[name] > max(short, default=0)), default=None)


def experiment(lab: Lab) -> None:
    by_simulations, rows = aixi_simulations.rewards(lab), []
    for name, game in aixi_runs.games(lab, list(SLIDES)).items():
        folder, slide = aixi_runs.trained(lab, name, game), SLIDES[name]
        search = {"agent.simulations": slide.simulations, "agent.horizon": slide.horizon}
        timing = search | {"agent.evaluation_steps": lab.size(100, 2)}
        timed = lab.evaluated(f"{folder.name}-timed", folder, timing, seeds=range(1))
        rows.append(
            {
                "game": name,
                "their_cycles": game.ages[-1],
                "our_cycles": least(aixi_runs.curve(folder), "cycles", game.optimum),
                "their_simulations": slide.simulations,
                "our_simulations": least(
                    where(by_simulations, game=name), "simulations", game.optimum
                ),
                "their_seconds": slide.seconds,
                "our_seconds": timed["cpu_seconds"] / timed["steps"],
            }
        )
    lab.write(rows)
    titles = {
        "cycles": "cycles of experience",
        "simulations": "simulations",
        "seconds": "seconds for their search",
    }
    with lab.plot(3, sharey=True) as panels:
        for axes, (figure, title) in zip(panels, titles.items(), strict=True):
            for whose, label, marker in (("their", "the slides", "s"), ("our", "ours", "o")):
                values = [value or float("nan") for value in column(rows, f"{whose}_{figure}")]
                axes.semilogx(values, column(rows, "game"), marker, label=label, alpha=0.8)
            axes.set_title(title)
        panels[0].invert_yaxis()


if __name__ == "__main__":
    main(experiment)
