"""`lanewise` under JAX's transformations."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType

from jaxagents import InputError
from jaxagents.kernels import lanewise
from jaxagents.kernels.tracing import try_lanewise
from tests.kernels.comparison import assert_identical, compare_with_jax


def count_collatz_steps(number, histogram, weights):
    def advance(carry):
        number, histogram = carry
        following = lax.cond(number % 2 == 0, lambda: number // 2, lambda: 3 * number + 1)
        return following, histogram.at[number % 40].add(jnp.asarray(weights)[number % 7])

    histogram = lax.while_loop(lambda carry: carry[0] > 1, advance, (number, histogram))[1]
    return {"histogram": histogram, "total": histogram.sum()}


collatz = lanewise(count_collatz_steps)
NUMBERS, BLANK, WEIGHTS = (
    np.arange(24, dtype=np.int32),
    np.zeros(40, np.int32),
    np.arange(7, dtype=np.int32),
)


def map_numbers(function, rank=1):
    def run(number):
        return function(number, BLANK, WEIGHTS)

    for _ in range(rank):
        run = jax.vmap(run)
    return run


@pytest.mark.parametrize("shape", [(), (0,), (1,), (24,), (2, 1, 12)])
def test_any_batch_shape(schedule, shape):
    numbers = np.resize(NUMBERS[::-1], shape)
    expected = map_numbers(count_collatz_steps, len(shape))(numbers)
    assert_identical(map_numbers(collatz, len(shape))(numbers), expected)


def test_each_vmap_may_map_other_arguments_and_axes():
    def nest(function):
        function = jax.vmap(function, (0, None, None), 0)
        function = jax.vmap(function, (None, 1, None), 1)
        return jax.vmap(function, (1, None, 0), -1)

    arguments = NUMBERS.reshape(12, 2), np.eye(40, 3, dtype=np.int32), np.stack([WEIGHTS, -WEIGHTS])
    assert_identical(nest(collatz)(*arguments), nest(count_collatz_steps)(*arguments))


def test_inside_scan_and_without_jit():
    def run(function):
        def step(histogram, number):
            return tuple(function(number, histogram, weights=WEIGHTS).values())

        return lax.scan(step, BLANK, NUMBERS[:4])

    with jax.disable_jit():
        assert_identical(run(collatz), run(count_collatz_steps))


def test_closures_constants_and_unchanged_or_empty_arrays():
    def run(wrap, scale, x):
        table, key = np.arange(100, dtype=np.int32) ** 2, jax.random.key(1)

        def compute(x, unused, empty):
            drawn = jax.random.bits(jax.random.fold_in(key, x))
            return jnp.asarray(table)[x] * scale, drawn, x, x, 7, empty + 1, None

        return wrap(compute)(x, 1.5, jnp.zeros((0, 2))), wrap(lambda x: jnp.ones(2))(x)

    actual, expected = (
        jax.jit(jax.vmap(lambda s, x, w=w: run(w, s, x)))(-NUMBERS, NUMBERS)
        for w in (lanewise, jax.jit)
    )
    assert_identical(actual, expected)


def test_two_results_of_one_argument_do_not_share_memory():
    compare_with_jax(
        lambda x, y: (x.at[0].set(1), x.at[1].set(2), y.at[2].set(x[0])), *[np.zeros((3, 50))] * 2
    )


def test_gradients():
    def compute_loss(x):
        return lax.cond(x > 0, lambda: x * x, lambda: -3 * x)

    assert jax.vmap(jax.grad(lanewise(compute_loss)))(jnp.array([2.0, -1.0])).tolist() == [4, -3]


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_sharded_inputs_stay_on_their_devices(schedule, axis_type):
    mesh = jax.make_mesh((jax.device_count(),), ("lanes",), (axis_type,))
    expected = jax.device_get(map_numbers(count_collatz_steps, 2)(NUMBERS.reshape(8, 3)))
    with jax.set_mesh(mesh):
        numbers = jax.device_put(NUMBERS.reshape(8, 3), jax.P("lanes"))
        program = jax.jit(map_numbers(collatz, 2)).lower(numbers).compile()
        assert_identical(jax.device_get(program(numbers)), expected)
    assert schedule == "lockstep" or "all-gather" not in program.as_text()


@pytest.mark.parametrize("check_vma", [False, True])
@pytest.mark.parametrize("mesh_shape", [(-1, 1), (1, -1)])
def test_inside_shard_map_over_some_of_the_axes(schedule, check_vma, mesh_shape):
    mesh = jax.sharding.Mesh(np.reshape(jax.devices(), mesh_shape), ("manual", "automatic"))
    spec = jax.P("manual")
    run = jax.shard_map(
        map_numbers(collatz),
        mesh=mesh,
        in_specs=spec,
        out_specs=spec,
        axis_names={"manual"},
        check_vma=check_vma,
    )
    assert_identical(jax.jit(run)(NUMBERS), map_numbers(count_collatz_steps)(NUMBERS))


def test_a_closure_inside_shard_map(schedule):
    def run(numbers):
        return jax.vmap(lanewise(lambda number: number + numbers.max()))(numbers)

    mesh, spec = jax.sharding.Mesh(np.array(jax.devices()), ("lanes",)), jax.P("lanes")
    rows = NUMBERS.reshape(mesh.size, -1)
    result = jax.jit(jax.shard_map(run, mesh=mesh, in_specs=spec, out_specs=spec))(NUMBERS)
    np.testing.assert_array_equal(result, (rows + rows.max(axis=1, keepdims=True)).ravel())


def test_an_exported_program_is_plain_stablehlo():
    platforms = ["cpu", "cuda", "tpu"]
    exported = jax.export.export(jax.jit(map_numbers(collatz)), platforms=platforms)(NUMBERS)
    assert "custom_call" not in exported.mlir_module()
    assert_identical(exported.call(NUMBERS), map_numbers(count_collatz_steps)(NUMBERS))


def test_code_that_is_better_left_to_xla_is_declined():
    assert try_lanewise(jnp.negative, jnp.ones(2)).tolist() == [-1, -1]
    assert try_lanewise(jnp.exp, jnp.ones(2)) is None
    assert try_lanewise(jnp.negative, jnp.ones(10_000)) is None
    assert try_lanewise(lambda index: jnp.asarray(np.arange(10**6))[index], 7) is None


def test_a_bad_number_of_threads_is_refused():
    with pytest.raises(InputError, match="threads must be one of"):
        lanewise(count_collatz_steps, threads=3)


SCRIPT = """
import time
began = time.time_ns()
import jax, numpy as np
from jaxagents.core import programs
from jaxagents.kernels import machine_code
from tests.kernels import test_lanewise as source
optimize = machine_code.optimize_module
machine_code.optimize_module = lambda *a, **k: print("compiled") or optimize(*a, **k)
programs.keep(began)
@jax.jit
def run(numbers):
    print("traced")
    return source.map_numbers(source.collatz)(numbers)["total"]
print(programs.compiled(run, source.NUMBERS)(source.NUMBERS)[6])
"""


def test_cached_programs_and_kernels_run_in_a_new_process(tmp_path):
    def run():
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output(
            [sys.executable, "-c", SCRIPT], env=environment, text=True
        ).split()

    total = str(sum(number % 7 for number in (6, 3, 10, 5, 16, 8, 4, 2)))
    assert run() == ["traced", "compiled", total]
    assert run() == [total]
    for program in tmp_path.glob("*.program"):
        program.unlink()
    assert run() == ["traced", total]
