import jax
import numpy as np
import pytest

from jaxagents.kernels.scatter import add_in_sorted_order, add_reproducibly


@pytest.mark.parametrize("update_count", [2, 32, 5000])
def test_sorted_sums_equal_a_plain_scatter(update_count):
    random = np.random.default_rng(update_count)
    array = random.integers(-9, 9, 50).astype(np.float32)
    indices = np.minimum(random.geometric(0.08, update_count), 50).astype(np.int32)  # 50: dropped
    updates, expected = (
        random.integers(-9, 9, update_count).astype(np.float32),
        np.pad(array, (0, 1)),
    )
    np.add.at(expected, indices, updates)
    np.testing.assert_array_equal(
        jax.jit(add_in_sorted_order)(array, indices, updates), expected[:-1]
    )


def test_colliding_updates_give_the_same_bits_every_time():
    random = np.random.default_rng(0)
    arguments = np.zeros(9, np.float32), random.integers(0, 9, 10**5), random.normal(size=10**5)
    add = jax.jit(add_reproducibly)
    assert len({np.asarray(add(*arguments)).tobytes() for _ in range(5)}) == 1
    np.testing.assert_allclose(add(*arguments), np.bincount(*arguments[1:]), atol=0.01)
