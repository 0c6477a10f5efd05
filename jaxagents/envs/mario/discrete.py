"""The discrete state of Mullen and Southerland's Q(λ) agents."""

from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxagents.core.env import Spec
from jaxagents.core.registry import register
from jaxagents.core.settings import SettingError, setting
from jaxagents.envs.mario.encodings import Encoding
from jaxagents.envs.mario.ids import Kind, Mode, Scene, among
from jaxagents.envs.mario.state import Game
from jaxagents.envs.mario.view import CENTRE, GRID_SIZE, Region, observe
from jaxagents.kernels.tracing import lanewise

FALL_COLUMNS = 10
FREE, STOMPABLE, SPIKED, SPECIAL, PRIZE, OTHER = range(6)  # SPECIAL: a bullet or a question block

# The paper's thresholds, ±10 and ±30, lie outside the game's speeds. These give as many bins.
# Walking reaches 4.9 px a tick and running 9.7.
_THRESHOLDS = {  # of vx, and of vy
    "x": ((-5.5, -0.5, 0.5, 3.0, 5.5), ()),
    "xy": ((0.5, 5.5), (-3.0, 3.0)),
}


class DiscreteView(NamedTuple):
    cells: Array  # uint8[size, size]
    can_fall: Array  # bool[FALL_COLUMNS]: nothing to stand on from Mario's row down
    may_jump: Array
    fire: Array
    vx: Array  # uint8 bins
    vy: Array


@register("encoding", "discrete")
class Discrete(Encoding):
    size: int = setting(6, static=True, low=2, high=FALL_COLUMNS)
    behind: int = setting(1, static=True, low=0, high=FALL_COLUMNS - 1)  # columns left of Mario's
    classes: Literal["bullets", "questions"] = setting("bullets", static=True)
    velocity: Literal["x", "xy"] = setting("xy", static=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.behind >= self.size:
            raise SettingError("behind", f"must be less than the size, {self.size}")

    @property
    def spec(self) -> DiscreteView:
        flag = Spec((), jnp.bool_, 0, 1)
        specs: list = [
            Spec((self.size, self.size), jnp.uint8, 0, OTHER),
            flag._replace(shape=(FALL_COLUMNS,)),
            flag,
            flag,
            *(Spec((), jnp.uint8, 0, len(edges)) for edges in _THRESHOLDS[self.velocity]),
        ]
        return DiscreteView(*specs)

    @lanewise
    def __call__(self, game: Game) -> DiscreteView:
        top, left = CENTRE - self.size // 2, CENTRE - self.behind
        view = observe(game, Region(top, left, GRID_SIZE - top, FALL_COLUMNS))
        passable = among(view.scene, (Scene.FREE, Scene.COIN))
        scene = view.scene[: self.size, : self.size]
        sprites = observe(game, Region(top, left, self.size, self.size)).sprites
        bullets = self.classes == "bullets"
        cells = jnp.where(scene == Scene.FREE, FREE, OTHER)
        for found, value in (  # later ones hide earlier ones
            (scene == Scene.QUESTION, OTHER if bullets else SPECIAL),
            ((scene == Scene.COIN) | among(sprites, Kind.POWER_UPS), PRIZE),
            (among(sprites, (*Kind.WALKERS, Kind.SHELL)), STOMPABLE),
            (among(sprites, (*Kind.SPIKIES, Kind.PIRANHA)), SPIKED),
            (sprites == Kind.BULLET, SPECIAL if bullets else STOMPABLE),
        ):
            cells = jnp.where(found, value, cells)
        speeds = (view.vx, jnp.where(view.on_ground, 0, view.vy))  # a landing leaves vy as it was
        vx, vy = (
            jnp.uint8(sum(speed > edge for edge in edges))
            for speed, edges in zip(speeds, _THRESHOLDS[self.velocity], strict=True)
        )
        can_fall = passable[CENTRE - top :].all(axis=0)
        return DiscreteView(
            cells.astype(jnp.uint8), can_fall, view.may_jump, view.mode == Mode.FIRE, vx, vy
        )
