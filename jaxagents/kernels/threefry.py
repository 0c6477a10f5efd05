"""JAX's own random numbers, bit for bit, in a form that a CPU runs several times faster.

JAX compiles the hash for a CPU as a loop of small operations. For the few hundred lanes of a step,
dispatching those costs far more than their arithmetic.
"""

import numpy as np
from jax import Array
from jax.extend.random import threefry2x32_p
from jax.interpreters import mlir

from jaxagents.kernels.batching import materialize_value

# Threefry-2x32 with 20 rounds, from Salmon et al. (2011).
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)


def hash_words(key0: Array, key1: Array, left: Array, right: Array) -> tuple[Array, Array]:
    keys = (key0, key1, key0 ^ key1 ^ _PARITY)
    left, right = left + key0, right + key1
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            left += right
            right = (right << bits | right >> 32 - bits) ^ left
        left, right = left + keys[group % 3], right + keys[(group + 1) % 3] + group
    return materialize_value((left, right))  # or each hash of a hash would double the code


def unroll_on_cpu() -> None:
    mlir.register_lowering(threefry2x32_p, mlir.lower_fun(hash_words), platform="cpu")
