"""The palette, and tools for small pictures.

A picture is uint8[rows, columns] of palette indices, in which 0 is transparent.
"""

import numpy as np
from numpy.typing import NDArray

Picture = NDArray[np.uint8]

# fmt: off
_COLOURS = {
    "clear": 0x000000, "ink": 0x1E1A33, "white": 0xFFFFFF, "ice": 0xD5ECF7,
    "silver": 0xAEB9D6, "steel": 0x7782A8, "iron": 0x484E75,
    "cyan": 0x5CF2F0, "blue": 0x3C8BF0, "navy": 0x2B4FB8,
    "yellow": 0xFFE55C, "gold": 0xF7AE2B, "orange": 0xFF7A29, "red": 0xF03A47, "wine": 0xA31F45,
    "lime": 0x7BE042, "green": 0x2A9440, "cream": 0xFFE9C2, "tan": 0xD9AC7C,
    "pink": 0xFFB3F0, "magenta": 0xD95CE0, "purple": 0x8F3BB8,
    "copper shine": 0xFFC294, "copper": 0xDB7F4F, "copper shade": 0xA8523F, "rust": 0x6E3338,
    "wood": 0xB98456, "wood shade": 0x855539,
    "moss shine": 0xA3F5CB, "moss": 0x3CC9A7, "moss shade": 0x23898A,
    "soil shine": 0x7D5678, "soil": 0x5E4066, "soil shade": 0x483156,
    "hill shine": 0xBD94B0, "hill": 0xA87FA3, "hill shade": 0x866390,
    "frost shine": 0xD0D6FF, "frost": 0x939CEB, "frost shade": 0x6267B8,
    "rock shine": 0x5B6399, "rock": 0x464C80, "rock shade": 0x363A68,
    "sky 0": 0x6FB4E8, "sky 1": 0x82C1EC, "sky 2": 0x9ACEEE, "sky 3": 0xB5DAEE,
    "sky 4": 0xD3E3EA, "sky 5": 0xEFE6DE, "sky 6": 0xFFE2CC, "cloud": 0xF3F8FC,
    "far peak": 0xC6C6E8, "far snow": 0xE6E2F5, "near ridge": 0xA6B2DE, "near rim": 0xB7C4EB,
    "cave": 0x12142B, "far cave": 0x181C38, "near cave": 0x202648, "glow": 0x2C4A6E,
}
_LETTERS = {
    ".": "clear", "k": "ink", "w": "white", "i": "ice", "s": "silver", "S": "steel", "I": "iron",
    "c": "cyan", "b": "blue", "B": "navy", "y": "yellow", "Y": "gold", "o": "orange", "r": "red",
    "R": "wine", "g": "lime", "G": "green", "t": "cream", "T": "tan", "p": "pink", "m": "magenta",
    "M": "purple",
}
# fmt: on

INK = {name: index for index, name in enumerate(_COLOURS)}
PALETTE = np.array([list(rgb.to_bytes(3, "big")) for rgb in _COLOURS.values()], np.uint8)


def sketch(rows: str) -> Picture:
    """A picture from one word a row, and one letter a pixel."""
    return np.array([[INK[_LETTERS[letter]] for letter in row] for row in rows.split()], np.uint8)


def layers(*shapes: tuple[NDArray[np.bool_] | bool, str]) -> Picture:
    """Paint masks in their colours, later ones on top."""
    picture = np.zeros((), np.uint8)
    for mask, colour in shapes:
        picture = np.where(mask, np.uint8(INK[colour]), picture)
    return picture


def recoloured(picture: Picture, old: str, new: str) -> Picture:
    """Swap each colour lettered in `old` for the one at its place in `new`."""
    table = np.arange(len(PALETTE), dtype=np.uint8)
    table[sketch(old)] = sketch(new)
    return table[picture]


def outlined(picture: Picture) -> Picture:
    """The picture with a dark outline, which makes it a pixel larger on each side."""
    padded = np.pad(picture, 1)
    near = sum(np.roll(padded > 0, shift, axis) for shift in (-1, 1) for axis in (0, 1))
    return np.where((padded == 0) & (near > 0), np.uint8(INK["ink"]), padded)


def collage(shape: tuple[int, int], *parts: tuple[Picture, int, int]) -> Picture:
    """Paste pictures, each with its top row and left column, later ones on top."""
    sheet = np.zeros(shape, np.uint8)
    for part, top, left in parts:
        place = sheet[top : top + part.shape[0], left : left + part.shape[1]]
        np.copyto(place, part, where=part > 0)
    return sheet


def enlarged(picture: Picture, factor: int) -> Picture:
    return picture.repeat(factor, axis=0).repeat(factor, axis=1)


def shrunk(pictures: Picture, factor: int) -> Picture:
    """uint8[..., rows, columns] made smaller. A block takes its commonest colour."""
    if factor == 1:
        return pictures
    *batch, rows, columns = pictures.shape
    padded = np.pad(pictures, [*[(0, 0)] * len(batch), (0, -rows % factor), (0, -columns % factor)])
    blocks = padded.reshape(*batch, -1, factor, padded.shape[-1] // factor, factor)
    counts = (blocks[..., None] == np.arange(len(PALETTE))).sum(axis=(-4, -2), dtype=np.float32)
    counts[..., [INK["clear"], INK["ink"]]] *= 0.2  # or a small body would vanish, or turn black
    return counts.argmax(axis=-1).astype(np.uint8)
