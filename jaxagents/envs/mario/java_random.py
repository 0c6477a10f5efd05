"""`java.util.Random`, with its 48 bits of state split over two 32-bit words."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxagents.kernels.flow import Flow

_MULTIPLIER = 0x5DEECE66D
_HIGH, _LOW = np.uint32(_MULTIPLIER >> 16), np.uint32(_MULTIPLIER & 0xFFFF)
# A draw is repeated with a chance under bound / 2**31, so no 32-bit seed needs four tries.
_MOST_TRIES = 3


class Random(NamedTuple):
    high: Array  # bits 16 to 47
    low: Array  # bits 0 to 15


def seeded(seed: Array) -> Random:
    """From a signed 32-bit seed."""
    return Random(
        (seed >> 16).astype(jnp.uint32) ^ _HIGH, (seed & 0xFFFF).astype(jnp.uint32) ^ _LOW
    )


def _step(random: Random) -> Random:
    low = random.low * _LOW + 11
    high = random.high * np.uint32(_MULTIPLIER & 0xFFFFFFFF) + random.low * _HIGH + (low >> 16)
    return Random(high, low & 0xFFFF)


def draw(
    flow: Flow, random: Random, bound: Array | int, wanted: Array | bool = True
) -> tuple[Random, Array]:
    """`nextInt(bound)`. Unless `wanted`, the state stays and the number means nothing."""
    n = np.uint32(bound) if isinstance(bound, int) else bound.astype(jnp.uint32)
    power_of_two = n & (n - 1) == 0
    if isinstance(bound, int) and power_of_two:
        random = Random(
            *(jnp.where(wanted, *pair) for pair in zip(_step(random), random, strict=True))
        )
        return random, (random.high >> 33 - bound.bit_length()).astype(jnp.int32)

    def attempt(carry: tuple[Random, Array]) -> tuple[Random, Array]:
        random = _step(carry[0])
        bits = random.high >> 1
        return random, ~power_of_two & (bits - bits % n + (n - 1) >= np.uint32(2**31))

    random = flow.loop(lambda carry: carry[1], attempt, (random, jnp.bool_(wanted)), _MOST_TRIES)[0]
    bits = random.high >> 1
    return random, jnp.where(power_of_two, bits >> lax.clz(n), bits % n).astype(jnp.int32)
