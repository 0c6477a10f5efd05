import jax
import numpy as np
import pytest

from jaxagents.envs.mario import floats

VALUES = np.random.default_rng(0).uniform(-30, 30, 500_000).astype(np.float32)


@pytest.mark.parametrize(("twentieths", "factor"), [(18, 0.9), (19, 0.95)])
def test_the_float64_product_is_matched_bit_for_bit(twentieths, factor):
    values = np.concatenate([VALUES, VALUES * np.float32(1e-6), np.float32([0, -8, 1, -5])])
    ours = jax.jit(floats.times_twentieths, static_argnums=1)(values, twentieths)
    np.testing.assert_array_equal(ours, (values.astype(np.float64) * factor).astype(np.float32))


def test_a_damped_speed_is_rounded_before_gravity_is_added():
    ours = jax.jit(lambda speed: floats.damp(speed, 0.85) + 3)(VALUES)
    np.testing.assert_array_equal(ours, VALUES * np.float32(0.85) + np.float32(3))
