"""Java's float arithmetic, in the three places where XLA's would differ."""

import jax.numpy as jnp
from jax import Array, lax

from jaxagents.envs.mario.ids import TILE_SIZE

_LARGEST_FLOAT_BITS = 0x7F7FFFFF


def float_bits(value: Array) -> Array:
    return lax.bitcast_convert_type(jnp.float32(value), jnp.int32)


def from_bits(bits: Array) -> Array:
    return lax.bitcast_convert_type(bits, jnp.float32)


def real(value: Array | float) -> Array:
    return jnp.asarray(value, jnp.float32)


def cell(pixels: Array) -> Array:
    """The tile index of a coordinate, rounded toward zero."""
    return (pixels * (1 / TILE_SIZE)).astype(jnp.int32)


def rounded(value: Array) -> Array:
    """`value`, but opaque to the compiler, which would otherwise fuse it into the next sum."""
    return from_bits(jnp.minimum(float_bits(value), _LARGEST_FLOAT_BITS))


def damp(speed: Array, factor: Array | float) -> Array:
    """`speed * factor`, never decaying to zero.

    A body stays on the ground only while its leftover downward speed is positive. Java's lingers as
    a denormal for ever; XLA would flush it to zero after some 550 ticks on the ground.
    """
    return rounded(jnp.where(jnp.abs(speed) < 1e-30, speed, speed * factor))


def times_twentieths(value: Array, twentieths: int) -> Array:
    """`value * (twentieths / 20)` rounded once, as a float64 product gives it. For 18 and 19."""
    bits = float_bits(value)
    exponent = (bits >> 23) & 0xFF
    scaled = (((bits & 0x7FFFFF) | 0x800000) * twentieths).astype(jnp.uint32) * 8
    # The quotient has two bits more than a float keeps; a remainder must still break ties.
    quotient = scaled // 20 | (scaled % 20 != 0)
    magnitude = quotient.astype(jnp.float32) * from_bits((exponent - 26) << 23)
    return rounded(jnp.where(exponent > 26, jnp.where(bits < 0, -magnitude, magnitude), 0))
