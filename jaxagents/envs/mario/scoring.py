"""The reward and the fitness of Mullen and Southerland (2009)."""

import jax.numpy as jnp
from jax import Array

from jaxagents.core.registry import register
from jaxagents.core.settings import Settings
from jaxagents.envs.mario.ids import TICKS_PER_SECOND, Status
from jaxagents.envs.mario.state import Game


def died(game: Game) -> Array:
    """Running out of time is a death too, as in the original."""
    return game.progress.status >= Status.DEAD


def seconds_left(game: Game) -> Array:
    return game.progress.clock // TICKS_PER_SECOND


def fitness(game: Game) -> Array:
    """Algorithm 2."""
    progress = game.progress
    ending = 1000 * (progress.status == Status.WON) - 1000 * died(game)
    return game.mario.x + (seconds_left(game) + 10 * progress.coins + 50 * progress.kills + ending)


class Reward(Settings):
    def bounds(self, max_sprites: int) -> tuple[float, float]:
        """What one tick can pay, at least and at most."""
        return -jnp.inf, jnp.inf

    def __call__(self, before: Game, after: Game) -> Array:
        """The reward of one tick."""
        raise NotImplementedError


@register("reward", "paper")
class PaperReward(Reward):
    """Algorithm 5. Each field is the weight of one term."""

    forward: float = 0.75  # per pixel
    backward: float = -1.0
    mode: float = 50.0  # per step up from small to large to fire
    kill: float = 50.0
    power_up: float = 50.0
    coin: float = 25.0
    death: float = -1000.0
    tick: float = -0.5

    def bounds(self, max_sprites: int) -> tuple[float, float]:
        extremes = [  # loose: every sprite could be killed, taken or bounced on in one tick
            *(self.forward * 32, self.backward * 32, self.mode * 2, self.mode * -2),
            *(self.kill * 2 * max_sprites, self.power_up * max_sprites),
            *(self.coin * 16 * (max_sprites + 2), self.death, self.tick),
        ]
        return sum(min(term, 0) for term in extremes), sum(max(term, 0) for term in extremes)

    def __call__(self, before: Game, after: Game) -> Array:
        old, new = before.progress, after.progress
        advance = after.mario.x - before.mario.x
        return (
            self.forward * jnp.maximum(advance, 0)
            + self.backward * jnp.maximum(-advance, 0)
            + self.mode * (after.mario.mode - before.mario.mode)
            + self.kill * (new.kills - old.kills)
            + self.power_up * (new.mushrooms + new.flowers - old.mushrooms - old.flowers)
            + self.coin * (new.coins - old.coins)
            + self.death * died(after)
            + self.tick
        )
