"""The JAX primitive behind `lanewise`: its types, and how it is batched, sharded and lowered.

Each `vmap` adds a leading batch axis to every operand. That axis has length 1 in an operand that
the lanes share, so a large table is never copied.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax._src.config import _check_vma
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import AbstractMesh, AxisType, PartitionSpec

from jaxagents.kernels import cpu, cuda
from jaxagents.kernels.compiler.module import Kernel
from jaxagents.kernels.errors import InputError

Arrays = Sequence[Array]
Backend = Callable[..., Arrays]

BACKENDS: dict[str, Backend] = {
    "cpu": cpu.call_kernel,
    "cuda": cuda.call_kernel,
}  # others run in lockstep
_MAX_LANES = 2**31 - 64
_DEVICE_AXIS = "lanewise"


def _get_batch_shape(operands: Sequence[Any], batch_rank: int) -> tuple[int, ...]:
    return np.broadcast_shapes(*(operand.shape[:batch_rank] for operand in operands))


def _compute_output_types(*avals: Any, kernel: Kernel, batch_rank: int) -> list[Any]:
    batch = _get_batch_shape(avals, batch_rank)
    if math.prod(batch) > _MAX_LANES:
        raise InputError(
            f"{kernel.name} takes at most {_MAX_LANES:,} lanes, not {math.prod(batch):,}"
        )
    # An output is sharded along a batch axis, or varies in a `shard_map`, if any operand does.
    spec = [
        next(filter(None, (a.sharding.spec[axis] for a in avals)), None)
        for axis in range(batch_rank)
    ]
    template = next((aval for aval in avals if not aval.sharding.mesh.empty), avals[0])
    varying = frozenset().union(*(aval.manual_axis_type.varying for aval in avals))
    return [
        template.update(
            shape=(*batch, *aval.shape),
            dtype=aval.dtype,
            weak_type=aval.weak_type,
            sharding=template.sharding.update(spec=PartitionSpec(*spec, *[None] * aval.ndim)),
            manual_axis_type=template.manual_axis_type.update(varying=varying),
        )
        for aval in kernel.jaxpr.out_avals
    ]


def _add_batch_axis(
    axis_data: Any, operands: Arrays, axes: Sequence[int | None], *, kernel: Kernel, batch_rank: int
) -> tuple[list[Array], list[int | None]]:
    if all(axis is None for axis in axes):
        outputs = lanewise_p.bind(*operands, kernel=kernel, batch_rank=batch_rank)
        return outputs, [None] * len(outputs)
    operands = [
        batching.bdim_at_front(operand, axis, axis_data.size, axis_data.explicit_mesh_axis)
        if index in kernel.aliases
        else batching.bdim_at_front(operand, axis, 1)
        for index, (operand, axis) in enumerate(zip(operands, axes, strict=True))
    ]
    outputs = lanewise_p.bind(*operands, kernel=kernel, batch_rank=batch_rank + 1)
    return outputs, [0] * len(outputs)


def _run_lockstep(kernel: Kernel, batch_rank: int, *operands: Array) -> Arrays:
    if not batch_rank:
        return kernel.run_lockstep(*operands)
    (size,) = _get_batch_shape(operands, 1)
    axes = tuple(0 if len(operand) == size else None for operand in operands)
    rows = [x[0] if axis is None else x for x, axis in zip(operands, axes, strict=True)]
    return jax.vmap(functools.partial(_run_lockstep, kernel, batch_rank - 1), axes)(*rows)


def _run_native(backend: Backend, kernel: Kernel, batch_rank: int, *operands: Array) -> Arrays:
    batch = _get_batch_shape(operands, batch_rank)
    results = [
        jax.ShapeDtypeStruct((*batch, *aval.shape), aval.dtype) for aval in kernel.jaxpr.out_avals
    ]
    if 0 in batch:
        return [jnp.zeros(result.shape, result.dtype) for result in results]
    # Adjacent axes that map the same operands count as one, so most batches share one program.
    axes = [
        (tuple(x.shape[axis] > 1 for x in operands), n) for axis, n in enumerate(batch) if n > 1
    ]
    merged = [
        (pattern, math.prod(size for _, size in group))
        for pattern, group in itertools.groupby(axes, lambda a: a[0])
    ]
    patterns, sizes = zip(*merged or [((True,) * len(operands), 1)], strict=True)
    return backend(kernel, tuple(zip(*patterns, strict=True)), sizes, operands, results)


def _run_sharded(run: Backend, mesh: AbstractMesh, batch_rank: int, *operands: Array) -> Arrays:
    """XLA cannot split a custom call, so divide the first batch axis that the devices can share."""
    batch = _get_batch_shape(operands, batch_rank)
    axis = next((axis for axis, size in enumerate(batch) if size % mesh.size == 0), None)
    spec = PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, _DEVICE_AXIS)
    specs = tuple(
        spec if axis is not None and x.shape[axis] > 1 else PartitionSpec() for x in operands
    )
    return jax.shard_map(run, mesh=mesh, in_specs=specs, out_specs=spec, check_vma=False)(*operands)


def _lower(
    context: Any, *operands: Any, platform: str | None, kernel: Kernel, batch_rank: int
) -> Any:
    module = context.module_context
    is_manual = hasattr(module.axis_context, "manual_axes")  # inside `shard_map`
    mesh = jax.sharding.get_abstract_mesh() if is_manual else AbstractMesh((), ())
    run: Backend = functools.partial(_run_lockstep, kernel, batch_rank)
    # An exported program must run where this process's machine code is unknown.
    if platform in BACKENDS and not module.lowering_parameters.for_export:
        run = functools.partial(_run_native, BACKENDS[platform], kernel, batch_rank)
        if not is_manual and (device_count := getattr(module.axis_context, "num_devices", 1)) > 1:
            mesh = AbstractMesh((device_count,), (_DEVICE_AXIS,), (AxisType.Auto,))
            run = functools.partial(_run_sharded, run, mesh, batch_rank)
    # Types were checked when the caller was traced; from here on only shapes and dtypes count.
    with jax.sharding.use_abstract_mesh(mesh), _check_vma(False):
        avals_in, avals_out = (
            [jax.core.ShapedArray(aval.shape, aval.dtype, aval.weak_type) for aval in avals]
            for avals in (context.avals_in, context.avals_out)
        )
        return mlir.lower_fun(run)(
            context.replace(avals_in=avals_in, avals_out=avals_out), *operands
        )


def _differentiate(primals: Arrays, tangents: Any, *, kernel: Kernel, batch_rank: int) -> Any:
    run = functools.partial(_run_lockstep, kernel, batch_rank)
    return jax.jvp(run, tuple(primals), tuple(map(ad.instantiate_zeros, tangents)))


def _run_eagerly(*operands: Array, **params: Any) -> list[Array]:
    with jax.disable_jit(False):
        return _bind_jitted(*operands, **params)


lanewise_p = Primitive("lanewise")
lanewise_p.multiple_results = True
_bind_jitted = jax.jit(
    lambda *operands, **params: lanewise_p.bind(*operands, **params),
    static_argnames=("kernel", "batch_rank"),
)
lanewise_p.def_impl(_run_eagerly)
lanewise_p.def_abstract_eval(_compute_output_types)
batching.fancy_primitive_batchers[lanewise_p] = _add_batch_axis
ad.primitive_jvps[lanewise_p] = _differentiate
for _platform in (None, *BACKENDS):
    mlir.register_lowering(lanewise_p, functools.partial(_lower, platform=_platform), _platform)
