"""Helpers for plain JAX code that may run under `vmap`."""

from collections.abc import Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

Tree = TypeVar("Tree")


def match_batch_axes(arrays: Tree) -> Tree:
    """The same values, all with the batch axes and the sharding type that any of them has.

    Under `vmap` over an explicit mesh, JAX refuses to stack batched arrays with unbatched ones.
    """
    leaves = jax.tree.leaves(arrays)
    zero = sum(leaf[(0,) * leaf.ndim].astype(jnp.int32) * 0 for leaf in leaves)  # XLA folds it away
    return jax.tree.map(lambda leaf: leaf + jnp.asarray(zero, leaf.dtype), arrays)


@custom_vmap
def any_across_batch(flag: Array) -> Array:
    """`flag`, or under `vmap` whether it holds in any lane.

    A loop or a branch on the result stays one for the whole batch. On a flag that differs between
    lanes, JAX would instead select between copies of everything that it carries.
    """
    return flag


@any_across_batch.def_vmap
def _reduce_batch(size: int, batched: Sequence[bool], flags: Array) -> tuple[Array, bool]:
    return any_across_batch(flags.any()), False


def materialize_value(value: Tree) -> Tree:
    """`value`, computed here. A compiler would compute it again for each element that reads it."""
    return lax.optimization_barrier(value)
