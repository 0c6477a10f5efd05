"""Rules for elementwise primitives and reductions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxagents.kernels.compiler.builder import Indices, format_constant, get_register_type
from jaxagents.kernels.compiler.rules import Operation, register_rule
from jaxagents.kernels.compiler.scalars import OPERATIONS, PARAMETER_NAMES, Scalars
from jaxagents.kernels.compiler.values import REGISTER_LIMIT, Memory, Value

CHEAP_COST = 2  # an expression of more operations is stored before it is read repeatedly
_COMBINERS = {
    "sum": "add",
    "prod": "mul",
    "max": "max",
    "min": "min",
    "and": "and",
    "or": "or",
    "xor": "xor",
}


def prepare_for_reuse(memory: Memory, value: Value) -> Value:
    return memory.copy_value(value) if value.cost > CHEAP_COST else value


def map_elements(
    op: Operation, compute: Callable[..., str], cost: int = 1, dtype: Any = None
) -> Value:
    """`compute(*elements)` over the inputs, whose axes of length 1 are broadcast."""
    size = math.prod(op.shape)
    inputs = [prepare_for_reuse(op.memory, v) if v.size < size else v for v in op.inputs]

    def load(index: Indices, *values: Value) -> str:
        return compute(
            *(
                v.load([i if n > 1 else 0 for i, n in zip(index, v.shape, strict=False)])
                for v in values
            )
        )

    return op.memory.define_value(
        op.shape, dtype or op.dtype, load, inputs, cost, is_elementwise=True
    )


@register_rule(*OPERATIONS)
def _emit_elementwise(op: Operation) -> Value:
    name, scalars = op.equation.primitive.name, Scalars(op.memory, op.inputs[0].dtype)
    options = {key: op.params[key] for key in PARAMETER_NAMES if key in op.params}
    if name == "select_n":
        options["case_type"] = get_register_type(op.dtype)
    if name == "convert_element_type" and op.dtype == scalars.dtype:
        return op.inputs[0]
    return map_elements(op, lambda *elements: OPERATIONS[name](scalars, *elements, **options))


def reinterpret_bits(memory: Memory, source: Value, dtype: np.dtype) -> Value:
    """As `lax.bitcast_convert_type`: a change of width adds or removes a last axis."""
    old_type, new_type = get_register_type(source.dtype), get_register_type(dtype)
    if source.dtype.itemsize > dtype.itemsize:
        count = source.dtype.itemsize // dtype.itemsize
        shape, vector_type = (*source.shape, count), f"<{count} x {new_type}>"

        def load(index: Indices, value: Value) -> str:
            vector = memory.emit(f"bitcast {old_type} {value.load(index[:-1])} to {vector_type}")
            return memory.emit(f"extractelement {vector_type} {vector}, i32 {index[-1]}")

        return memory.define_value(shape, dtype, load, [source])
    count = dtype.itemsize // source.dtype.itemsize
    shape, vector_type = source.shape[:-1] if count > 1 else source.shape, f"<{count} x {old_type}>"

    def combine(index: Indices, value: Value) -> str:
        if count == 1:
            return memory.emit(f"bitcast {old_type} {value.load(index)} to {new_type}")
        vector = "poison"
        for part in range(count):
            element = value.load([*index, part])
            vector = memory.emit(
                f"insertelement {vector_type} {vector}, {old_type} {element}, i32 {part}"
            )
        return memory.emit(f"bitcast {vector_type} {vector} to {new_type}")

    return memory.define_value(shape, dtype, combine, [source], is_elementwise=count == 1)


@register_rule("bitcast_convert_type")
def _emit_bitcast(op: Operation) -> Value:
    return reinterpret_bits(op.memory, op.inputs[0], op.dtype)


def _get_identity(combiner: str, dtype: np.dtype) -> str:
    if combiner not in ("min", "max"):
        return format_constant({"mul": 1, "and": -1}.get(combiner, 0), dtype)
    if dtype.kind in "iu":
        return format_constant(
            np.iinfo(dtype).max if combiner == "min" else np.iinfo(dtype).min, dtype
        )
    lowest, highest = (-np.inf, np.inf) if dtype.kind == "f" else (0, 1)
    return format_constant(highest if combiner == "min" else lowest, dtype)


def _fold_axes(
    op: Operation, initial: list[tuple[str, str]], fold: Callable[..., list[str]]
) -> Value:
    """The first accumulator of `fold(element, position, *accumulators)`, in row-major order.

    `initial` has each accumulator's type and first value.
    """
    memory, source, axes = op.memory, op.inputs[0], sorted(op.params["axes"])
    lengths = [source.shape[axis] for axis in axes]

    def load(index: Indices, value: Value) -> str:
        def advance(position: Indices, accumulators: list[str]) -> list[str]:
            full_index = list(index)
            for axis, offset in zip(axes, position, strict=True):
                full_index.insert(axis, offset)
            return fold(value.load(full_index), position, *accumulators)

        if source.size <= REGISTER_LIMIT:
            accumulators = [first for _, first in initial]
            for offsets in np.ndindex(*lengths):
                accumulators = advance(offsets, accumulators)
            return accumulators[0]
        slots = [(type_, memory.allocate_slot(type_)) for type_, _ in initial]

        def store(accumulators: list[str]) -> None:
            for (type_, slot), accumulator in zip(slots, accumulators, strict=True):
                memory.emit_effect(f"store {type_} {accumulator}, ptr {slot}")

        store([first for _, first in initial])
        with memory.loop_over_shape(lengths) as position:
            store(advance(position, [memory.emit(f"load {t}, ptr {slot}") for t, slot in slots]))
        return memory.emit(f"load {slots[0][0]}, ptr {slots[0][1]}")

    return memory.define_value(
        op.shape, op.dtype, load, [source], math.prod(lengths) * (1 + source.cost)
    )


@register_rule(*(f"reduce_{name}" for name in _COMBINERS))
def _emit_reduction(op: Operation) -> Value:
    combiner = _COMBINERS[op.equation.primitive.name.removeprefix("reduce_")]
    scalars, combine = Scalars(op.memory, op.dtype), OPERATIONS[combiner]
    initial = [(scalars.type, _get_identity(combiner, op.dtype))]
    return _fold_axes(op, initial, lambda element, _, total: [combine(scalars, total, element)])


@register_rule("argmax", "argmin")
def _emit_extreme_index(op: Operation) -> Value:
    """The first NaN wins, and else the first of equal values."""
    memory, side = op.memory, op.equation.primitive.name.removeprefix("arg")
    scalars, index_type = Scalars(memory, op.inputs[0].dtype), get_register_type(op.dtype)

    def fold(element: str, position: Indices, best_index: str, best: str) -> list[str]:
        is_no_better = scalars.compare(element, best, relation="le" if side == "max" else "ge")
        stays = memory.select(is_no_better, "i1", 1, scalars.compare(best, best, relation="ne"))
        index = Scalars(memory, np.dtype(np.int32)).convert(str(position[0]), new_dtype=op.dtype)
        return [
            memory.select(stays, index_type, best_index, index),
            memory.select(stays, scalars.type, best, element),
        ]

    return _fold_axes(
        op, [(index_type, "0"), (scalars.type, _get_identity(side, scalars.dtype))], fold
    )


@register_rule("cumsum", "cumprod", "cummax", "cummin")
def _emit_cumulative(op: Operation) -> Value:
    memory, axis, is_reversed = op.memory, op.params["axis"], op.params["reverse"]
    combine = OPERATIONS[_COMBINERS[op.equation.primitive.name.removeprefix("cum")]]
    buffer, last = memory.copy_value(op.inputs[0]), op.shape[axis] - 1
    with memory.loop_over_shape([n - (a == axis) for a, n in enumerate(op.shape)]) as index:
        steps = [index[axis], memory.add(index[axis], 1)]
        previous, current = (
            [
                *index[:axis],
                memory.subtract(last, step) if is_reversed else step,
                *index[axis + 1 :],
            ]
            for step in steps
        )
        total = combine(Scalars(memory, op.dtype), buffer.load(previous), buffer.load(current))
        with memory.write_to(buffer):
            memory.store_element(buffer, current, total)
    return memory.snapshot_if_small(buffer)
