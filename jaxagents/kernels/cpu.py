"""Kernels on a CPU: one native function that visits the lanes in turn, behind XLA's FFI."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxagents.kernels import machine_code
from jaxagents.kernels.compiler.builder import Builder
from jaxagents.kernels.compiler.module import (
    Kernel,
    Mapping,
    Module,
    emit_lane,
    format_function,
    list_parameters,
    load_batch_shape,
)
from jaxagents.kernels.compiler.values import Memory

_STACK_BYTES = 2**16

# Of xla/ffi/api/c_api.h on a 64-bit host. A test holds them to the installed header.
FFI_OFFSETS = {
    "XLA_FFI_CallFrame.extension_start": 8,
    "XLA_FFI_CallFrame.args.args": 72,
    "XLA_FFI_CallFrame.rets.rets": 112,
    "XLA_FFI_Buffer.data": 24,
    "XLA_FFI_Metadata_Extension.extension_base.type": 8,
    "XLA_FFI_Metadata_Extension.metadata": 24,
    "XLA_FFI_Metadata.api_version.major_version": 24,
    "XLA_FFI_Metadata.api_version.minor_version": 28,
    "XLA_FFI_Metadata.traits": 32,
}
FFI_METADATA_QUERY = 1  # XLA_FFI_Extension_Metadata
_METADATA = {"api_version.major_version": 0, "api_version.minor_version": 1, "traits": 0}

object_files: dict[str, bytes] = {}  # by symbol, of the registered kernels
_engines: list[Any] = []  # they own the machine code


def _emit_handler(operands: list[str], results: list[str]) -> str:
    """`@entry`: answers XLA's metadata query, or unpacks the call frame and calls `@run`."""
    builder = Builder()

    def get_address(base: str, offset: int) -> str:
        return builder.emit(f"getelementptr i8, ptr {base}, i64 {offset}")

    def load_field(base: str, field: str, type_: str = "ptr") -> str:
        return builder.emit(
            f"load {type_}, ptr {get_address(base, FFI_OFFSETS[f'XLA_FFI_{field}'])}"
        )

    extension = load_field("%frame", "CallFrame.extension_start")
    with builder.only_if(builder.emit(f"icmp ne ptr {extension}, null")):
        kind = load_field(extension, "Metadata_Extension.extension_base.type", "i32")
        with builder.only_if(builder.emit(f"icmp eq i32 {kind}, {FFI_METADATA_QUERY}")):
            metadata = load_field(extension, "Metadata_Extension.metadata")
            for field, value in _METADATA.items():
                address = get_address(metadata, FFI_OFFSETS[f"XLA_FFI_Metadata.{field}"])
                builder.emit_effect(f"store i32 {value}, ptr {address}")
            builder.emit_effect("ret ptr null")
    pointers = []
    for field, names in (("args.args", operands), ("rets.rets", results)):
        buffers = load_field("%frame", f"CallFrame.{field}")
        for number in range(len(names)):
            buffer = builder.emit(f"load ptr, ptr {get_address(buffers, 8 * number)}")
            pointers.append(f"ptr {load_field(buffer, 'Buffer.data')}")
    call = f"call void @run({', '.join(pointers)})"
    return "\n".join(["define ptr @entry(ptr %frame) {", *builder.lines, call, "ret ptr null", "}"])


def emit_module(kernel: Kernel, mapping: Mapping) -> Module:
    memory = Memory(_STACK_BYTES)
    sizes, lane_count = load_batch_shape(memory, mapping)
    with memory.loop_over(lane_count) as lane:
        emit_lane(memory, kernel, mapping, lane, sizes)
    workspace_bytes = memory.used_bytes["workspace"]  # the lanes use it in turn
    operands, results = list_parameters(kernel, workspace_bytes > 0)
    parameters = ", ".join(f"ptr noalias {name}" for name in operands + results)
    prologue = ["%workspace = getelementptr i8, ptr %workspaces"] * (workspace_bytes > 0)
    function = format_function(memory, f"internal void @run({parameters}) nounwind", prologue)
    return Module(f"{function}\n{_emit_handler(operands, results)}", workspace_bytes)


def _describe_host() -> tuple[str, str]:
    llvm = machine_code.load_llvm()
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _create_machine() -> Any:
    target = machine_code.load_llvm().Target.from_default_triple()
    return target.create_target_machine(*_describe_host(), opt=2, jit=True)


def register_object_file(symbol: str, code: bytes) -> None:
    """Make a compiled kernel known to XLA, which a program that calls it needs before it loads."""
    if symbol in object_files:
        return
    llvm = machine_code.load_llvm()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _create_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(
        engine.get_function_address(symbol)
    )
    jax.ffi.register_ffi_target(symbol, jax.ffi.pycapsule(handler), platform="cpu")
    _engines.append(engine)
    object_files[symbol] = code


@functools.lru_cache(maxsize=256)
def _compile_kernel(kernel: Kernel, mapping: Mapping) -> tuple[str, int]:
    """The registered symbol, and the bytes of its workspace."""
    source, workspace_bytes = emit_module(kernel, mapping)
    symbol = machine_code.compute_symbol(kernel.name, source)

    def compile_object() -> bytes:
        machine = _create_machine()
        return machine.emit_object(
            machine_code.optimize_module(source, symbol, machine, vectorize=True)
        )

    if symbol not in object_files:
        register_object_file(
            symbol, machine_code.get_or_compile(symbol, repr(_describe_host()), compile_object)
        )
    return symbol, workspace_bytes


def call_kernel(
    kernel: Kernel,
    mapping: Mapping,
    batch: tuple[int, ...],
    operands: Sequence[Array],
    results: Sequence[Any],
) -> Sequence[Array]:
    """`results` are the shapes and dtypes of the outputs."""
    symbol, workspace_bytes = _compile_kernel(kernel, mapping)
    workspace = [jax.ShapeDtypeStruct((workspace_bytes // 16, 16), np.uint8)] * (
        workspace_bytes > 0
    )
    aliases = {source: number for number, source in enumerate(kernel.aliases) if source is not None}
    call = jax.ffi.ffi_call(symbol, [*results, *workspace], input_output_aliases=aliases)
    return call(*operands, np.array(batch, np.int32))[: len(results)]
