"""The three games in which a walker looks for one goal cell."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxagents.envs.small.rules.basics import Cycle, below, cycle, look_up
from jaxagents.envs.small.rules.layout import DOWN, LEFT, RIGHT, UP, Layout

WORDS = 1


class MazeState(NamedTuple):
    cell: Array  # int32
    previous_cell: Array  # int32: where the last action was taken
    last: Cycle


class Maze:
    """Entering the cell marked `*` pays `prize`, and restarts in any other cell."""

    def __init__(
        self,
        rows: str,
        directions: Sequence[int] = (UP, RIGHT, DOWN, LEFT),
        prize: float = 1,
        move_reward: float = 0,
        wall_reward: float = 0,
        shows_walls: bool = False,
    ) -> None:
        self.layout, self.directions = Layout(rows), directions
        self.goal = int(self.layout.marked("*")[0])
        self.moves = self.layout.moves[:, directions]  # [cell, action]
        self.observations = self.layout.walls * shows_walls  # [cell]
        rewards = np.where(self.layout.blocked[:, directions], wall_reward, move_reward)
        self.rewards = np.where(self.moves == self.goal, prize, rewards).astype(np.float32)

    def start(self, words: Array) -> MazeState:
        cell = self._starting_cell(words[0])
        return MazeState(cell, cell, cycle(observation=look_up(self.observations, cell)))

    def play(self, state: MazeState, action: Array, words: Array) -> MazeState:
        cell = look_up(self.moves, state.cell, action)
        cell = jnp.where(cell == self.goal, self._starting_cell(words[0]), cell)
        reward = look_up(self.rewards, state.cell, action)
        return MazeState(cell, state.cell, cycle(action, look_up(self.observations, cell), reward))

    def _starting_cell(self, word: Array) -> Array:
        cell = below(len(self.moves) - 1, word)
        return cell + (cell >= self.goal)


CORRIDOR = Maze("..*.", directions=(LEFT, RIGHT))
GRID = Maze(".... .... .... ...*")
CHEESE = Maze("..... .#.#. .#*#.", prize=10, move_reward=-1, wall_reward=-10, shows_walls=True)
