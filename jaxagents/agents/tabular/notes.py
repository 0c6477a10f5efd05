"""Learning during evaluation, in a small table that belongs to one episode."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxagents.agents.tabular.updates import NO_ENTRY
from jaxagents.core.hash_table import MISSING


class Notes(NamedTuple):
    """An evaluation episode's own copies of its latest states, which it goes on learning in."""

    keys: Array
    values: Array
    written: Array
    trace: Array
    row: Array  # of the previous step, or MISSING
    action: Array


def blank_notes(size: int, words: int, actions: int, trace_length: int) -> Notes:
    return Notes(
        keys=jnp.zeros((size, words), jnp.uint32),
        values=jnp.zeros((size, actions), jnp.float32),
        written=jnp.int32(0),
        trace=jnp.full((1, trace_length), NO_ENTRY, jnp.int32),
        row=jnp.int32(MISSING),
        action=jnp.int32(0),
    )


def note(notes: Notes, key: Array, values: Array) -> tuple[Notes, Array]:
    """The state's row in the notes. A new state takes the place of the oldest."""
    size, actions = notes.values.shape
    matches = (notes.keys == key).all(axis=1) & (jnp.arange(size) < notes.written)
    new = ~matches.any()
    row = jnp.where(new, notes.written % size, matches.argmax()).astype(jnp.int32)
    return notes._replace(
        keys=notes.keys.at[row].set(key),
        values=notes.values.at[row].set(jnp.where(new, values, notes.values[row])),
        written=notes.written + new,
        trace=jnp.where(new & (notes.trace // actions == row), NO_ENTRY, notes.trace),
        row=jnp.where(new & (notes.row == row), MISSING, notes.row),
    ), row
