"""Control flow for code that describes one lane, in two schedules with equal results.

`Serial` is what the compiler translates: real branches, and loops over the rows in use only.
`Lockstep` serves the other backends: it runs under `vmap`, takes both sides of a branch and treats
all rows at once. Rule code receives one of them as `flow` and never asks which.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array, lax
from jax.typing import ArrayLike

from jaxagents.kernels.batching import any_across_batch, materialize_value

State = TypeVar("State")
Index = Array | int


def select(condition: ArrayLike, if_true: State, if_false: State) -> State:
    """`jnp.where` over two pytrees. Leaves that both share cost nothing."""
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), if_true, if_false)


def take(array: Array, index: Index) -> Array:
    """`array[index]` for an index known to be in range, without the wrap-around arithmetic."""
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def put(array: Array, index: Index, value: Array) -> Array:
    """`array.at[index].set(value)` for an index known to be in range."""
    return lax.dynamic_update_index_in_dim(array, value, index, 0, allow_negative_indices=False)


class Lane(struct.PyTreeNode):
    """An array that may be large. No schedule copies it to take a branch or to repeat a loop."""

    array: Array
    enabled: Array | None  # in lockstep, whether writes take effect

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def _get_corner(self, start: Index, row: Index = 0) -> list[Array]:
        return [jnp.int32(index) for index in [row] * (self.array.ndim - 1) + [start]]

    def read_block(self, row: Index, start: Index, shape: Sequence[int]) -> Array:
        corner = self._get_corner(start, row)
        return lax.dynamic_slice(self.array, corner, shape, allow_negative_indices=False)

    def read(self, start: Index, size: int) -> Array:
        """`array[..., start : start + size]`."""
        return self.read_block(0, start, (*self.shape[:-1], size))

    def write(self, values: Array, start: Index, row: Index = 0) -> "Lane":
        """From `start` on along the last axis, and for a matrix from `row` on along the first."""
        if self.enabled is not None:
            values = jnp.where(self.enabled, values, self.read_block(row, start, values.shape))
        corner = self._get_corner(start, row)
        return self.replace(
            array=lax.dynamic_update_slice(self.array, values, corner, allow_negative_indices=False)
        )


def _is_lane(node: Any) -> bool:
    return isinstance(node, Lane)


def unwrap_lanes(tree: Any) -> Any:
    return jax.tree.map(lambda node: node.array if _is_lane(node) else node, tree, is_leaf=_is_lane)


class Flow(Protocol):
    """What rule code may use in place of `lax.cond`, `lax.while_loop` and loops over a table.

    A `Lane` that a function writes must be part of its `state`, not of its closure.
    """

    def open(self, array: Array) -> Lane:
        """For use outside any branch or loop."""

    def materialize(self, value: State) -> State:
        """`value`, with a hint to compute it here instead of again in each result that uses it."""

    def when(self, condition: Array, action: Callable[[State], State], state: State) -> State:
        """`action(state)` if the condition holds, else `state`."""

    def switch(self, index: Array, branches: Sequence[Callable[[], State]]) -> State:
        """`branches[index]()`."""

    def loop(
        self,
        more: Callable[[State], Array],
        body: Callable[[State], State],
        state: State,
        at_most: int | None = None,
    ) -> State:
        """`while more(state): state = body(state)`. `at_most` promises a small bound."""

    def find(self, matches: Callable[[Array, Array], Array], table: Array, end: Array) -> Array:
        """The highest `i < end` with `matches(table[i], i)`, or -1."""

    def update(
        self, change: Callable[[Array], tuple[Array, Array]], table: Array, end: Array
    ) -> tuple[Array, Array]:
        """Replace rows `end - 1` down to 0 by `change(row)`, which also says whether to stop.

        The row that asks to stop is the last one changed. Returns the table and that row's index,
        or -1. `change` must not depend on other rows.
        """

    def paint(
        self, mark: Callable[[Array], tuple[Array, Array]], table: Array, end: Array, size: int
    ) -> Array:
        """uint8[size], zero but for `mark(row) = (position, value)` of the rows below `end`.

        The lowest row wins a shared position. A position of `size` marks nothing.
        """

    def insert_row(self, table: Array, index: Array, row: Array, end: Array) -> Array:
        """Move rows `index` to `end - 1` up by one, for `row`. A full table stays as it is."""

    def delete_row(self, table: Array, index: Array, end: Array) -> Array:
        """Move rows `index + 1` to `end - 1` down by one, and clear the last."""


def _keep_state(state: State) -> State:
    return state


class Serial:
    """`Flow` for one lane at a time."""

    def open(self, array: Array) -> Lane:
        return Lane(array, None)

    def materialize(self, value: State) -> State:
        return value  # a kernel computes each small value once

    def when(self, condition: Array, action: Callable[[State], State], state: State) -> State:
        return lax.cond(condition, action, _keep_state, state)

    def switch(self, index: Array, branches: Sequence[Callable[[], State]]) -> State:
        return lax.switch(index, branches)

    def loop(
        self,
        more: Callable[[State], Array],
        body: Callable[[State], State],
        state: State,
        at_most: int | None = None,
    ) -> State:
        return lax.while_loop(more, body, state)

    def find(self, matches: Callable[[Array, Array], Array], table: Array, end: Array) -> Array:
        def test(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            found = matches(take(table, carry[0]), carry[0])
            return jnp.where(found, carry[0], carry[0] - 1), ~found & (carry[0] > 0)

        return lax.while_loop(lambda carry: carry[1], test, (jnp.maximum(end, 0) - 1, end > 0))[0]

    def update(
        self, change: Callable[[Array], tuple[Array, Array]], table: Array, end: Array
    ) -> tuple[Array, Array]:
        def visit(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            i, table = carry[0] - 1, carry[1]
            row, stop = change(take(table, i))
            return jnp.where(stop, 0, i), put(table, i, row), jnp.where(stop, i, -1)

        return lax.while_loop(lambda carry: carry[0] > 0, visit, (end, table, jnp.int32(-1)))[1:]

    def paint(
        self, mark: Callable[[Array], tuple[Array, Array]], table: Array, end: Array, size: int
    ) -> Array:
        def draw(done: Array, canvas: Array) -> Array:
            position, value = mark(take(table, end - 1 - done))
            return self.when(position < size, lambda c: put(c, position, jnp.uint8(value)), canvas)

        return lax.fori_loop(jnp.int32(0), end, draw, jnp.zeros(size, jnp.uint8))

    def insert_row(self, table: Array, index: Array, row: Array, end: Array) -> Array:
        def shift(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            i, table = carry
            return i - 1, put(table, i, jnp.where(i == index, row, take(table, i - 1)))

        start = (jnp.where(end < len(table), end, -1), table)
        return lax.while_loop(lambda carry: carry[0] >= index, shift, start)[1]

    def delete_row(self, table: Array, index: Array, end: Array) -> Array:
        def shift(i: Array, table: Array) -> Array:
            return put(table, i, jnp.where(i + 1 < end, take(table, i + 1), 0))

        return lax.fori_loop(index, end, shift, table)


class Lockstep:
    """`Flow` for all lanes together, under `vmap`."""

    def open(self, array: Array) -> Lane:
        return Lane(array, jnp.bool_(True))

    def materialize(self, value: State) -> State:
        return materialize_value(value)

    def when(self, condition: Array, action: Callable[[State], State], state: State) -> State:
        def mask(old: Any) -> Any:
            return old.replace(enabled=old.enabled & condition) if _is_lane(old) else old

        def merge(new: Any, old: Any) -> Any:
            return (
                new.replace(enabled=old.enabled) if _is_lane(old) else select(condition, new, old)
            )

        changed = action(jax.tree.map(mask, state, is_leaf=_is_lane))
        return jax.tree.map(merge, changed, state, is_leaf=_is_lane)

    def switch(self, index: Array, branches: Sequence[Callable[[], State]]) -> State:
        result = branches[0]()
        for number, branch in enumerate(branches[1:], start=1):
            result = select(index == number, branch(), result)
        return result

    def loop(
        self,
        more: Callable[[State], Array],
        body: Callable[[State], State],
        state: State,
        at_most: int | None = None,
    ) -> State:
        def masked(state: State) -> State:
            return self.when(more(state), body, state)

        if at_most is not None:
            return lax.fori_loop(0, at_most, lambda _, state: masked(state), state, unroll=True)
        return lax.while_loop(lambda state: any_across_batch(more(state)), masked, state)

    def find(self, matches: Callable[[Array, Array], Array], table: Array, end: Array) -> Array:
        index = jnp.arange(len(table), dtype=jnp.int32)
        return jnp.where((index < end) & jax.vmap(matches)(table, index), index, -1).max()

    def update(
        self, change: Callable[[Array], tuple[Array, Array]], table: Array, end: Array
    ) -> tuple[Array, Array]:
        index = jnp.arange(len(table), dtype=jnp.int32)
        rows, stop = jax.vmap(change)(table)
        last = jnp.where((index < end) & stop, index, -1).max()
        return jnp.where(((index < end) & (index >= last))[:, None], rows, table), last

    def paint(
        self, mark: Callable[[Array], tuple[Array, Array]], table: Array, end: Array, size: int
    ) -> Array:
        index = jnp.arange(len(table), dtype=jnp.int32)
        position, value = jax.vmap(mark)(table)
        ranked = jnp.where(index < end, (end - index) << 8 | value, 0)
        canvas = jnp.zeros(size, jnp.int32).at[position].max(ranked, mode="drop")
        return (canvas & 255).astype(jnp.uint8)

    def insert_row(self, table: Array, index: Array, row: Array, end: Array) -> Array:
        rows = jnp.arange(len(table), dtype=jnp.int32)[:, None]
        moved = jnp.where(rows == index, row, jnp.roll(table, 1, axis=0))
        return jnp.where((rows >= index) & (rows <= end) & (end < len(table)), moved, table)

    def delete_row(self, table: Array, index: Array, end: Array) -> Array:
        rows = jnp.arange(len(table), dtype=jnp.int32)[:, None]
        moved = jnp.where(rows + 1 < end, jnp.roll(table, -1, axis=0), 0)
        return jnp.where((rows >= index) & (rows < end), moved, table)
