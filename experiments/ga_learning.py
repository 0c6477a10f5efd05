"""Mario paper, Figures 1 and 2: the GA with 5 and 10 nodes, with and without ε."""

import itertools
from typing import Any

import numpy as np

import jaxagents
from experiments.lab import Lab, band, main, summary, t_test, where

EPSILONS = (0.0, 0.03)


def runs(lab: Lab) -> Any:
    settings = {
        "sweep.agent.network.hidden": lab.size([5, 10], [10]),
        "sweep.agent.epsilon": list(EPSILONS),
        "sweep.seed": list(range(lab.size(5, 2))),
        "run.iterations": lab.size(50, 2),
    }
    return jaxagents.sweep("mario-ga", settings, out=lab.runs / "ga-learning")


def experiment(lab: Lab) -> None:
    sweep, curves = runs(lab), {}
    for point in sweep.results:
        setting = point["agent.network.hidden"], point["agent.epsilon"]
        curves.setdefault(setting, []).append(sweep.load(point["point"]).metrics["best_fitness"])
    best = {setting: np.array(own) for setting, own in curves.items()}  # [runs, generations]
    rows = [
        {"nodes": nodes, "epsilon": epsilon, "generation": number} | summary(values, "best_fitness")
        for (nodes, epsilon), table in best.items()
        for number, values in enumerate(table.T, start=1)
    ]
    lab.write(rows)

    last = {setting: table[:, -1] for setting, table in best.items()}
    gain = {setting: table[:, -1] - table[:, 0] for setting, table in best.items()}
    sizes = sorted({nodes for nodes, _ in best})
    tests = [t_test(f"last - first, {s}", last[s], best[s][:, 0]) for s in best]
    for nodes, (name, values) in itertools.product(sizes, {"last": last, "gain": gain}.items()):
        pair = values[nodes, 0.03], values[nodes, 0.0]
        tests.append(t_test(f"{name}, ε - no ε, {nodes} nodes", *pair))
    for epsilon in EPSILONS:
        pair = last[sizes[-1], epsilon], last[sizes[0], epsilon]
        tests.append(t_test(f"last, {sizes[-1]} - {sizes[0]} nodes, ε = {epsilon}", *pair))
    lab.write(tests, "_tests")

    with lab.plot(len(sizes), sharey=True) as panels:
        for (axes, nodes), epsilon in itertools.product(zip(panels, sizes, strict=True), EPSILONS):
            own = where(rows, nodes=nodes, epsilon=epsilon)
            band(axes, own, "generation", "best_fitness", label=f"ε = {epsilon:g}")
            axes.set(title=f"{nodes} nodes a layer", xlabel="generation")
        panels[0].set_ylabel("best fitness")


if __name__ == "__main__":
    main(experiment)
