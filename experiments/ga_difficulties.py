"""Mario paper, Figure 3: 200 generations at each difficulty, with the population carried over."""

from pathlib import Path

import numpy as np

import jaxagents
from experiments.lab import Lab, main, summary


def stages(lab: Lab, seed: int) -> list[Path]:
    """A run folder for each difficulty."""
    folders: list[Path] = []
    for difficulty in range(lab.size(6, 2)):
        settings = {"seed": seed, "env.difficulty": difficulty, "run.iterations": lab.size(200, 2)}
        settings |= {"run.start_from": str(folders[-1])} if folders else {}
        folders.append(lab.trained(f"ga-difficulty-{seed}-{difficulty}", "mario-ga", settings))
    return folders


def seeds(lab: Lab) -> range:
    return range(lab.size(3, 2))


def experiment(lab: Lab) -> None:
    best = np.array(  # [seeds, difficulties, generations]
        [[jaxagents.load(f).metrics["best_fitness"] for f in stages(lab, s)] for s in seeds(lab)]
    )
    last = best.shape[2]
    rows = [
        {"difficulty": difficulty, "generation": number}
        | summary(best[:, difficulty, number - 1], "best_fitness")
        | {
            "least": best[:, difficulty, number - 1].min(),
            "most": best[:, difficulty, number - 1].max(),
        }
        for difficulty in range(best.shape[1])
        for number in sorted({1, last, *range(10, last, 10)})
    ]
    lab.write(rows)
    with lab.plot(best.shape[1], columns=3, sharex=True, sharey=True) as panels:
        for difficulty, axes in enumerate(panels):
            for seed, curve in enumerate(best[:, difficulty]):
                axes.plot(range(1, last + 1), curve, label=f"run {seed}")
            axes.set(title=f"difficulty {difficulty}", xlabel="generation", ylabel="best fitness")
            axes.label_outer()


if __name__ == "__main__":
    main(experiment)
