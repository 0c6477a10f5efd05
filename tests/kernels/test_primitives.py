"""Every supported primitive against JAX's own result, on edge values and seeded random ones."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxagents import InputError
from jaxagents.kernels import lanewise
from jaxagents.kernels.compiler.interpreter import walk_equations
from jaxagents.kernels.compiler.rules import RULES
from tests.kernels.comparison import assert_identical, compare_with_jax

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool", "float32", "float64", *INTEGERS]


def list_edge_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        values = [0, 0.5, 1, 1.5, 2.5, 127.5, 256, 2**31, 2**32, 2**63, 2**64, np.inf, np.nan]
        values = np.array([*values, info.max, info.tiny, np.nextafter(dtype.type(0.5), 0)], dtype)
        return np.concatenate([values, -values])
    info = np.iinfo(dtype)
    values = [0, 1, 2, -1, -2, info.bits - 1, info.bits, info.bits + 1, info.min, info.min + 1]
    return np.array([v % 2**64 for v in (*values, info.max - 1, info.max)], np.uint64).astype(dtype)


def draw_values(dtype, shape, seed=0):
    random = np.random.default_rng(seed)
    if dtype.kind == "f":
        return (random.normal(size=shape) * 10.0 ** random.integers(-3, 9, shape)).astype(dtype)
    words = random.integers(0, 2**64, shape, np.uint64) >> random.integers(0, 64, shape, np.uint64)
    return (words & 1 if dtype.kind == "b" else words).astype(dtype)


def draw_pairs(dtype):
    """Every pair of edge values, then random pairs."""
    edges = np.array(list(itertools.product(list_edge_values(dtype), repeat=2)), dtype)
    return np.concatenate([edges, draw_values(dtype, (2000, 2))]).T


def apply_elementwise(x, y):
    names = ["eq", "ne", "lt", "le", "gt", "ge", "min", "max"]
    names += ["add", "sub", "mul"] * (x.dtype != bool)
    names += ["bitwise_and", "bitwise_or", "bitwise_xor"] * (x.dtype.kind != "f")
    unary = {"b": ["bitwise_not"], "f": ["abs", "floor", "ceil", "is_finite", "round"]}
    unary |= {"u": ["bitwise_not", "clz", "population_count"]}
    unary = (unary | {"i": [*unary["u"], "abs"]})[x.dtype.kind]
    if x.dtype.kind in "iu":
        names += ["div", "rem", "shift_left", "shift_right_logical", "shift_right_arithmetic"]
    results = {name: getattr(lax, name)(x, y) for name in names}
    if x.dtype != bool:
        unary += ["neg", "sign", "square", "stop_gradient"]
        results |= {f"power {n}": lax.integer_pow(x, n) for n in (0, 3, 6)}
        results["clamp"] = lax.clamp(y, x, jnp.full_like(x, 100))
    if x.dtype.kind == "f":
        results["rint"] = jnp.round(x)
    results |= {name: getattr(lax, name)(x) for name in unary}
    results |= {f"to {dtype}": lax.convert_element_type(x, dtype) for dtype in DTYPES}
    if x.dtype != bool:
        results |= {
            f"bits {t}": lax.bitcast_convert_type(x, t) for t in ("uint8", f"int{8 * x.itemsize}")
        }
        results["joined"] = lax.bitcast_convert_type(results["bits uint8"], x.dtype)
    results["select"] = lax.select_n(jnp.int32(x < y) + (x <= y), x, y, jnp.zeros_like(x))
    return results


@pytest.mark.parametrize("dtype", DTYPES)
def test_elementwise_primitives(dtype):
    with jax.enable_x64():
        compare_with_jax(apply_elementwise, *draw_pairs(np.dtype(dtype)), thread_counts=(1,))


def divide_and_root(x, y):
    return x / y, jnp.sqrt(x), lax.integer_pow(x, -1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_division_and_square_root_are_correctly_rounded(dtype):
    """As JAX's are on a CPU. On a GPU XLA approximates them, and kernels do not."""
    x, y = draw_pairs(np.dtype(dtype))
    with np.errstate(all="ignore"), jax.enable_x64():
        expected, actual = (
            np.stack([x / y, np.sqrt(x), 1 / x]),
            jax.vmap(lanewise(divide_and_root))(x, y),
        )
        is_normal = ~((expected != 0) & (abs(expected) < np.finfo(dtype).tiny))  # a CPU flushes
        assert_identical(np.stack(actual)[is_normal], expected[is_normal])


