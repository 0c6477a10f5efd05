"""Mario paper, section 3.1.2: is it best to train the GA without ε and evaluate it with ε?"""

import itertools

from experiments import ga_learning
from experiments.lab import Lab, bars, main, summary, t_test, where

PAIRS = list(itertools.product(ga_learning.EPSILONS, repeat=2))  # in training, in evaluation
ADVISED = (0.0, 0.03)


def experiment(lab: Lab) -> None:
    sweep, count = ga_learning.runs(lab), lab.size(200, 4)
    levels = {
        "level 456": {"seeds": range(456, 457), "repeats": count},
        "unseen levels": {"seeds": f"test:{count}"},
    }
    rows, tests = [], []
    for place, options in levels.items():
        fitness = {
            (trained, played): [
                lab.evaluated(
                    f"ga-epsilon-{point['point']}-{played}-{place}",
                    sweep.path / point["folder"],
                    {"agent.evaluation_epsilon": played},
                    **options,
                )["mean_fitness"]
                for point in where(sweep.results, **{"agent.epsilon": trained})
            ]
            for trained, played in PAIRS
        }
        for pair, values in fitness.items():
            name = "trained {:g}, played {:g}".format(*pair)
            rows.append({"levels": place, "epsilon": name} | summary(values, "fitness"))
            if pair != ADVISED:
                same_genomes = pair[0] == ADVISED[0]
                tests.append(
                    t_test(f"{place}: advised - {name}", fitness[ADVISED], values, same_genomes)
                )
    lab.write(rows)
    lab.write(tests, "_tests")
    with lab.plot(2, sharey=True) as panels:
        for axes, place in zip(panels, levels, strict=True):
            bars(axes, where(rows, levels=place), "epsilon", "fitness")
            axes.set(title=place, xlabel="mean fitness")
        panels[0].set_ylabel("ε")


if __name__ == "__main__":
    main(experiment)
