"""Random programs whose arrays are updated in place, against JAX's functional semantics."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxagents.kernels import cpu, lanewise
from jaxagents.kernels.compiler.interpreter import walk_equations
from tests.kernels.comparison import THREAD_COUNTS, assert_identical, compare_with_jax

ARRAY_COUNT = 3


def generate_statement(generator, depth):
    """A function from a list of int32 vectors to another such list."""
    target, first, second = (generator.randrange(ARRAY_COUNT) for _ in range(3))
    kind = generator.randrange(12 if depth else 7)
    body, other = (generate_block(generator, depth - 1) if kind >= 7 else None for _ in range(2))

    def run(arrays):
        x, y, arrays = arrays[first], arrays[second], list(arrays)
        index, half = y[1] % len(x), len(x) // 2
        if kind == 7:
            return lax.cond(x[0] % 2 == 0, body, other if target else list, arrays)
        if kind == 8:  # the body also reads a version of `x` from before the loop
            return lax.fori_loop(
                0, y[0] % 3, lambda _, state: body([*state[:2], state[2] + x]), arrays
            )
        if kind == 9:
            arrays, firsts = lax.scan(
                lambda state, v: (body(state), state[first][0] + v), arrays, y[:3]
            )
            return [arrays[0].at[:3].set(firsts), *arrays[1:]]
        if kind == 10:
            return jax.jit(body)(arrays)
        if kind == 11:
            halves = [array.reshape(2, half) for array in arrays]
            halves = (
                lax.map(body, halves)
                if jax.config.jax_disable_jit
                else jax.vmap(lanewise(body))(halves)
            )
            return [array.ravel() for array in halves]
        arrays[target] = [
            lambda: x,
            lambda: x * 3 + y,
            lambda: x[::-1] - y,
            lambda: lax.dynamic_update_index_in_dim(x, y[2] + 1, index, 0),
            lambda: lax.dynamic_update_slice(x, y[1 : 1 + half], (index,)),
            lambda: x.at[y[:3] % len(x)].add(x[:3]),
            lambda: x.reshape(2, half).T.ravel(),
        ][kind]()
        return arrays

    return run


def generate_block(generator, depth):
    statements = [generate_statement(generator, depth) for _ in range(generator.randint(1, 4))]

    def run(arrays):
        for statement in statements:
            arrays = statement(arrays)
        return arrays

    return run


def check_random_program(seed, thread_counts=THREAD_COUNTS):
    generator, length = random.Random(seed), (16, 80, 72)[seed % 3]
    blocks = [generate_block(generator, depth=2) for _ in range(3)]
    batch = list(np.random.default_rng(seed).integers(0, 1000, (ARRAY_COUNT, 4, length), np.int32))

    def run(arrays):
        return blocks[0](blocks[1](blocks[2](arrays)))

    # Operation by operation: XLA's own in-place updates get some overlapping slices wrong.
    with jax.disable_jit():
        expected = lax.map(run, batch)
    for threads in thread_counts:
        assert_identical(jax.vmap(lanewise(run, threads=threads))(batch), expected)


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.slow) for n in range(6, 200))]
)
def test_random_programs(seed):
    check_random_program(seed)


def count_visits(table, start):
    def visit(carry):
        index, table = carry
        row = lax.dynamic_slice(table, (index,), (50,))
        table = lax.cond(index % 2 == 0, lambda t: t.at[index].add(1), lambda t: t, table)
        return index // 2, table.at[0].add(row.sum())

    return lax.while_loop(lambda carry: carry[0] > 0, visit, (start, table))[1]


def test_a_large_array_is_updated_without_a_copy():
    tables, starts = jax.ShapeDtypeStruct((4, 10**6), jnp.int32), np.arange(4, dtype=np.int32)
    program = jax.jit(jax.vmap(lanewise(count_visits)), donate_argnums=0).lower(tables, starts)
    assert program.compile().memory_analysis().temp_size_in_bytes < 10**4


@pytest.mark.parametrize("is_old_first", [False, True])
def test_a_selected_result_takes_over_the_memory_of_its_old_version(is_old_first):
    def update(old, flag):
        return jnp.where(flag, old, old + 1) if is_old_first else jnp.where(flag, old + 1, old)

    equations = walk_equations(jax.make_jaxpr(lanewise(update))(jnp.ones(3), True))
    assert [e.params["kernel"].aliases for e in equations if "kernel" in e.params] == [(0,)]


def test_temporary_arrays_beyond_the_stack_use_the_workspace():
    def shuffle(x):
        return jnp.tile(x, cpu._STACK_BYTES // 8).at[x[0]].set(-1).cumsum()[::1000]

    compare_with_jax(shuffle, np.arange(60, dtype=np.int32).reshape(20, 3))
