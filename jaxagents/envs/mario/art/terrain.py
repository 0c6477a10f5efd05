"""Tiles and backdrops. A leading axis of 2 is the theme: the open air, then the cave."""

import functools

import numpy as np
from numpy.typing import NDArray

from jaxagents.envs.art.paint import Picture, collage, layers, outlined, sketch
from jaxagents.envs.mario.ids import ROWS, TILE_SIZE, Tile

HEIGHT, WIDTH = ROWS * TILE_SIZE, 320
SCENERY_PERIOD = 480  # pixels after which a backdrop layer repeats


class Edge:
    """The sides on which a tile does not join its neighbour."""

    TOP, BOTTOM, LEFT, RIGHT = 1, 2, 4, 8


_Y, _X = np.mgrid[:TILE_SIZE, :TILE_SIZE]
_LAST = TILE_SIZE - 1
_FROM_RIM = np.minimum(np.minimum(_X, _LAST - _X), np.minimum(_Y, _LAST - _Y))
_CORNER_DISTANCE = np.minimum(_X, _LAST - _X) + np.minimum(_Y, _LAST - _Y)
_MOSS_DEPTH = np.array([5, 6, 6, 6, 5, 4, 4, 5, 6, 7, 7, 6, 5, 4, 4, 4])
_MUZZLE = """
    ....ssssss.... ..sswwssssss.. IISSSSSSSSSSII kISSSkkkkSSSIk kISSkrrrrkSSIk kISSkrwrrkSSIk
    kISSkrrrrkSSIk kISSkRRRRkSSIk kISSSkkkkSSSIk IISSSSSSSSSSII ..IIIIIIIIII.. ..yykkyykkyy..
    ..ykkyykkyyk.. ..IIIIIIIIII..
"""


@functools.cache
def tile_pictures() -> Picture:
    """uint8[2, tile ids, 16, TILE_SIZE, TILE_SIZE], by `Edge` mask; a coin's are its frames."""
    pictures = np.zeros((2, 16, 16, TILE_SIZE, TILE_SIZE), np.uint8)
    # What a block holds stays hidden, as it does from an agent.
    pictures[:, [Tile.BRICK, Tile.BRICK_COIN, Tile.BRICK_POWER]] = _crate()
    pictures[:, [Tile.QUESTION_COIN, Tile.QUESTION_POWER]] = _pod("blue", "navy", "cyan", "white")
    pictures[:, Tile.USED] = _pod("steel", "iron", "iron", "ink")
    pictures[:, Tile.STAIR] = _step()
    pictures[:, Tile.MUZZLE] = outlined(sketch(_MUZZLE))
    pictures[:, Tile.CANNON_BASE] = _truss()
    for edges in range(16):
        pictures[0, [Tile.GROUND, Tile.FILL], edges] = _ground(edges, "soil", "moss")
        pictures[1, [Tile.GROUND, Tile.FILL], edges] = _ground(edges, "rock", "frost")
        pictures[:, Tile.PIPE, edges] = _duct(edges)
        pictures[:, Tile.HILL, edges] = _hill(edges, capped=False)
        pictures[:, Tile.PLATFORM, edges] = _hill(edges, capped=True)
        pictures[:, Tile.COIN, edges] = _crystal(frame=edges)
    return pictures


