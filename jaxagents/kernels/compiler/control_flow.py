"""Rules for calls, branches, loops, and kernels inside kernels."""

import math
from collections.abc import Sequence

from jaxagents.kernels.compiler.aliasing import (
    CALLS,
    IDENTITIES,
    count_scan_operands,
    find_operand_sources,
)
from jaxagents.kernels.compiler.builder import Indices
from jaxagents.kernels.compiler.elementwise import prepare_for_reuse
from jaxagents.kernels.compiler.rules import (
    Operation,
    collect_regions,
    is_overwritable,
    register_rule,
)
from jaxagents.kernels.compiler.values import Memory, Region, Value


@register_rule(*IDENTITIES)
def _emit_identity(op: Operation) -> list[Value]:
    return op.inputs


@register_rule("optimization_barrier")
def _emit_barrier(op: Operation) -> list[Value]:
    return [op.memory.copy_value(value) if value.operations else value for value in op.inputs]


@register_rule(*CALLS)
def _emit_call(op: Operation) -> list[Value]:
    jaxpr = op.params[CALLS[op.equation.primitive.name]]
    live_regions = op.find_live_regions() if collect_regions(op.inputs) else frozenset()
    return op.emit_jaxpr(jaxpr, op.inputs, live_regions)


@register_rule("cond")
def _emit_switch(op: Operation) -> list[Value]:
    memory, live_regions = op.memory, op.find_live_regions()
    outputs, claimed = [], live_regions
    for sources, output_type in zip(
        find_operand_sources(op.equation), op.output_types, strict=True
    ):
        candidates = (op.inputs[index] for index in sources)
        if value := next((v for v in candidates if is_overwritable(v, claimed)), None):
            outputs.append(_wrap_as(memory, value, output_type[0]))
            claimed |= value.regions
        else:
            outputs.append(memory.allocate_buffer(*output_type))
    *labels, done = memory.create_labels(len(op.params["branches"]) + 1)
    cases = " ".join(f"i32 {number}, label %{label}" for number, label in enumerate(labels[:-1]))
    memory.emit_effect(f"switch i32 {op.inputs[0].load(())}, label %{labels[-1]} [{cases}]")
    for label, branch in zip(labels, op.params["branches"], strict=True):
        memory.start_block(label)
        memory.assign_values(outputs, op.emit_jaxpr(branch, op.inputs[1:], live_regions))
        memory.jump(done)
    memory.start_block(done)
    return [v if v.regions <= claimed else memory.snapshot_if_small(v) for v in outputs]


def _wrap_as(memory: Memory, buffer: Value, shape: Sequence[int], row: Indices = ()) -> Value:
    """`buffer[row]`, with that shape."""
    pointer = memory.compute_address(buffer.pointer, buffer.dtype, buffer.strides, row)
    return memory.wrap_buffer(shape, buffer.dtype, pointer, *buffer.regions)


def _prepare_loop(op: Operation, first: int, count: int) -> tuple[list[Value], frozenset[Region]]:
    """Buffers for inputs `first` to `first + count - 1`, and the regions that the body keeps."""
    memory, carried = op.memory, range(first, first + count)
    op.inputs[:first] = [prepare_for_reuse(memory, value) for value in op.inputs[:first]]
    for index in carried:
        is_small = memory.is_small(op.inputs[index].size)
        op.inputs[index] = (
            memory.copy_value(op.inputs[index]) if is_small else op.get_writable(index)
        )
    constants = [value for index, value in enumerate(op.inputs) if index not in carried]
    return op.inputs[first : first + count], collect_regions(constants)


@register_rule("while")
def _emit_while(op: Operation) -> list[Value]:
    memory, middle = op.memory, op.params["cond_nconsts"]
    first = middle + op.params["body_nconsts"]
    state, kept = _prepare_loop(op, first, len(op.inputs) - first)
    header, body, done = memory.create_labels(3)
    memory.jump(header)
    memory.start_block(header)
    current = [memory.snapshot_if_small(buffer) for buffer in state]
    (test,) = op.emit_jaxpr(
        op.params["cond_jaxpr"], op.inputs[:middle] + current, kept | collect_regions(state)
    )
    memory.branch(test.load(()), body, done)
    memory.start_block(body)
    memory.assign_values(
        state, op.emit_jaxpr(op.params["body_jaxpr"], op.inputs[middle:first] + current, kept)
    )
    memory.jump(header)
    memory.start_block(done)
    return current


@register_rule("scan")
def _emit_scan(op: Operation) -> list[Value]:
    memory, length, (first, count) = (
        op.memory,
        op.params["length"],
        count_scan_operands(op.equation),
    )
    state, kept = _prepare_loop(op, first, count)
    sequences = [memory.make_indexable(value) for value in op.inputs[first + count :]]
    outputs = [memory.allocate_buffer(*output_type) for output_type in op.output_types[count:]]
    with memory.loop_over(length) as step:
        index = [memory.subtract(length - 1, step) if op.params["reverse"] else step]
        current = [memory.snapshot_if_small(buffer) for buffer in state]
        arguments = (
            op.inputs[:first] + current + [memory.get_row(value, index) for value in sequences]
        )
        results = op.emit_jaxpr(op.params["jaxpr"], arguments, kept | collect_regions(sequences))
        rows = [_wrap_as(memory, buffer, buffer.shape[1:], index) for buffer in outputs]
        memory.assign_values(state + rows, results)
    return [memory.snapshot_if_small(buffer) for buffer in state + outputs]


@register_rule("lanewise")
def _emit_inner_kernel(op: Operation) -> list[Value]:
    """Its lanes become a loop, which a group of threads divides."""
    memory, kernel, rank = op.memory, op.params["kernel"], op.params["batch_rank"]
    if not rank:
        return op.emit_jaxpr(kernel.jaxpr, op.inputs, op.find_live_regions())
    outputs = []
    for source, (shape, dtype) in zip(kernel.aliases, op.output_types, strict=True):
        if source is None:
            outputs.append(memory.allocate_buffer(shape, dtype, is_private=False))
        else:
            op.inputs[source] = op.get_writable(source, is_private=False)
            outputs.append(op.inputs[source])
    inputs, batch = [memory.make_indexable(value) for value in op.inputs], op.shape[:rank]
    memory.synchronize()
    with memory.divide_loop(math.prod(batch)) as lane:
        index, arguments = memory.unflatten_index(lane, batch), []
        for value in inputs:
            row = [i if n > 1 else 0 for i, n in zip(index, value.shape, strict=False)]
            if value.pointer:
                arguments.append(_wrap_as(memory, value, value.shape[rank:], row))
            else:
                arguments.append(memory.get_row(value, row))
        kept = collect_regions([v for i, v in enumerate(inputs) if i not in kernel.aliases])
        rows = [
            _wrap_as(memory, buffer, buffer.shape[rank:], index)
            if source is None
            else arguments[source]
            for source, buffer in zip(kernel.aliases, outputs, strict=True)
        ]
        memory.assign_values(rows, op.emit_jaxpr(kernel.jaxpr, arguments, kept))
    memory.synchronize()
    return outputs
