"""Running the CUDA backend's LLVM IR on a CPU.

The threads of a group take turns, each running alone from one barrier to the next. The order of
turns reverses from lane to lane, so a missing barrier gives a wrong result in either direction.
"""

import ctypes
import functools
import math
import re
import threading

import jax
import numpy as np

from jaxagents.kernels import cpu, cuda, machine_code

BARRIER = ctypes.CFUNCTYPE(None, ctypes.c_uint32)
REPLACEMENTS = {
    r"call i32 @llvm.nvvm.read.ptx.sreg.(\w+).x\(\)": r"add i32 %\1, 0",
    r"call void @llvm.nvvm.bar.warp.sync": "call void %barrier",
    r"declare \w+ @llvm.nvvm.*": "",
    r"ptx_kernel void @entry\(": "void @entry(i32 %ctaid, i32 %tid, ptr %barrier, ",
    r"addrspacecast \(ptr addrspace\(3\) @shared to ptr\)": "@shared",
    r"addrspace\(3\) ": "",
}


@functools.cache
def load_kernel(kernel, mapping):
    source, workspace_bytes = cuda.emit_module(kernel, mapping)
    for pattern, replacement in REPLACEMENTS.items():
        source = re.sub(pattern, replacement, source)
    machine = cpu._create_machine()
    module = machine_code.optimize_module(source, "emulated", machine, vectorize=False)
    engine = machine_code.load_llvm().create_mcjit_compiler(module, machine)
    return engine, workspace_bytes


def run_group(function, block, members, pointers):
    turns = [threading.Semaphore(0) for _ in members]
    expected_mask, masks = sum(1 << thread % 32 for thread in members), [[] for _ in members]
    is_done = [False] * len(members)

    def pass_turn(index):
        waiting = [i % len(members) for i in range(index + 1, index + 1 + len(members))]
        turns[next((i for i in waiting if not is_done[i]), index)].release()

    def run_thread(index):
        def wait_at_barrier(mask):
            masks[index].append(mask)
            pass_turn(index)
            turns[index].acquire()

        turns[index].acquire()
        function(block, members[index], BARRIER(wait_at_barrier), *pointers)
        is_done[index] = True
        pass_turn(index)

    threads = [threading.Thread(target=run_thread, args=(i,)) for i in range(len(members))]
    turns[0].release()
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert all(seen == [expected_mask] * len(masks[0]) for seen in masks)


def copy_aligned(array):
    storage = np.empty(array.nbytes + 16, np.uint8)
    start = -storage.ctypes.data % 16
    copy = storage[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def call_kernel(kernel, mapping, batch, operands, results):
    """Has the signature of a backend."""
    engine, workspace_bytes = load_kernel(kernel, mapping)
    function, lane_count = (
        ctypes.CFUNCTYPE(None)(engine.get_function_address("emulated")),
        math.prod(batch),
    )

    def launch(*inputs):
        outputs = [
            np.ones(result.shape, result.dtype) if source is None else inputs[source]
            for result, source in zip(results, kernel.aliases, strict=True)
        ]
        workspace = [np.full((lane_count, workspace_bytes), 0x55, np.uint8)] * (workspace_bytes > 0)
        arrays = [
            copy_aligned(np.asarray(x)) for x in (*inputs, np.int32(batch), *outputs, *workspace)
        ]
        pointers = [ctypes.c_void_p(array.ctypes.data) for array in arrays]
        for lane in range(lane_count):
            block, first = divmod(lane * kernel.threads, cuda._BLOCK_SIZE)
            members = range(first, first + kernel.threads)[:: (-1) ** lane]
            run_group(function, block, members, pointers)
        return arrays[len(inputs) + 1 :][: len(results)]

    return jax.pure_callback(launch, results, *operands)
