"""The counters' digits and icons, and the banners."""

import functools

import numpy as np

from jaxagents.envs.art.font import text
from jaxagents.envs.art.paint import INK, Picture, collage, enlarged, outlined, sketch
from jaxagents.envs.mario.ids import Status

DIGIT_WIDTH = 7
BANNER_SHAPE = (28, 124)

_ICONS = (
    "...y... ..ywY.. .yywYY. .yywYY. .yyYYo. ..yYo.. ...o...",
    "..mmm.. .pmmmm. mwmmmwm mmwmwmm mmmwmmm mmwmwmm MwMMMwM",
    "..www.. .wwkww. wwwkwww wwwkkkw wwwwwww .swwws. ..sss..",
)
_BANNERS = {
    Status.WON: ("FINISH!", "lime"),
    Status.DEAD: ("GAME OVER", "red"),
    Status.TIMEOUT: ("TIME UP", "gold"),
}


@functools.cache
def digits() -> Picture:
    """uint8[10, 9, DIGIT_WIDTH]."""
    return np.stack([outlined(text(digit, "white")) for digit in "0123456789"])


@functools.cache
def icons() -> Picture:
    """uint8[3, 9, 9]: coins, kills and time."""
    return np.stack([outlined(sketch(icon)) for icon in _ICONS])


@functools.cache
def banners() -> Picture:
    """uint8[statuses, *BANNER_SHAPE]; a running game's is transparent."""
    pictures = np.zeros((len(Status.NAMES), *BANNER_SHAPE), np.uint8)
    rows, columns = BANNER_SHAPE
    for status, (words, colour) in _BANNERS.items():
        panel = np.full((rows - 4, columns - 4), INK["ink"], np.uint8)
        panel = outlined(np.pad(panel, 1, constant_values=INK[colour]))
        title = enlarged(text(words, "white"), 2)
        top, left = (np.array(BANNER_SHAPE) - title.shape) // 2
        pictures[status] = collage(BANNER_SHAPE, (panel, 0, 0), (title, top, left))
    return pictures
