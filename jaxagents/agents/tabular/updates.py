"""The Q(λ) update and ε-greedy choice. They know nothing of tables or games.

L is the number of lanes, T the trace length and A the number of actions. An *entry* is
`row * A + action`. A lane's trace lists the entries that it visited, the latest first.
"""

import functools
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxagents.kernels.batching import materialize_value
from jaxagents.kernels.scatter import add_reproducibly
from jaxagents.kernels.tracing import fuse_on_cpu, lanewise

Rule = Literal["watkins", "mcgovern", "peng"]
NO_ENTRY = -1


class Transition(NamedTuple):
    """One step of every lane; each field is [L]."""

    row: Array
    action: Array
    target: Array  # the reward plus the discounted best value of the next state
    next_is_greedy: Array
    done: Array


@lanewise
def choose(
    values: Array, epsilon: Array | float, key: Array, is_allowed: Array | None = None
) -> Array:
    """An ε-greedy action for float32[A] values, with ties broken at random.

    With bool[A] `is_allowed`, exploration keeps to those actions.
    """
    explore, pick = jax.random.uniform(key, (2,), jnp.float32)
    is_explored = explore < epsilon if is_allowed is None else is_allowed & (explore < epsilon)
    candidates = jnp.cumsum((values == values.max()) | is_explored)
    # Without the last entry, NaN values, which leave no candidate, still give a valid action.
    return (candidates[:-1] <= (pick * candidates[-1]).astype(jnp.int32)).sum(dtype=jnp.int32)


def q_lambda(
    values: Array,
    trace: Array,
    step: Transition,
    rule: Rule,
    alpha: float,
    decay: float,
    length: Array | int | None = None,
) -> tuple[Array, Array]:
    """Update float32[rows, A] values along int32[L, T] replacing traces. `decay` is γλ.

    Only the latest `length` of the T entries count, by default all.

    All errors are taken before any update. When n lanes hold one entry in their traces, their
    updates add up while nα ≤ 1 and are averaged beyond that, so no batch size can overshoot.
    """
    age = jnp.arange(trace.shape[1], dtype=jnp.float32)
    length = len(age) if length is None else length
    weights = (alpha * decay**age).astype(values.dtype)
    return fuse_on_cpu(
        functools.partial(_update_along_traces, rule=rule),
        values,
        trace,
        step,
        alpha,
        weights,
        length,
    )


def _update_along_traces(
    values: Array,
    trace: Array,
    step: Transition,
    alpha: Array,
    weights: Array,
    length: Array,
    *,
    rule: Rule,
) -> tuple[Array, Array]:
    """`weights` is float32[T]: the step size at each age."""
    entry = step.row * values.shape[1] + step.action
    here = values[step.row]
    error = step.target - jnp.take_along_axis(here, step.action[:, None], axis=1)[:, 0]
    earlier_error = step.target - here.max(axis=1) if rule == "peng" else error

    earlier = jnp.where(trace[:, :-1] == entry[:, None], NO_ENTRY, trace[:, :-1])
    trace = jnp.concatenate([entry[:, None], earlier], axis=1)
    age = jnp.arange(trace.shape[1])[None]
    trace = jnp.where(age < length, trace, NO_ENTRY)
    error, earlier_error, weights = materialize_value((error, earlier_error, weights))
    change = jnp.where(age == 0, error[:, None], earlier_error[:, None]) * weights[None]
    if len(trace) > 1:
        change /= jnp.maximum(1, alpha * _sharers(trace, length))
    entries = jnp.where(trace < 0, values.size, trace)
    values = add_reproducibly(values.ravel(), entries.ravel(), change.ravel()).reshape(values.shape)

    cut = step.done | ~step.next_is_greedy if rule == "watkins" else step.done
    return values, jnp.where(cut[:, None], NO_ENTRY, trace)


def _sharers(trace: Array, length: Array | int) -> Array:
    """At least the number of lanes whose traces hold each entry.

    Counting in a small hashed array keeps a step's cost apart from the table's size. Unrelated
    entries meet in it about one time in twelve, which can only shorten a step.
    """
    unused_bits = lax.clz(jnp.uint32(8 * len(trace) * length - 1))
    index = (trace.astype(jnp.uint32) * jnp.uint32(0x9E3779B1) >> unused_bits).astype(jnp.int32)
    size = 1 << (8 * trace.size - 1).bit_length()
    # Empty entries are dropped, or a GPU's threads would all queue for one counter.
    counts = jnp.zeros(size, jnp.int32).at[jnp.where(trace < 0, size, index)].add(1, mode="drop")
    return counts.at[index].get(mode="promise_in_bounds")
