import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

from jaxagents import InputError
from jaxagents.kernels import devices, offline
from jaxagents.runs import benchmarks
from jaxagents.runs.benchmarks.measuring import at_most

COMPUTATIONS = """HloModule test, is_scheduled=true

%fused (p: f32[4]) -> f32[4] {
  %p = f32[4]{0} parameter(0)
  %a = f32[4]{0} add(%p, %p)
  ROOT %b = f32[4]{0} multiply(%a, %a)
}

%one_launch (p: f32[4]) -> f32[4] {
  %p = f32[4]{0} parameter(0)
  ROOT %single = f32[4]{0} fusion(%p), kind=kLoop, calls=%fused
}

%two-launches.1 (p: f32[4]) -> f32[4] {
  %p = f32[4]{0} parameter(0)
  %first = f32[4]{0} copy(%p)
  ROOT %second = f32[4]{0} fusion(%first), kind=kLoop, calls=%fused
}

%predicate (p: f32[4]) -> pred[] {
  %p = f32[4]{0} parameter(0)
  ROOT %test = pred[] fusion(%p), kind=kLoop, calls=%fused
}

%dynamic_loop (p: f32[4]) -> f32[4] {
  %p = f32[4]{0} parameter(0)
  ROOT %inner = f32[4]{0} while(%p), condition=%predicate, body=%two-launches.1
}
"""
FIVE_TRIPS = 'backend_config={"known_trip_count":{"n":"5"}}'


def count_entry(*instructions):
    lines = ["ENTRY %main (x: f32[4]) -> f32[4] {", "%x = f32[4]{0} parameter(0)", *instructions]
    return offline.count_launches(COMPUTATIONS + "\n  ".join(lines) + "\n}\n")


@pytest.mark.parametrize(
    ("instruction", "expected"),
    [
        ("f32[] constant(1)", (0, 0)),
        ("(f32[4]{0}, /*index=1*/(f32[4]{0}, s32[])) tuple(%x, %x)", (0, 0)),
        ("f32[4]{0} get-tuple-element(%x), index=0", (0, 0)),
        ("f32[2,2]{1,0} bitcast(%x)", (0, 0)),
        ("f32[4]{0} opt-barrier(%x)", (0, 0)),
        ("(f32[4]{0}, s32[4]{0:S(1)}) fusion(%x), kind=kLoop, calls=%fused", (1, 0)),
        ("f32[4]{0} sort(%x), dimensions={0}, to_apply=%two-launches.1", (1, 0)),
        ("f32[4]{0} call(%x), to_apply=%two-launches.1", (2, 0)),
        ("f32[4]{0} while(%x), condition=%predicate, body=%two-launches.1", (3, 1)),
        (f"f32[4]{{0}} while(%x), condition=%predicate, body=%one_launch, {FIVE_TRIPS}", (10, 0)),
        (f"f32[4]{{0}} while(%x), condition=%predicate, body=%dynamic_loop, {FIVE_TRIPS}", (20, 5)),
        (
            "f32[4]{0} conditional(%x, %x, %x), true_computation=%one_launch, "
            "false_computation=%two-launches.1",
            (2, 1),
        ),
        (
            "f32[4]{0} conditional(%x, %x, %x, %x), "
            "branch_computations={%one_launch, %dynamic_loop, %two-launches.1}",
            (3, 2),
        ),
    ],
)
def test_instruction_counts(instruction, expected):
    counts = count_entry(f"ROOT %y = {instruction}")
    assert (counts.launch_count, counts.synchronization_count) == expected


def test_counted_instructions_are_listed():
    counts = count_entry(
        '%y = f32[4]{0} custom-call(%x), custom_call_target="__gpu$xla.gpu.ptx", '
        'metadata={op_name="jit(f)/tick"}',
        f"ROOT %z = f32[4]{{0}} while(%y), condition=%predicate, body=%one_launch, {FIVE_TRIPS}",
    )
    assert counts.launches[0] == ("y", "__gpu$xla.gpu.ptx", 1, "f32[4]{0}", "jit(f)/tick")
    assert counts.launches[-1] == ("single", "fusion", 5, "f32[4]{0}", "")
    last_line = counts.format_instructions(step_count=5).splitlines()[-1]
    assert last_line.split() == ["launch", "1.000", "single", "fusion", "f32[4]{0}"]


def test_text_without_an_entry_computation_is_rejected():
    with pytest.raises(ValueError, match="no ENTRY"):
        offline.count_launches(COMPUTATIONS)


def test_the_parser_reads_the_installed_compilers_text():
    def iterate(x):
        x = jax.lax.fori_loop(0, 5, lambda _, x: jnp.sin(x) * x.sum(), x)
        return jax.lax.while_loop(lambda x: x.sum() < 10, lambda x: x + 1, x)

    counts = offline.count_launches(jax.jit(iterate).lower(jnp.ones(2**20)).compile())
    assert counts.synchronization_count == 1
    assert {instruction.multiplicity for instruction in counts.launches} == {1, 5}


def test_a_target_device_is_part_of_the_trace_cache_key():
    class FakeDevice:
        platform, device_kind = "tpu", "fake"

    get_flag = jax.jit(lambda: devices.get_platform() == "tpu")
    before = get_flag()
    with devices.use_target_device(FakeDevice()):
        assert get_flag()
        assert devices.description() == "1 x fake"
    assert get_flag() == before == (jax.default_backend() == "tpu")


@pytest.mark.skipif(not offline.has_cuda_plugin(), reason="needs the cuda extra")
def test_a_program_compiles_for_an_h100():
    code = """
import jax, numpy as np
from jaxagents.kernels import devices, offline

def iterate(x, scale):
    assert not devices.on_cpu()
    return jax.lax.while_loop(lambda x: x.sum() < 10, lambda x: x * scale, x)

counts = offline.count_launches(offline.compile_for_h100(iterate, np.ones(8, np.float32), 2.0))
print(counts.launch_count > 1, counts.synchronization_count)
"""
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert output.split() == ["True", "1"]


def test_the_benchmark_runs_only_by_name_and_needs_the_cuda_extra(monkeypatch):
    assert "gpu-launches" not in benchmarks.ready()
    for plugin in ("jax_cuda13_plugin", "jax_cuda12_plugin"):
        monkeypatch.setitem(sys.modules, plugin, None)
    with pytest.raises(InputError, match=r"pip install .*\[cuda\]"):
        benchmarks.run(["gpu-launches"])


def test_a_count_of_zero_has_a_json_compatible_ratio():
    ratios = [at_most("", count, "", limit).ratio for count, limit in ((0, 0), (0, 1), (2, 1))]
    assert ratios == [1, None, 0.5]
