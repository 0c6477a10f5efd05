"""`lanewise` and its variants: tracing a function of one lane into a kernel."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.interpreters import partial_eval
from jax.sharding import AbstractMesh

from jaxagents.kernels import devices
from jaxagents.kernels.compiler.interpreter import find_unsupported, walk_equations
from jaxagents.kernels.compiler.module import Kernel
from jaxagents.kernels.compiler.scalars import OPERATIONS
from jaxagents.kernels.errors import InputError, UnsupportedOperationError
from jaxagents.kernels.flow import Lockstep, Serial, unwrap_lanes
from jaxagents.kernels.primitive import lanewise_p

Function = Callable[..., Any]

MAX_THREADS = 32  # a warp
_GROUP_SIZES = (1, 2, 4, 8, 16, MAX_THREADS)
_MAX_FUSED_ELEMENTS = 4096  # arithmetic on larger arrays is faster in XLA
_MAX_FUSED_CONSTANTS = 2**16  # elements; they become part of the code
_MAX_ARRAYS = 500  # a CUDA kernel has 4 KB for its parameters


def _get_name(function: Function) -> str:
    return getattr(getattr(function, "func", function), "__name__", "function")


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _unwrap_keys(tree: Any) -> tuple[list[Array], Callable[[Sequence[Array]], Any]]:
    """The leaves as plain arrays, and the function that rebuilds the pytree from such arrays."""
    structure: Any
    leaves, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, tree))
    kinds = [jax.random.key_impl(leaf) if _is_key(leaf) else None for leaf in leaves]

    def rebuild(arrays: Sequence[Array]) -> Any:
        pairs = zip(arrays, kinds, strict=True)
        return structure.unflatten(
            [jax.random.wrap_key_data(x, impl=kind) if kind else x for x, kind in pairs]
        )

    return [jax.random.key_data(leaf) if _is_key(leaf) else leaf for leaf in leaves], rebuild


class _Trace(NamedTuple):
    kernel: Kernel
    captured: list[Any]  # traced values that the function closed over
    is_used: list[bool]  # for those and for the arguments: whether the kernel reads it
    assemble: Callable[[Sequence[Array], Sequence[Array]], Any]  # from arguments and outputs

    def __call__(self, arrays: list[Array]) -> Any:
        operands = list(itertools.compress([*self.captured, *arrays], self.is_used))
        if not (operands and self.kernel.aliases):  # it computes constants, or nothing
            return self.assemble(arrays, self.kernel.run_lockstep(*operands))
        return self.assemble(arrays, lanewise_p.bind(*operands, kernel=self.kernel, batch_rank=0))


def _get_tracing_mesh(lockstep: Function | None) -> AbstractMesh:
    """A function with a `Flow` closes over no sharded value, so one trace serves every mesh."""
    return jax.sharding.get_abstract_mesh() if lockstep is None else AbstractMesh((), ())


def _trace_kernel(
    name: str, serial: Function, lockstep: Function | None, threads: int, arguments: Any
) -> _Trace:
    arrays, rebuild_arguments = _unwrap_keys(arguments)
    types = [
        jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=jax.typeof(x).weak_type) for x in arrays
    ]
    rebuilders = []
    # An array that is passed twice stays one value, so that `flow.select` can skip it.
    first_indices: dict[int, int] = {}
    leaves = jax.tree.leaves(arguments)
    sources = [
        first_indices.setdefault(id(x), i) if isinstance(x, jax.core.Tracer) else i
        for i, x in enumerate(leaves)
    ]

    def run_flat(function: Function, *arrays: Array) -> list[Array]:
        arrays = tuple(x if x.size else jnp.zeros(x.shape, x.dtype) for x in arrays)
        outputs, rebuild_result = _unwrap_keys(
            function(*rebuild_arguments([arrays[i] for i in sources]))
        )
        rebuilders.append(rebuild_result)
        return outputs

    with jax.sharding.use_abstract_mesh(_get_tracing_mesh(lockstep)):
        whole: Any = jax.make_jaxpr(functools.partial(run_flat, serial))(*types)
    # Outputs that are empty, or are arguments returned unchanged, bypass the kernel.
    forwarded = [
        next((i for i, x in enumerate(whole.invars) if x is y), None) for y in whole.outvars
    ]
    avals = whole.out_avals
    is_computed = [
        source is None and aval.size > 0 for source, aval in zip(forwarded, avals, strict=True)
    ]
    captured = (
        list(whole.consts) if any(isinstance(c, jax.core.Tracer) for c in whole.consts) else []
    )
    jaxpr = partial_eval.convert_constvars_jaxpr(whole) if captured else whole
    jaxpr, is_used = partial_eval.dce_jaxpr(jaxpr, is_computed)

    def run_lockstep(*operands: Array) -> list[Array]:
        if lockstep is None:
            return jax.core.eval_jaxpr(jaxpr, jaxpr.consts, *operands)
        given = iter(operands)
        arrays = [
            next(given) if used else jnp.zeros(t.shape, t.dtype)
            for t, used in zip(types, is_used, strict=True)
        ]
        return list(itertools.compress(run_flat(lockstep, *arrays), is_computed))

    def assemble(arrays: Sequence[Array], outputs: Sequence[Array]) -> Any:
        computed = iter(outputs)
        return rebuilders[0](
            [
                arrays[source]
                if source is not None
                else next(computed)
                if aval.size
                else jnp.zeros(aval.shape, aval.dtype)
                for source, aval in zip(forwarded, avals, strict=True)
            ]
        )

    return _Trace(Kernel(name, jaxpr, run_lockstep, threads), captured, is_used, assemble)


def _find_obstacle(jaxpr: Any) -> str | None:
    if (array_count := len(jaxpr.invars) + len(jaxpr.outvars)) > _MAX_ARRAYS:
        return f"{array_count} arrays of arguments and results; the limit is {_MAX_ARRAYS}"
    return find_unsupported(jaxpr)


def _create_caller(
    named: Function, serial: Function, lockstep: Function | None, threads: int
) -> Function:
    if threads not in _GROUP_SIZES:
        raise InputError(f"threads must be one of {_GROUP_SIZES}, not {threads!r}")
    name = _get_name(named)
    traces: dict[Any, _Trace] = {}  # `jit` alone would trace again under each mesh

    @functools.wraps(named)
    def call(*arguments: Any, **keywords: Any) -> Any:
        arrays = _unwrap_keys((arguments, keywords))[0]
        leaves, structure = jax.tree.flatten((arguments, keywords))
        types = tuple((t.shape, t.dtype, t.weak_type) for t in map(jax.typeof, leaves))
        context = (
            jax.config.values["jax_enable_x64"],
            devices.get_platform(),
            _get_tracing_mesh(lockstep),
        )
        key = (structure, types, context)
        if (trace := traces.get(key)) is None:
            trace = _trace_kernel(name, serial, lockstep, threads, (arguments, keywords))
            if obstacle := _find_obstacle(trace.kernel.jaxpr):
                raise UnsupportedOperationError(f"{name}: lanewise does not support {obstacle}")
            if not trace.captured:
                traces[key] = trace
        return trace(arrays)

    return jax.jit(call)


def lanewise(function: Function | None = None, *, threads: int = 1) -> Function:
    """Compile a JAX function of one lane to a native kernel that stays fast under `vmap`.

    On a CPU or an NVIDIA GPU each lane takes only its own branches and loop iterations, and updates
    its arrays in place. Elsewhere the function runs under a plain `vmap`. On a GPU, `threads`
    threads serve each lane, and divide its operations on large arrays. See docs/kernels.md.
    """
    if function is None:
        return functools.partial(lanewise, threads=threads)
    return _create_caller(
        function, lambda arguments, keywords: function(*arguments, **keywords), None, threads
    )


def lanewise_with_flow(function: Function | None = None, *, threads: int = 1) -> Function:
    """`lanewise` for `function(flow, ...)`, whose `Flow` keeps it efficient in lockstep too.

    The function must not close over traced values. It may return a `Lane` in place of its array.
    """
    if function is None:
        return functools.partial(lanewise_with_flow, threads=threads)

    def run(flow: Any, arguments: Any, keywords: Any) -> Any:
        return unwrap_lanes(function(flow, *arguments, **keywords))

    return _create_caller(
        function, functools.partial(run, Serial()), functools.partial(run, Lockstep()), threads
    )


def try_lanewise(function: Function, *arguments: Any, threads: int = 1) -> Any | None:
    """`lanewise(function)(*arguments)`, or None if that code is better left to XLA.

    It is for code that calls a user's functions, which may use any primitive.
    """
    if devices.get_platform() not in ("cpu", "gpu"):
        return None
    trace = _trace_kernel(_get_name(function), function, None, threads, arguments)
    return trace(_unwrap_keys(arguments)[0]) if _is_worth_compiling(trace.kernel.jaxpr) else None


def _is_worth_compiling(jaxpr: Any) -> bool:
    jaxprs: set[Any] = set()
    arithmetic: Any = [e for e in walk_equations(jaxpr, jaxprs) if e.primitive.name in OPERATIONS]
    return (
        _find_obstacle(jaxpr) is None
        and all(equation.outvars[0].aval.size <= _MAX_FUSED_ELEMENTS for equation in arithmetic)
        and sum(v.aval.size for inner in jaxprs for v in inner.constvars) <= _MAX_FUSED_CONSTANTS
    )


def fuse_if_possible(function: Function, *arguments: Any, threads: int = 1) -> Any:
    """`function(*arguments)`, as one kernel if `try_lanewise` accepts it."""
    result = try_lanewise(function, *arguments, threads=threads)
    return function(*arguments) if result is None else result


def fuse_on_cpu(function: Function, *arguments: Any) -> Any:
    """For a function of a whole batch. A CPU runs it as one kernel, and saves XLA's dispatch."""
    return (lanewise(function) if devices.on_cpu() else function)(*arguments)
