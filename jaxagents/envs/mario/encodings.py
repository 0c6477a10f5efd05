"""How a game becomes an observation."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxagents.core.env import Spec
from jaxagents.core.registry import register
from jaxagents.core.settings import SettingError, Settings, setting
from jaxagents.envs.mario.game import LONGEST_TIME_LIMIT
from jaxagents.envs.mario.ids import TICKS_PER_SECOND, TILE_SIZE, Kind, Mode, Scene, Status, among
from jaxagents.envs.mario.level import LONGEST
from jaxagents.envs.mario.render import HEIGHT, PALETTE, SHRINKS, WIDTH, coloured, render_indexed
from jaxagents.envs.mario.state import Game
from jaxagents.envs.mario.view import CENTRE, GRID_SIZE, Region, View, observe
from jaxagents.kernels.tracing import lanewise

_LUMA = np.array([[0.299], [0.587], [0.114]])


class Encoding(Settings):
    """A subclass provides `spec` and `__call__`, or to see the past too, the other three."""

    @property
    def spec(self) -> Any:
        """A pytree of `Spec`s."""
        raise NotImplementedError

    def __call__(self, game: Game) -> Any:
        raise NotImplementedError

    def first_memory(self) -> Any:
        return ()

    def remember(self, memory: Any, game: Game, keys: Array) -> Any:
        """The memory after a step in which `keys` were held, or after the reset."""
        return memory

    def encode(self, game: Game, memory: Any) -> Any:
        return self(game)


@register("encoding", "grids")
class Grids(Encoding):
    """The competition's whole observation, a `View`."""

    @property
    def spec(self) -> View:
        grid, flag = (GRID_SIZE, GRID_SIZE), Spec((), jnp.bool_, 0, 1)
        count = Spec((), jnp.int32, 0, 2**31 - 1)
        specs: dict[str, Any] = {
            "scene": Spec(grid, jnp.uint8, 0, Scene.PLATFORM),
            "sprites": Spec(grid, jnp.uint8, 0, Kind.FIREBALL),
            "x": Spec((), jnp.float32, -TILE_SIZE, TILE_SIZE * LONGEST),
            "y": Spec((), jnp.float32, -256, 304),
            "vx": Spec((), jnp.float32, -11, 11),
            "vy": Spec((), jnp.float32, -16, 22),
            "mode": Spec((), jnp.int32, 0, Mode.FIRE),
            "clock": Spec((), jnp.int32, 0, TICKS_PER_SECOND * LONGEST_TIME_LIMIT),
            "status": Spec((), jnp.int32, 0, Status.TIMEOUT),
        }
        specs |= dict.fromkeys(("on_ground", "may_jump", "carrying", "overflow"), flag)
        specs |= dict.fromkeys(("coins", "kills", "mushrooms", "flowers"), count)
        return View(**specs)

    def __call__(self, game: Game) -> View:
        return observe(game)


@register("encoding", "window")
class Nearby(Encoding):
    """Network inputs from the `size` x `size` cells around Mario, each 0 or 1.

    First, row by row, whether a cell is an obstacle; then whether it holds something harmful; then
    whether he may jump and whether he is on the ground. An even size looks further right and down.
    """

    size: int = setting(7, static=True, low=1, high=GRID_SIZE - 1)

    @property
    def spec(self) -> Spec:
        return Spec((2 * self.size**2 + 2,), jnp.float32, 0, 1)

    @lanewise
    def __call__(self, game: Game) -> Array:
        corner = CENTRE - (self.size - 1) // 2
        view = observe(game, Region(corner, corner, self.size, self.size))
        obstacle = ~among(view.scene, (Scene.FREE, Scene.COIN))
        harmful = among(view.sprites, (*Kind.ENEMIES, Kind.BULLET, Kind.SHELL))
        flags = jnp.stack([view.may_jump, view.on_ground])
        return jnp.concatenate([obstacle.ravel(), harmful.ravel(), flags]).astype(jnp.float32)


@register("encoding", "pixels")
class Pixels(Encoding):
    """The screen, drawn `shrink` times smaller."""

    shrink: int = setting(4, static=True)
    gray: bool = setting(False, static=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.shrink not in SHRINKS:
            raise SettingError("shrink", f"must be one of {SHRINKS}, not {self.shrink}")

    @property
    def spec(self) -> Spec:
        shape = (HEIGHT // self.shrink, WIDTH // self.shrink, 1 if self.gray else 3)
        return Spec(shape, jnp.uint8, 0, 255)

    def __call__(self, game: Game) -> Array:
        shades = np.rint(PALETTE @ _LUMA).astype(np.uint8) if self.gray else PALETTE
        return coloured(render_indexed(game, self.shrink), shades)
