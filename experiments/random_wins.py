"""Mario paper, section 3.2.2: does the random agent win none of 225,000 games at difficulty 3?"""

import functools

import numpy as np

import jaxagents
from experiments.lab import Lab, Row, main

_TILES = np.arange(0, 170, 5)


def experiment(lab: Lab) -> None:
    levels = f"test:{lab.size(3000, 4)}"

    def play(seed: int) -> Row:
        parts: list[Row] = []
        settings = {"env.difficulty": 3, "seed": seed}
        result = jaxagents.evaluate(
            "random", settings, seeds=levels, repeats=lab.size(15, 2), on_rows=parts.append
        )
        ends = np.concatenate([part["x"] for part in parts]) / 16
        beyond = (ends[:, None] >= _TILES).sum(axis=0)
        return {"games": result.episodes, "wins": result.wins, "beyond": beyond.tolist()}

    parts = [lab.kept(f"random-{seed}", functools.partial(play, seed)) for seed in range(5)]
    games, wins, beyond = (np.sum([p[n] for p in parts], axis=0) for n in parts[0])
    lab.write([{"games": games, "wins": wins}])
    with lab.plot(1) as (axes,):
        axes.semilogy(_TILES[beyond > 0], beyond[beyond > 0], marker=".")
        axes.axvspan(144, 163, color="gray", alpha=0.2, label="where exits lie")
        axes.set(
            title=f"{wins} wins in {games:,} games",
            xlabel="column",
            ylabel="games that ended past it",
        )


if __name__ == "__main__":
    main(experiment)
