"""AIXI slides: reward against experience in each game, beside Q(λ) on a window of history."""

import jaxagents
from experiments import aixi_runs, history  # noqa: F401  (it registers the window)
from experiments.aixi_runs import EPISODES, Game
from experiments.lab import Lab, Row, band, main, where


def model_free(lab: Lab, name: str, game: Game) -> tuple[int, list[Row]]:
    """The best window's length and curve. Choosing it by the final reward favours Q(λ)."""
    lanes = 50 if game.ages[-1] >= 500_000 else 1
    config = {
        "env": {"name": "history", "env": {"name": name, "episode_steps": game.cycles // EPISODES}},
        "agent": {
            "name": "q-lambda",
            "lanes": lanes,
            "steps": game.ages[0] // lanes,
            "capacity": min(game.ages[-1] + 2 * game.ages[0], 600_000),
            "alpha": 0.05,
            "gamma": 0.8,
            "trace_decay": 0.5,
            "epsilon": 0.05,
            "extra_epsilon": 0.95,
            "exploring_iterations": max(1, game.ages[-1] // game.ages[0] // 2),
            "evaluation_epsilon": 0,
            "naive_bayes": "off",
        },
        "run": {
            "iterations": game.ages[-1] // game.ages[0],
            "evaluate_at": list(game.ages[:-1]),
            "tuning": False,  # the same episodes as AIXI's, which favours the best window
        },
        "sweep": {"env.length": [1, 2, 4, 6]},
    }
    sweep = jaxagents.sweep(config, out=lab.runs / f"model-free-{name}")
    best = sweep.results[sweep.ranking[0]["first_point"]]
    return best["env.length"], aixi_runs.curve(sweep.path / best["folder"])


def experiment(lab: Lab) -> None:
    games, rows = aixi_runs.games(lab), []
    for name, game in games.items():
        ours = aixi_runs.curve(aixi_runs.trained(lab, name, game))
        window, theirs = model_free(lab, name, game)
        rows += [{"game": name, "agent": "MC-AIXI-CTW", "window": ""} | row for row in ours]
        rows += [
            {"game": name, "agent": "Q(λ) on history", "window": window} | row for row in theirs
        ]
    lab.write(rows)
    with lab.plot(len(games), columns=5) as panels:
        for axes, (name, game) in zip(panels, games.items(), strict=True):
            for agent in ("MC-AIXI-CTW", "Q(λ) on history"):
                own = where(rows, game=name, agent=agent)
                band(axes, own, "cycles", "reward", marker=".", label=agent)
            if game.optimum is not None:
                axes.axhline(game.optimum, color="gray", linestyle="--", label="optimal")
            axes.set(title=name, xscale="log", xlabel="cycles of experience")
            axes.minorticks_off()
        for axes in panels[::5]:
            axes.set_ylabel("reward a cycle")


if __name__ == "__main__":
    main(experiment)
