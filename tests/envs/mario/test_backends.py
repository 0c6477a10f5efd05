"""The game under JAX's transformations, on several devices, and lowered for other platforms."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import jaxagents
from jaxagents.envs import mario


def play(seed):
    game = mario.start(mario.generate_level(seed, 5, 0, 100))
    game = jax.lax.fori_loop(0, 80, lambda t, g: mario.tick(g, jnp.where(t % 9 < 6, 26, 2)), game)
    return mario.observe(game)


@pytest.fixture(scope="module")
def expected():
    return jax.jit(jax.vmap(play))(np.arange(12, dtype=np.int32))


def assert_equal(views, expected):
    for ours, theirs in zip(views, expected, strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_array_equal(np.reshape(ours, theirs.shape), theirs)


def test_nested_vmaps_over_an_explicit_mesh(expected):
    mesh = jax.make_mesh((jax.device_count(),), ("games",), (AxisType.Explicit,))
    seeds = np.arange(12, dtype=np.int32).reshape(2, 6)
    with jax.set_mesh(mesh):
        seeds = jax.device_put(seeds, NamedSharding(mesh, PartitionSpec("games")))
        views = jax.device_get(jax.jit(jax.vmap(jax.vmap(play)))(seeds))
    assert_equal(views, expected)


def test_64_bit_mode(expected):
    with jax.enable_x64():
        assert_equal(jax.jit(jax.vmap(play))(np.arange(12)), expected)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_environment_lowers_for_accelerators(platform):
    env = jaxagents.make("mario")
    step = jax.vmap(lambda key: env.step(env.reset(key)[0], 5, key)[1])
    keys = jax.random.split(jax.random.key(0), 8)
    module = jax.export.export(jax.jit(step), platforms=[platform])(keys).mlir_module()
    assert "lanewise_" not in module
    assert not re.search(r"[<x]f64>", module)


def test_a_tick_is_one_kernel_that_copies_no_batch():
    games = jax.eval_shape(
        jax.vmap(lambda s: mario.start(mario.generate_level(s, 0, 0, 200))), jnp.arange(999)
    )
    program = (
        jax.jit(jax.vmap(mario.tick), donate_argnums=0).lower(games, jnp.arange(999)).compile()
    )
    text = program.as_text()
    assert text.count("custom-call(") == 1
    assert not re.search(r"\[999,(2,200|400)\]\S* copy\(", text)


@pytest.mark.parametrize("count", [1, 3])
def test_constant_arguments(expected, count):
    """A kernel that updates its operands in place must leave XLA's constants as they are."""
    seeds = np.arange(count, dtype=np.int32)
    games = jax.vmap(lambda seed: mario.start(mario.generate_level(seed, 5, 0, 100)))(seeds)
    games = jax.device_get(games)
    step = jax.jit(lambda: jax.vmap(mario.observe)(jax.vmap(mario.tick)(games, seeds * 0 + 26)))
    assert (step().x > 32).all()
    assert_equal(step(), step())
    assert_equal(jax.jit(lambda: jax.vmap(play)(seeds))(), [field[:count] for field in expected])
