"""Mario paper, Figure 4: the GA of Figure 3 against the three baselines, on unseen levels."""

from experiments import ga_difficulties
from experiments.lab import Lab, bars, figure, main, where


def experiment(lab: Lab) -> None:
    agents = {
        name: (name, {"env.length": 320}) for name in ("random", "forward", "forward-jumping")
    }
    for seed in ga_difficulties.seeds(lab):
        folder = ga_difficulties.stages(lab, seed)[-1]
        agents[f"GA, run {seed}"] = (folder, {"agent.evaluation_epsilon": 0.03})
    difficulties, rows = lab.size([0, 3, 5], [0]), []
    for difficulty in difficulties:
        for name, (agent, settings) in agents.items():
            result = lab.evaluated(
                f"ga-unseen-{name}-{difficulty}",
                agent,
                settings | {"env.difficulty": difficulty},
                seeds=f"test:{lab.size(500, 4)}",  # 456, on which it trained, is not among them
            )
            row = {"difficulty": difficulty, "agent": name, "wins": result["wins"]}
            rows.append(row | figure(result, "mean_fitness"))
    lab.write(rows)
    with lab.plot(len(difficulties), sharey=True) as panels:
        for axes, difficulty in zip(panels, difficulties, strict=True):
            bars(axes, where(rows, difficulty=difficulty), "agent", "fitness")
            axes.set(title=f"difficulty {difficulty}", xlabel="mean fitness")


if __name__ == "__main__":
    main(experiment)
