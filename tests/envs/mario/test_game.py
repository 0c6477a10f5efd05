"""The JAX game against the Java engine's recordings, and against the scalar reference."""

import collections
import functools

import jax
import numpy as np
import pytest

from jaxagents.envs import mario
from jaxagents.envs.mario import Key, Kind, Tile
from tests.envs.mario import recordings
from tests.envs.mario.reference_game import ReferenceGame
from tests.envs.mario.reference_levels import ReferenceLevel
from tests.envs.mario.replay import assert_same, compare_with_reference, replay

GAMES, TICKS, LENGTH = 96, 400, 120  # one shape for all comparisons, so one compilation


@pytest.mark.parametrize("folder", recordings.FOLDERS)
def test_recorded_episodes(schedule, folder):
    episodes = recordings.episodes(folder)
    column = functools.partial(recordings.column, episodes)
    keys = np.zeros((len(episodes), max(len(episode["keys"]) for episode in episodes)), np.int32)
    for row, episode in zip(keys, episodes, strict=True):
        row[: len(episode["keys"]) - 1] = episode["keys"][1:]
    generate = jax.vmap(functools.partial(mario.generate_level, max_length=320))
    levels = generate(*map(column, recordings.LEVEL_SETTINGS))
    last, seen = replay(levels, keys, column("time_limit"), column("start_mode"))

    final_tiles = np.asarray(mario.level_grids(last)[0])
    for i, episode in enumerate(episodes):
        ticks = len(episode["keys"])
        assert not seen["overflow"][i, :ticks].any()
        for name in seen.keys() - {"overflow"}:
            ours = seen[name][i, :ticks]
            if name.startswith("sprite_"):
                ours, beyond = np.split(ours, [episode[name].shape[1]], axis=1)
                assert not beyond.any()
            assert_same(ours, episode[name], f"episode {i}: {name}")
        if episode["status"][-1]:  # a finished game stays put
            assert all((values[i, ticks - 1 :] == values[i, -1]).all() for values in seen.values())
            np.testing.assert_array_equal(
                final_tiles[i, :, : episode["length"]], episode["final_tiles"]
            )


def test_the_reference_reproduces_the_recordings():
    for episode in recordings.episodes(recordings.SUBSET):
        names = ("tiles", "spawns", "exit_column", "time_limit", "start_mode")
        game = ReferenceGame(*(episode[name] for name in names))
        views = [game.observe()]
        for keys in episode["keys"][1:].tolist():
            game.tick(keys)
            views.append(game.observe())
        for name in views[0]:
            np.testing.assert_array_equal([view[name] for view in views], episode[name])
        np.testing.assert_array_equal(game.tiles, episode["final_tiles"])


def random_keys(random, ticks=TICKS):
    """Each game holds each key for stretches, with chances of its own."""
    chances = random.uniform([0, 0.4, 0, 0.2, 0.2], [0.5, 1, 0.2, 0.8, 1], (GAMES, 1, 5))
    pressed = random.random((GAMES, ticks, 5)) < chances
    changes = random.random((GAMES, ticks, 5)) < random.uniform(0.1, 0.9, (GAMES, 1, 1))
    latest = np.maximum.accumulate(np.where(changes, np.arange(ticks)[:, None], 0), axis=1)
    return np.take_along_axis(pressed, latest, axis=1) @ (1 << np.arange(5))


def generated_map(random):
    level = ReferenceLevel(random.integers(2**31), random.integers(16), random.integers(3), LENGTH)
    return level.tiles, level.spawns, level.exit_column


def cluttered_map(random):
    """Blocks, coins and koopas everywhere, the edges included, to make the rare rules common."""
    tiles, spawns = np.zeros((2, 15, LENGTH), np.uint8)
    pieces = [*Tile.BUMPABLE, Tile.BRICK, Tile.BRICK_POWER, Tile.COIN, Tile.COIN, Tile.PLATFORM]
    clutter = random.random(tiles.shape) < random.uniform(0.03, 0.2)
    tiles[clutter] = random.choice(pieces, clutter.sum())
    tiles[random.random(tiles.shape) < 0.002] = Tile.MUZZLE
    tiles[:6, 1:4] = Tile.EMPTY
    tiles[14] = random.choice([Tile.GROUND, Tile.BRICK, Tile.COIN], LENGTH, p=[0.9, 0.08, 0.02])
    occupied = (random.random(tiles.shape) < random.uniform(0.005, 0.035)) & (tiles == Tile.EMPTY)
    kinds = [*Kind.ENEMIES, *[Kind.GREEN_KOOPA, Kind.RED_KOOPA] * 12]
    spawns[occupied] = random.choice(kinds, occupied.sum())
    return tiles, spawns, LENGTH - 1


