import jax
import numpy as np
import pytest

import jaxagents
from jaxagents import InputError
from jaxagents.envs import mario

# Jumping for ever dies on the spikies or in a gap; the second level has no way across.
TRAPS = ["-" * 160] * 11 + [
    ("-" * 20 + "###").ljust(160, "-"),
    ("-M" + "-" * 18 + "###" + "-------yyy-g-k--" * 8).ljust(160, "-"),
    ("X" * 26 + "----XXXXXXXXXXXX" * 8).ljust(160, "X"),
]


def test_it_crosses_what_can_be_crossed(tmp_path):
    (tmp_path / "0.txt").write_text("\n".join(TRAPS))
    (tmp_path / "1.txt").write_text("\n".join([*TRAPS[:11], "X" * 20 + "-" * 100 + "X" * 40]))
    settings, rows = {"env.level": tmp_path, "env.mode": 0, "env.time_limit": 30}, []
    jaxagents.evaluate("planner", settings | {"agent.width": 16}, on_rows=rows.append)
    assert rows[0]["status"].tolist() == ["won", "timeout"]


@pytest.mark.slow
def test_a_cut_down_map_gives_the_same_game():
    @jax.jit
    def play(game, keys, origin):
        return jax.lax.scan(lambda g, k: (mario.tick(g, k, False, origin), None), game, keys)[0]

    keys, checked = np.tile([18, 26, 26, 26, 26, 10, 2, 2], 5), 0
    for seed in range(40):
        game = mario.start(mario.generate_level(seed, 5, seed % 3, 400))
        for _ in range(8):
            origin = int(np.clip(game.mario.x // 16 - 70, 0, 260))
            part = slice(origin, origin + 140)
            cut = play(
                game.replace(tiles=game.tiles[:, part], spawns=game.spawns[:, part]), keys, origin
            )
            game, checked = play(game, keys, 0), checked + (origin > 0)
            whole = (game.header, game.table, game.tiles[:, part], game.spawns[:, part])
            assert all(map(np.array_equal, jax.tree.leaves(cut), whole))
    assert checked > 20


@pytest.mark.slow
def test_it_clears_the_competition():
    assert jaxagents.compete("planner", 0).cleared == 40


def test_it_needs_every_key_and_every_tick():
    with pytest.raises(InputError, match=r"env\.action_repeat=1"):
        jaxagents.evaluate("planner", ["env.action_repeat=2"])