def test_a_product_is_rounded_before_it_is_added():
    x, y = draw_values(np.dtype("float32"), (2, 1000))
    assert_identical(jax.vmap(lanewise(lambda x, y: x * y + x))(x, y), x * y + x)


def apply_reductions(x):
    results = {}
    for name, axis in itertools.product(("max", "min", "argmax", "argmin"), (0, 1, None)):
        results[f"{name} {axis}"] = getattr(jnp, name)(x, axis)
    if x.dtype != bool:
        results |= {"cummax": lax.cummax(x, 0), "cummin": lax.cummin(x, 1, reverse=True)}
    if x.dtype.kind != "f":  # XLA does not fix the order of a float sum
        results |= {
            "sum": x.sum(0),
            "prod": x.prod(1),
            "cumsum": x.cumsum(1),
            "cumprod": x.cumprod(0),
        }
        results |= {name: getattr(lax, f"reduce_{name}")(x, (1,)) for name in ("and", "or", "xor")}
    return results


@pytest.mark.parametrize("shape", [(2, 3), (5, 14)])
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "float32"])
def test_reductions(dtype, shape):
    random, dtype = np.random.default_rng(1), np.dtype(dtype)
    edges = random.choice(list_edge_values(dtype), (100, *shape))
    edges[edges == 0] = 0  # XLA does not fix which of two zeros of opposite signs is the extreme
    compare_with_jax(apply_reductions, np.concatenate([edges, draw_values(dtype, (50, *shape))]))


def test_float_sums_are_taken_in_order():
    x = draw_values(np.dtype("float32"), (20, 100))
    sums, running = jax.vmap(lanewise(lambda x: (x.sum(), x.cumsum())))(x)
    assert_identical((sums, running), (np.cumsum(x, axis=1)[:, -1], np.cumsum(x, axis=1)))


def rearrange(x):
    """Of [rows, columns]."""
    y = x + 1
    return [
        *(x.T, y.T.reshape(-1), lax.reshape(x, (x.size,), (1, 0)), y[None, :, None].squeeze(0)),
        *(x[::-1], y[1:, ::2], jnp.roll(y, 2, 1), jnp.tile(x[0], (2, 3)), x[:, :1] * y[:1]),
        *(jnp.concatenate([x, y[:1], x[:0]]), jnp.stack([x, y], 2), *jnp.split(y, [1], 1)),
        *(*jnp.unstack(x[:2]), jnp.arange(40, dtype=x.dtype) + x[0, 0], jnp.array(x, copy=True)),
        *(
            lax.pad(y, x[0, 0], pads)
            for pads in ([(1, 2, 0), (0, 1, 2)], [(-1, 1, 1), (-2, -1, 1)])
        ),
        jnp.empty_like(x).at[:].set(y),
    ]


@pytest.mark.parametrize("shape", [(2, 3), (6, 14)])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_rearranging(dtype, shape):
    compare_with_jax(rearrange, draw_values(np.dtype(dtype), (7, *shape)))


def index_array(x, starts, indices):
    """x[rows, columns], starts[2] and indices[4], both often out of range."""
    part = lax.dynamic_slice(x, starts, (2, 2))
    results = [part, lax.dynamic_update_slice(x, part + 1, starts[::-1])]
    results.append(jnp.take_along_axis(x, jnp.tile(indices, (len(x), 1)), axis=1, mode="clip"))
    for mode in ("clip", "fill"):
        results += [x.at[indices].get(mode=mode), x.at[indices, indices[::-1]].get(mode=mode)]
        results.append(x.at[1:, indices].get(mode=mode, fill_value=7))
    for mode in ("clip", "drop"):
        for name in ("add", "subtract", "multiply", "min", "max"):
            results.append(getattr(x.at[indices], name)(x[0], mode=mode))
        results.append(x.at[:, indices].set(3, mode=mode))
    results.append(jax.vmap(lambda row: row.at[indices[0]].set(row[0]))(x))
    return results


@pytest.mark.parametrize(
    ("shape", "index_dtype"), [((3, 4), "int32"), ((9, 8), "int8"), ((9, 8), "uint32")]
)
def test_indexing_in_and_out_of_range(shape, index_dtype):
    random, dtype = np.random.default_rng(2), np.dtype(index_dtype)
    choices = np.concatenate([list_edge_values(dtype), np.arange(-10, 11).astype(dtype)])
    # Under 128 lanes: XLA casts the reference loop's counter to the dtype of the indices.
    x = random.integers(-9, 9, (120, *shape)).astype(np.int32)
    compare_with_jax(
        index_array, x, random.choice(choices, (120, 2)), random.choice(choices, (120, 4))
    )


