"""The contract of an environment."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxagents.core.checks import InputError
from jaxagents.core.seeds import Seeds
from jaxagents.core.settings import Settings


class TimeStep(NamedTuple):
    observation: Any  # a pytree that matches `Env.observation_spec`
    reward: Array  # float32
    terminated: Array  # the episode ended by the game's own rules, so nothing follows
    truncated: Array  # the episode was cut short, so its future value still counts
    extras: dict[str, Any]

    @property
    def done(self) -> Array:
        return self.terminated | self.truncated


class Spec(NamedTuple):
    """One array of an observation. Its values lie from `low` to `high`, both included."""

    shape: tuple[int, ...]
    dtype: Any
    low: float
    high: float


def blank_observation(spec: Any) -> Any:
    """Zeros in the structure of a pytree of `Spec`s."""
    return jax.tree.map(
        lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), spec, is_leaf=lambda x: isinstance(x, Spec)
    )


class Env(Settings):
    """An immutable pytree of settings, with pure functions of one episode.

    A subclass provides the three properties, `reset` and `step`. The rest is optional.
    """

    labels: ClassVar[Mapping[str, Sequence[str]]] = {}  # names for the codes in a `summary` field

    @property
    def num_actions(self) -> int:
        raise NotImplementedError

    @property
    def observation_spec(self) -> Any:
        """A pytree of `Spec`s."""
        raise NotImplementedError

    @property
    def reward_range(self) -> tuple[float, float]:
        raise NotImplementedError

    @property
    def is_conformant(self) -> bool:
        """True promises that observations are within their spec and a finished state stays put.

        Agents then skip both checks, whose cost grows with the observation and the state.
        """
        return False

    @property
    def observation_advice(self) -> str:
        """For an error message: the setting that gives integer observations, if there is one."""
        return ""

    def reset(self, key: Array) -> tuple[Any, TimeStep]:
        raise NotImplementedError

    def step(self, state: Any, action: Array, key: Array) -> tuple[Any, TimeStep]:
        """A finished state stays put, keeps its ending, and pays 0."""
        raise NotImplementedError

    def reset_to(self, seed: Array, key: Array) -> tuple[Any, TimeStep]:
        """Start the evaluation episode that `seed` names. The key already depends on the seed."""
        return self.reset(key)

    @property
    def evaluation_seeds(self) -> Seeds:
        """What `evaluate` plays unless told otherwise."""
        return range(1000)

    @property
    def tuning_seeds(self) -> Seeds:
        """What a sweep ranks its points on: by default, the range after `evaluation_seeds`."""
        seeds, cls = self.evaluation_seeds, type(self)
        # Other seeds may not exist in an environment that lists its own levels.
        lists_levels = (
            cls.reset_to is not Env.reset_to and cls.evaluation_seeds is not Env.evaluation_seeds
        )
        if lists_levels or not isinstance(seeds, range):
            return seeds
        return range(seeds.stop, seeds.stop + len(seeds))

    @property
    def episode_steps(self) -> int | None:
        """Where evaluation and evolution cut an episode. A game that never ends must say."""
        return None

    def summary(self, state: Any) -> dict[str, Array]:
        """Scalars about a finished episode. Three names have a meaning.

        `won` is counted in wins. `fitness` replaces the return for evolution. `overflow` says that
        a fixed table filled up and the episode was cut short.
        """
        return {}

    def describe(self, seeds: Any) -> dict[str, Any]:
        """The columns that identify these evaluation episodes, as scalars or arrays."""
        return {"seed": seeds}

    def with_more_room(self) -> Self:
        """The same game with larger tables, on which to replay an episode that overflowed."""
        raise NotImplementedError

    frames_per_second: ClassVar[float] = 10

    def has_pictures(self) -> bool:
        return type(self).render is not Env.render

    def render(self, state: Any) -> Array:
        """uint8[height, width, 3]."""
        raise InputError(f"{type(self).__name__} has no pictures: it defines no render method")
