"""Mario paper, sections 3.2.3 and 6.2: do wider windows earn power-ups, and does repeating hurt?"""

import functools

import jaxagents
from experiments import q_runs
from experiments.lab import Lab, Row, bars, column, main, summary, t_test

PAPER = "6 x 6"
VARIANTS = {
    PAPER: {},
    "7 x 7": {"env.observation.size": 7},
    "8 x 8": {"env.observation.size": 8},
    "6 x 6, each action twice": {"env.action_repeat": 2},
}
FIGURES = {
    "mean_power_ups": "power-ups in a game",
    "win_rate": "share won",
    "mean_return": "reward",
}


def experiment(lab: Lab) -> None:
    def measure(variant: str, seed: int) -> Row:
        settings = VARIANTS[variant] | {"seed": seed, "agent.capacity": 8_000_000}
        name = f"q-variants-{list(VARIANTS).index(variant)}-{seed}"
        run = q_runs.after(lab, name, settings, lab.size(20_000, 20))
        result = jaxagents.evaluate(run, seeds=f"test:{lab.size(3000, 8)}").as_dict()
        return result | {"games": q_runs.played(run)}

    results = {
        variant: [
            lab.kept(f"q-variants-{variant}-{seed}", functools.partial(measure, variant, seed))
            for seed in range(lab.size(3, 2))
        ]
        for variant in lab.size(list(VARIANTS), [PAPER])
    }
    rows, tests = [], []
    for variant, runs in results.items():
        rows.append({"variant": variant, "most_games": max(column(runs, "games"))})
        for name in FIGURES:
            rows[-1] |= summary(column(runs, name), name)
            pair = column(runs, name), column(results[PAPER], name)
            tests.append(t_test(f"{name}: {variant} - {PAPER}", *pair))
    lab.write(rows)
    lab.write(tests[len(FIGURES) :] or tests, "_tests")
    with lab.plot(len(FIGURES), sharey=True) as panels:
        for axes, (name, title) in zip(panels, FIGURES.items(), strict=True):
            bars(axes, rows, "variant", name)
            axes.set_title(title)


if __name__ == "__main__":
    main(experiment)
