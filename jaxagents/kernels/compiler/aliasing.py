"""Which outputs of a jaxpr are updated versions of its inputs, and so can share their memory.

The result is only a plan. Whether an update really happens in place is decided from liveness.
"""

import itertools
import weakref
from typing import Any

from jax.extend.core import Jaxpr, JaxprEqn, Var

from jaxagents.kernels.compiler.indexing import SCATTERS

CALLS = {  # primitives that only call a jaxpr, with the parameter that holds it
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
}
IDENTITIES = ("copy", "stop_gradient", "pvary", "random_clone")

Sources = list[
    tuple[int, ...]
]  # for each output, the indices of the inputs that it may descend from
_cache: weakref.WeakKeyDictionary[Jaxpr, Sources] = weakref.WeakKeyDictionary()


def count_scan_operands(equation: JaxprEqn) -> tuple[int, int]:
    """The numbers of a scan's constants and of its carried values."""
    constants, carried, _ = equation.params["ft_in"].unpack()
    return len(constants), len(carried)


def find_operand_sources(equation: Any) -> Sources:
    name, params, outputs = equation.primitive.name, equation.params, equation.outvars
    if name in CALLS:
        return _find_sources(params[CALLS[name]])
    if name == "lanewise":
        return [() if index is None else (index,) for index in params["kernel"].aliases]
    if name == "cond":
        choices = zip(*map(_find_sources, params["branches"]), strict=True)
        return [tuple(1 + index for index in itertools.chain(*each)) for each in choices]
    if name == "select_n":  # often between an old state and a new one
        return [tuple(range(1, len(equation.invars)))]
    if name in ("reshape", "squeeze", "broadcast_in_dim"):
        return [(0,) if equation.invars[0].aval.size == outputs[0].aval.size else ()]
    if name in (*IDENTITIES, "optimization_barrier", "while"):
        first, count = len(equation.invars) - len(outputs), len(outputs)
    elif name == "scan":
        first, count = count_scan_operands(equation)
    else:
        first, count = 0, int(name == "dynamic_update_slice" or name in SCATTERS)
    return [(first + index,) if index < count else () for index in range(len(outputs))]


def _find_sources(jaxpr: Jaxpr) -> Sources:
    if jaxpr not in _cache:
        sources: dict[Any, tuple[int, ...]] = {v: (index,) for index, v in enumerate(jaxpr.invars)}

        def get_sources(variable: Any) -> tuple[int, ...]:
            return sources.get(variable, ()) if isinstance(variable, Var) else ()

        for equation in jaxpr.eqns:
            for output, indices in zip(
                equation.outvars, find_operand_sources(equation), strict=True
            ):
                inherited = (get_sources(equation.invars[index]) for index in indices)
                sources[output] = tuple(dict.fromkeys(itertools.chain(*inherited)))
        _cache[jaxpr] = [get_sources(variable) for variable in jaxpr.outvars]
    return _cache[jaxpr]


def choose_aliases(jaxpr: Any) -> tuple[int | None, ...]:
    """For each output, the first input of its shape that it descends from and no other takes."""
    aliases: list[int | None] = []
    shapes = [aval.shape for aval in jaxpr.in_avals]
    for sources, aval in zip(_find_sources(jaxpr), jaxpr.out_avals, strict=True):
        free = (index for index in sources if shapes[index] == aval.shape and index not in aliases)
        aliases.append(min(free, default=None))
    return tuple(aliases)
