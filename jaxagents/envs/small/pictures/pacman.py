"""The whole maze. Ghosts are red on the chase, and blue while Pacman has power."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxagents.envs.art.paint import Picture, enlarged, layers, recoloured, sketch
from jaxagents.envs.small.pictures import canvas
from jaxagents.envs.small.rules import pacman
from jaxagents.envs.small.rules.layout import RIGHT, STEPS
from jaxagents.envs.small.rules.pacman import LAYOUT, PacmanState

_TILE = 7
_PACMAN = "..yyy.. .yyyyyy yyykyy. yyyy... yyyyy.. .yyyyyy ..yyy.."  # facing right
_GHOST = "..ppp.. .ppppp. pwwpwwp pwkpwkp ppppppp ppppppp p.p.p.p"
_FOOD = "....... ....... ...t... ..ttt.. ...t... ....... ......."
_PILL = "....... ..ggg.. .gwggg. .ggggg. .ggggG. ..gGG.. ......."
_BURST = """
    r....r....r  .r...r...r.  ..r.rrr.r..  ...rrwrr...  ..rrwwwrr..  rrrwwwwwrrr  ..rrwwwrr..
    ...rrwrr...  ..r.rrr.r..  .r...r...r.  r....r....r
"""


def render(state: PacmanState) -> Array:
    world, last = state.world, state.last
    items = pacman.has_food(world).astype(jnp.int32).at[pacman.PILLS].set(2 * world.pills)
    grid = jnp.zeros(LAYOUT.open.shape, jnp.int32).at[*LAYOUT.places.T].set(items)
    tiles = canvas.one_of((canvas.NOTHING, sketch(_FOOD), sketch(_PILL)), grid)
    scene = canvas.draw(_walls(), canvas.tiled(tiles), canvas.HEIGHT // 2, canvas.MIDDLE)

    middle = np.array([canvas.HEIGHT // 2, canvas.MIDDLE])
    middles = jnp.asarray(middle + _TILE * (LAYOUT.places - np.array(LAYOUT.open.shape) // 2))
    caught = last.reward < pacman.WALL_REWARD
    scene = canvas.draw(scene, sketch(_BURST), *middles[state.reached], when=caught)
    ghosts = [recoloured(sketch(_GHOST), "p", colour) for colour in "mrb"]
    moods = jnp.where(world.power > 0, 2, world.timers > pacman.RESTING_TIMER)
    for mood, cell in zip(moods, world.ghosts, strict=True):
        scene = canvas.draw(scene, canvas.one_of(ghosts, mood), *middles[cell])
    poses = [np.rot90(sketch(_PACMAN), RIGHT - direction) for direction in range(len(STEPS) - 1)]
    facing = jnp.where(canvas.played(last), last.action, RIGHT)
    hero = canvas.one_of([*poses, sketch(_PACMAN)[:, ::-1]], facing)
    scene = canvas.draw(scene, hero, *middles[world.cell])

    news = canvas.caption(
        (caught, "CAUGHT!", "red"), (last.reward > pacman.FOOD_REWARD, "CLEARED!", "lime")
    )
    restarted = news.any()
    scene = canvas.draw(
        scene, canvas.panel(13, 56, "cave", "white"), 28, canvas.MIDDLE, when=restarted
    )
    scene = canvas.draw(scene, news, 28, canvas.MIDDLE)
    return canvas.finished(scene, last, canvas.DIRECTION_NAMES)


def _walls() -> Picture:
    corridors = np.pad(LAYOUT.open, 1)
    corridors[1 + pacman.TUNNEL_ROW, [0, -1]] = True
    maze = enlarged(layers((True, "rock shine"), (corridors, "cave")), _TILE)
    trim = _TILE - 2  # which leaves a thin outer wall
    return canvas.on(canvas.plain("rock shade"), maze[trim:-trim, trim:-trim])
