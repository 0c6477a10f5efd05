"""What the rules of all the games are made of."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

NO_ACTION = -1

# [mask, n]: the place of the nth set bit of a 9-bit mask
_NTH_BIT = np.argsort(~np.arange(512)[:, None] >> np.arange(9) & 1, kind="stable").astype(np.int32)


class Cycle(NamedTuple):
    """An action and the percept that followed it."""

    action: Array  # int32; NO_ACTION after a reset
    observation: Array  # int32
    reward: Array  # float32


def cycle(
    action: ArrayLike = NO_ACTION, observation: ArrayLike = 0, reward: ArrayLike = 0
) -> Cycle:
    return Cycle(jnp.int32(action), jnp.int32(observation), jnp.float32(reward))


def look_up(table: ArrayLike, *indices: ArrayLike) -> Array:
    """`table[indices]`, without the operations that negative indices would need."""
    return jnp.asarray(table).at[indices].get(mode="clip", wrap_negative_indices=False)


def below(count: ArrayLike, word: Array) -> Array:
    """A uniform int32 from 0 to `count - 1`. Each probability is right to 2^-32."""
    return lax.rem(word, jnp.uint32(count)).astype(jnp.int32)


def chance(probability: ArrayLike, word: Array) -> Array:
    """True with a probability that is right to 2^-24. It leaves the word's low byte unused."""
    return (word >> 8).astype(jnp.float32) < jnp.float32(probability) * 2**24


def any_bit(mask: Array, word: Array) -> Array:
    """The place of a uniformly drawn set bit of a 9-bit mask, or 0 if it has none."""
    return look_up(_NTH_BIT, mask, below(jnp.maximum(lax.population_count(mask), 1), word))
