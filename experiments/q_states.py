"""Mario paper, Figures 5 to 7: Q(λ)'s states, surprise states and reward at difficulty 2."""

import functools

import jaxagents
from experiments import q_runs
from experiments.lab import Lab, Row, band, column, figure, main

SETTINGS = {
    "env.difficulty": 2,
    "env.observation.velocity": "x",
    "agent.naive_bayes": "off",
    "agent.capacity": 16_000_000,
}


def experiment(lab: Lab) -> None:
    seeds = f"test:{lab.size(10_000, 8)}"

    def measure(games: int) -> Row:
        run = q_runs.after(lab, "q-states", SETTINGS, games)
        metrics, result = run.metrics, jaxagents.evaluate(run, seeds=seeds).as_dict()
        return {
            "games": q_runs.played(run),
            "states": int(metrics["states"][-1]),
            "new_states_per_game": metrics["mean_surprises"][-1],
            **figure(result, "mean_surprises"),
            **figure(result, "mean_return"),
            **figure(result, "win_rate"),
        }

    ages = lab.size([3000, 10_000, 25_000, 50_000, 100_000, 300_000, 600_000, 1_000_000], [20])
    rows = [lab.kept(f"q-states-{games}", functools.partial(measure, games)) for games in ages]
    # With no knowledge it is the random agent, and every step is a surprise.
    blank = lab.evaluated("q-states-0", "random", {"env.difficulty": 2}, seeds=seeds)
    blank |= {
        "mean_surprises": blank["mean_steps"],
        "mean_surprises_interval": blank["mean_steps_interval"],
    }
    start = {"games": 0, "states": 0, "new_states_per_game": ""}
    for name in ("mean_surprises", "mean_return", "win_rate"):
        start |= figure(blank, name)
    lab.write([start, *rows])
    with lab.plot(3) as (states, surprises, reward):
        everything = [start, *rows]
        states.plot(column(everything, "games"), column(everything, "states"), marker=".")
        band(surprises, rows, "games", "surprises", marker=".")
        band(reward, everything, "games", "return", marker=".")
        states.set(title="states visited", xlabel="training games")
        surprises.set(title="surprise states in a test game", xlabel="training games", xscale="log")
        reward.set(title="reward in a test game", xlabel="training games")


if __name__ == "__main__":
    main(experiment)
