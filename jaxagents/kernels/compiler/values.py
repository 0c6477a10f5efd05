"""Arrays in a kernel, and the memory that holds them.

A small array is held in registers. A large one is a buffer, or an expression whose elements are
computed where they are read, which fuses chains of operations into one loop.

On a GPU a *group* of threads may serve one lane. All of them run the scalar code, with equal
results, and they divide the loops that fill the group's buffers.
"""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxagents.kernels.compiler.builder import (
    Builder,
    Index,
    Indices,
    compute_strides,
    format_constant,
    get_memory_type,
    get_register_type,
)
from jaxagents.kernels.compiler.scalars import Scalars

REGISTER_LIMIT = 32  # elements of a small array
_GROUP_REGISTER_LIMIT = 12  # the same, where every thread of a group would compute all of them
_UNROLL_LIMIT = 256  # operations that are written out to fill a small array
_SELECT_LIMIT = 4  # registers that a loop may index through a chain of selects
_ALIGNMENT = 16  # bytes
KEY, WORD = np.dtype(np.uint64), np.dtype(np.uint32)  # a Threefry key is one 64-bit element

Load = Callable[[Indices], str]


def get_dtype(aval: Any) -> np.dtype:
    return KEY if jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key) else np.dtype(aval.dtype)


@dataclasses.dataclass(eq=False, frozen=True)
class Region:
    """Memory that the kernel may write."""

    is_private: bool  # every thread has its own copy


@dataclasses.dataclass(eq=False, frozen=True)
class Value:
    shape: tuple[int, ...]
    dtype: np.dtype
    load: Load  # emits one element
    regions: frozenset[Region] = frozenset()  # that `load` reads
    is_aligned: bool = True  # element i reads only element i of those regions
    operations: frozenset[tuple[object, int]] = frozenset()  # that `load` emits, with their costs
    pointer: str | None = None  # of a buffer
    strides: tuple[int, ...] = ()
    in_registers: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def cost(self) -> int:
        return sum(cost for _, cost in self.operations)


class Group(NamedTuple):
    size: int = 1
    thread: Index = 0  # this thread's number in it
    mask: Index = 0  # its threads' bits in the warp


