"""Holding a kernel to JAX's own result."""

import jax
import numpy as np

from jaxagents.kernels import lanewise

# The number of threads changes the code only on a GPU.
THREAD_COUNTS = (1,) if jax.default_backend() == "cpu" else (1, 8, 32)


def assert_identical(actual, expected):
    """Bit for bit, except for the sign and payload of NaN."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    pairs = zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True)
    for (path, ours), theirs in pairs:
        assert ours.dtype == theirs.dtype, path
        if jax.dtypes.issubdtype(ours.dtype, jax.dtypes.prng_key):
            ours, theirs = jax.random.key_data(ours), jax.random.key_data(theirs)
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        np.testing.assert_array_equal(ours, theirs, err_msg=str(path), strict=True)
        if ours.dtype.kind == "f":
            is_number = ~np.isnan(ours)
            signs = np.signbit(ours)[is_number], np.signbit(theirs)[is_number]
            np.testing.assert_array_equal(*signs, err_msg=f"sign of zero in {path}")


def compare_with_jax(function, *batches, thread_counts=THREAD_COUNTS):
    # Lane by lane: on a CPU, XLA's `max` of a large array drops NaN.
    expected = jax.jit(lambda rows: jax.lax.map(lambda row: function(*row), rows))(batches)
    for threads in thread_counts:
        assert_identical(jax.vmap(lanewise(function, threads=threads))(*batches), expected)
