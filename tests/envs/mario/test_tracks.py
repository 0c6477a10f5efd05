import jax
import numpy as np

from jaxagents.envs import mario
from jaxagents.envs.mario import Key, tracks

LEVEL = ["-" * 50] * 11 + ["-----#" + "-" * 44, "-M---#----k".ljust(50, "-")]
LEVEL += ["XXXXXXXXXXXXX--".ljust(50, "X")] * 2


def test_tracks_find_a_walker_and_the_terrain():
    encoding = tracks.Tracks()

    def step(carry, _):
        game = mario.tick(carry[0], 0)
        memory = encoding.remember(carry[1], game, Key.SPEED)
        return (game, memory), (encoding.encode(game, memory), game.sprites.x[0] - game.mario.x)

    game = mario.start(mario.level_from_text("\n".join(LEVEL)))
    seen, distances = jax.jit(
        lambda g: jax.lax.scan(step, (g, encoding.first_memory()), length=36)
    )(game)[1]
    koopa = np.asarray(seen.sprites[6:, 0])
    assert koopa[:, :9].tolist() == [[0, 1, 0, 0, 0, 0, 0, 0, 0]] * len(koopa)
    assert (koopa[:, 13] == -1).all()  # it walks left
    np.testing.assert_allclose(48 * koopa[:, 9], distances[6:], atol=3)  # far finer than a cell
    assert not seen.sprites[:, 1:].any()
    # He stands mid-cell in column 1, so each input is the mean of two columns.
    _, gaps, walls, _, _ = np.reshape(seen.terrain[-1, :70], (5, 14))
    assert np.flatnonzero(walls).tolist() == [7, 8]
    assert np.flatnonzero(gaps).tolist() == [0, 1, 2]  # left of the level
    assert seen.mario[-1, 13:16].tolist() == [0, 0, 1]
