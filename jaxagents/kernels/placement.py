"""Running a job on the CPU or on the accelerator, according to its parallel width.

One accelerator thread is far slower than a CPU core, so only a job with many independent lanes
gains from it. A job is placed by setting JAX's default device, which `devices` follows.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp


class _Placement(NamedTuple):
    user_default: Any  # JAX's default device outside all placed jobs; None if it is not set
    device: Any


_CURRENT = contextvars.ContextVar[_Placement | None]("placement", default=None)


def has_platform(platform: str) -> bool:
    try:
        return bool(jax.local_devices(backend=platform))
    except RuntimeError:
        return False


def _get_user_default() -> Any:
    """The default device that the user set, as opposed to the one that an enclosing job set."""
    default, current = jax.config.jax_default_device, _CURRENT.get()
    return current.user_default if current and current.device == default else default


def select_platform(width: int | None, threshold: int, requested: str = "auto") -> str | None:
    """The platform for a job of `width` lanes, or None for JAX's default device.

    With "auto", a job narrower than `threshold` goes to the CPU, unless the user has set a default
    device, the CPU backend is disabled or several hosts cooperate. An unknown `width` is None.
    """
    user_default = _get_user_default()
    default_platform = getattr(user_default, "platform", user_default) or jax.default_backend()
    if requested != "auto":
        return None if requested == default_platform else requested
    if width is None or width >= threshold or user_default is not None or default_platform == "cpu":
        return None
    return "cpu" if jax.process_count() == 1 and has_platform("cpu") else None


@contextlib.contextmanager
def use_platform(platform: str | None) -> Iterator[None]:
    """Apply a result of `select_platform`. A nested job is placed independently of its parent."""
    user_default = _get_user_default()
    device = user_default if platform is None else jax.local_devices(backend=platform)[0]
    token = _CURRENT.set(_Placement(user_default, device))
    try:
        with jax.default_device(device):
            yield
    finally:
        _CURRENT.reset(token)


def place_sequential[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Decorate a job of width 1. Under a JAX transformation it stays in the caller's program."""

    def move_to_host(leaf: Any) -> Any:
        leaf_devices: set[Any] = leaf.sharding.device_set if isinstance(leaf, jax.Array) else set()
        on_accelerator = any(device.platform != "cpu" for device in leaf_devices)
        return jax.device_get(leaf) if on_accelerator else leaf

    @functools.wraps(function)
    def run_placed(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        if (platform := select_platform(width=1, threshold=2)) is None:
            return function(*arguments, **options)
        with use_platform(platform):
            # A new array is a tracer under `jit` even if every argument is concrete.
            leaves = jax.tree.leaves((arguments, options, jnp.zeros(())))
            if not any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
                moved_arguments, moved_options = jax.tree.map(move_to_host, (arguments, options))
                return function(*moved_arguments, **moved_options)
        return function(*arguments, **options)

    return run_placed
