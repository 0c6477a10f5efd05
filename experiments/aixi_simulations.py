"""AIXI slides: reward against simulations, for the trained agents of the resource table."""

import tomllib

from experiments import aixi_runs
from experiments.lab import Lab, Row, band, figure, main, where

GAMES = ["cheese-maze", "tiger", "grid-4x4", "tictactoe", "biased-rps", "kuhn-poker"]


def rewards(lab: Lab) -> list[Row]:
    rows = []
    for name, game in aixi_runs.games(lab, GAMES).items():
        folder = aixi_runs.trained(lab, name, game)
        for simulations in lab.size([10, 50, 250], [10]):
            settings = {"agent.simulations": simulations}
            result = lab.evaluated(f"{folder.name}-{simulations}", folder, settings)
            rows.append({"game": name, "simulations": simulations} | figure(result, "mean_reward"))
        final = aixi_runs.curve(folder)[-1]  # with the config's own number
        simulations = tomllib.loads((folder / "config.toml").read_text())["agent"]["simulations"]
        rows.append(
            {"game": name, "simulations": simulations} | {k: final[k] for k in list(final)[1:]}
        )
    return rows


def experiment(lab: Lab) -> None:
    rows, games = rewards(lab), aixi_runs.games(lab, GAMES)
    lab.write(rows)
    with lab.plot(len(games), columns=3, sharex=True) as panels:
        for axes, (name, game) in zip(panels, games.items(), strict=True):
            band(
                axes,
                where(rows, game=name),
                "simulations",
                "reward",
                marker=".",
                label="MC-AIXI-CTW",
            )
            axes.axhline(game.optimum, color="gray", linestyle="--", label="optimal")
            axes.set(title=name, xscale="log", xlabel="simulations", ylabel="reward a cycle")


if __name__ == "__main__":
    main(experiment)
