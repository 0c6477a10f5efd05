"""Rules for Threefry keys. They inline JAX's own implementation, so the numbers are the same."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import threefry_prng_impl

from jaxagents.kernels.compiler.elementwise import map_elements, reinterpret_bits
from jaxagents.kernels.compiler.rules import Operation, collect_regions, register_rule
from jaxagents.kernels.compiler.values import KEY, WORD, Value
from jaxagents.kernels.threefry import hash_words

_HASH_COST = 120  # operations


def _inline_function(
    op: Operation, function: Callable[..., Any], inputs: list[Value]
) -> list[Value]:
    jaxpr = jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(v.shape, v.dtype) for v in inputs))
    return op.emit_jaxpr(jaxpr, inputs, collect_regions(inputs))


def _map_leading_axes(function: Callable[..., Any], axis_count: int) -> Callable[..., Any]:
    for _ in range(axis_count):
        function = jax.vmap(function)
    return function


@register_rule("random_wrap")
def _emit_wrap(op: Operation) -> Value:
    return reinterpret_bits(op.memory, op.inputs[0], KEY)


@register_rule("random_unwrap")
def _emit_unwrap(op: Operation) -> Value:
    return reinterpret_bits(op.memory, op.inputs[0], WORD)


@register_rule("random_seed")
def _emit_seed(op: Operation) -> Value:
    (words,) = _inline_function(
        op, _map_leading_axes(threefry_prng_impl.seed, len(op.shape)), op.inputs
    )
    return reinterpret_bits(op.memory, words, KEY)


@register_rule("random_split", "random_bits")
def _emit_draw(op: Operation) -> Value:
    is_split, shape = op.equation.primitive.name == "random_split", op.params["shape"]

    def draw(words: jax.Array) -> jax.Array:
        if is_split:
            return threefry_prng_impl.split(words, shape)
        return threefry_prng_impl.random_bits(words, op.params["bit_width"], shape)

    keys = reinterpret_bits(op.memory, op.inputs[0], WORD)
    (result,) = _inline_function(op, _map_leading_axes(draw, len(op.inputs[0].shape)), [keys])
    return reinterpret_bits(op.memory, result, KEY) if is_split else result


@register_rule("random_fold_in")
def _emit_fold_in(op: Operation) -> Value:
    def fold_in(words: jax.Array, data: jax.Array) -> jax.Array:
        return _map_leading_axes(threefry_prng_impl.fold_in, len(op.shape))(
            jnp.broadcast_to(words, (*op.shape, 2)), jnp.broadcast_to(data, op.shape)
        )

    keys = reinterpret_bits(op.memory, op.inputs[0], WORD)
    return reinterpret_bits(op.memory, _inline_function(op, fold_in, [keys, op.inputs[1]])[0], KEY)


@register_rule("iota_2x32_shape")
def _emit_counters(op: Operation) -> list[Value]:
    """The high and low words of each element's offset."""
    memory = op.memory
    low = memory.define_value(
        op.shape, WORD, lambda index: str(memory.flatten_index(index, op.shape))
    )
    return [memory.define_value(op.shape, WORD, lambda _: "0"), low]


@functools.cache
def _trace_hash() -> Any:
    return jax.make_jaxpr(hash_words)(*[np.uint32(0)] * 4)


@register_rule("threefry2x32")
def _emit_hash(op: Operation) -> list[Value]:
    memory = op.memory

    def hash_pair(*words: str) -> str:
        inputs = [Value((), WORD, lambda _, word=word: word) for word in words]  # type: ignore[misc]
        outputs = op.emit_jaxpr(_trace_hash(), inputs, frozenset())
        pair = memory.hold_in_registers((2,), WORD, lambda index: outputs[int(index[0])].load(()))
        return reinterpret_bits(memory, pair, KEY).load(())

    pairs = map_elements(op, hash_pair, _HASH_COST, KEY)
    words = reinterpret_bits(memory, memory.copy_value(pairs) if pairs.operations else pairs, WORD)
    return [memory.define_view(op.shape, words, lambda i, half=half: [*i, half]) for half in (0, 1)]  # type: ignore[misc]