def play_random_games(seed, make_map):
    random = np.random.default_rng(seed)
    maps = [make_map(random) for _ in range(GAMES)]
    time_limit, mode = random.choice([10, 200, 200], GAMES), random.choice([0, 1, 2, 2], GAMES)
    games = compare_with_reference(maps, random_keys(random), time_limit, mode)
    return sum((game.events for game in games), collections.Counter())


@pytest.mark.parametrize(
    "schedule", ["serial", pytest.param("lockstep", marks=pytest.mark.slow)], indirect=True
)
def test_random_games_equal_the_reference(schedule):
    events = play_random_games(0, generated_map)
    for seed in range(1, 5):
        events += play_random_games(seed, cluttered_map)
    rare = {
        "shell_bump",
        "jolt_coin",
        "jolt_sprite",
        "spare_mushroom",
        "frozen_throw",
        "frozen_touch",
    }
    assert rare <= events.keys()


@pytest.mark.slow
@pytest.mark.parametrize("make_map", [generated_map, cluttered_map])
def test_thousands_of_random_games_equal_the_reference(schedule, make_map):
    events = sum((play_random_games(s, make_map) for s in range(100, 132)), collections.Counter())
    assert events["shell_bump"]
    assert events["second_shell"] or make_map is generated_map


def test_bodies_stay_grounded_after_their_fall_speed_has_decayed():
    tiles, spawns = np.zeros((2, 15, LENGTH), np.uint8)
    tiles[14], tiles[10, 8:12] = Tile.GROUND, Tile.STAIR
    spawns[9, 9] = Kind.RED_KOOPA  # would walk off its ledge in a tick off the ground
    keys = np.zeros((1, 1200), np.int32)
    keys[0, 1150:] = Key.JUMP
    (game,) = compare_with_reference([(tiles, spawns, LENGTH - 1)], keys, 200, 2)
    assert 0 < game.sprites[0].vy < np.finfo(np.float32).tiny


def test_a_full_table_is_flagged_exactly_when_a_sprite_finds_no_room():
    episode = max(recordings.episodes(recordings.SUBSET), key=lambda e: e["sprite_kind"].shape[1])
    level = mario.generate_level(*(episode[name] for name in recordings.LEVEL_SETTINGS))
    game = mario.start(level, 200, episode["start_mode"], max_sprites=8)
    _, views = jax.lax.scan(
        lambda game, keys: (mario.tick(game, keys), mario.observe(game)), game, episode["keys"][1:]
    )
    flagged = int(views.overflow.argmax())
    counts = (episode["sprite_kind"] > 0).sum(axis=1)
    assert views.overflow[flagged:].all()
    assert counts[:flagged].max() <= 8 <= counts[flagged - 1 : flagged + 1].max()
    np.testing.assert_array_equal(views.sprites[:flagged], episode["sprites"][:flagged])


@pytest.mark.parametrize("region", [(8, 8, 7, 7), (0, 0, 3, 22), (12, 9, 10, 4)])
def test_a_region_is_that_part_of_the_grids(region):
    random = np.random.default_rng(0)
    levels = jax.vmap(lambda seed: mario.generate_level(seed, 10, 0, LENGTH))(np.arange(GAMES))
    games = replay(levels, random_keys(random), 200, 2)[0]
    whole = jax.vmap(mario.observe)(games)
    part = jax.vmap(lambda game: mario.observe(game, mario.Region(*region)))(games)
    top, left, rows, columns = region
    for name in ("scene", "sprites"):
        expected = getattr(whole, name)[:, top : top + rows, left : left + columns]
        np.testing.assert_array_equal(getattr(part, name), expected)