@functools.cache
def backdrops() -> tuple[Picture, Picture, Picture]:
    """The still sky, uint8[2, HEIGHT, WIDTH], then the far and the near scenery.

    The scenery is uint8[2, HEIGHT, SCENERY_PERIOD + WIDTH], so that any view of it is one slice.
    """
    y, x = np.mgrid[:HEIGHT, :SCENERY_PERIOD]

    def peaks(*tips: tuple[int, int], slope: float) -> NDArray[np.float64]:
        """The outline's row in each column, given each tip's column and row."""
        half = SCENERY_PERIOD // 2
        away = [(abs((x[0] - column + half) % SCENERY_PERIOD - half), row) for column, row in tips]
        return np.min([row + slope * distance for distance, row in away], axis=0)

    def wave(repeats: int, phase: float) -> NDArray[np.float64]:
        return np.sin(2 * np.pi * repeats * x[0] / SCENERY_PERIOD + phase)

    def cloud(column: int, row: int, width: int) -> NDArray[np.bool_]:
        base = np.hypot(np.maximum(abs(x - column) - width, 0), y - row) < 4.5
        return base | (np.hypot(np.maximum(abs(x - column + 4) - width // 2, 0), y - row + 5) < 5.5)

    mountains = y > peaks((40, 112), (112, 134), (210, 100), (290, 138), (390, 120), slope=1)
    ridge = 178 + 10 * wave(3, 0) + 6 * wave(5, 1)
    far_air = layers(
        (cloud(60, 62, 18) | cloud(190, 40, 12) | cloud(310, 84, 22) | cloud(420, 50, 14), "cloud"),
        (mountains, "far peak"),
        (mountains & (y < 126 + abs(x % 16 - 8)), "far snow"),
    )
    near_air = layers((y > ridge, "near rim"), (y > ridge + 3, "near ridge"))

    pillars = abs((x + 40) % 160 - 80) < 12 + ((y - 115) / 17) ** 2
    floor = peaks((30, 150), (62, 176), (170, 164), (270, 140), (300, 172), (400, 160), slope=3)
    roof = HEIGHT - peaks((90, 140), (118, 166), (220, 156), (345, 134), (440, 160), slope=4)
    glints = (abs(x % 96 - 40) * 2 + abs(y - 100 - x // 96 * 37 % 60) < 5) & ~pillars
    far_cave = layers((pillars, "far cave"), (glints, "glow"))
    rocks = (y > np.minimum(floor, ridge + 18)) | (y < np.maximum(roof, ridge - 140))
    near_cave = layers((rocks, "near cave"))

    def looped(air: Picture, cave: Picture) -> Picture:
        return np.pad(np.stack([air, cave]), ((0, 0), (0, 0), (0, WIDTH)), mode="wrap")

    sky = _sky()
    skies = np.stack([sky, layers((sky > 0, "cave"))])
    return skies, looped(far_air, far_cave), looped(near_air, near_cave)


@functools.cache
def finish_line() -> Picture:
    """uint8[HEIGHT, 8]."""
    y, x = np.mgrid[:HEIGHT, :8] // 4
    return layers((True, "white"), ((x + y) % 2 == 0, "iron"))


def _sky() -> Picture:
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    bands = [(y >= top, f"sky {i}") for i, top in enumerate((0, 34, 64, 90, 112, 131, 148))]
    down, across = y - 56, x - 250
    tilted = down + across / 4
    ring = abs(np.hypot(across / 34, tilted / 7) - 0.9) < 0.12
    planet = np.hypot(across, down) < 18.5
    return layers(
        *bands,
        (planet, "sky 3"),
        (planet & (np.hypot(across + 5, down + 4) < 18), "sky 5"),
        (ring & (tilted > 0) & planet, "far peak"),
        (ring & ~planet, "sky 4"),
    )


def _inset(edges: int) -> list[NDArray[np.int_]]:
    """Each pixel's distance from the top, bottom, left and right; large where there is no edge."""
    sides = {Edge.TOP: _Y, Edge.BOTTOM: _LAST - _Y, Edge.LEFT: _X, Edge.RIGHT: _LAST - _X}
    return [distance + (0 if edges & side else 99) for side, distance in sides.items()]


def _ground(edges: int, earth: str, cover: str) -> Picture:
    top, bottom, left, right = _inset(edges)
    upright, sideways = np.minimum(top, bottom), np.minimum(left, right)
    inside = np.minimum(np.minimum(upright, sideways), upright + sideways - 2)
    return layers(
        (True, earth),
        ((abs(_X - 4) < 2) & (_Y == 12), f"{earth} shine"),
        ((abs(_X - 11.5) < 2) & (abs(_Y - 4.5) < 1), f"{earth} shade"),
        (left < 3, f"{earth} shine"),
        ((right < 3) | (bottom < 3) | (top < _MOSS_DEPTH + 3), f"{earth} shade"),
        (top <= _MOSS_DEPTH, f"{cover} shade"),
        (top < _MOSS_DEPTH, cover),
        (top == 1, f"{cover} shine"),
        (inside == 0, "ink"),
        (inside < 0, "clear"),
    )


def _hill(edges: int, capped: bool) -> Picture:
    _, _, left, right = _inset(edges)
    top = _Y + (0 if capped else 99)
    strata = (_Y == 11) & (abs(_X - 5) < 4) | (_Y == 3) & (abs(_X - 12) < 2)
    return layers(
        (True, "hill"),
        (strata | (left < 3), "hill shine"),
        ((right < 3) | (top < 7), "hill shade"),
        (top < 5, "moss shade"),
        (top < 4, "moss"),
        (top == 1, "moss shine"),
        ((top == 0) | (left == 0) | (right == 0), "soil"),
    )


def _duct(edges: int) -> Picture:
    top, _, left, right = _inset(edges)
    lip = top < 6
    inside = np.minimum(left, right) - np.where(lip, 0, 1)
    seam = ~lip & (_Y == 13)
    return layers(
        (True, "copper"),
        ((abs(left - 6) < 2) | (left == 10), "copper shine"),
        ((right < 8) | (top == 6), "copper shade"),
        ((right < 4) | seam, "rust"),
        ((_Y == 10) & (_X % 5 == 3), "rust"),
        (lip, "silver"),
        (lip & (right < 5), "steel"),
        (top == 1, "ice"),
        ((abs(top - 2.5) < 1) & (_X % 4 == 2), "iron"),
        ((inside == 0) | (top == 0) | (top == 5), "ink"),
        (inside < 0, "clear"),
    )


def _crate() -> Picture:
    return layers(
        (True, "wood shade"),
        ((abs(_X - _Y) < 2) | (abs(_X + _Y - _LAST) < 2), "wood"),
        (_FROM_RIM < 3, "tan"),
        ((_FROM_RIM == 1) & (_X + _Y > _LAST), "wood"),
        (_Y == 1, "cream"),
        (_FROM_RIM == 0, "rust"),
    )


def _pod(case: str, shade: str, lamp: str, core: str) -> Picture:
    from_middle = abs(_X - 7.5) + abs(_Y - 7.5)
    return layers(
        (True, case),
        ((from_middle < 7) | (_FROM_RIM == 1) & (_X + _Y > _LAST), shade),
        (from_middle < 5.5, lamp),
        (from_middle < 2.5, core),
        ((_CORNER_DISTANCE == 4) & (_FROM_RIM == 2), "ice"),
        ((_FROM_RIM == 0) | (_CORNER_DISTANCE == 2), "ink"),
        (_CORNER_DISTANCE < 2, "clear"),
    )


def _step() -> Picture:
    return layers(
        (True, "ice"),
        (_X + _Y > _LAST, "steel"),
        (_FROM_RIM > 2, "silver"),
        (_FROM_RIM == 0, "iron"),
    )


def _truss() -> Picture:
    from_middle = abs(_X - 7.5)
    return layers(
        ((from_middle < 6) & (abs(from_middle - abs(_Y % 8 - 3.5) * 1.2) < 1.1), "iron"),
        (abs(from_middle - 5.5) < 2, "ink"),
        (abs(from_middle - 5.5) < 1, "silver"),
    )


def _crystal(frame: int) -> Picture:
    y, x = np.mgrid[-6:6, -4:4] + 0.5
    gem = abs(x) < np.minimum(6.5 - abs(y), 4)
    ridge = (-1.5, -0.5, 0.5, 1.5)[frame % 4]
    picture = layers(
        (gem, "gold"),
        (gem & (x < ridge), "yellow"),
        (gem & (x > ridge) & (y > 2), "orange"),
        (gem & (x == ridge) & (y < 1), "white"),
    )
    return collage((TILE_SIZE, TILE_SIZE), (outlined(picture), 1, 3))
