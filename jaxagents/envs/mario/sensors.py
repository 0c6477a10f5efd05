"""A percept of a few bits, for agents that model every bit of what they see."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxagents.core.env import Spec
from jaxagents.core.registry import register
from jaxagents.core.settings import setting
from jaxagents.envs.mario.encodings import Encoding
from jaxagents.envs.mario.ids import Kind, Scene, among
from jaxagents.envs.mario.scoring import Reward, died
from jaxagents.envs.mario.state import Game
from jaxagents.envs.mario.view import CENTRE, GRID_SIZE, Region, observe
from jaxagents.kernels.tracing import lanewise

_ABOVE, _COLUMNS = 2, 5  # rows above Mario's, and columns from his own on


class Readings(NamedTuple):
    """Flags, the most telling last: a context tree reads the latest bits first."""

    enemy_far: Array  # three or four columns ahead, from two rows above him to one below
    enemy_near: Array  # in his column or the next two
    gap_ahead: Array  # nothing to stand on, in one of the next three columns
    gap_below: Array
    wall: Array  # in his row, one or two columns ahead
    rising: Array
    may_jump: Array


@register("encoding", "sensors")
class Sensors(Encoding):
    @property
    def spec(self) -> Readings:
        flags: list = [Spec((), jnp.bool_, 0, 1)] * len(Readings._fields)
        return Readings(*flags)

    @lanewise
    def __call__(self, game: Game) -> Readings:
        top = CENTRE - _ABOVE
        view = observe(game, Region(top, CENTRE, GRID_SIZE - top, _COLUMNS))
        solid = ~among(view.scene, (Scene.FREE, Scene.COIN))
        gaps = ~solid[_ABOVE:].any(axis=0)
        enemies = among(view.sprites[: _ABOVE + 2], (*Kind.ENEMIES, Kind.BULLET, Kind.SHELL))
        return Readings(
            enemy_far=enemies[:, 3:].any(),
            enemy_near=enemies[:, :3].any(),
            gap_ahead=gaps[1:4].any(),
            gap_below=gaps[0],
            wall=solid[_ABOVE, 1:3].any(),
            rising=~view.on_ground & (view.vy < 0),
            may_jump=view.may_jump,
        )


@register("reward", "progress")
class Progress(Reward):
    """Whole numbers: 1 for a tick that gains a pixel or more, and `harm` for a hurt or a death."""

    harm: int = setting(-7, high=0)

    def bounds(self, max_sprites: int) -> tuple[float, float]:
        return self.harm, 1

    def __call__(self, before: Game, after: Game) -> Array:
        harmed = died(after) | (after.mario.mode < before.mario.mode)
        return jnp.where(harmed, self.harm, after.mario.x - before.mario.x >= 1)
