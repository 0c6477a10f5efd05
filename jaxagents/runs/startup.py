"""Setting a process up: devices, the compile cache, other hosts and the user's modules."""

import importlib
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax

from jaxagents.core.checks import InputError, check_range
from jaxagents.kernels import cache as compile_cache
from jaxagents.kernels import threefry
from jaxagents.runs import limits

# A CPU device that finishes early waits for the others; by default XLA aborts after 40 seconds.
_WAIT_FLAGS = (
    "--xla_cpu_collective_call_warn_stuck_timeout_seconds",
    "--xla_cpu_collective_call_terminate_timeout_seconds",
)
_LONGEST_WAIT = 1800  # seconds
_GPU_MEMORY_VARIABLES = (
    "XLA_PYTHON_CLIENT_PREALLOCATE",
    "XLA_PYTHON_CLIENT_MEM_FRACTION",
    "XLA_CLIENT_MEM_FRACTION",
)


def configure(
    cpu_devices: int | None = None,
    cache: bool = True,
    *,
    coordinator: str | None = None,
    hosts: int | None = None,
    host: int | None = None,
) -> None:
    """Use every CPU core and keep compiled programs on disk. Call it before JAX computes anything.

    It also makes a CPU draw JAX's random numbers faster; they stay the same. GPU memory is
    allocated as needed, so that several processes can share a GPU.
    The cache is `jaxagents` under `XDG_CACHE_HOME` or `~/.cache`. JAX's own settings win:
    `JAX_NUM_CPU_DEVICES`, `JAX_COMPILATION_CACHE_DIR`, `XLA_FLAGS` and `XLA_PYTHON_CLIENT_*`.

    With a `coordinator`, the first host's ADDRESS:PORT, this process joins the others as number
    `host` of `hosts`. "auto" leaves all three to JAX, which knows Slurm, Open MPI and Cloud TPU.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    chosen = (
        jax.config.values["jax_num_cpu_devices"] > 0 or "force_host_platform_device_count" in flags
    )
    if cpu_devices is None and not chosen:
        cpu_devices = limits.get_cpu_count()
    if cpu_devices is not None:
        check_range("cpu_devices", cpu_devices, 1, 4096)
        try:
            jax.config.update("jax_num_cpu_devices", cpu_devices)
        except RuntimeError:
            raise InputError("call jaxagents.configure() before JAX computes anything") from None
    ours = [f"{flag}={_LONGEST_WAIT}" for flag in _WAIT_FLAGS if flag not in flags]
    os.environ["XLA_FLAGS"] = " ".join([*ours, flags]).strip()
    if not any(name in os.environ for name in _GPU_MEMORY_VARIABLES):
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    threefry.unroll_on_cpu()
    if cache and not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(compile_cache.get_default_directory()))
    if cache:
        compile_cache.prepare_directory()
    if coordinator is not None:
        _join(coordinator, hosts, host)
        _install_exit_hook()
    elif hosts is not None or host is not None:
        raise InputError("several hosts need a coordinator: the first host's ADDRESS:PORT")


def import_modules(modules: Iterable[str]) -> None:
    """The user's own registrations, from the current folder too."""
    for module in modules:
        sys.path.insert(0, str(Path.cwd()))
        if not re.fullmatch(r"\w+(\.\w+)*", module) or module.endswith(".py"):
            raise InputError(f"--import takes a module's name, such as my_parts, not {module!r}")
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise InputError(f"--import {module}: {error}") from None


def _install_exit_hook() -> None:
    """After an uncaught exception, an orderly exit would wait for hosts that wait for this one."""
    print_exception = sys.excepthook

    def print_and_exit(*arguments: Any) -> None:
        try:
            print_exception(*arguments)
            sys.stdout.flush()
        finally:
            os._exit(1)

    sys.excepthook = print_and_exit


def _count_local_tasks() -> tuple[int, int] | None:
    """This task's index on its node and that node's task count, under Slurm or Open MPI."""
    variables = os.environ
    if "OMPI_COMM_WORLD_LOCAL_SIZE" in variables:
        index, count = (variables[f"OMPI_COMM_WORLD_LOCAL_{name}"] for name in ("RANK", "SIZE"))
        return int(index), int(count)
    if "SLURM_STEP_TASKS_PER_NODE" not in variables:
        return None
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", variables["SLURM_STEP_TASKS_PER_NODE"])  # 2(x3),1
    counts = [int(count) for count, repeats in groups for _ in range(int(repeats or 1))]
    return int(variables["SLURM_LOCALID"]), counts[int(variables.get("SLURM_NODEID", 0))]


def _select_local_devices() -> list[int] | None:
    """The GPUs of this task. [] selects all that it sees, and None leaves the choice to JAX.

    JAX would take one GPU for each task, however many the node has.
    """
    variables = os.environ
    if "JAX_LOCAL_DEVICE_IDS" in variables:
        return None
    if (tasks := _count_local_tasks()) is None:
        task_count, node_count = (variables.get(f"SLURM_{n}") for n in ("NTASKS", "STEP_NUM_NODES"))
        return [] if task_count and task_count == node_count else None
    index, count = tasks
    if count == 1 or "SLURM_GPUS_PER_TASK" in variables:
        return []
    visible = variables.get("CUDA_VISIBLE_DEVICES") or variables.get("ROCR_VISIBLE_DEVICES")
    if not visible:
        return None
    share = len(visible.split(",")) // count
    return list(range(index * share, (index + 1) * share))


def _join(coordinator: str, hosts: int | None, host: int | None) -> None:
    device_ids = _select_local_devices()
    if coordinator.lower() == "auto":
        try:
            return jax.distributed.initialize(None, hosts, host, device_ids)
        except ValueError:
            raise InputError("no cluster was found; name the coordinator's ADDRESS:PORT") from None
    if not (match := re.fullmatch(r"(\S+):(\d{1,5})", coordinator)):
        raise InputError(f"the coordinator must be ADDRESS:PORT or auto, not {coordinator!r}")
    check_range("the coordinator's port", int(match[2]), 1, 65_535)
    check_range("hosts", hosts, 1, 2**16)
    check_range("host", host, 0, (hosts or 1) - 1)
    # JAX would listen on every interface, even for processes of one machine.
    loopback = re.fullmatch(r"localhost|127(\.\d+){3}|\[::1\]", match[1].lower())
    jax.distributed.initialize(
        coordinator,
        hosts,
        host,
        device_ids,
        coordinator_bind_address=coordinator if loopback else None,
    )
