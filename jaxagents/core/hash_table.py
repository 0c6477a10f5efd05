"""A device hash table that numbers whole keys.

It gives each distinct key a row from 0 up. Callers keep what they know about a key at that row of
their own arrays. Keys are compared in full, so two keys never share one.

N is the capacity, K the words of a key, and B a batch of keys.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxagents.kernels import devices
from jaxagents.kernels.flow import Flow, Lane, take
from jaxagents.kernels.scatter import set_rows
from jaxagents.kernels.tracing import lanewise_with_flow

MISSING = -1
_SLOTS_PER_ROW = 2  # so that the index is at most half full, and probes stay short
_REBUILD_BATCH = 4096


class HashTable(NamedTuple):
    slots: Array  # int32[2 * N]: a row or MISSING, by linear probing
    keys: Array  # uint32[N, K]
    used: Array  # rows
    refused: Array  # a key found the table full; owners reserve room beforehand and check this

    @property
    def capacity(self) -> int:
        return len(self.keys)


def empty(capacity: int, words: int) -> HashTable:
    slots = jnp.full(_SLOTS_PER_ROW * capacity, MISSING, jnp.int32)
    return HashTable(
        slots, jnp.zeros((capacity, words), jnp.uint32), jnp.int32(0), jnp.bool_(False)
    )


def _probe(flow: Flow, slots: Lane, stored_keys: Lane, key: Array) -> tuple[Array, Array]:
    """The key's row or MISSING, and the slot that holds it or is free."""
    mixed, (slot_count,) = jnp.uint32(0), slots.shape
    for word in key:
        mixed = (mixed ^ word) * np.uint32(0x9E3779B1)
        mixed = (mixed ^ mixed >> 15) * np.uint32(0x85EBCA6B)
        mixed ^= mixed >> 13

    def look(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        slot = jnp.where(carry[1] + 1 == slot_count, 0, carry[1] + 1)
        row = slots.read(slot, 1)[0]
        is_other = (stored_keys.read_block(row, 0, (1, len(key)))[0] != key).any()
        return row, slot, (row != MISSING) & is_other

    first = lax.rem(mixed, np.uint32(slot_count)).astype(jnp.int32)
    return flow.loop(
        lambda carry: carry[2], look, (jnp.int32(MISSING), first - 1, jnp.bool_(True))
    )[:2]


@lanewise_with_flow
def _find_key(flow: Flow, table: HashTable, key: Array) -> tuple[Array, Array]:
    return _probe(flow, flow.open(table.slots), flow.open(table.keys), key)


def find(table: HashTable, keys: Array) -> Array:
    """The rows of uint32[..., K] keys, or MISSING."""
    return jnp.vectorize(lambda key: _find_key(table, key)[0], signature="(k)->()")(keys)


class _Insertion(NamedTuple):
    table: HashTable
    rows: Array  # int32[B]
    is_new: Array  # bool[B]
    pending: Array  # int32[B]: the lanes whose keys are still to be found or added, in order
    pending_count: Array


def insert(
    table: HashTable, keys: Array, wanted: Array | bool = True
) -> tuple[HashTable, Array, Array]:
    """Find or add uint32[B, K] keys. Returns the table, their rows, and which made a new row.

    Of equal new keys, the first makes the row. A key that is not `wanted`, or that finds the table
    full, gets MISSING.
    """
    wanted, lanes = jnp.broadcast_to(wanted, len(keys)), jnp.arange(len(keys), dtype=jnp.int32)
    if devices.on_cpu() or len(keys) == 1:
        start = _Insertion(
            table,
            jnp.full_like(lanes, MISSING),
            jnp.zeros_like(wanted),
            lanes,
            jnp.int32(len(keys)),
        )
    else:
        start = _insert_in_parallel(table, keys, wanted)
    return _insert_in_turn(start, keys, wanted)


def _insert_in_parallel(table: HashTable, keys: Array, wanted: Array) -> _Insertion:
    """The first lane at each free slot gets it. Lanes that lose one to another key stay pending."""
    lanes, no_slot = jnp.arange(len(keys), dtype=jnp.int32), len(table.slots)
    rows, slot = jax.vmap(_find_key, (None, 0))(table, keys)
    is_missing, first_claim = wanted & (rows == MISSING), MISSING - len(keys)
    claims = table.slots.at[jnp.where(is_missing, slot, no_slot)].min(
        first_claim + lanes, mode="drop"
    )
    winner = jnp.where(is_missing, claims[slot] - first_claim, lanes)
    wins, is_pending = is_missing & (winner == lanes), (keys[winner] != keys).any(axis=1)
    win_counts, pending_counts = jnp.cumsum(jnp.stack([wins, is_pending]), axis=1, dtype=jnp.int32)
    fits = wins & (table.used + win_counts <= table.capacity)
    new_rows = jnp.where(fits, table.used + win_counts - 1, MISSING)
    table = HashTable(
        set_rows(claims, jnp.where(wins, slot, no_slot), new_rows),
        set_rows(table.keys, jnp.where(fits, new_rows, table.capacity), keys),
        jnp.minimum(table.used + win_counts[-1], table.capacity),
        table.refused | (table.used + win_counts[-1] > table.capacity),
    )
    rows = jnp.where(is_missing, new_rows[winner], jnp.where(wanted, rows, MISSING))
    pending = set_rows(lanes, jnp.where(is_pending, pending_counts - 1, len(keys)), lanes)
    return _Insertion(table, rows, fits, pending, pending_counts[-1])


@lanewise_with_flow
def _insert_in_turn(flow: Flow, start: _Insertion, keys: Array, wanted: Array) -> tuple[Any, ...]:
    Carry = tuple[Array, Any, Lane, Lane]  # the turn, the table with open arrays, rows, is_new

    def insert_next(carry: Carry) -> Carry:
        turn, table, rows, is_new = carry
        lane = take(start.pending, turn)
        key, is_wanted = take(keys, lane), take(wanted, lane)
        row, slot = _probe(flow, table.slots, table.keys, key)
        is_missing = is_wanted & (row == MISSING)
        fits = is_missing & (table.used < start.table.capacity)
        row = jnp.where(fits, table.used, jnp.where(is_wanted, row, MISSING))

        def add_key(table: Any) -> Any:
            slots, stored_keys = (
                table.slots.write(row[None], slot),
                table.keys.write(key[None], 0, row),
            )
            return table._replace(slots=slots, keys=stored_keys, used=row + 1)

        table = flow.when(fits, add_key, table._replace(refused=table.refused | is_missing & ~fits))
        return turn + 1, table, rows.write(row[None], lane), is_new.write(fits[None], lane)

    table: Any = start.table
    table = table._replace(slots=flow.open(table.slots), keys=flow.open(table.keys))
    first = (jnp.int32(0), table, flow.open(start.rows), flow.open(start.is_new))
    return flow.loop(lambda carry: carry[0] < start.pending_count, insert_next, first)[1:]


@jax.jit(static_argnames="capacity")
def rebuilt(table: HashTable, keep: Array, capacity: int) -> tuple[HashTable, Array]:
    """A table of the rows where bool[N] `keep` holds, and each old row's new number or MISSING."""

    def add_batch(batch: Array, carry: tuple[HashTable, Array]) -> tuple[HashTable, Array]:
        old = batch * _REBUILD_BATCH + jnp.arange(_REBUILD_BATCH, dtype=jnp.int32)
        new_table, rows, _ = insert(carry[0], table.keys[old], (old < table.used) & keep[old])
        return new_table, carry[1].at[old].set(rows, mode="drop")

    start = (empty(capacity, table.keys.shape[1]), jnp.full(table.capacity, MISSING, jnp.int32))
    return lax.fori_loop(0, -(-table.used // _REBUILD_BATCH), add_batch, start)


def moved(values: Array, new_rows: Array, capacity: int) -> Array:
    """An array kept beside the table, rearranged as `rebuilt` did it. Free rows are zero."""
    blank = jnp.zeros((capacity, *values.shape[1:]), values.dtype)
    return blank.at[jnp.where(new_rows == MISSING, capacity, new_rows)].set(values, mode="drop")
