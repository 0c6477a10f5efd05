"""Ten small, endless, partly observable games, mostly from Veness et al. (JAIR 40, 2011)."""

from jaxagents.envs.small.games import (
    BiasedRps,
    CheeseMaze,
    CoinFlip,
    ExtendedTiger,
    Grid4x4,
    KuhnPoker,
    Maze1d,
    Pacman,
    SmallGame,
    TicTacToe,
    Tiger,
)

__all__ = [
    "BiasedRps",
    "CheeseMaze",
    "CoinFlip",
    "ExtendedTiger",
    "Grid4x4",
    "KuhnPoker",
    "Maze1d",
    "Pacman",
    "SmallGame",
    "TicTacToe",
    "Tiger",
]
