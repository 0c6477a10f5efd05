"""A maze's geometry, as NumPy tables."""

import numpy as np
from numpy.typing import NDArray

UP, RIGHT, DOWN, LEFT = range(4)
STEPS = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])  # [direction, (row, column)]
DIRECTION_BITS = 8 >> np.arange(4, dtype=np.int32)  # up is the highest in an observation


class Layout:
    """A maze from one word a row, with `#` for a wall. Open cells are numbered by rows.

    Outside is wall, except that moves wrap round in the row `tunnel`.
    """

    def __init__(self, rows: str, tunnel: int | None = None) -> None:
        self.letters = np.array([list(row) for row in rows.split()])  # [rows, columns]
        self.open = self.letters != "#"
        self.places = np.argwhere(self.open).astype(np.int32)  # [cell, (row, column)]
        self.cells = np.arange(len(self.places), dtype=np.int32)

        numbers = np.full(np.add(self.open.shape, 1), -1, np.int32)  # index -1 is outside, too
        numbers[*self.places.T] = self.cells
        row, column = np.moveaxis(self.places[:, None] + STEPS, -1, 0)
        ahead = numbers[row, np.where(row == tunnel, column % self.open.shape[1], column)]
        self.blocked = ahead < 0  # [cell, direction]
        self.moves = np.where(self.blocked, self.cells[:, None], ahead)  # [cell, direction]
        self.walls = self.blocked @ DIRECTION_BITS  # [cell]

    def marked(self, letter: str) -> NDArray[np.int32]:
        return self.cells[self.letters[self.open] == letter]

    def distances(self) -> NDArray[np.int32]:
        """[cell, cell]: Manhattan, through walls and not through the tunnel."""
        return np.abs(self.places[:, None] - self.places).sum(axis=-1, dtype=np.int32)

    def lines_of_sight(self) -> NDArray[np.bool_]:
        """[cell, direction, cell seen]: from the next cell to the first wall or edge."""
        seen = np.zeros((len(self.cells), len(STEPS), len(self.cells)), bool)
        moves_on = (self.places[self.moves] == self.places[:, None] + STEPS).all(axis=-1)
        for cell, direction in np.argwhere(moves_on):
            end = cell
            while moves_on[end, direction]:
                end = self.moves[end, direction]
                seen[cell, direction, end] = True
        return seen
