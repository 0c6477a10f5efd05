"""Compiling for an H100 without one, and counting the launches of the compiled program.

Both rest on non-public interfaces: JAX's topology descriptions and the text of a scheduled HLO
module. On a machine without a GPU, JAX loads its CUDA plugin only if JAX_PLATFORMS=cpu.
"""

import collections
import functools
import importlib.resources
import importlib.util
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies

from jaxagents.kernels import devices

_CUDA_PLUGINS = ("jax_cuda13_plugin", "jax_cuda12_plugin")
# The part of `devices.get_compiler_options` that needs no card: the rest selects cuBLAS algorithms.
_COMPILER_OPTIONS: dict[str, Any] = {"xla_gpu_enable_scatter_determinism_expander": True}
# These opcodes only name buffers, so they launch nothing.
_FREE_OPCODES = frozenset(
    {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier"}
)
_COMPUTATION_HEADER = re.compile(r"(ENTRY )?%?([\w.-]+) (?:\(.*\) -> .* )?\{")
# No type contains a space followed by a word and "(", so the first match is the opcode.
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%?([\w.-]+) = (.*?) ([a-z][\w-]*)\((.*)")


def has_cuda_plugin() -> bool:
    """Whether the `cuda` or `cuda12` extra is installed."""
    return any(importlib.util.find_spec(name) for name in _CUDA_PLUGINS)


@functools.cache
def get_h100_device() -> Any:
    """A compile-only device, described by the card's published specifications."""
    target_config = importlib.resources.files("jaxagents.kernels").joinpath("h100.txtpb")
    try:
        topology = topologies.get_topology_desc(
            "h100", "cuda", target_config=target_config.read_text("utf-8"), topology="1x1x1"
        )
    except NotImplementedError as error:
        raise RuntimeError(
            "JAX has not loaded its CUDA plugin: install the `cuda` extra and, on a machine "
            "without a GPU, set JAX_PLATFORMS=cpu"
        ) from error
    return topology.devices[0]


def compile_for_h100(
    function: Callable[..., Any], *arguments: Any, **jit_options: Any
) -> jax.stages.Compiled:
    """Run XLA's GPU compiler on `function`. The result can be inspected but not executed.

    `arguments` are pytrees of arrays, scalars or `jax.ShapeDtypeStruct`s; only their types are
    used. `jit_options`, such as `donate_argnums`, are passed to `jax.jit`.
    """
    with devices.use_target_device(get_h100_device()):
        sharding = devices.first()

        def make_abstract(leaf: Any) -> jax.ShapeDtypeStruct:
            aval = jax.typeof(leaf)
            return jax.ShapeDtypeStruct(
                aval.shape, aval.dtype, sharding=sharding, weak_type=aval.weak_type
            )

        jitted = jax.jit(function, out_shardings=sharding, **jit_options)
        return jitted.lower(*jax.tree.map(make_abstract, arguments)).compile(_COMPILER_OPTIONS)


class CountedInstruction(NamedTuple):
    name: str
    operation: str  # the opcode, or the target of a custom call
    multiplicity: int  # executions per call of the program
    result_type: str
    source: str  # the JAX name stack, or "" for an instruction that XLA inserted


class LaunchCounts(NamedTuple):
    launches: tuple[CountedInstruction, ...]
    synchronizations: tuple[CountedInstruction, ...]

    @property
    def launch_count(self) -> int:
        return sum(instruction.multiplicity for instruction in self.launches)

    @property
    def synchronization_count(self) -> int:
        return sum(instruction.multiplicity for instruction in self.synchronizations)

    def format_instructions(self, step_count: int = 1) -> str:
        """One line per instruction, in program order, with its executions per step."""
        return "\n".join(
            f"{kind:6} {item.multiplicity / step_count:8.3f}  {item.name}  {item.operation}  "
            f"{item.result_type[:60]}  {item.source}".rstrip()
            for kind, items in (("launch", self.launches), ("sync", self.synchronizations))
            for item in items
        )


class _Instruction(NamedTuple):
    name: str
    result_type: str
    opcode: str
    attributes: str  # the operands and everything after them

    def find_attribute(self, pattern: str) -> str:
        match = re.search(pattern, self.attributes)
        return match[1] if match else ""

    def find_computations(self, *keys: str) -> list[str]:
        """The names of the computations that the attributes `keys` refer to."""
        values = (self.find_attribute(rf"\b{key}=(\{{[^}}]*\}}|[%\w.-]+)") for key in keys)
        return re.findall(r"[\w.-]+", " ".join(values))


def _parse_computations(hlo_text: str) -> tuple[dict[str, list[_Instruction]], str]:
    """Each computation's instructions, and the name of the entry computation."""
    computations: dict[str, list[_Instruction]] = collections.defaultdict(list)
    current_name, entry_name = "", None
    for line in hlo_text.splitlines():
        if header := _COMPUTATION_HEADER.fullmatch(line):
            current_name = header[2]
            entry_name = current_name if header[1] else entry_name
        elif instruction := _INSTRUCTION.match(line):
            computations[current_name].append(_Instruction(*instruction.groups()))
    if entry_name is None:
        raise ValueError("hlo_text has no ENTRY computation")
    return dict(computations), entry_name


def count_launches(program: jax.stages.Compiled | str) -> LaunchCounts:
    """Count the launches and host synchronizations of a compiled program, or of its HLO text.

    A launch is an instruction outside a fusion, other than control flow and `_FREE_OPCODES`. A host
    synchronization is a `conditional`, or a `while` without a known trip count: XLA copies its
    predicate to the host. Such a loop counts as one iteration, and a conditional as its costliest
    branch, so the counts are lower bounds for programs that have such loops.
    """
    hlo_text = program if isinstance(program, str) else program.as_text()
    computations, entry_name = _parse_computations(hlo_text or "")

    def count_computation(name: str, multiplicity: int) -> LaunchCounts:
        launches: list[CountedInstruction] = []
        synchronizations: list[CountedInstruction] = []
        for instruction in computations[name]:
            counted = CountedInstruction(
                instruction.name,
                instruction.find_attribute(r'custom_call_target="([^"]*)"') or instruction.opcode,
                multiplicity,
                instruction.result_type,
                instruction.find_attribute(r'op_name="([^"]*)"'),
            )
            if instruction.opcode == "conditional":
                synchronizations.append(counted)
                branch_names = instruction.find_computations(
                    "branch_computations", "true_computation", "false_computation"
                )
                branches = [count_computation(branch, multiplicity) for branch in branch_names]
                nested = [max(branches, key=lambda b: (b.launch_count, b.synchronization_count))]
            elif instruction.opcode == "while":
                trip_count = instruction.find_attribute(r'"known_trip_count":\{"n":"(\d+)"')
                if not trip_count:
                    synchronizations.append(counted)
                nested = [
                    count_computation(callee, multiplicity * int(trip_count or 1))
                    for callee in instruction.find_computations("condition", "body")
                ]
            elif instruction.opcode == "call":
                (callee,) = instruction.find_computations("to_apply")
                nested = [count_computation(callee, multiplicity)]
            else:
                nested = []
                if instruction.opcode not in _FREE_OPCODES:
                    launches.append(counted)
            for counts in nested:
                launches += counts.launches
                synchronizations += counts.synchronizations
        return LaunchCounts(tuple(launches), tuple(synchronizations))

    return count_computation(entry_name, 1)
