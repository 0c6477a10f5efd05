"""The most that this machine could do, if only bytes and multiplications took time."""

import functools

import jax.numpy as jnp
from jax import lax

from jaxagents.kernels import devices
from jaxagents.runs.benchmarks.measuring import rate, timed


@functools.cache
def bytes_per_second() -> float:
    """Read and written, in an array that a CPU's cache holds and an accelerator's does not."""
    words, passes = 2**16 if devices.on_cpu() else 2**26, 1000

    def add(array: jnp.ndarray) -> tuple[jnp.ndarray, jnp.ndarray]:
        return jnp.int32(passes), lax.fori_loop(0, passes, lambda i, array: array ^ i, array)

    return 8 * words * rate(timed(add, lambda _: jnp.zeros(words, jnp.int32)))


@functools.cache
def multiplications_per_second() -> float:
    """Of float32, each with its addition, in a large matrix product."""
    side = 1024 if devices.on_cpu() else 8192
    costs = timed(lambda matrix: (jnp.int32(1), matrix @ matrix), lambda _: jnp.ones((side, side)))
    return side**3 * rate(costs)


def floor(moved_bytes: float, multiplications: float = 0) -> float:
    """The highest rate of work that needs so much of each."""
    multiplying = multiplications and multiplications / multiplications_per_second()
    return 1 / max(moved_bytes / bytes_per_second(), multiplying)
