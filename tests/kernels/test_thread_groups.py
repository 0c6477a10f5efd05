"""The GPU code in which several threads serve a lane, emulated on a CPU."""

import jax
import numpy as np
import pytest

import jaxagents
from jaxagents.agents.aixi import ContextTree, RhoUCT, TreeModel
from jaxagents.kernels import primitive
from tests.kernels import emulator, test_primitives
from tests.kernels.comparison import assert_identical, compare_with_jax
from tests.kernels.test_in_place_updates import check_random_program

pytestmark = pytest.mark.skipif(
    jax.default_backend() != "cpu", reason="the other tests use the GPU"
)


def emulate_gpu(monkeypatch):
    monkeypatch.setattr(primitive, "BACKENDS", {"cpu": emulator.call_kernel})


@pytest.fixture(autouse=True)
def clear_compiled_programs():
    yield
    jax.clear_caches()


def apply_array_primitives(x, indices, count):
    return [
        test_primitives.rearrange(x.astype(np.uint8)),
        test_primitives.apply_reductions(x),
        test_primitives.index_array(x, indices[:2], indices),
        test_primitives.call_functions(x, count),
        test_primitives.draw_random_numbers(jax.random.key(count), count),
    ]


def test_array_primitives(monkeypatch):
    emulate_gpu(monkeypatch)
    random = np.random.default_rng(0)
    batches = [random.integers(-9, 9, (4, *shape), np.int32) for shape in ((6, 14), (4,), ())]
    compare_with_jax(apply_array_primitives, *batches, thread_counts=(4,))


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 40))]
)
def test_random_programs(monkeypatch, seed):
    emulate_gpu(monkeypatch)
    check_random_program(seed, thread_counts=(2 << seed % 3,))


def plan_with_context_tree(keys):
    bits = np.random.default_rng(0).integers(0, 2, (200, 3))
    tree = ContextTree.empty(8, 2, capacity=512).update(bits[:, 1:], bits[:, :1])[0]
    model = TreeModel(tree, (0, 1), 1, reward_bits=1, action_bits=1, num_actions=2)
    return jax.vmap(lambda key: RhoUCT(horizon=3, simulations=40).plan(model, key))(keys)


def play_mario(keys, observation):
    env = jaxagents.AutoReset(
        env=jaxagents.make("mario", difficulty=10, length=90, max_steps=3, observation=observation)
    )

    def play(key):
        return jax.lax.scan(lambda state, _: env.step(state, 7, key), env.reset(key)[0], length=4)

    return jax.jit(jax.vmap(play))(keys)


@pytest.mark.parametrize(
    "run",
    [
        pytest.param(plan_with_context_tree, id="search"),
        *(
            pytest.param(
                lambda keys, name=name: play_mario(keys, name), id=name, marks=pytest.mark.slow
            )
            for name in ("grids", "tracks", "discrete")
        ),
    ],
)
def test_the_librarys_kernels_equal_their_cpu_versions(monkeypatch, run):
    keys = jax.random.split(jax.random.key(0), 2)
    expected = jax.block_until_ready(run(keys))
    jax.clear_caches()
    emulate_gpu(monkeypatch)
    assert_identical(run(keys), expected)