def draw_random_numbers(key, seed):
    keys = jax.random.split(jax.random.fold_in(key, seed), 3)
    other = jax.random.clone(jax.random.key(seed))
    return [
        *(keys, jax.random.key_data(other), jax.vmap(jax.random.fold_in, (0, None))(keys, 5)),
        *(jax.random.bits(keys[0], (40,), dtype) for dtype in (jnp.uint8, jnp.uint32)),
        *(jax.random.uniform(keys[seed % 3], (2,)), jax.random.randint(other, (), -3, 1000)),
        jax.random.bernoulli(jax.random.PRNGKey(seed), 0.3, (5,)),
    ]


def test_random_numbers():
    seeds = list_edge_values(np.dtype("int32"))
    compare_with_jax(draw_random_numbers, jax.random.split(jax.random.key(3), len(seeds)), seeds)


@jax.custom_vjp
def double(x):
    return 2 * x


double.defvjp(lambda x: (2 * x, None), lambda _, gradient: (gradient,))


@jax.custom_batching.custom_vmap
def negate(x):
    return -x


negate.def_vmap(lambda size, batched, x: (-x, True))


def call_functions(x, count):
    def add_row(total, row):
        return total + row, (total, row.sum())

    def halve(carry):
        return carry[0] // 2, carry[1].at[carry[0] % 5].add(1)

    return [
        *(
            jax.nn.relu(x),
            double(x),
            negate(x),
            jax.checkpoint(jnp.abs)(x),
            lax.optimization_barrier(x + 1),
        ),
        *(lax.scan(add_row, x[0], x, reverse=reverse) for reverse in (False, True)),
        lax.while_loop(lambda carry: carry[0] > 0, halve, (count, x)),
        lax.switch(count - 2, [jnp.negative, lambda x: x, lambda x: x[::-1]], x),
        jax.vmap(lanewise(lambda row, count: row.at[count % 3].set(count)), (0, None))(x, count),
    ]


@pytest.mark.parametrize("shape", [(2, 3), (5, 40)])
def test_calls_and_control_flow(shape):
    x = np.random.default_rng(4).integers(-9, 9, (30, *shape)).astype(np.int32)
    compare_with_jax(call_functions, x, np.arange(30, dtype=np.int32))


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")
def test_the_tests_above_cover_every_rule():
    matrix, vector, number = jnp.ones((3, 4), jnp.int32), jnp.ones(4, jnp.int32), jnp.int32(1)
    calls = [(apply_elementwise, number, number), (apply_elementwise, *jnp.ones(2))]
    calls += [(divide_and_root, 1.0, 1.0), (apply_reductions, matrix), (rearrange, matrix)]
    calls += [(index_array, matrix, vector[:2], vector), (call_functions, matrix, number)]
    calls += [(draw_random_numbers, jax.random.key(0), number)]
    used = {e.primitive.name for f, *x in calls for e in walk_equations(jax.make_jaxpr(f)(*x))}
    # The random rules use the first two, and test_lanewise.py the third.
    assert set(RULES) - used == {"threefry2x32", "iota_2x32_shape", "pvary"}


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (jnp.log, "primitive 'log'"),
        (lambda x: [x + n for n in range(500)], "501 arrays of arguments and results"),
        (lambda x: x @ x, "primitive 'dot_general'"),
        (lambda x: lax.cond(x[0] > 0, jnp.sort, jnp.negative, x), "primitive 'sort'"),
        (lambda x: x % 2, "primitive 'rem' on floats"),
        (lambda x: x.astype(jnp.bfloat16), "dtype bfloat16"),
        (lambda x: jax.debug.print("{}", x), "primitive 'debug_print'"),
        (jax.vmap(lambda x: lax.while_loop(lambda x: x < 9, lambda x: x + 1, x)), "'while' under"),
        (lambda x: jax.random.bits(jax.random.key(jnp.int32(x[0]), impl="rbg")), "dtype key<rbg>"),
    ],
)
def test_any_other_operation_is_named_in_an_error(function, named):
    with pytest.raises(InputError, match=named):
        lanewise(function)(jnp.ones(3))
