"""The CUDA backend, as far as a machine without a GPU can check it."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxagents.kernels import cuda, lanewise, offline
from jaxagents.runs.benchmarks import launch_counts
from tests.kernels.test_primitives import call_functions, draw_random_numbers, rearrange

PTXAS = next(Path(jax.__file__).parents[1].glob("nvidia/*/bin/ptxas"), None) or shutil.which(
    "ptxas"
)


def assemble_ptx(ptx, directory):
    """The bytes of registers that ptxas spills."""
    (directory / "kernel.ptx").write_text(ptx)
    command = [PTXAS, "-v", "-arch=sm_90", "kernel.ptx"]
    report = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert report.returncode == 0, report.stderr
    return int(re.search(r"(\d+) bytes spill stores", report.stderr)[1])


@pytest.fixture
def compiled_kernels(monkeypatch):
    found, compile_kernel = {}, cuda.compile_kernel

    def record_kernel(*arguments):
        compiled = compile_kernel(*arguments)
        return found.setdefault(compiled.symbol, compiled)

    monkeypatch.setattr(cuda, "compile_kernel", record_kernel)
    return found


@pytest.mark.parametrize("threads", [1, 8])
def test_a_kernel_lowers_to_one_launch_of_valid_ptx(threads, compiled_kernels, tmp_path):
    def run(x, key, count):
        return (
            rearrange(x.astype(np.uint8)),
            call_functions(x, count),
            draw_random_numbers(key, count),
        )

    arguments = (
        np.zeros((9, 6, 14), np.int32),
        jax.random.split(jax.random.key(0), 9),
        np.zeros(9, np.int32),
    )
    traced = jax.jit(jax.vmap(lanewise(run, threads=threads))).trace(*arguments)
    assert traced.lower(lowering_platforms=("cuda",)).as_text().count(cuda.CUSTOM_CALL_TARGET) == 1
    (kernel,) = compiled_kernels.values()
    assert ("bar.warp.sync" in kernel.ptx) == (threads > 1)
    assert not re.search(r"\bfma\.|\.approx\.|\.ftz\.", kernel.ptx)
    if PTXAS:
        assemble_ptx(kernel.ptx, tmp_path)


needs_plugin = pytest.mark.skipif(
    not offline.has_cuda_plugin() or os.environ.get("JAX_PLATFORMS") != "cpu",
    reason="needs the cuda extra and JAX_PLATFORMS=cpu",
)


@needs_plugin
@pytest.mark.parametrize(
    "name",
    ["tick", *(pytest.param(n, marks=pytest.mark.slow) for n in list(launch_counts.LIMITS)[1:])],
)
def test_xla_compiles_the_main_programs_within_their_limits(name, compiled_kernels, tmp_path):
    program, step_count = launch_counts.compile_program(name)
    counts, (_, launch_limit, synchronization_limit) = (
        offline.count_launches(program),
        launch_counts.LIMITS[name],
    )
    assert counts.launch_count <= launch_limit * step_count
    assert counts.synchronization_count <= synchronization_limit * step_count
    assert {assemble_ptx(kernel.ptx, tmp_path) for kernel in compiled_kernels.values()} == {0}
