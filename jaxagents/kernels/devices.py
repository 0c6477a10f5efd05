"""Spreading independent work over devices."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

_AXIS = "devices"
# A user context is part of JAX's cache keys, so a trace for one target is not reused for another.
_TARGET_DEVICE = jax.make_user_context(default_value=None)


def use_target_device(device: Any) -> contextlib.AbstractContextManager[None]:
    """Make `device` the only local device for this module. It may be a compile-only device."""
    return _TARGET_DEVICE(device)


def get_local_devices() -> list[Any]:
    """This host's devices on the platform of JAX's current default device."""
    if _TARGET_DEVICE.value is not None:
        return [_TARGET_DEVICE.value]
    default = jax.config.jax_default_device
    return jax.local_devices(backend=getattr(default, "platform", default))


def get_global_devices() -> list[Any]:
    """The devices of all hosts on the platform of JAX's current default device."""
    return jax.devices(get_platform())


def get_local_device_count() -> int:
    return len(get_local_devices())


def get_default_device() -> Any:
    """The device on which JAX creates new arrays."""
    local_devices = get_local_devices()
    default = jax.config.jax_default_device
    return default if default in local_devices else local_devices[0]


def get_platform() -> str:
    """The current default device's platform: "cpu", "gpu" or "tpu"."""
    return get_local_devices()[0].platform


def on_cpu() -> bool:
    return get_platform() == "cpu"


def get_compiler_options() -> dict[str, Any]:
    """XLA's autotuner, scatters and convolutions would change a GPU's rounding from run to run."""
    return {"xla_gpu_exclude_nondeterministic_ops": True} if get_platform() == "gpu" else {}


def bytes_of(tree: Any) -> int:
    """For arrays, or their shapes."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def mesh(over: Sequence[Any] | None = None) -> Mesh:
    """Of these devices, or of all local ones."""
    return Mesh(np.array(over or get_local_devices()), (_AXIS,))


def replicated(over: Sequence[Any] | None = None) -> NamedSharding:
    return NamedSharding(mesh(over), PartitionSpec())


def divided(over: Sequence[Any] | None = None) -> NamedSharding:
    """Along the first axis."""
    return NamedSharding(mesh(over), PartitionSpec(_AXIS))


def _mesh_in_force() -> Mesh | AbstractMesh | None:
    """What `spread` spreads over: None inside a `shard_map`, where the devices are shared out."""
    outer = jax.sharding.get_abstract_mesh()
    if outer.manual_axes:
        return None
    return outer if outer.axis_names == (_AXIS,) else mesh()


def _count() -> int:
    in_force = _mesh_in_force()
    return 1 if in_force is None else in_force.size


def read_only(tree: Any) -> Any:
    """The tree on every device. CPU devices share one copy, so it must not be donated."""
    if on_cpu():  # they use an aligned host array in place, and this trip aligns it
        tree = jax.device_get(jax.device_put(tree, first()))
    return jax.device_put(tree, replicated(), may_alias=True)


def first() -> jax.sharding.Sharding:
    return jax.sharding.make_single_device_sharding(get_default_device())


def share_of(count: int) -> int:
    """How many of `count` jobs the busiest device gets."""
    return -(-count // _count())


def spread(work: Callable[[Any, Array], Any], shared: Any, count: int) -> Any:
    """Run `work(shared, job numbers)` on every device, for jobs 0 to `count - 1`.

    Jobs are dealt out in turn. Each device gets `share_of(count)` rising numbers, of which the last
    may be `count` or more: `work` should skip that one. It returns arrays with a row per number.
    Returns arrays of shape [share, devices, ...], which `in_order` flattens.
    """
    numbers = jnp.arange(share_of(count) * _count(), dtype=jnp.int32).reshape(share_of(count), -1)

    def on_one(shared: Any, own: Array) -> Any:
        return jax.tree.map(lambda rows: rows[:, None], work(shared, own[:, 0]))

    if (over := _mesh_in_force()) is None:
        return on_one(shared, numbers)
    by_device = PartitionSpec(None, _AXIS)
    specs = (PartitionSpec(), by_device)
    return jax.shard_map(on_one, mesh=over, in_specs=specs, out_specs=by_device, check_vma=False)(
        shared, numbers
    )


def cooperate(work: Callable[..., tuple[Any, Any]], shared: Any, rows: Any) -> tuple[Any, Any]:
    """Run `work(shared, own rows, their numbers, total)` on every device, which share the rows out.

    `total(tree)` sums over the devices. `work` returns what all agree on, and its rows anew.
    Numbers past the end fill the last device's share; their rows are copies, and are dropped.
    """
    count = len(jax.tree.leaves(rows)[0])
    numbers = jnp.arange(share_of(count) * _count(), dtype=jnp.int32)
    if (over := _mesh_in_force()) is None:
        return work(shared, rows, numbers, lambda tree: tree)
    if len(numbers) > count:
        rows = jax.tree.map(lambda leaf: leaf[numbers % count], rows)
    whole, by_device = PartitionSpec(), PartitionSpec(_AXIS)
    agreed, rows = jax.shard_map(
        lambda *arguments: work(*arguments, lambda tree: jax.lax.psum(tree, _AXIS)),
        mesh=over,
        in_specs=(whole, by_device, by_device),
        out_specs=(whole, by_device),
        check_vma=False,
    )(shared, rows, numbers)
    return agreed, jax.tree.map(lambda leaf: leaf[:count], rows)


def in_order(results: Any, count: int) -> Any:
    """The first `count` rows of what `spread` returned. Works on the host too."""
    return jax.tree.map(lambda rows: rows.reshape(-1, *rows.shape[2:])[:count], results)


def description() -> str:
    return f"{get_local_device_count()} x {get_default_device().device_kind}"
