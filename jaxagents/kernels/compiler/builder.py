"""Writing the text of an LLVM function: instructions, blocks, loops and index arithmetic."""

import contextlib
import itertools
import math
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

Index = int | str  # an i32: a constant, or the name of a register
Indices = Sequence[Index]


def get_register_type(dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def get_memory_type(dtype: np.dtype) -> str:
    return "i8" if dtype.kind == "b" else get_register_type(dtype)


def format_constant(value: Any, dtype: np.dtype) -> str:
    if dtype.kind == "f":  # LLVM spells both widths as the bits of a double
        return "0x" + struct.pack(">d", dtype.type(value)).hex()
    return str(int(value))


def compute_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Builder:
    """Mutable variables live in stack slots, which LLVM turns into registers."""

    def __init__(self) -> None:
        self.declarations: dict[Any, str] = {}
        self.slots: list[str] = []
        self.lines: list[str] = []
        self.loaded: dict[Any, str] = {}  # elements computed since the last branch or store
        self._counter = itertools.count()

    def create_name(self, prefix: str = "%v") -> str:
        return f"{prefix}{next(self._counter)}"

    def emit(self, instruction: str) -> str:
        name = self.create_name()
        self.lines.append(f"{name} = {instruction}")
        return name

    def emit_effect(self, instruction: str) -> None:
        self.lines.append(instruction)
        self.loaded.clear()

    def call_intrinsic(self, name: str, result_type: str, *arguments: tuple[str, Any]) -> str:
        types = ", ".join(type_ for type_, _ in arguments)
        self.declarations[name] = f"declare {result_type} @{name}({types})"
        call = f"call {result_type} @{name}({', '.join(f'{t} {v}' for t, v in arguments)})"
        if result_type != "void":
            return self.emit(call)
        self.emit_effect(call)
        return ""

    def select(self, condition: str, type_: str, if_true: Any, if_false: Any) -> str:
        return self.emit(f"select i1 {condition}, {type_} {if_true}, {type_} {if_false}")

    def allocate_slot(self, type_: str) -> str:
        name = self.create_name()
        self.slots.append(f"{name} = alloca {type_}, align 16")
        return name

    def define_global(self, data: bytes) -> str:
        name = self.declarations.get(data, self.create_name("@c")).partition(" ")[0]
        text = "\\" + data.hex("\\")
        self.declarations[data] = (
            f'{name} = private constant [{len(data)} x i8] c"{text}", align 16'
        )
        return name

    def create_labels(self, count: int) -> list[str]:
        return [self.create_name("b") for _ in range(count)]

    def start_block(self, label: str) -> None:
        self.emit_effect(f"{label}:")

    def jump(self, label: str) -> None:
        self.emit_effect(f"br label %{label}")

    def branch(self, condition: str, if_true: str, if_false: str) -> None:
        self.emit_effect(f"br i1 {condition}, label %{if_true}, label %{if_false}")

    @contextlib.contextmanager
    def only_if(self, condition: str) -> Iterator[None]:
        body, done = self.create_labels(2)
        self.branch(condition, body, done)
        self.start_block(body)
        yield
        self.jump(done)
        self.start_block(done)

    @contextlib.contextmanager
    def loop_over(self, stop: Index, start: Index = 0, step: int = 1) -> Iterator[Index]:
        if (start, stop) == (0, 1):
            yield 0
            return
        slot, (header, body, done) = self.allocate_slot("i32"), self.create_labels(3)
        self.emit_effect(f"store i32 {start}, ptr {slot}")
        self.jump(header)
        self.start_block(header)
        index = self.emit(f"load i32, ptr {slot}")
        self.branch(self.emit(f"icmp slt i32 {index}, {stop}"), body, done)
        self.start_block(body)
        yield index
        self.emit_effect(f"store i32 {self.add(index, step)}, ptr {slot}")
        self.jump(header)
        self.start_block(done)

    @contextlib.contextmanager
    def loop_over_shape(self, shape: Sequence[int]) -> Iterator[list[Index]]:
        with contextlib.ExitStack() as loops:
            yield [loops.enter_context(self.loop_over(length)) for length in shape]

    # Arithmetic on indices, which are never negative.

    def add(self, left: Index, right: Index) -> Index:
        if isinstance(left, int) and isinstance(right, int):
            return left + right
        if 0 in (left, right):
            return left or right
        return self.emit(f"add nuw nsw i32 {left}, {right}")

    def subtract(self, left: Index, right: Index) -> Index:
        if isinstance(left, int) and isinstance(right, int):
            return left - right
        return self.emit(f"sub nuw nsw i32 {left}, {right}")

    def multiply(self, index: Index, factor: int) -> Index:
        if isinstance(index, int):
            return index * factor
        return index if factor == 1 else self.emit(f"mul nuw nsw i32 {index}, {factor}")

    def divide(self, index: Index, divisor: Index) -> tuple[Index, Index]:
        """The quotient and the remainder."""
        if isinstance(index, int) and isinstance(divisor, int):
            return divmod(index, divisor)
        if divisor == 1:
            return index, 0
        return self.emit(f"udiv i32 {index}, {divisor}"), self.emit(f"urem i32 {index}, {divisor}")

    def flatten_index(self, index: Indices, shape: Sequence[int]) -> Index:
        offset: Index = 0
        for position, stride in zip(index, compute_strides(shape), strict=True):
            offset = self.add(offset, self.multiply(position, stride))
        return offset

    def unflatten_index(self, offset: Index, shape: Indices) -> list[Index]:
        index: list[Index] = []
        for length in shape[:0:-1]:
            offset, position = self.divide(offset, length)
            index.insert(0, position)
        return [offset, *index][: len(shape)]

    def clamp_index(self, start: str, dtype: np.dtype, highest: int) -> tuple[Index, str]:
        """An integer of any `dtype` clamped to 0..`highest`, and whether it was in that range."""
        if start.lstrip("-").isdigit():
            return min(max(int(start), 0), highest), str(int(0 <= int(start) <= highest))
        type_, sign = get_register_type(dtype), "s" if dtype.kind == "i" else "u"
        if dtype.itemsize < 4:
            type_, start = (
                "i32",
                self.emit(f"{'sext' if sign == 's' else 'zext'} {type_} {start} to i32"),
            )
        in_range = self.emit(f"icmp ule {type_} {start}, {highest}")
        for name, bound in (("max", 0), ("min", highest)):
            start = self.call_intrinsic(
                f"llvm.{sign}{name}.{type_}", type_, (type_, start), (type_, bound)
            )
        start = start if type_ == "i32" else self.emit(f"trunc {type_} {start} to i32")
        return start if highest else 0, in_range
