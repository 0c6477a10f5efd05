"""A mouse and its cheese. An arrow marks the last move: red into a wall, green to the cheese."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxagents.envs.art.paint import Picture, enlarged, outlined, recoloured, sketch
from jaxagents.envs.small.pictures import canvas
from jaxagents.envs.small.rules.layout import STEPS
from jaxagents.envs.small.rules.mazes import Maze, MazeState

_TILE = 28
_MOUSE = """
    .....p.....  ....sss....  ...sksks...  ppp.sss.ppp  pmpssssspmp  pppSsssSppp  ...sssss...
    ...sssss...  ...SsssS...  ....SpS....  .....ppp...
"""
_CHEESE = """
    ......yy..  ....yyyyy.  ..yyyyyyyy  yyyyyyyyyy  YYYYYYYoYY  YooYYYYYYY  YooYYoYYYo
    YYYYYYYYYY
"""
_ARROW = "....w.... ...www... ..wwwww.. .wwwwwww. wwwwwwwww ...www... ...www... ...www... ...www..."


def render(maze: Maze, state: MazeState) -> Array:
    last, played = state.last, canvas.played(state.last)
    corner = (
        np.array([canvas.HEIGHT, canvas.WIDTH]) - _TILE * np.array(maze.layout.open.shape)
    ) // 2
    middles = corner + _TILE * maze.layout.places + _TILE // 2  # [cell, (row, column)]
    direction = jnp.asarray(maze.directions)[last.action]
    reached = jnp.asarray(maze.moves)[state.previous_cell, last.action]
    found = played & (reached == maze.goal)

    scene = canvas.draw(
        _floor(maze, middles), _tile("lime", "green"), *middles[maze.goal], when=found
    )
    scene = canvas.draw(scene, enlarged(outlined(sketch(_CHEESE)), 2), *middles[maze.goal])
    mouse = canvas.one_of(_turned(enlarged(outlined(sketch(_MOUSE)), 2)), direction * played)
    scene = canvas.draw(scene, mouse, *jnp.asarray(middles)[state.cell])

    bumped = reached == state.previous_cell
    arrows = [
        p for colour in "wrg" for p in _turned(outlined(recoloured(sketch(_ARROW), "w", colour)))
    ]
    arrow = canvas.one_of(arrows, direction + len(STEPS) * (bumped + 2 * found))
    ahead = jnp.asarray(STEPS)[direction] * jnp.where(bumped, _TILE // 2 + 3, _TILE // 4)
    scene = canvas.draw(
        scene, arrow, *jnp.asarray(middles)[state.previous_cell] + ahead, when=played
    )
    return canvas.finished(scene, last, [canvas.DIRECTION_NAMES[way] for way in maze.directions])


def _turned(picture: Picture) -> list[Picture]:
    """A picture that faces up, in each direction."""
    return [np.rot90(picture, -direction) for direction in range(len(STEPS))]


def _tile(colour: str, rim: str) -> Picture:
    return canvas.on(canvas.plain(rim, (_TILE, _TILE)), canvas.panel(_TILE - 2, _TILE - 2, colour))


def _floor(maze: Maze, middles: NDArray[np.int64]) -> Picture:
    rows, columns = _TILE * np.array(maze.layout.open.shape)
    walls = canvas.on(
        canvas.plain("rock shade"), canvas.panel(rows + 10, columns + 10, "wood shade", "rust")
    )
    return canvas.arranged(
        walls, *((_tile("cream", "tan"), row, column) for row, column in middles)
    )
