"""The registry of translation rules, and what a rule receives."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn

from jaxagents.kernels.compiler.values import Memory, Region, Value, get_dtype


class Operation(NamedTuple):
    """One equation, with the values of its operands."""

    memory: Memory
    equation: JaxprEqn
    inputs: list[Value]
    find_live_regions: Callable[[], frozenset[Region]]  # those that are read after this equation
    emit_jaxpr: Callable[[Jaxpr, Sequence[Value], frozenset[Region]], list[Value]]

    @property
    def params(self) -> dict[str, Any]:
        return self.equation.params

    @property
    def output_types(self) -> list[tuple[tuple[int, ...], np.dtype]]:
        return [(v.aval.shape, get_dtype(v.aval)) for v in self.equation.outvars]  # type: ignore[attr-defined]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.output_types[0][0]

    @property
    def dtype(self) -> np.dtype:
        return self.output_types[0][1]

    def get_writable(self, index: int, is_private: bool | None = None) -> Value:
        """Input `index` itself if nothing else reads its buffer from here on, and else a copy."""
        value, others = self.inputs[index], self.inputs[:index] + self.inputs[index + 1 :]
        if is_overwritable(value, self.find_live_regions() | collect_regions(others)) and all(
            is_private in (None, region.is_private) or not self.memory.is_cooperating
            for region in value.regions
        ):
            return value
        return self.memory.copy_value(value, is_private)


def collect_regions(values: Sequence[Value]) -> frozenset[Region]:
    return frozenset().union(*(value.regions for value in values))


def is_overwritable(value: Value, live_regions: frozenset[Region]) -> bool:
    return bool(value.pointer and value.regions and not value.regions & live_regions)


Rule = Callable[[Operation], Value | list[Value]]
RULES: dict[str, Rule] = {}


def register_rule(*primitive_names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(primitive_names, rule))
        return rule

    return register
