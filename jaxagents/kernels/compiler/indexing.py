"""Rules for the primitives that rearrange, slice, gather and scatter arrays."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np
from jax import lax

from jaxagents.kernels.compiler.builder import (
    Index,
    Indices,
    compute_strides,
    format_constant,
    get_register_type,
)
from jaxagents.kernels.compiler.elementwise import prepare_for_reuse
from jaxagents.kernels.compiler.rules import Operation, register_rule
from jaxagents.kernels.compiler.scalars import Scalars
from jaxagents.kernels.compiler.values import Memory, Value

SCATTERS = ("scatter", "scatter-add", "scatter-sub", "scatter-mul", "scatter-min", "scatter-max")


def reshape_value(memory: Memory, source: Value, shape: Sequence[int]) -> Value:
    if source.pointer:
        return memory.wrap_buffer(shape, source.dtype, source.pointer, *source.regions)

    def map_index(index: Indices) -> Indices:
        if [n for n in shape if n != 1] != [n for n in source.shape if n != 1]:
            return memory.unflatten_index(memory.flatten_index(index, shape), source.shape)
        positions = (position for position, n in zip(index, shape, strict=True) if n != 1)
        return [0 if n == 1 else next(positions) for n in source.shape]

    view = memory.define_view(shape, source, map_index)
    return dataclasses.replace(view, is_aligned=source.is_aligned) if view.operations else view


@register_rule("reshape", "squeeze")
def _emit_reshape(op: Operation) -> Value:
    source = op.inputs[0]
    if op.equation.primitive.name == "reshape" and op.params["dimensions"] is not None:
        source = _transpose_value(op.memory, source, op.params["dimensions"])
    return reshape_value(op.memory, source, op.shape)


def _transpose_value(memory: Memory, source: Value, permutation: Sequence[int]) -> Value:
    shape, inverse = [source.shape[axis] for axis in permutation], np.argsort(permutation)
    return memory.define_view(shape, source, lambda index: [index[axis] for axis in inverse])


@register_rule("transpose")
def _emit_transpose(op: Operation) -> Value:
    return _transpose_value(op.memory, op.inputs[0], op.params["permutation"])


@register_rule("broadcast_in_dim")
def _emit_broadcast(op: Operation) -> Value:
    source, axes = op.inputs[0], op.params["broadcast_dimensions"]
    if source.size == math.prod(op.shape):
        return reshape_value(op.memory, source, op.shape)
    return op.memory.define_view(
        op.shape,
        prepare_for_reuse(op.memory, source),
        lambda index: [index[a] if n > 1 else 0 for a, n in zip(axes, source.shape, strict=True)],
    )


@register_rule("tile")
def _emit_tile(op: Operation) -> Value:
    memory, source = op.memory, prepare_for_reuse(op.memory, op.inputs[0])
    return memory.define_view(
        op.shape,
        source,
        lambda index: [memory.divide(i, n)[1] for i, n in zip(index, source.shape, strict=True)],
    )


@register_rule("rev")
def _emit_reverse(op: Operation) -> Value:
    def map_index(index: list[Index]) -> Indices:
        for axis in op.params["dimensions"]:
            index[axis] = op.memory.subtract(op.shape[axis] - 1, index[axis])
        return index

    return op.memory.define_view(op.shape, op.inputs[0], map_index)


@register_rule("iota")
def _emit_iota(op: Operation) -> Value:
    scalars, axis = Scalars(op.memory, np.dtype(np.int32)), op.params["dimension"]
    return op.memory.define_value(
        op.shape, op.dtype, lambda index: scalars.convert(str(index[axis]), new_dtype=op.dtype)
    )


@register_rule("empty")
def _emit_empty(op: Operation) -> Value:
    return op.memory.define_value(op.shape, op.dtype, lambda _: format_constant(0, op.dtype))


def _detach_part(memory: Memory, part: Value, source: Value) -> Value:
    """A small part of a writable buffer is copied, or the next write would copy all of it."""
    is_lazy = part.regions and not part.pointer
    return (
        memory.copy_value(part)
        if is_lazy and source.pointer and 4 * part.size <= source.size
        else part
    )


def _slice_value(
    memory: Memory,
    source: Value,
    corner: Indices,
    shape: Sequence[int],
    steps: Sequence[int] | None = None,
) -> Value:
    if tuple(shape) == source.shape:
        return source

    def map_index(index: Indices) -> Indices:
        axes = zip(corner, index, steps or [1] * len(shape), strict=True)
        return [memory.add(start, memory.multiply(i, int(step))) for start, i, step in axes]

    return _detach_part(memory, memory.define_view(shape, source, map_index), source)


@register_rule("slice")
def _emit_slice(op: Operation) -> Value:
    corner = [int(start) for start in op.params["start_indices"]]
    return _slice_value(op.memory, op.inputs[0], corner, op.shape, op.params["strides"])


@register_rule("split", "unstack")
def _emit_split(op: Operation) -> list[Value]:
    source, axis, parts, start = op.inputs[0], op.params["axis"], [], 0
    for shape, _ in op.output_types:
        length = shape[axis] if len(shape) == len(source.shape) else 1
        corner = [start * (a == axis) for a in range(len(source.shape))]
        part = _slice_value(
            op.memory, source, corner, (*source.shape[:axis], length, *source.shape[axis + 1 :])
        )
        parts.append(reshape_value(op.memory, part, shape))
        start += length
    return parts


def _clamp_corner(op: Operation, starts: Sequence[Value], shape: Sequence[int]) -> list[Index]:
    axes = zip(starts, op.inputs[0].shape, shape, strict=True)
    return [
        op.memory.clamp_index(start.load(()), start.dtype, whole - part)[0]
        for start, whole, part in axes
    ]


@register_rule("dynamic_slice")
def _emit_dynamic_slice(op: Operation) -> Value:
    return _slice_value(
        op.memory, op.inputs[0], _clamp_corner(op, op.inputs[1:], op.shape), op.shape
    )


@register_rule("dynamic_update_slice")
def _emit_dynamic_update_slice(op: Operation) -> Value:
    memory, (target, update, *starts) = op.memory, op.inputs
    if update.shape == target.shape:
        return update
    corner = _clamp_corner(op, starts, update.shape)
    if update.regions & target.regions:
        op.inputs[1] = update = memory.copy_value(update)
    buffer = op.get_writable(0)
    memory.store_value(memory.get_window(buffer, corner, update.shape), update)
    return memory.snapshot_if_small(buffer)


@register_rule("concatenate", "stack")
def _emit_concatenate(op: Operation) -> Value:
    memory, parts = op.memory, op.inputs
    if op.equation.primitive.name == "stack":
        axis = op.params["axis"]
        shape = (*op.shape[:axis], 1, *op.shape[axis + 1 :])
        parts = [reshape_value(memory, part, shape) for part in parts]
    else:
        axis = op.params["dimension"]
    buffer = memory.allocate_buffer(op.shape, op.dtype)
    starts = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    for start, part in zip(starts, parts, strict=False):
        corner = [start * (a == axis) for a in range(len(op.shape))]
        memory.store_value(memory.get_window(buffer, corner, part.shape), part)
    return memory.snapshot_if_small(buffer)


@register_rule("pad")
def _emit_pad(op: Operation) -> Value:
    memory, (source, padding) = op.memory, op.inputs
    buffer = memory.copy_value(memory.define_view(op.shape, padding, lambda _: ()))
    # Negative padding crops: element i goes to `low + i * step`, if that is in range.
    firsts, counts, corner, strides = [], [], [], []
    for axis, (low, _, interior) in enumerate(op.params["padding_config"]):
        low, step = int(low), int(interior) + 1
        firsts.append(max(0, -(low // step)))
        counts.append(min(source.shape[axis], -((low - op.shape[axis]) // step)) - firsts[-1])
        corner.append(low + firsts[-1] * step)
        strides.append(compute_strides(op.shape)[axis] * step)
    if all(count > 0 for count in counts):
        window = dataclasses.replace(
            memory.get_window(buffer, corner, counts), strides=tuple(strides)
        )
        memory.store_value(window, _slice_value(memory, source, firsts, counts))
    return memory.snapshot_if_small(buffer)


def _locate_element(
    memory: Memory,
    indices: Value,
    index: Indices,
    array_shape: Sequence[int],
    window_shape: Sequence[int],
    numbers: tuple[Sequence[int], ...],
) -> tuple[Indices, str]:
    """Where element `index` of a gather's result or a scatter's updates lies in the array.

    Also returns whether its window was in range before it was clamped. `numbers` are the
    dimension numbers, whose fields have the same order for both primitives.
    """
    window_axes, collapsed_axes, indexed_axes, batch_axes, index_batch_axes = numbers
    batch = [position for axis, position in enumerate(index) if axis not in window_axes]
    offsets = (index[axis] for axis in window_axes)
    result: list[Index] = [
        0 if axis in (*collapsed_axes, *batch_axes) else next(offsets)
        for axis in range(len(array_shape))
    ]
    for axis, index_axis in zip(batch_axes, index_batch_axes, strict=True):
        result[axis] = batch[index_axis]
    in_range = "1"
    for number, axis in enumerate(indexed_axes):
        highest = array_shape[axis] - window_shape[axis]
        start, is_valid = memory.clamp_index(indices.load([*batch, number]), indices.dtype, highest)
        result[axis], in_range = (
            memory.add(result[axis], start),
            memory.emit(f"and i1 {in_range}, {is_valid}"),
        )
    return result, in_range


@register_rule("gather")
def _emit_gather(op: Operation) -> Value:
    memory, params = op.memory, op.params
    is_key = op.dtype != op.equation.outvars[0].aval.dtype  # type: ignore[attr-defined]

    def load(index: Indices, source: Value, indices: Value) -> str:
        position, in_range = _locate_element(
            memory, indices, index, source.shape, params["slice_sizes"], params["dimension_numbers"]
        )
        if params["mode"] != lax.GatherScatterMode.FILL_OR_DROP:
            return source.load(position)
        fill = format_constant(0 if is_key else params["fill_value"], op.dtype)
        return memory.select(in_range, get_register_type(op.dtype), source.load(position), fill)

    return _detach_part(
        memory, memory.define_value(op.shape, op.dtype, load, op.inputs, cost=4), op.inputs[0]
    )


@register_rule(*SCATTERS)
def _emit_scatter(op: Operation) -> Value:
    """Updates are applied in row-major order."""
    memory, numbers, combine = op.memory, op.params["dimension_numbers"], op.params["update_jaxpr"]
    for number in (1, 2):
        if op.inputs[number].regions & op.inputs[0].regions:
            op.inputs[number] = memory.copy_value(op.inputs[number])
    buffer, indices, updates = op.get_writable(0), *map(memory.make_indexable, op.inputs[1:])
    lengths = (updates.shape[axis] for axis in numbers.update_window_dims)
    collapsed_axes = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    window_shape = [1 if axis in collapsed_axes else next(lengths) for axis in range(len(op.shape))]
    with memory.loop_over_shape(updates.shape) as index:
        position, in_range = _locate_element(
            memory, indices, index, op.shape, window_shape, numbers
        )
        with memory.only_if("1" if op.params["mode"] == lax.GatherScatterMode.CLIP else in_range):
            element = memory.get_row(updates, index)
            if combine is not None:
                (element,) = op.emit_jaxpr(
                    combine, [memory.get_row(buffer, position), element], frozenset()
                )
            with memory.write_to(buffer):
                memory.store_element(buffer, position, element.load(()))
    return memory.snapshot_if_small(buffer)
