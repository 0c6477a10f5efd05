"""Running the JAX game on key sequences."""

import jax
import numpy as np

from jaxagents.envs import mario
from jaxagents.envs.mario import grids
from jaxagents.envs.mario.level import GENERATED_START
from tests.envs.mario.reference_game import ReferenceGame


@jax.jit
@jax.vmap
def _replay(game, keys):
    def step(game, keys):
        sprites = game.sprites
        listing = {"sprite_kind": sprites.kind, "sprite_x": sprites.x, "sprite_y": sprites.y}
        return mario.tick(game, keys), mario.observe(game)._asdict() | listing

    return jax.lax.scan(step, game, keys)


_start = jax.jit(jax.vmap(mario.start))


def replay(levels, keys, time_limit, mode):
    """The last games, and [game, tick] arrays whose tick t is what was seen before keys[:, t]."""
    full = [np.broadcast_to(value, len(keys)).astype(np.int32) for value in (time_limit, mode)]
    return jax.device_get(_replay(_start(levels, *full), keys.astype(np.int32)))


def levels_from(maps):
    """A batch of `Level`s from (tiles, spawns, exit column) of one width."""
    tiles, spawns, exits = (np.array(part) for part in zip(*maps, strict=True))
    lengths = np.full(len(maps), tiles.shape[-1], np.int32)
    maps = (np.stack([grids.pack(one) for one in cells]) for cells in (tiles, spawns))
    starts = np.tile(np.float32(GENERATED_START), (len(lengths), 1))
    return mario.Level(*maps, lengths, exits.astype(np.int32), np.full_like(lengths, 15), starts)


def assert_same(ours, expected, message):
    """Exactly equal, but for a speed that the original lets decay into the denormals."""
    np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-29, err_msg=message)


def compare_with_reference(maps, keys, time_limit, mode):
    """Play both versions, demand the same episodes, and return the reference's games."""
    last, seen = replay(levels_from(maps), keys, time_limit, mode)
    assert not seen.pop("overflow").any()
    final_tiles, games = np.asarray(mario.level_grids(last)[0]), []
    for i, settings in enumerate(np.broadcast(np.arange(len(maps)), time_limit, mode)):
        game, views = ReferenceGame(*maps[i], *settings[1:]), []
        for held in keys[i].tolist():
            listing = np.zeros((3, seen["sprite_kind"].shape[-1]))
            for j, sprite in enumerate(game.sprites):
                listing[:, j] = sprite.kind, sprite.x, sprite.y
            names = ("sprite_kind", "sprite_x", "sprite_y")
            views.append(game.observe() | dict(zip(names, listing, strict=True)))
            if game.status:
                break
            game.tick(held)
        for name, ours in seen.items():
            assert_same(ours[i, : len(views)], [view[name] for view in views], f"game {i}: {name}")
        np.testing.assert_array_equal(final_tiles[i], game.tiles)
        games.append(game)
    return games
