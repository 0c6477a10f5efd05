"""The small games as `Env`s. docs/small-games.md describes them."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxagents.core.env import Env, Spec, TimeStep
from jaxagents.core.registry import register
from jaxagents.core.settings import setting
from jaxagents.envs.small import pictures
from jaxagents.envs.small.rules import coin, kuhn, mazes, pacman, rps, tictactoe, tiger


class SmallGame(Env):
    """An endless game whose observation is one integer. Its state has a `Cycle` named `last`."""

    # Where `evaluate` and evolution cut the endless game. The game itself ignores it.
    episode_steps: int = setting(5000, low=1, high=2**20)

    highest_observation: ClassVar[int]
    random_words: ClassVar[int]  # drawn once a step, since a draw costs more than most rules
    frames_per_second: ClassVar[float] = 1.5

    @property
    def observation_spec(self) -> Spec:
        return Spec((), jnp.int32, 0, self.highest_observation)

    @jax.jit
    def reset(self, key: Array) -> tuple[Any, TimeStep]:
        return _with_time_step(self._start(self._draw(key)))

    @jax.jit
    def step(self, state: Any, action: Array, key: Array) -> tuple[Any, TimeStep]:
        return _with_time_step(self._play(state, jnp.int32(action), self._draw(key)))

    @jax.jit
    def render(self, state: Any) -> Array:
        return self._picture(state)

    def _draw(self, key: Array) -> Array:
        return jax.random.bits(key, (self.random_words,), jnp.uint32)

    def _start(self, words: Array) -> Any:
        raise NotImplementedError

    def _play(self, state: Any, action: Array, words: Array) -> Any:
        raise NotImplementedError

    def _picture(self, state: Any) -> Array:
        raise NotImplementedError


def _with_time_step(state: Any) -> tuple[Any, TimeStep]:
    never = jnp.bool_(False)
    return state, TimeStep(state.last.observation, state.last.reward, never, never, {})


@register("env", "coin-flip")
class CoinFlip(SmallGame):
    """Guess a coin that shows 1 with probability `bias`."""

    bias: float = setting(0.7, low=0, high=1)

    num_actions = 2
    reward_range = (0.0, 1.0)
    highest_observation = 1
    random_words = coin.WORDS

    _start = staticmethod(coin.start)
    _picture = staticmethod(pictures.coin.render)

    def _play(self, state: coin.CoinState, action: Array, words: Array) -> coin.CoinState:
        return coin.play(state, action, words, self.bias)


class MazeGame(SmallGame):
    maze: ClassVar[mazes.Maze]
    random_words = mazes.WORDS
    frames_per_second = 3

    @property
    def num_actions(self) -> int:
        return len(self.maze.directions)

    @property
    def reward_range(self) -> tuple[float, float]:
        return float(self.maze.rewards.min()), float(self.maze.rewards.max())

    def _start(self, words: Array) -> mazes.MazeState:
        return self.maze.start(words)

    def _play(self, state: mazes.MazeState, action: Array, words: Array) -> mazes.MazeState:
        return self.maze.play(state, action, words)

    def _picture(self, state: mazes.MazeState) -> Array:
        return pictures.mazes.render(self.maze, state)


@register("env", "maze-1d")
class Maze1d(MazeGame):
    """Find the third of four cells in a row, blind."""

    maze = mazes.CORRIDOR
    highest_observation = 0


@register("env", "cheese-maze")
class CheeseMaze(MazeGame):
    """Find the cheese, seeing only the walls of the present cell."""

    maze = mazes.CHEESE
    highest_observation = int(mazes.CHEESE.observations.max())


@register("env", "grid-4x4")
class Grid4x4(MazeGame):
    """Find the bottom right corner, blind."""

    maze = mazes.GRID
    highest_observation = 0


@register("env", "tiger")
class Tiger(SmallGame):
    """Open the door without the tiger. Listening names its door with probability `accuracy`."""

    accuracy: float = setting(0.85, low=0, high=1)

    num_actions = 3
    reward_range = (float(tiger.TIGER_REWARD), float(tiger.GOLD_REWARD))
    highest_observation = 2
    random_words = tiger.WORDS

    _picture = staticmethod(pictures.tiger.render)

    def _start(self, words: Array) -> tiger.TigerState:
        return tiger.start(words, standing=True)

    def _play(self, state: tiger.TigerState, action: Array, words: Array) -> tiger.TigerState:
        return tiger.play(state, action, words, self.accuracy)


@register("env", "extended-tiger")
class ExtendedTiger(Tiger):
    """Tiger, in which the agent must listen seated and stand up to open a door."""

    num_actions = 4
    reward_range = (float(tiger.TIGER_REWARD), float(tiger.EXTENDED_GOLD_REWARD))

    def _start(self, words: Array) -> tiger.TigerState:
        return tiger.start(words, standing=False)

    def _play(self, state: tiger.TigerState, action: Array, words: Array) -> tiger.TigerState:
        return tiger.play_extended(state, action, words, self.accuracy)


@register("env", "tictactoe")
class TicTacToe(SmallGame):
    """Move first against a random opponent."""

    num_actions = 9
    reward_range = (float(tictactoe.ILLEGAL), float(tictactoe.WIN))
    highest_observation = tictactoe.HIGHEST_OBSERVATION
    random_words = tictactoe.WORDS

    _start = staticmethod(tictactoe.start)
    _play = staticmethod(tictactoe.play)
    _picture = staticmethod(pictures.tictactoe.render)


@register("env", "biased-rps")
class BiasedRps(SmallGame):
    """Rock-paper-scissors against an opponent who repeats a winning rock."""

    num_actions = 3
    reward_range = (-1.0, 1.0)
    highest_observation = rps.SCISSORS
    random_words = rps.WORDS

    _start = staticmethod(rps.start)
    _play = staticmethod(rps.play)
    _picture = staticmethod(pictures.rps.render)


@register("env", "kuhn-poker")
class KuhnPoker(SmallGame):
    """Three-card poker as the second player, against a Nash strategy."""

    num_actions = 2
    reward_range = (-2.0, 2.0)
    highest_observation = kuhn.HIGHEST_OBSERVATION
    random_words = kuhn.WORDS
    frames_per_second = 0.75

    _start = staticmethod(kuhn.start)
    _play = staticmethod(kuhn.play)
    _picture = staticmethod(pictures.kuhn.render)


@register("env", "pacman")
class Pacman(SmallGame):
    """Pacman, who senses only walls, what is in his lines of sight, and food nearby."""

    num_actions = 4
    reward_range = (
        float(pacman.WALL_REWARD + pacman.CAUGHT_REWARD),
        float(pacman.MOVE_REWARD + pacman.FOOD_REWARD + pacman.CLEARED_REWARD),
    )
    highest_observation = pacman.HIGHEST_OBSERVATION
    random_words = pacman.WORDS
    frames_per_second = 6

    _start = staticmethod(pacman.start)
    _play = staticmethod(pacman.play)
    _picture = staticmethod(pictures.pacman.render)
