"""Walking a jaxpr: checking that it is supported, and emitting its equations in order."""

import collections
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal, jaxprs_in_params

from jaxagents.kernels.compiler import control_flow, random_keys  # noqa: F401  (their rules)
from jaxagents.kernels.compiler.rules import RULES, Operation, collect_regions
from jaxagents.kernels.compiler.values import KEY, Memory, Region, Value, get_dtype

_RECOMPUTE_LIMIT = 40  # operations; a costlier expression with several readers is stored
_DTYPE_NAMES = {"bool", "float32", "float64", "key<fry>"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def walk_equations(jaxpr: Jaxpr, visited: set[Jaxpr] | None = None) -> Iterator[JaxprEqn]:
    """Those of inner jaxprs and inner kernels too, each once."""
    visited = set() if visited is None else visited
    if jaxpr not in visited:
        visited.add(jaxpr)
        for equation in jaxpr.eqns:
            yield equation
            kernels = (
                [equation.params["kernel"].jaxpr] if equation.primitive.name == "lanewise" else []
            )
            for inner in (*kernels, *jaxprs_in_params(equation.params)):
                yield from walk_equations(inner, visited)


def find_unsupported(jaxpr: Jaxpr) -> str | None:
    """A description of the first thing in the jaxpr that cannot be compiled."""
    dtypes = {v.aval.dtype for v in (*jaxpr.invars, *jaxpr.outvars)}  # type: ignore[attr-defined]
    equation: Any
    for equation in walk_equations(jaxpr):
        name, params = equation.primitive.name, equation.params
        if name not in RULES:
            return f"the primitive {name!r}"
        if name == "rem" and equation.outvars[0].aval.dtype.kind == "f":
            return "the primitive 'rem' on floats, which % and // use"
        if name == "mul" and equation.outvars[0].aval.dtype != equation.invars[0].aval.dtype:
            return "the primitive 'mul' with an out_dtype"
        if name == "while" and params["cond_jaxpr"].outvars[0].aval.shape:
            return (
                "the primitive 'while' under an inner vmap; make the mapped function lanewise too"
            )
        dtypes.update(variable.aval.dtype for variable in equation.outvars)
    names = sorted({str(dtype) for dtype in dtypes} - _DTYPE_NAMES)
    return f"the dtype {names[0]}" if names else None


def _define_constant(memory: Memory, array: Any, aval: Any) -> Value:
    if get_dtype(aval) != aval.dtype:
        with jax.ensure_compile_time_eval():
            array = np.ascontiguousarray(jax.random.key_data(array)).view(KEY)[..., 0]
    return memory.define_constant(np.asarray(array, get_dtype(aval)))


def emit_jaxpr(
    memory: Memory, jaxpr: Jaxpr, arguments: Sequence[Value], kept_regions: frozenset[Region]
) -> list[Value]:
    """Any buffer outside `kept_regions` may be overwritten after its last read."""
    operands = (*(v for equation in jaxpr.eqns for v in equation.invars), *jaxpr.outvars)
    use_counts = collections.Counter(v for v in operands if not isinstance(v, Literal))
    values: dict[Any, Value] = {}  # those that are still to be read

    def define(variable: Any, value: Value) -> None:
        if use_counts[variable]:
            is_reused = use_counts[variable] > 1 and value.cost > _RECOMPUTE_LIMIT
            values[variable] = memory.copy_value(value) if is_reused else value

    def read(variable: Any) -> Value:
        if isinstance(variable, Literal):
            return _define_constant(memory, variable.val, variable.aval)
        use_counts[variable] -= 1
        return values[variable] if use_counts[variable] else values.pop(variable)

    def find_live_regions() -> frozenset[Region]:
        return kept_regions | collect_regions([v for v in values.values() if v.regions])

    for variable, constant in zip(jaxpr.constvars, jaxpr.consts, strict=True):
        define(variable, _define_constant(memory, constant, variable.aval))
    for variable, argument in zip(jaxpr.invars, arguments, strict=True):
        define(variable, argument)
    emit_inner = functools.partial(emit_jaxpr, memory)
    for equation in jaxpr.eqns:
        inputs = [read(variable) for variable in equation.invars]
        operation = Operation(memory, equation, inputs, find_live_regions, emit_inner)
        results = RULES[equation.primitive.name](operation)
        for variable, result in zip(
            equation.outvars, results if isinstance(results, list) else [results], strict=True
        ):
            define(variable, result)
    return [read(variable) for variable in jaxpr.outvars]
