"""A kernel, and the LLVM function that runs one of its lanes."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from jax.extend.core import Jaxpr

from jaxagents.kernels.compiler.aliasing import choose_aliases
from jaxagents.kernels.compiler.builder import Index, get_memory_type
from jaxagents.kernels.compiler.interpreter import emit_jaxpr
from jaxagents.kernels.compiler.values import Memory, Region, Value, get_dtype


@dataclasses.dataclass(eq=False, frozen=True)
class Kernel:
    """A function of one lane's arrays."""

    name: str
    jaxpr: Jaxpr = dataclasses.field(repr=False)
    run_lockstep: Callable[..., list[Any]] = dataclasses.field(repr=False)  # the same, for `vmap`
    threads: int  # that serve a lane on a GPU

    @functools.cached_property
    def aliases(self) -> tuple[int | None, ...]:
        """For each output, the input whose memory it takes over, or None."""
        return choose_aliases(self.jaxpr)


# For each input and each batch axis, whether the input varies along that axis.
Mapping = tuple[tuple[bool, ...], ...]


class Module(NamedTuple):
    """LLVM IR, whose function `@entry` is still to be named. It suits any batch size."""

    source: str
    workspace_bytes: int


def emit_lane(
    memory: Memory, kernel: Kernel, mapping: Mapping, lane: Index, sizes: list[Index]
) -> None:
    """Run lane number `lane` of a batch of shape `sizes`, on `%input0`... and `%output0`...."""
    position = memory.unflatten_index(lane, sizes)

    def wrap_row(base: str, aval: Any, row: Index, region: Region | None) -> Value:
        dtype = get_dtype(aval)
        row_type = f"[{math.prod(aval.shape)} x {get_memory_type(dtype)}]"
        pointer = memory.emit(f"getelementptr inbounds {row_type}, ptr {base}, i32 {row}")
        return memory.wrap_buffer(aval.shape, dtype, pointer, region)

    outputs = [
        wrap_row(f"%output{number}", variable.aval, lane, Region(is_private=False))
        for number, variable in enumerate(kernel.jaxpr.outvars)
    ]
    inputs = []
    variable: Any
    for number, (variable, is_mapped) in enumerate(zip(kernel.jaxpr.invars, mapping, strict=True)):
        if number in kernel.aliases:
            inputs.append(outputs[kernel.aliases.index(number)])
            continue
        row: Index = 0
        for index, size, varies in zip(position, sizes, is_mapped, strict=True):
            row = memory.add(memory.emit(f"mul i32 {row}, {size}"), index) if varies else row
        inputs.append(
            wrap_row(f"%input{number}", variable.aval, lane if all(is_mapped) else row, None)
        )
    memory.assign_values(outputs, emit_jaxpr(memory, kernel.jaxpr, inputs, frozenset()))


def load_batch_shape(memory: Memory, mapping: Mapping) -> tuple[list[Index], Index]:
    """The lengths of the batch axes from `%sizes`, and their product."""
    sizes: list[Index] = []
    count: Index = 1
    for axis in range(len(mapping[0])):
        sizes.append(
            memory.emit(
                f"load i32, ptr {memory.emit(f'getelementptr i32, ptr %sizes, i32 {axis}')}"
            )
        )
        count = memory.emit(f"mul i32 {count}, {sizes[-1]}")
    return sizes, count


def list_parameters(kernel: Kernel, has_workspace: bool) -> tuple[list[str], list[str]]:
    """The names of a call's operands and of its results."""
    inputs = [f"%input{number}" for number in range(len(kernel.jaxpr.invars))]
    outputs = [f"%output{number}" for number in range(len(kernel.jaxpr.outvars))]
    return [*inputs, "%sizes"], outputs + ["%workspaces"] * has_workspace


def format_function(memory: Memory, signature: str, prologue: list[str]) -> str:
    body = [*memory.slots, *prologue, *memory.lines, "ret void"]
    return "\n".join([*memory.declarations.values(), f"define {signature} {{", *body, "}"])
