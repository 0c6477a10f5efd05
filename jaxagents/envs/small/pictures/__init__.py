"""Each game's `render(state) -> uint8[320, 320, 3]`: a scene above the last cycle's figures."""

from jaxagents.envs.small.pictures import coin, kuhn, mazes, pacman, rps, tictactoe, tiger

__all__ = ["coin", "kuhn", "mazes", "pacman", "rps", "tictactoe", "tiger"]
