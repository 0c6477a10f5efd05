"""The renderer, on games that are put together directly: no test here compiles the tick."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxagents.envs.mario import grids
from jaxagents.envs.mario.encodings import Pixels
from jaxagents.envs.mario.ids import ROWS, Kind, Mode, Status, Tile
from jaxagents.envs.mario.render import PALETTE, render, render_indexed
from jaxagents.envs.mario.state import MARIO, PROGRESS, SPRITE, SPRITE_WORDS, Game, pack_header

LENGTH, MAX_SPRITES, FLOOR = 60, 4, 13
FEET = 16 * FLOOR - 1
OUT_OF_SIGHT = -200


def scene(mario=(), sprites=(), tiles=(), **progress):
    """A flat level; `tiles` maps (row, column) to an id."""
    cells = np.zeros((ROWS, LENGTH + 4), np.uint8)
    cells[FLOOR:, :LENGTH] = Tile.GROUND
    for place, tile in dict(tiles).items():
        cells[place] = tile
    table = np.zeros((MAX_SPRITES, SPRITE_WORDS), np.int32)
    for row, sprite in enumerate(sprites):
        table[row] = SPRITE.pack(SPRITE.new(**{"x": 200, "y": FEET, "facing": 1} | sprite))
    hero = {"x": 40, "y": FEET, "facing": 1, "on_ground": True} | dict(mario)
    progress = {"clock": 3000, "length": LENGTH, "exit_column": 50} | progress
    header = pack_header(MARIO.new(**hero), PROGRESS.new(listed=len(sprites), **progress))
    words = grids.pack(cells)
    return Game(header, jnp.asarray(table.reshape(-1)), words, jnp.zeros_like(words))


def screen(*args, **kwargs):
    return np.asarray(render(scene(*args, **kwargs)))


def differing(first, second):
    return (first != second).any(axis=-1)


def bounds(mask):
    """Top, bottom, left and right, the second and fourth exclusive."""
    rows, columns = np.nonzero(mask)
    return rows.min(), rows.max() + 1, columns.min(), columns.max() + 1


def assert_all_differ(screens, pixels):
    for (a, first), (b, second) in itertools.combinations(screens.items(), 2):
        assert differing(first, second).sum() >= pixels, (a, b)


@pytest.mark.parametrize(("x", "screen_x"), [(40, 40), (501.7, 160), (900, 260)])
@pytest.mark.parametrize(
    ("mode", "ducking", "height"),
    [(Mode.SMALL, False, 12), (Mode.LARGE, False, 24), (Mode.FIRE, True, 12)],
)
def test_hero_is_drawn_where_he_is(x, screen_x, mode, ducking, height):
    with_hero = screen({"x": x, "y": 100, "mode": mode, "ducking": ducking})
    top, bottom, left, right = bounds(differing(with_hero, screen({"x": x, "y": OUT_OF_SIGHT})))
    assert (top, bottom) == (101 - height, 101)
    assert abs((left + right) / 2 - screen_x) <= 1


def test_hero_shows_his_state():
    states = {
        "standing": {},
        "fire": {"mode": Mode.FIRE},
        "left": {"facing": -1},
        "running": {"vx": 5},
        "jumping": {"on_ground": False},
        "hurt": {"invulnerable": 30},
    }
    screens = {name: screen({"mode": Mode.LARGE} | state) for name, state in states.items()}
    screens["next step"] = screen({"mode": Mode.LARGE, "vx": 5}, world_time=2)
    assert_all_differ(screens, pixels=20)


def test_every_kind_looks_different():
    screens = {
        kind: screen(sprites=[{"kind": kind, "winged": kind in Kind.WINGED}]) for kind in range(15)
    }
    assert_all_differ(screens, pixels=30)
    np.testing.assert_array_equal(screens[Kind.NONE], screen())


@pytest.mark.parametrize("kind", Kind.WINGED)
def test_a_walker_that_lost_its_wings_looks_wingless(kind):
    np.testing.assert_array_equal(
        screen(sprites=[{"kind": kind}]), screen(sprites=[{"kind": kind - 1}])
    )


def test_a_walker_turns_steps_flattens_and_flips():
    def outline(world_time=0, **state):
        sprite = {"kind": Kind.RED_KOOPA} | state
        picture = screen(sprites=[sprite], world_time=world_time)
        return differing(picture, screen())[FEET - 23 : FEET + 1, 184:216]

    upright = outline()
    assert bounds(upright)[:2] == (0, 24)
    np.testing.assert_array_equal(outline(facing=-1), upright[:, ::-1])
    np.testing.assert_array_equal(outline(dying=True), upright[::-1])
    assert bounds(outline(dying=True, flattened=True))[:2] == (19, 24)
    assert (outline(world_time=3) != upright).any()


@pytest.mark.parametrize(
    ("sprite", "hidden"),
    [
        ({"kind": Kind.PIRANHA}, True),
        ({"kind": Kind.PIRANHA, "dying": True}, False),
        ({"kind": Kind.MUSHROOM, "timer": 1}, True),
        ({"kind": Kind.MUSHROOM, "timer": 9}, False),
        ({"kind": Kind.BULLET}, False),
    ],
)
def test_only_emerging_sprites_are_behind_tiles(sprite, hidden):
    pipe = dict.fromkeys(itertools.product((10, 11, 12), (12, 13)), Tile.PIPE)
    picture = screen(sprites=[sprite | {"x": 207, "y": 184}], tiles=pipe)
    assert differing(picture, screen(tiles=pipe)).any() != hidden


@pytest.mark.parametrize("place", [{"x": -60}, {"x": 384}, {"y": -64}, {"y": 304}])
def test_sprites_off_the_screen_leave_no_trace(place):
    np.testing.assert_array_equal(screen(sprites=[{"kind": Kind.RED_KOOPA} | place]), screen())


def test_tiles_differ_unless_they_hide_something():
    screens = {tile: screen(tiles={(8, 12): tile}) for tile in range(16)}
    twins = {
        Tile.FILL: Tile.GROUND,
        Tile.BRICK_COIN: Tile.BRICK,
        Tile.BRICK_POWER: Tile.BRICK,
        Tile.QUESTION_POWER: Tile.QUESTION_COIN,
    }
    for tile, twin in twins.items():
        np.testing.assert_array_equal(screens.pop(tile), screens[twin])
    assert_all_differ(screens, pixels=60)


def test_tiles_scroll_with_the_camera():
    mario = {"x": 405.5}
    changed = differing(screen(mario, tiles={(8, 30): Tile.BRICK}), screen(mario))
    assert bounds(changed) == (128, 144, 480 - 245, 496 - 245)


def test_ground_and_fill_are_one_mass():
    np.testing.assert_array_equal(screen(tiles={(14, 5): Tile.FILL}), screen())


def test_the_exit_is_marked():
    mario = {"x": 700}
    changed = differing(screen(mario, exit_column=50), screen(mario, exit_column=59))
    _, _, left, right = bounds(changed[50:100])
    assert (left + right) / 2 == 16 * 50 - 540


def test_a_ceiling_makes_a_cave():
    assert screen(tiles={(0, 0): Tile.GROUND})[:200].mean() < 60 < 150 < screen()[:200].mean()


def test_counters_and_banners():
    screens = {name: screen(status=status) for status, name in enumerate(Status.NAMES)}
    screens |= {f"{coins} coins": screen(coins=coins) for coins in (*range(1, 11), 100, 1000)}
    screens |= {"kills": screen(kills=1), "clock": screen(clock=2985)}
    assert_all_differ(screens, pixels=2)


def test_vmap_equals_single_and_keeps_to_the_palette():
    games = [
        scene(sprites=[{"kind": Kind.SPIKY}, {"kind": Kind.SHELL, "x": 204}], coins=12),
        scene({"x": 333, "mode": Mode.FIRE}, tiles={(0, 0): Tile.GROUND, (9, 20): Tile.COIN}),
        scene({"x": 800}, status=Status.WON),
    ]
    frames = jax.vmap(render)(jax.tree.map(lambda *leaves: jnp.stack(leaves), *games))
    assert (frames.shape, frames.dtype) == ((3, 240, 320, 3), np.uint8)
    assert len(PALETTE) <= 128
    for frame, game in zip(frames, games, strict=True):
        indices = np.asarray(render_indexed(game))
        assert indices.min() > 0, "a transparent pixel reached the screen"
        np.testing.assert_array_equal(frame, render(game))
        np.testing.assert_array_equal(frame, PALETTE[indices])


def test_small_pictures_under_vmap_show_the_same_scene():
    koopa = [{"kind": Kind.RED_KOOPA}]
    games = jax.tree.map(lambda *leaves: jnp.stack(leaves), scene(), scene(sprites=koopa))
    for encoding in (Pixels(), Pixels(shrink=8, gray=True)):
        empty, crowded = np.asarray(jax.jit(jax.vmap(encoding))(games))
        assert (crowded.shape, crowded.dtype) == encoding.spec[:2]
        found = encoding.shrink * np.array(bounds(differing(empty, crowded)))
        wanted = bounds(differing(screen(), screen(sprites=koopa)))
        np.testing.assert_allclose(found, wanted, atol=encoding.shrink)


def test_other_heights_stand_on_the_screens_bottom():
    cells = np.zeros((16, LENGTH + 4), np.uint8)
    cells[FLOOR + 1 :, :LENGTH] = Tile.GROUND
    tall = scene({"y": FEET + 16}, rows=16).replace(tiles=grids.pack(cells))
    np.testing.assert_array_equal(render(tall), screen())
