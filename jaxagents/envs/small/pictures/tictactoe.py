"""The board after the last cycle, with the square played and any line lit."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxagents.envs.art.paint import layers
from jaxagents.envs.small.pictures import canvas
from jaxagents.envs.small.rules.tictactoe import DRAW, ILLEGAL, LINES, LOSS, WIN, TicTacToeState

_SQUARE = 38
_SQUARES = np.arange(9, dtype=np.int32).reshape(3, 3)


def render(state: TicTacToeState) -> Array:
    last = state.last
    y, x = canvas.centred_grid(24, 24)
    cross = layers(((abs(abs(y) - abs(x)) < 3) & (abs(y) + abs(x) < 22), "cyan"))
    nought = layers((abs(np.hypot(y, x) - 10) < 2.1, "gold"))
    squares = [
        np.pad(canvas.on(canvas.panel(_SQUARE - 2, _SQUARE - 2, *colours), mark), 1)
        for colours in (("rock",), ("rock shine", "ice"), ("green", "lime"), ("wine", "red"))
        for mark in (canvas.NOTHING, cross, nought)
    ]
    chosen = last.action == _SQUARES
    bad = _in_line(state.noughts) | chosen & (last.reward == ILLEGAL)
    light = jnp.where(bad, 3, jnp.where(_in_line(state.crosses), 2, chosen))
    marks = _members(state.crosses) + 2 * _members(state.noughts)
    board = canvas.tiled(canvas.one_of(squares, 3 * light + marks))

    verdict = canvas.caption(
        (last.reward == WIN, "WON!", "lime"),
        (last.reward == DRAW, "DRAW", "white"),
        (last.reward == LOSS, "LOST", "red"),
        (last.reward == ILLEGAL, "THAT SQUARE IS TAKEN", "red"),
    )
    scene = canvas.draw(canvas.plain("rock shade"), board, 76, canvas.MIDDLE)
    scene = canvas.draw(scene, verdict, 10, canvas.MIDDLE)
    return canvas.finished(scene, last, [str(square) for square in _SQUARES.flat])


def _members(mask: Array) -> Array:
    """int32[3, 3] of 0 and 1."""
    return mask >> _SQUARES & 1


def _in_line(mask: Array) -> Array:
    """bool[3, 3]."""
    return _members(jnp.bitwise_or.reduce(LINES * (mask & LINES == LINES))) > 0
