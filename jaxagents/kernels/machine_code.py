"""Compiling LLVM IR with llvmlite, and keeping the result in JAX's compilation cache directory."""

import functools
import hashlib
from collections.abc import Callable
from typing import Any

import llvmlite

from jaxagents.kernels import cache


@functools.cache
def load_llvm() -> Any:
    import llvmlite.binding as llvm  # not at the top: it is a large library

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm


def compute_symbol(name: str, source: str) -> str:
    """A name for `@entry` that changes with the code, since JAX's cache knows only the name."""
    prefix = "".join(c if c.isascii() and c.isalnum() else "_" for c in name).strip("_")
    return f"lanewise_{prefix}_{hashlib.sha256(source.encode()).hexdigest()[:20]}"


def optimize_module(source: str, symbol: str, machine: Any, vectorize: bool) -> Any:
    llvm = load_llvm()
    module = llvm.parse_assembly(source.replace("@entry(", f"@{symbol}("))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = vectorize
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return module


def get_or_compile(symbol: str, target: str, compile_code: Callable[[], bytes]) -> bytes:
    """`target` names all that the code depends on besides its source."""
    if (directory := cache.get_cache_directory()) is None:
        return compile_code()
    digest = hashlib.sha256(f"{target} {llvmlite.__version__}".encode()).hexdigest()[:12]
    path = directory / f"{symbol}_{digest}.kernel"
    if (code := cache.read_entry(path)) is None:
        cache.write_entry(path, code := compile_code())
    return code
