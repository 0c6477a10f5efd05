"""Elementwise primitives on one element, with XLA's results at the edge values.

No instruction has a fast-math flag, so LLVM neither reorders nor fuses floating-point operations.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import lax

from jaxagents.kernels.compiler.builder import Builder, format_constant, get_register_type


class Scalars:
    """The operations on one dtype. Operands and results are names of registers, or constants."""

    def __init__(self, builder: Builder, dtype: np.dtype) -> None:
        self.builder, self.dtype, self.type = builder, dtype, get_register_type(dtype)
        self.is_float, self.is_signed = dtype.kind == "f", dtype.kind == "i"
        self.bit_count, self.sign_prefix = 8 * dtype.itemsize, "s" if self.is_signed else "u"
        self.suffix = f"f{self.bit_count}" if self.is_float else self.type

    def _constant(self, value: Any) -> str:
        return format_constant(value, self.dtype)

    def _select(self, condition: str, if_true: Any, if_false: Any) -> str:
        return self.builder.select(condition, self.type, if_true, if_false)

    def emit_binary(self, left: Any, right: Any, *, opcode: str) -> str:
        return self.builder.emit(f"{'f' * self.is_float}{opcode} {self.type} {left}, {right}")

    def call(self, *operands: Any, intrinsic: str) -> str:
        arguments = [(self.type, operand) for operand in operands]
        return self.builder.call_intrinsic(f"llvm.{intrinsic}.{self.suffix}", self.type, *arguments)

    def compare(self, left: str, right: Any, *, relation: str) -> str:
        if self.is_float:  # only `ne` holds for NaN
            prefix = "u" if relation == "ne" else "o"
        else:
            prefix = "" if relation in ("eq", "ne") else self.sign_prefix
        opcode = "fcmp" if self.is_float else "icmp"
        return self.builder.emit(f"{opcode} {prefix}{relation} {self.type} {left}, {right}")

    def pick_extreme(self, left: str, right: str, *, side: str) -> str:
        name = f"{side}imum" if self.is_float else self.sign_prefix + side
        return self.call(left, right, intrinsic=name)

    def clamp(self, low: str, value: str, high: str) -> str:
        return self.pick_extreme(self.pick_extreme(value, low, side="max"), high, side="min")

    def divide(self, left: str, right: str, *, opcode: str) -> str:
        """XLA defines x / 0 = -1 and x % 0 = x, and lets the lowest value over -1 wrap."""
        if self.is_float:
            return self.emit_binary(left, right, opcode=opcode)
        is_zero = self.compare(right, 0, relation="eq")
        divisor = self._select(is_zero, 1, right)
        if self.is_signed:
            is_lowest = self.compare(left, np.iinfo(self.dtype).min, relation="eq")
            wraps = self.builder.select(is_lowest, "i1", self.compare(right, -1, relation="eq"), 0)
            divisor = self._select(wraps, 1, divisor)
        result = self.emit_binary(left, divisor, opcode=self.sign_prefix + opcode)
        return self._select(is_zero, -1 if opcode == "div" else left, result)

    def shift(self, value: str, count: str, *, opcode: str) -> str:
        if opcode == "ashr":
            return self.emit_binary(
                value, self.call(count, self.bit_count - 1, intrinsic="umin"), opcode=opcode
            )
        in_range = self.builder.emit(f"icmp ult {self.type} {count}, {self.bit_count}")
        return self._select(in_range, self.emit_binary(value, count, opcode=opcode), 0)

    def negate(self, value: str) -> str:
        if self.is_float:
            return self.builder.emit(f"fneg {self.type} {value}")
        return self.emit_binary(0, value, opcode="sub")

    def take_absolute(self, value: str) -> str:
        if self.is_float:
            return self.call(value, intrinsic="fabs")
        return self.call(value, self.negate(value), intrinsic="smax")

    def take_sign(self, value: str) -> str:
        """Zeros and NaN stay as they are."""
        for relation, sign in (("gt", 1), ("lt", -1)):
            holds = self.compare(value, self._constant(0), relation=relation)
            value = self._select(holds, self._constant(sign), value)
        return value

    def count_leading_zeros(self, value: str) -> str:
        name = f"llvm.ctlz.{self.type}"
        return self.builder.call_intrinsic(name, self.type, (self.type, value), ("i1", 0))

    def raise_to_power(self, base: str, *, y: int) -> str:
        """By squaring, in the order that JAX multiplies."""
        result, exponent = None, abs(y)
        while exponent:
            if exponent & 1:
                result = base if result is None else self.emit_binary(result, base, opcode="mul")
            base, exponent = self.emit_binary(base, base, opcode="mul"), exponent >> 1
        result = result or self._constant(1)
        return self.divide(self._constant(1), result, opcode="div") if y < 0 else result

    def round(self, value: str, *, rounding_method: lax.RoundingMethod) -> str:
        is_even = rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN
        return self.call(value, intrinsic="rint" if is_even else "round")

    def test_finite(self, value: str) -> str:
        return self.compare(self.take_absolute(value), self._constant(np.inf), relation="lt")

    def select_case(self, which: str, *cases: str, case_type: str) -> str:
        result = cases[0]
        for number, case in enumerate(cases[1:], start=1):
            is_chosen = self.compare(which, number, relation="ge")
            result = self.builder.select(is_chosen, case_type, case, result)
        return result

    def convert(self, value: str, *, new_dtype: np.dtype) -> str:
        new = Scalars(self.builder, np.dtype(new_dtype))
        if new.type == self.type:
            return value
        if new.type == "i1":
            return self.compare(value, self._constant(0), relation="ne")
        if self.is_float and not new.is_float:  # saturates, and NaN becomes 0
            name = f"llvm.fpto{new.sign_prefix}i.sat.{new.type}.{self.suffix}"
            return self.builder.call_intrinsic(name, new.type, (self.type, value))
        if self.is_float:
            opcode = "fptrunc" if new.bit_count < self.bit_count else "fpext"
        elif new.is_float:
            opcode = f"{self.sign_prefix}itofp"
        else:
            opcode = (
                "trunc" if new.bit_count < self.bit_count else "sext" if self.is_signed else "zext"
            )
        return self.builder.emit(f"{opcode} {self.type} {value} to {new.type}")


_bind = functools.partial

# By primitive: a function of (`Scalars` of the first operand, operands, keyword parameters).
OPERATIONS: dict[str, Callable[..., str]] = {
    **{
        name: _bind(Scalars.emit_binary, opcode=name)
        for name in ("add", "sub", "mul", "and", "or", "xor")
    },
    **{
        name: _bind(Scalars.compare, relation=name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
    },
    **{name: _bind(Scalars.divide, opcode=name) for name in ("div", "rem")},
    **{name: _bind(Scalars.pick_extreme, side=name) for name in ("min", "max")},
    **{name: _bind(Scalars.call, intrinsic=name) for name in ("floor", "ceil", "sqrt")},
    "shift_left": _bind(Scalars.shift, opcode="shl"),
    "shift_right_logical": _bind(Scalars.shift, opcode="lshr"),
    "shift_right_arithmetic": _bind(Scalars.shift, opcode="ashr"),
    "population_count": _bind(Scalars.call, intrinsic="ctpop"),
    "not": lambda scalars, value: scalars.emit_binary(value, -1, opcode="xor"),
    "square": _bind(Scalars.raise_to_power, y=2),
    "abs": Scalars.take_absolute,
    "clamp": Scalars.clamp,
    "clz": Scalars.count_leading_zeros,
    "convert_element_type": Scalars.convert,
    "integer_pow": Scalars.raise_to_power,
    "is_finite": Scalars.test_finite,
    "neg": Scalars.negate,
    "round": Scalars.round,
    "select_n": Scalars.select_case,
    "sign": Scalars.take_sign,
}
PARAMETER_NAMES = ("new_dtype", "y", "rounding_method")  # the others do not affect a result
