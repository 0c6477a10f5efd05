"""A pixel font of capitals, digits and a few signs."""

import numpy as np

from jaxagents.envs.art.paint import INK, Picture

# fmt: off
_FONT = {  # seven rows a letter, each row's pixels as the bits of a byte
    "0": "0e1b1b1b1b1b0e", "1": "0c1c0c0c0c0c1e", "2": "1e03030e18181f", "3": "1e03030e03031e",
    "4": "1b1b1b1f030303", "5": "1f18181e03031e", "6": "0e18181e1b1b0e", "7": "1f030306060c0c",
    "8": "0e1b1b0e1b1b0e", "9": "0e1b1b0f03030e", "A": "0e1b1b1f1b1b1b", "B": "1e1b1b1e1b1b1e",
    "C": "0f18181818180f", "D": "1e1b1b1b1b1b1e", "E": "1f18181e18181f", "F": "1f18181e181818",
    "G": "0f18181b1b1b0f", "H": "1b1b1b1f1b1b1b", "I": "0f06060606060f", "J": "070303031b1b0e",
    "K": "33363c383c3633", "L": "1818181818181f", "M": "63777f6b636363", "N": "333b3f37333333",
    "O": "0e1b1b1b1b1b0e", "P": "1e1b1b1e181818", "Q": "1e33333337361b", "R": "1e1b1b1e1b1b1b",
    "S": "0f18180e03031e", "T": "3f0c0c0c0c0c0c", "U": "1b1b1b1b1b1b0e", "V": "1b1b1b1b1b0e04",
    "W": "6363636b7f7763", "X": "1b1b0e040e1b1b", "Y": "3333331e0c0c0c", "Z": "1f03060c18181f",
    "!": "03030303030003", "?": "1e0303060c000c", "+": "0004041f040400", "-": "0000000f000000",
    " ": "00000000000000",
}
# fmt: on


def text(words: str, colour: str) -> Picture:
    """uint8[7, columns], with a column between letters."""
    letters = []
    for letter in words:
        rows = np.frombuffer(bytes.fromhex(_FONT[letter]), np.uint8)[:, None]
        width = max(int(rows.max()).bit_length(), 2)
        letters.append(np.unpackbits(rows, axis=1)[:, -width - 1 :])
    return np.hstack(letters)[:, 1:] * np.uint8(INK[colour])
