"""Tools for scenes. Art is made once in NumPy; traced code only chooses and pastes it."""

from collections.abc import Iterable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxagents.envs.art.font import text
from jaxagents.envs.art.paint import INK, PALETTE, Picture, collage, layers
from jaxagents.envs.small.rules.basics import NO_ACTION, Cycle

HEIGHT, WIDTH = 138, 160  # of a scene
MIDDLE = WIDTH // 2
DIRECTION_NAMES = ("UP", "RIGHT", "DOWN", "LEFT")
NOTHING = np.zeros((1, 1), np.uint8)

_ZOOM = 2
_BAR_HEIGHT, _LABEL_ROW, _VALUE_ROW = 22, 6, 16
_ACTION_COLUMN, _REWARD_COLUMN = 26, 136
_GLYPHS, _PLACES = "0123456789-+ ", 6


def plain(colour: str, shape: tuple[int, int] = (HEIGHT, WIDTH)) -> Picture:
    return np.full(shape, INK[colour], np.uint8)


def centred_grid(height: int, width: int) -> tuple[NDArray[np.floating], NDArray[np.floating]]:
    """Each pixel's row and column, counted from the middle."""
    rows, columns = np.indices((height, width))
    return rows - (height - 1) / 2, columns - (width - 1) / 2


def panel(height: int, width: int, colour: str, rim: str | None = None) -> Picture:
    """A rectangle with rounded corners."""
    y, x = centred_grid(height, width)
    corner = np.hypot(np.maximum(abs(y) - height / 2 + 4, 0), np.maximum(abs(x) - width / 2 + 4, 0))
    return layers((corner < 4, rim or colour), (corner < 3, colour))


def arranged(ground: Picture, *parts: tuple[Picture, int, int]) -> Picture:
    """A copy of `ground` with pictures pasted on, each with the row and column of its middle."""
    cornered = [(p, row - len(p) // 2, column - p.shape[1] // 2) for p, row, column in parts]
    return collage((len(ground), ground.shape[1]), (ground, 0, 0), *cornered)


def on(ground: Picture, picture: Picture) -> Picture:
    return arranged(ground, (picture, len(ground) // 2, ground.shape[1] // 2))


def stacked(pictures: Iterable[Picture]) -> Picture:
    """uint8[pictures, rows, columns], each in the middle of the same size."""
    pictures = list(pictures)
    ground = np.zeros(tuple(np.max([picture.shape for picture in pictures], axis=0)), np.uint8)
    return np.stack([on(ground, picture) for picture in pictures])


def draw(
    canvas: ArrayLike,
    picture: ArrayLike,
    row: ArrayLike,
    column: ArrayLike,
    *,
    when: ArrayLike = True,
) -> Array:
    """Paste a picture with its middle at a place that leaves all of it on the canvas."""
    canvas, picture = jnp.asarray(canvas), jnp.asarray(picture)
    corner = jnp.int32(row) - len(picture) // 2, jnp.int32(column) - picture.shape[1] // 2
    under = lax.dynamic_slice(canvas, corner, picture.shape)
    return lax.dynamic_update_slice(canvas, jnp.where((picture > 0) & when, picture, under), corner)


def one_of(pictures: Iterable[Picture], index: ArrayLike) -> Array:
    return jnp.asarray(stacked(pictures))[jnp.int32(index)]


def tiled(tiles: Array) -> Array:
    """uint8[down, across, rows, columns] as one picture."""
    return tiles.transpose(0, 2, 1, 3).reshape(len(tiles) * tiles.shape[2], -1)


def caption(*choices: tuple[ArrayLike, str, str]) -> Array:
    """The words, in their colour, of the first choice whose condition holds; else nothing."""
    conditions = jnp.array([condition for condition, _, _ in choices] + [True])
    pictures = [text(words, colour) for _, words, colour in choices] + [NOTHING]
    return one_of(pictures, conditions.argmax())


def played(last: Cycle) -> Array:
    return last.action != NO_ACTION


def finished(scene: Array, last: Cycle, action_names: Sequence[str]) -> Array:
    """A scene above the last action, observation and reward, enlarged and in RGB."""
    labels = (("ACTION", _ACTION_COLUMN), ("OBSERVED", MIDDLE), ("REWARD", _REWARD_COLUMN))
    blank = arranged(
        plain("cave", (_BAR_HEIGHT, WIDTH)),
        *((text(label, "steel"), _LABEL_ROW, column) for label, column in labels),
    )
    action = one_of((text(name, "white") for name in action_names), last.action)
    colour = jnp.where(last.reward < 0, INK["red"], INK["lime"])
    colour = jnp.where(last.reward == 0, INK["white"], colour)
    reward = _number(last.reward.astype(jnp.int32), colour, signed=True)
    bar = draw(blank, action, _VALUE_ROW, _ACTION_COLUMN, when=played(last))
    bar = draw(bar, _number(last.observation, INK["white"], signed=False), _VALUE_ROW, MIDDLE)
    bar = draw(bar, reward, _VALUE_ROW, _REWARD_COLUMN, when=played(last))
    pixels = jnp.asarray(PALETTE)[jnp.vstack([scene, bar])]
    return pixels.repeat(_ZOOM, axis=0).repeat(_ZOOM, axis=1)


def _number(value: Array, colour: ArrayLike, signed: bool) -> Array:
    """A whole number of up to _PLACES glyphs, in the middle of its picture."""
    places = np.arange(_PLACES, dtype=np.int32)[::-1]
    digits = jnp.maximum((abs(value) >= 10**places).sum(), 1)
    length = digits + (signed & (value != 0))
    sign = jnp.where(value < 0, _GLYPHS.index("-"), _GLYPHS.index("+"))
    glyphs = jnp.where(places < digits, abs(value) // 10**places % 10, sign)
    glyphs = jnp.where(places < length, glyphs, _GLYPHS.index(" "))
    font = np.pad(stacked(text(glyph, "white") for glyph in _GLYPHS), ((0, 0), (0, 0), (1, 0)))
    line = tiled(jnp.asarray(font)[glyphs[None]])
    line = jnp.roll(line, (length - _PLACES) * font.shape[2] // 2, axis=1)
    return (line > 0) * jnp.uint8(colour)