class Memory(Builder):
    """Temporary buffers go to the stack or shared memory, and past a budget to the workspace."""

    def __init__(self, stack_budget: int, shared_budget: int = 0) -> None:
        super().__init__()
        self.group, self.is_cooperating = Group(), False
        self.budgets = {"stack": stack_budget, "shared": shared_budget}  # bytes
        self.used_bytes = {"stack": 0, "shared": 0, "workspace": 0}

    def is_small(self, element_count: int) -> bool:
        return element_count <= (_GROUP_REGISTER_LIMIT if self.is_cooperating else REGISTER_LIMIT)

    def wrap_buffer(
        self, shape: Sequence[int], dtype: np.dtype, pointer: str, region: Region | None = None
    ) -> Value:
        """A row-major buffer. Without a `region` it is read-only."""
        strides = compute_strides(shape)

        def load(index: Indices) -> str:
            address = self.compute_address(pointer, dtype, strides, index)
            element = self.emit(f"load {get_memory_type(dtype)}, ptr {address}")
            return self.emit(f"icmp ne i8 {element}, 0") if dtype.kind == "b" else element

        regions = frozenset([region] if region else [])
        return Value(tuple(shape), dtype, load, regions, pointer=pointer, strides=strides)

    def compute_address(
        self, pointer: Any, dtype: np.dtype, strides: Sequence[int], index: Indices
    ) -> str:
        # Axis by axis, so that an array may have more elements than an i32 can count.
        for position, stride in zip(index, strides, strict=False):
            if position != 0:
                row_type = f"[{stride} x {get_memory_type(dtype)}]"
                pointer = self.emit(
                    f"getelementptr inbounds {row_type}, ptr {pointer}, i32 {position}"
                )
        return pointer

    def allocate_buffer(
        self, shape: Sequence[int], dtype: np.dtype, is_private: bool | None = None
    ) -> Value:
        """By default a group shares a large buffer, and each thread has a small one to itself."""
        count = math.prod(shape)
        is_private = not self.is_cooperating or (
            self.is_small(count) if is_private is None else is_private
        )
        size = -(-count * dtype.itemsize // _ALIGNMENT) * _ALIGNMENT
        space = "stack" if is_private else "shared"
        if is_private and count <= REGISTER_LIMIT:  # LLVM turns most of these into registers
            size = 0
        elif self.used_bytes[space] + size > self.budgets[space]:
            space = "workspace"
        if space == "stack":
            pointer = self.allocate_slot(f"[{count} x {get_memory_type(dtype)}]")
        else:
            pointer = self.emit(
                f"getelementptr inbounds i8, ptr %{space}, i64 {self.used_bytes[space]}"
            )
            if is_private:
                pointer = self.compute_address(
                    pointer, np.dtype(np.uint8), [size], [self.group.thread]
                )
                size *= self.group.size
        self.used_bytes[space] += size
        return self.wrap_buffer(shape, dtype, pointer, Region(is_private))

    def get_window(self, buffer: Value, corner: Indices, shape: Sequence[int]) -> Value:
        """A part of a buffer, to store to."""
        pointer = self.compute_address(buffer.pointer, buffer.dtype, buffer.strides, corner)
        return dataclasses.replace(buffer, shape=tuple(shape), pointer=pointer, is_aligned=False)

    def get_row(self, value: Value, index: Indices) -> Value:
        """`value[index]`, for reading."""
        shape = value.shape[len(index) :]
        return self.define_view(shape, value, lambda rest: [*index, *rest])

    def hold_in_registers(self, shape: Sequence[int], dtype: np.dtype, load: Load) -> Value:
        elements, type_ = [load(index) for index in np.ndindex(*shape)], get_register_type(dtype)

        def load_element(index: Indices) -> str:
            offset = self.flatten_index(index, shape)
            if isinstance(offset, int):
                return elements[offset]
            result = elements[0] if elements else "poison"
            for number, element in enumerate(elements[1:], start=1):
                result = self.select(
                    self.emit(f"icmp eq i32 {offset}, {number}"), type_, element, result
                )
            return result

        return Value(tuple(shape), dtype, load_element, in_registers=True)

    def define_constant(self, array: np.ndarray) -> Value:
        def load(index: Indices) -> str:
            if array.size and (array.size == 1 or all(isinstance(i, int) for i in index)):
                element = array.flat[0] if array.size == 1 else array[tuple(index)]  # type: ignore[index]
                return format_constant(element, array.dtype)
            name = self.define_global(array.tobytes() or b"\0")
            return self.wrap_buffer(array.shape, array.dtype, name).load(index)

        return Value(array.shape, array.dtype, load)

    def make_indexable(self, value: Value) -> Value:
        """For a value that a loop will index."""
        is_slow = value.in_registers and value.size > _SELECT_LIMIT
        return self.copy_value(value) if is_slow else value

    def define_value(
        self,
        shape: Sequence[int],
        dtype: np.dtype,
        compute: Callable[..., str],
        inputs: Sequence[Value] = (),
        cost: int = 1,
        is_elementwise: bool = False,
    ) -> Value:
        """The array whose elements are `compute(index, *inputs)`, at `cost` operations each."""
        shape, size, identity = tuple(shape), math.prod(shape), object()
        operations = frozenset([(identity, cost)]).union(*(v.operations for v in inputs))
        is_small = self.is_small(size)
        if size <= 1 or (is_small and size * sum(c for _, c in operations) <= _UNROLL_LIMIT):
            return self.hold_in_registers(shape, dtype, lambda index: compute(index, *inputs))
        inputs = [self.make_indexable(value) for value in inputs]

        def load(index: Indices) -> str:
            if (key := (identity, *index)) not in self.loaded:
                self.loaded[key] = compute(index, *inputs)
            return self.loaded[key]

        regions = frozenset().union(*(value.regions for value in inputs))
        is_aligned = all(
            is_elementwise and v.is_aligned and v.size == size for v in inputs if v.regions
        )
        value = Value(shape, dtype, load, regions, is_aligned, operations)
        return self.copy_value(value, is_private=False) if is_small else value

    def define_view(
        self, shape: Sequence[int], source: Value, map_index: Callable[[list[Index]], Indices]
    ) -> Value:
        return self.define_value(
            shape, source.dtype, lambda index, v: v.load(map_index(list(index))), [source], cost=0
        )

    def synchronize(self) -> None:
        if self.is_cooperating:
            self.call_intrinsic("llvm.nvvm.bar.warp.sync", "void", ("i32", self.group.mask))

    @contextlib.contextmanager
    def write_to(self, buffer: Value) -> Iterator[bool]:
        """Orders the writes inside against the group's other accesses. Says if it is shared."""
        is_shared = self.is_cooperating and not all(r.is_private for r in buffer.regions)
        if is_shared:
            self.synchronize()
        yield is_shared
        if is_shared:
            self.synchronize()

    @contextlib.contextmanager
    def divide_loop(self, count: int) -> Iterator[Index]:
        """A loop whose iterations are independent, each run by one thread of the group."""
        was_cooperating, self.is_cooperating = self.is_cooperating, False
        group = self.group if was_cooperating else Group()
        with self.loop_over(count, group.thread, group.size) as index:
            yield index
        self.is_cooperating = was_cooperating

    def store_element(self, buffer: Value, index: Indices, element: str) -> None:
        if buffer.dtype.kind == "b":
            element = self.emit(f"zext i1 {element} to i8")
        address = self.compute_address(buffer.pointer, buffer.dtype, buffer.strides, index)
        self.emit_effect(f"store {get_memory_type(buffer.dtype)} {element}, ptr {address}")

    def store_value(self, buffer: Value, value: Value) -> None:
        """`value` must not read `buffer`, unless both are aligned."""
        if self.is_small(value.size) and value.size * value.cost <= _UNROLL_LIMIT:
            elements = {index: value.load(index) for index in np.ndindex(*value.shape)}
            with self.write_to(buffer):
                for index, element in elements.items():
                    self.store_element(buffer, index, element)
            return
        with self.write_to(buffer) as is_shared:
            if not is_shared:
                with self.loop_over_shape(value.shape) as position:
                    self.store_element(buffer, position, value.load(position))
                return
            if buffer.dtype.itemsize == 1 and buffer.is_aligned and buffer.size % 4 == 0:
                buffer, value = self._view_as_words(buffer), self._view_as_words(value)
            with self.divide_loop(value.size) as offset:
                position = self.unflatten_index(offset, value.shape)
                self.store_element(buffer, position, value.load(position))

    def _view_as_words(self, value: Value) -> Value:
        """A GPU stores a word as fast as a byte."""
        if value.pointer:
            return self.wrap_buffer([value.size // 4], WORD, value.pointer)
        # Bytes that are known to share a row also share the arithmetic of their index.
        run = math.gcd(value.shape[-1], 4)
        byte = Scalars(self, value.dtype if value.dtype.kind == "b" else np.dtype(np.uint8))

        def load(index: Indices) -> str:
            word = "0"
            for first in range(0, 4, run):
                offset = self.add(self.multiply(index[0], 4), first)
                *row, column = self.unflatten_index(offset, value.shape)
                for step in range(run):
                    part = byte.convert(value.load([*row, self.add(column, step)]), new_dtype=WORD)
                    word = self.emit(
                        f"or i32 {word}, {self.emit(f'shl i32 {part}, {8 * (first + step)}')}"
                    )
            return word

        return Value((value.size // 4,), WORD, load)

    def copy_value(self, value: Value, is_private: bool | None = None) -> Value:
        buffer = self.allocate_buffer(value.shape, value.dtype, is_private)
        self.store_value(buffer, value)
        return buffer

    def snapshot_if_small(self, value: Value) -> Value:
        """In registers, where later stores cannot change it."""
        is_small = self.is_small(value.size)
        return self.hold_in_registers(value.shape, value.dtype, value.load) if is_small else value

    def assign_values(self, buffers: Sequence[Value], values: Sequence[Value]) -> None:
        """Store all values as if at once: any of them may read any of the buffers."""
        pairs = [(b, v) for b, v in zip(buffers, values, strict=True) if b.pointer != v.pointer]
        written = frozenset().union(*(buffer.regions for buffer, _ in pairs))
        safe_values = [
            self.copy_value(v)
            if v.regions & (written - b.regions if v.is_aligned else written)
            else v
            for b, v in pairs
        ]
        for (buffer, _), value in zip(pairs, safe_values, strict=True):
            self.store_value(buffer, value)
