"""Bit strings in 32-bit words, and cheap random numbers, for use inside kernels.

A *context* is uint32[W]: bit d of word j is the one 32j + d + 1 places back in time. A *history*
holds every bit in time order, the oldest highest in its word.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxagents.kernels.flow import Flow, Index, Lane, take

GOLDEN = np.uint32(0x9E3779B9)


def words_for(bits: int) -> int:
    return max(1, -(-bits // 32))


def as_float(word: Array) -> Array:
    return lax.bitcast_convert_type(word, jnp.float32)


def as_word(number: Array) -> Array:
    return lax.bitcast_convert_type(number, jnp.int32)


def mix(word: Array) -> Array:
    """A bijection of uint32 whose output looks random: MurmurHash3's finaliser."""
    word = (word ^ word >> 16) * np.uint32(0x85EBCA6B)
    word = (word ^ word >> 13) * np.uint32(0xC2B2AE35)
    return word ^ word >> 16


def draw(seed: Array, name: Index) -> Array:
    """Random uint32 bits that depend only on the seed and the name."""
    return mix(seed + jnp.asarray(name).astype(jnp.uint32) * GOLDEN)


def uniform(word: Array) -> Array:
    """A float32 strictly between 0 and 1, from a random word's high bits."""
    return (word >> 8 | 1).astype(jnp.int32).astype(jnp.float32) * np.float32(2**-24)


def low_bits(count: Index) -> Array:
    """A mask of the lowest `count` bits, of which there are 0 to 32."""
    return ~(jnp.uint32(2**32 - 1) << jnp.clip(count, 0, 32).astype(jnp.uint32))


def pushed(context: Array, code: Array, width: int = 1) -> Array:
    """The context after the `width` <= 32 bits of `code`, the highest first."""
    incoming = jnp.concatenate([code.astype(jnp.uint32)[None], context[:-1] >> 32 - width])
    return context << width | incoming


def extended(context: Array, bits: Array) -> Array:
    """The context after bits[N]."""
    for start in range(0, len(bits), 32):
        part = bits[start : start + 32].astype(jnp.uint32)
        code = (part << jnp.arange(len(part), dtype=jnp.uint32)[::-1]).sum()
        context = pushed(context, code, len(part))
    return context


def bit_at(context: Array, depth: Array) -> Array:
    """The bit that picks the child of a node at this depth, as int32."""
    return take(context, depth >> 5).astype(jnp.int32) >> (depth & 31) & 1


def word_before(history: Lane, position: Array) -> Array:
    """The 32 bits before a position, as a context's first word."""
    older, newer = history.read((position >> 5) - 1, 2)
    known = (position & 31).astype(jnp.uint32)
    return older << known | newer >> 32 - known


def agreement(flow: Flow, context: Array, history: Lane, position: Array, most: Array) -> Array:
    """How many latest bits the context shares with the one at `position`, up to `most`."""

    def compare(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        same = carry[0]
        differences = take(context, same >> 5) ^ word_before(history, position - same)
        run = lax.population_count(~differences & differences - 1).astype(jnp.int32)
        return same + run, (differences == 0) & (same + 32 < most)

    return jnp.minimum(
        flow.loop(lambda carry: carry[1], compare, (jnp.int32(0), most > 0))[0], most
    )
