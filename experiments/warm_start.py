"""Mario paper, section 6.1: does evolution from a trained policy beat noise, and the policy?"""

from experiments.lab import Lab, bars, column, main, summary, t_test

POLICY, NOISE, WARM = "the PPO policy", "evolved from noise", "evolved from the policy"
# The paper's network, inputs, reward and GA, on fresh levels. The short clock cuts stuck games.
ENV = {"difficulty": 3, "observation": "window", "action_repeat": 2, "time_limit": 40}
NETWORK = {"name": "mlp", "hidden": 10}
TEACHER = {"env": ENV, "agent": {"name": "ppo", "lanes": 256, "epochs": 2, "network": NETWORK}}
GENETIC = {"env": ENV, "agent": {"name": "evolution", "levels": 8, "network": NETWORK}}
FIGURES = {"mean_fitness": "fitness on unseen levels", "win_rate": "share won"}


def experiment(lab: Lab) -> None:
    results: dict[str, list] = {POLICY: [], NOISE: [], WARM: []}
    for seed in range(lab.size(5, 2)):
        teaching = {"agent.optimizer.learning_rate": 0.003, "run.iterations": lab.size(200, 1)}
        policy = lab.trained(f"warm-policy-{seed}", TEACHER, teaching | {"seed": seed})
        settings = {"seed": seed, "run.iterations": lab.size(60, 1)}
        folders = {
            POLICY: policy,
            NOISE: lab.trained(f"warm-noise-{seed}", GENETIC, settings),
            WARM: lab.trained(
                f"warm-start-{seed}", GENETIC, settings | {"run.start_from": str(policy)}
            ),
        }
        for name, folder in folders.items():
            seeds = f"test:{lab.size(1000, 8)}"
            results[name].append(lab.evaluated(f"{folder.name}-test", folder, {}, seeds=seeds))
    rows = [{"agent": name} for name in results]
    tests = []
    for figure in FIGURES:
        values = {name: column(runs, figure) for name, runs in results.items()}
        rows = [row | summary(values[row["agent"]], figure) for row in rows]
        tests += [
            t_test(f"{figure}: {WARM} - {o}", values[WARM], values[o]) for o in (NOISE, POLICY)
        ]
    lab.write(rows)
    lab.write(tests, "_tests")
    with lab.plot(2, sharey=True) as panels:
        for axes, (figure, title) in zip(panels, FIGURES.items(), strict=True):
            bars(axes, rows, "agent", figure)
            axes.set_title(title)


if __name__ == "__main__":
    main(experiment)
