"""AIXI slides, "Learning Scalability": Kuhn Poker's learning curve, from its first hands."""

from experiments import aixi_runs
from experiments.aixi_runs import Game
from experiments.lab import Lab, band, main


def experiment(lab: Lab) -> None:
    name, late = next(iter(aixi_runs.games(lab, ["kuhn-poker"]).items()))
    early = lab.size(Game(late.optimum, (50, 200, 1000), late.cycles), late)
    folders = dict.fromkeys(aixi_runs.trained(lab, name, game) for game in (early, late))
    rows = [row for folder in folders for row in aixi_runs.curve(folder)]
    lab.write(rows)
    with lab.plot(1) as (axes,):
        band(axes, rows, "cycles", "reward", marker=".", label="MC-AIXI-CTW")
        axes.axhline(late.optimum, color="gray", linestyle="--", label="optimal")
        axes.set(xscale="log", xlabel="hands of experience", ylabel="reward a hand")


if __name__ == "__main__":
    main(experiment)
