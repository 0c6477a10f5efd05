"""Kernels on an NVIDIA GPU: PTX with a thread, or a group of threads, for each lane.

XLA launches it through the custom call `__gpu$xla.gpu.ptx`, which is not a public interface.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from jaxagents.kernels import machine_code
from jaxagents.kernels.compiler.builder import Index
from jaxagents.kernels.compiler.module import (
    Kernel,
    Mapping,
    Module,
    emit_lane,
    format_function,
    list_parameters,
    load_batch_shape,
)
from jaxagents.kernels.compiler.values import Group, Memory

CUSTOM_CALL_TARGET = "__gpu$xla.gpu.ptx"
_WARP_SIZE = 32
_BLOCK_SIZE = 64  # threads
_STACK_BYTES, _SHARED_BYTES = 4096, 512  # for each thread
# Left to itself, ptxas spills registers to fit more blocks on a multiprocessor.
_ATTRIBUTES = '"nvvm.maxnreg"="255"'
_ARCHITECTURE = ("sm_70", "+ptx75")  # the driver compiles it for the card at hand


class CompiledKernel(NamedTuple):
    symbol: str
    ptx: str
    workspace_bytes: int  # for each lane


def emit_module(kernel: Kernel, mapping: Mapping) -> Module:
    threads = kernel.threads
    memory, lanes_per_block = Memory(_STACK_BYTES, _SHARED_BYTES * threads), _BLOCK_SIZE // threads
    block, thread = (
        memory.call_intrinsic(f"llvm.nvvm.read.ptx.sreg.{name}.x", "i32")
        for name in ("ctaid", "tid")
    )
    slot, member = memory.divide(thread, threads)
    lane = memory.add(memory.multiply(block, lanes_per_block), slot)
    if threads > 1:
        first = memory.emit(f"and i32 {thread}, {_WARP_SIZE - threads}")
        mask: Index = (
            -1 if threads == _WARP_SIZE else memory.emit(f"shl i32 {2**threads - 1}, {first}")
        )
        memory.group, memory.is_cooperating = Group(threads, member, mask), True
    sizes, lane_count = load_batch_shape(memory, mapping)
    prologue, memory.lines = memory.lines, []
    with memory.only_if(memory.emit(f"icmp ult i32 {lane}, {lane_count}")):
        emit_lane(memory, kernel, mapping, lane, sizes)

    if shared_bytes := memory.used_bytes["shared"]:
        array_type = f"[{lanes_per_block} x [{shared_bytes} x i8]]"
        memory.declarations["shared"] = (
            f"@shared = internal addrspace(3) global {array_type} undef, align 16"
        )
        base = "addrspacecast (ptr addrspace(3) @shared to ptr)"
        prologue.append(
            f"%shared = getelementptr inbounds [{shared_bytes} x i8], ptr {base}, i32 {slot}"
        )
    if workspace_bytes := memory.used_bytes["workspace"]:
        prologue.append(
            f"%workspace = getelementptr [{workspace_bytes} x i8], ptr %workspaces, i32 {lane}"
        )
    operands, results = list_parameters(kernel, workspace_bytes > 0)
    # With `noalias`, LLVM would move the accesses that a group shares across its barriers.
    parameters = [f"ptr noalias readonly align 16 {name}" for name in operands]
    parameters += [f"ptr {'noalias' * (threads == 1)} align 16 {name}" for name in results]
    signature = f"ptx_kernel void @entry({', '.join(parameters)}) convergent {_ATTRIBUTES}"
    return Module(format_function(memory, signature, prologue), workspace_bytes)


@functools.lru_cache(maxsize=256)
def compile_kernel(kernel: Kernel, mapping: Mapping) -> CompiledKernel:
    source, workspace_bytes = emit_module(kernel, mapping)
    symbol = machine_code.compute_symbol(kernel.name, source)

    def compile_ptx() -> bytes:
        target = machine_code.load_llvm().Target.from_triple("nvptx64-nvidia-cuda")
        machine = target.create_target_machine(*_ARCHITECTURE, opt=2)
        return machine.emit_assembly(
            machine_code.optimize_module(source, symbol, machine, vectorize=False)
        ).encode()

    ptx = machine_code.get_or_compile(symbol, repr(_ARCHITECTURE), compile_ptx).decode()
    return CompiledKernel(symbol, ptx, workspace_bytes)


def call_kernel(
    kernel: Kernel,
    mapping: Mapping,
    batch: tuple[int, ...],
    operands: Sequence[Array],
    results: Sequence[Any],
) -> Sequence[Array]:
    """`results` are the shapes and dtypes of the outputs."""
    compiled, lane_count = compile_kernel(kernel, mapping), math.prod(batch)
    avals = [jax.core.ShapedArray(result.shape, result.dtype) for result in results]
    if compiled.workspace_bytes:
        avals.append(jax.core.ShapedArray((lane_count, compiled.workspace_bytes), np.uint8))
    return _launch_p.bind(
        *operands,
        np.array(batch, np.int32),
        compiled=compiled,
        results=tuple(avals),
        aliases=kernel.aliases,
        block_count=-(-lane_count * kernel.threads // _BLOCK_SIZE),
    )[: len(results)]


def _lower_launch(
    context: Any,
    *operands: Any,
    compiled: CompiledKernel,
    results: Any,
    aliases: Any,
    block_count: int,
) -> Any:
    sizes = {"grid_x": block_count, "grid_y": 1, "grid_z": 1, "shared_mem_bytes": 0}
    sizes |= {"block_x": _BLOCK_SIZE, "block_y": 1, "block_z": 1}
    texts = {"name": compiled.symbol, "kernel_type": "ptx", "kernel_data": compiled.ptx}
    config: dict[str, Any] = {key: ir.StringAttr.get(text) for key, text in texts.items()}
    config |= {
        key: ir.IntegerAttr.get(ir.IntegerType.get_signless(32), n) for key, n in sizes.items()
    }

    def get_layouts(avals: Any) -> Any:  # row-major; without them XLA may transpose an operand
        orders = [np.arange(aval.ndim)[::-1].copy() for aval in avals]
        return ir.ArrayAttr.get(
            [ir.DenseIntElementsAttr.get(order, type=ir.IndexType.get()) for order in orders]
        )

    pairs = [
        stablehlo.OutputOperandAlias.get([number] * (len(results) > 1), source, [])
        for number, source in enumerate(aliases)
        if source is not None
    ]
    return stablehlo.CustomCallOp(
        [
            ir.RankedTensorType.get(aval.shape, mlir.dtype_to_ir_type(aval.dtype))
            for aval in results
        ],
        operands,
        CUSTOM_CALL_TARGET,
        backend_config=ir.StringAttr.get(str(ir.DictAttr.get(config))),
        operand_layouts=get_layouts(context.avals_in),
        result_layouts=get_layouts(results),
        output_operand_aliases=ir.ArrayAttr.get(pairs),
    ).results


_launch_p = Primitive("launch_ptx")
_launch_p.multiple_results = True
_launch_p.def_abstract_eval(lambda *avals, results, **_: results)
mlir.register_lowering(_launch_p, _lower_launch, platform="cuda")
