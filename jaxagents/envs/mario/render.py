"""A game's screen as an RGB array.

Each pixel is a uint16, its depth above its palette index, so drawing is a maximum: all sprites go
in at once, in any order, behind or in front of the tiles.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxagents.core.checks import InputError
from jaxagents.envs.art.paint import INK, PALETTE, Picture, shrunk
from jaxagents.envs.mario import grids
from jaxagents.envs.mario.art import bodies, lettering, terrain
from jaxagents.envs.mario.art.bodies import CEL_SIZE, Look, Pose
from jaxagents.envs.mario.art.terrain import HEIGHT, WIDTH, Edge
from jaxagents.envs.mario.ids import TICKS_PER_SECOND, TILE_SIZE, Kind, Mode, Status, Tile, among
from jaxagents.envs.mario.level import Level, level_grids
from jaxagents.envs.mario.sprites import RISING_MOVES
from jaxagents.envs.mario.state import MARIO, PROGRESS, Game, Mario, Progress, Sprite
from jaxagents.envs.mario.table import new_sprite
from jaxagents.kernels.batching import materialize_value

__all__ = ["HEIGHT", "PALETTE", "WIDTH", "render", "render_indexed", "render_level"]

_MARGIN = 56  # around the screen; no picture that can leave it is larger
SHRINKS = (1, 2, 4, 8)
_COUNTER_LEFTS = np.array([8, 56, 272], np.int32)
_COUNTER_PLACES = 6
_COUNTER_TOP, _BANNER_TOP = 6, 56


class _Depth:
    BACKDROP, HILL, EXIT, EMERGING, TILE = range(5)
    HERO, OVERLAY = 254, 255
    FIRST_SPRITE, LAST_SPRITE = TILE + 1, HERO - 1


class _Frame(NamedTuple):
    """What is shown. Positions are in the game's pixels, of which `shrink` make one of ours."""

    height: int
    width: int
    shrink: int
    top: Array  # in the level
    left: Array

    def draw(
        self, canvas: Array, pictures: ArrayLike, top: ArrayLike, left: ArrayLike, depth: ArrayLike
    ) -> Array:
        """Draw shrunk uint8[..., rows, columns] pictures with their corners at positions [...]."""
        pixels = materialize_value(_at_depth(*materialize_value((pictures, depth))))
        corners = jnp.stack([jnp.broadcast_to(v, pixels.shape[:-2]) for v in (top, left)], axis=-1)
        return lax.scatter_max(
            canvas,
            (corners.reshape(-1, 2).astype(jnp.int32) + _MARGIN + self.shrink // 2) // self.shrink,
            pixels.reshape(-1, *pixels.shape[-2:]),
            lax.ScatterDimensionNumbers((1, 2), (), (0, 1)),
            mode="clip",  # which leaves a distant picture wholly in the margin
        )

    def art(self, pictures: Callable[[], Picture]) -> Array:
        return jnp.asarray(_shrunk(pictures, self.shrink))

    def finished(self, canvas: Array) -> Array:
        inside = slice(_MARGIN // self.shrink, -_MARGIN // self.shrink)
        return (canvas[inside, inside] & 255).astype(jnp.uint8)


@functools.cache
def _shrunk(pictures: Callable[[], Picture], shrink: int) -> Picture:
    return shrunk(pictures(), shrink)


@functools.partial(jax.jit, static_argnames="shrink")
def render(game: Game, shrink: int = 1) -> Array:
    """The screen of one game, uint8[240, 320, 3]. Every colour is a row of `PALETTE`.

    With a `shrink` of 2, 4 or 8 it is drawn that many times smaller, without scenery or counters.
    """
    return coloured(render_indexed(game, shrink))


@functools.partial(jax.jit, static_argnames="shrink")
def render_indexed(game: Game, shrink: int = 1) -> Array:
    """The screen as uint8[240, 320] indices into `PALETTE`, which is what a GIF stores."""
    if shrink not in SHRINKS:
        raise InputError(f"shrink must be one of {SHRINKS}, not {shrink}")
    mario, progress = game.mario, game.progress
    rightmost = jnp.maximum(TILE_SIZE * progress.length - WIDTH, 0)
    camera = jnp.clip(_pixel(mario.x) - WIDTH // 2, 0, rightmost)
    frame = _Frame(HEIGHT, WIDTH, shrink, TILE_SIZE * progress.rows - HEIGHT, camera)
    canvas = _scene(frame, game.tiles, progress, game.sprites, mario)
    return frame.finished(_draw_overlay(frame, canvas, progress) if shrink == 1 else canvas)


@jax.jit
def render_level(level: Level) -> Array:
    """A whole level with its enemies at home, uint8[16 * max_rows, 16 * max_length, 3]."""
    kinds = level_grids(level)[1].astype(jnp.int32)
    rows, columns = (TILE_SIZE * index for index in np.indices(kinds.shape, np.int32))
    piranha = kinds == Kind.PIRANHA  # shown out of its pipe
    x, y = columns + jnp.where(piranha, 15, 8), rows + jnp.where(piranha, 0, 15)
    enemies = jax.vmap(functools.partial(new_sprite, facing=-1))(*map(jnp.ravel, (kinds, x, y)))
    x, y = level.start[0], jnp.maximum(level.start[1], CEL_SIZE - 4)
    mario = MARIO.new(x=x, y=y, facing=1, mode=Mode.FIRE, on_ground=True)
    progress = PROGRESS.new(length=level.length, exit_column=level.exit_column, rows=level.rows)
    height, width = (TILE_SIZE * count for count in kinds.shape)
    frame = _Frame(height, width, 1, TILE_SIZE * level.rows - height, jnp.int32(0))
    return coloured(frame.finished(_scene(frame, level.tiles, progress, enemies, mario)))


def _scene(frame: _Frame, tiles: Array, progress: Progress, sprites: Sprite, mario: Mario) -> Array:
    theme = (grids.cell_of(tiles[0, 0], jnp.int32(0)) == Tile.GROUND).astype(jnp.int32)
    canvas = materialize_value(
        jnp.maximum(_backdrop(frame, theme), _tiles(frame, tiles, progress, theme))
    )
    canvas = _draw_exit(frame, jnp.pad(canvas, _MARGIN // frame.shrink), tiles, progress)
    return _draw_hero(frame, _draw_sprites(frame, canvas, sprites, progress), mario, progress)


def coloured(indices: Array, palette: np.ndarray = PALETTE) -> Array:
    return jnp.asarray(palette).at[indices].get(mode="promise_in_bounds")


def _pixel(coordinate: Array) -> Array:
    return jnp.floor(coordinate).astype(jnp.int32)


def _at_depth(pictures: ArrayLike, depth: ArrayLike) -> Array:
    """uint8[..., rows, columns] and depths [...] to uint16 pixels; transparent ones stay 0."""
    colours = jnp.asarray(pictures).astype(jnp.uint16)
    depths = jnp.asarray(depth, jnp.uint16)[..., None, None]
    return jnp.where(colours > 0, jnp.bitwise_or(*jnp.broadcast_arrays(depths << 8, colours)), 0)


def _backdrop(frame: _Frame, theme: Array) -> Array:
    height, width = frame.height // frame.shrink, frame.width // frame.shrink
    if frame.shrink > 1:  # scenery would only hide the few pixels that matter
        return _at_depth(np.full((height, width), INK["cave"], np.uint8), _Depth.BACKDROP)

    def repeated(layer: Picture, period: int, columns: int) -> Array:
        rows = np.maximum(np.arange(HEIGHT - height, HEIGHT), 0)
        return jnp.asarray(layer[:, rows][..., np.arange(columns) % period])

    (sky, *sceneries), period = terrain.backdrops(), terrain.SCENERY_PERIOD
    picture = materialize_value(repeated(sky, WIDTH, frame.width)[theme])
    for scenery, slowdown in zip(sceneries, (8, 3), strict=True):
        corner = (theme, jnp.int32(0), frame.left // slowdown % period)
        strip = repeated(scenery, period, period + frame.width)
        layer = materialize_value(
            lax.dynamic_slice(strip, materialize_value(corner), (1, height, width))[0]
        )
        picture = jnp.where(layer > 0, layer, picture)
    return _at_depth(picture, _Depth.BACKDROP)


def _cells(frame: _Frame, words: Array) -> Array:
    """uint8[the frame's rows, columns] of uint32[2, columns]."""
    rows = frame.top // TILE_SIZE + np.arange(frame.height // TILE_SIZE, dtype=np.int32)[:, None]
    return grids.cell_of(jnp.where(rows < 8, words[0], words[1]), rows).astype(jnp.uint8) * (
        rows >= 0
    )


def _tiles(frame: _Frame, tiles: Array, progress: Progress, theme: Array) -> Array:
    columns = frame.left // TILE_SIZE + np.arange(-1, frame.width // TILE_SIZE + 2, dtype=np.int32)
    cells = _cells(frame, tiles[:, jnp.clip(columns, 0, progress.length - 1)])
    tile = cells[:, 1:-1].astype(jnp.int32)
    variant = jnp.where(tile == Tile.COIN, progress.world_time // 3 % 4, _edges(cells))
    pictures, side = _tile_rows(frame.shrink), TILE_SIZE // frame.shrink
    number = materialize_value(
        jnp.ravel_multi_index((theme, tile, variant), pictures.shape[:3], mode="clip")
    )
    # Fetched a row of a tile at a time, in the screen's order, they need no transposing.
    rows = materialize_value(
        side * number[:, None] + np.arange(side, dtype=np.int32)[None, :, None]
    )
    strip = materialize_value(
        jnp.asarray(pictures.reshape(-1, side)).at[rows].get(mode="promise_in_bounds")
    )
    strip, first = strip.reshape(frame.height // frame.shrink, -1), frame.left % TILE_SIZE
    width = frame.width // frame.shrink
    return materialize_value(
        lax.dynamic_slice_in_dim(strip, materialize_value(first // frame.shrink), width, axis=1)
    )


@functools.cache
def _tile_rows(shrink: int) -> np.ndarray:
    """The pixels uint16[theme, tile, variant, rows, columns]."""
    pictures = _shrunk(terrain.tile_pictures, shrink).astype(np.uint16)
    behind = np.isin(np.arange(pictures.shape[1]), (Tile.HILL, Tile.PLATFORM))
    depths = np.where(behind, _Depth.HILL, _Depth.TILE).astype(np.uint16)[:, None, None, None]
    return (depths << 8 | pictures) * (pictures > 0)


def _edges(cells: Array) -> Array:
    """The `Edge` masks, int32[rows, columns - 2], of the inner columns of uint8[rows, columns]."""
    mass = jnp.where(cells == Tile.FILL, Tile.GROUND, cells)
    mass = jnp.where(cells == Tile.PLATFORM, Tile.HILL, mass)
    # Where hills overlap, the one with the lower top is in front and keeps its outline.
    rows = np.arange(len(cells), dtype=np.int32)[:, None]
    hilltop = lax.cummax(jnp.where(cells == Tile.PLATFORM, rows, 0), axis=0) * (mass == Tile.HILL)
    here, top = mass[:, 1:-1], hilltop[:, 1:-1]
    padded = jnp.pad(here, ((1, 1), (0, 0)), mode="edge")
    return (
        Edge.TOP * (padded[:-2] != here)
        + Edge.BOTTOM * (padded[2:] != here)
        + Edge.LEFT * ((mass[:, :-2] != here) | (hilltop[:, :-2] < top))
        + Edge.RIGHT * ((mass[:, 2:] != here) | (hilltop[:, 2:] < top))
    ).astype(jnp.int32)


def _draw_exit(frame: _Frame, canvas: Array, tiles: Array, progress: Progress) -> Array:
    column = _cells(frame, tiles[:, progress.exit_column, None])[::-1, 0]
    floor = frame.height - TILE_SIZE * jnp.argmin(among(column, (Tile.GROUND, Tile.FILL)))
    x = TILE_SIZE * progress.exit_column - frame.left
    line = frame.art(terrain.finish_line)[-frame.height // frame.shrink :]
    top, left = frame.height - len(line) * frame.shrink, x - terrain.finish_line().shape[1] // 2
    canvas = frame.draw(canvas, line, top, left, _Depth.EXIT)
    nose = floor - len(bodies.rocket()) + 1
    return frame.draw(canvas, frame.art(bodies.rocket), nose, x + TILE_SIZE, _Depth.EXIT)


def _draw_bodies(
    frame: _Frame, canvas: Array, cels: Array, body: Sprite | Mario, depth: ArrayLike
) -> Array:
    top, left = _pixel(body.y) + 1 - CEL_SIZE, _pixel(body.x) - CEL_SIZE // 2
    return frame.draw(canvas, cels, top - frame.top, left - frame.left, depth)


@functools.cache
def _turned_cels(shrink: int) -> Picture:
    """With two more axes in front: upside down, and facing left."""
    cels = _shrunk(bodies.sprite_cels, shrink)
    return np.array([[cels[..., ::down, ::left] for left in (1, -1)] for down in (1, -1)])


def _draw_sprites(frame: _Frame, canvas: Array, sprites: Sprite, progress: Progress) -> Array:
    look = jnp.where(sprites.winged, Look.WINGED, Look.PLAIN)
    look = jnp.where(sprites.flattened, Look.FLATTENED, look)
    resting = (sprites.kind == Kind.SHELL) & ((sprites.facing == 0) | sprites.carried)
    phase = jnp.where(resting | sprites.dying, 0, progress.world_time // 3 % 2)
    knocked_out = sprites.dying & ~sprites.flattened
    turns = (knocked_out.astype(jnp.int32), (sprites.facing < 0).astype(jnp.int32))
    cels = jnp.asarray(_turned_cels(frame.shrink))[
        materialize_value((*turns, sprites.kind, look, phase))
    ]
    # Turned over, a body hangs from the top of its cel: lower the cel to keep the body in place.
    sprites = sprites._replace(y=sprites.y + knocked_out * (CEL_SIZE - sprites.height))

    rising = among(sprites.kind, Kind.POWER_UPS) & (sprites.timer < RISING_MOVES)
    emerging = rising | (sprites.kind == Kind.PIRANHA) & ~sprites.dying
    in_order = np.minimum(_Depth.FIRST_SPRITE + np.arange(len(cels)), _Depth.LAST_SPRITE)
    depth = jnp.where(emerging, _Depth.EMERGING, in_order)
    return _draw_bodies(frame, canvas, cels, sprites, depth)


def _draw_hero(frame: _Frame, canvas: Array, mario: Mario, progress: Progress) -> Array:
    running = Pose.STRIDING + progress.world_time // 2 % 2
    pose = jnp.where(abs(mario.vx) > 0.5, running, Pose.STANDING)
    pose = jnp.where(mario.on_ground, pose, Pose.JUMPING)
    pose = jnp.where(mario.ducking, Pose.DUCKING, pose)
    pose = jnp.where(progress.status == Status.DEAD, Pose.BROKEN, pose)
    cel = frame.art(bodies.hero_cels)[mario.mode, pose]
    # Only his outline blinks, so no frame loses him; a bounce's one safe tick does not show.
    flashing = mario.invulnerable // 2 % 2 == 1
    cel = jnp.where(flashing & (cel == INK["ink"]), INK["red"], cel)
    cel = jnp.where(mario.facing < 0, cel[:, ::-1], cel)
    return _draw_bodies(frame, canvas, cel, mario, _Depth.HERO)


def _draw_overlay(frame: _Frame, canvas: Array, progress: Progress) -> Array:
    """The counters, and a finished game's banner."""
    seconds = progress.clock // TICKS_PER_SECOND
    counts = jnp.stack([progress.coins, progress.kills, seconds])[:, None]
    powers = 10 ** np.arange(_COUNTER_PLACES, dtype=np.int32)[None]
    lengths = jnp.maximum((counts >= powers).sum(axis=1, keepdims=True), 1)
    shown = np.arange(_COUNTER_PLACES)[None] < lengths
    digits = jnp.asarray(lettering.digits())[counts // powers % 10] * shown[..., None, None]
    places = lengths - 1 - np.arange(_COUNTER_PLACES)[None]
    icons = lettering.icons()
    lefts = _COUNTER_LEFTS[:, None] + icons.shape[-1] + 1 + places * (lettering.DIGIT_WIDTH - 1)
    canvas = frame.draw(canvas, icons, _COUNTER_TOP, _COUNTER_LEFTS, _Depth.OVERLAY)
    canvas = frame.draw(canvas, digits, _COUNTER_TOP, lefts, _Depth.OVERLAY)
    banner = jnp.asarray(lettering.banners())[progress.status]
    return frame.draw(canvas, banner, _BANNER_TOP, (WIDTH - banner.shape[1]) // 2, _Depth.OVERLAY)
