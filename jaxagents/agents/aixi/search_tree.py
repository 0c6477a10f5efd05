"""The tree of ρUCT, and the kernels that take a wave of simulations down and up it.

Decision nodes are the rows of a hash table, keyed by the *edge* that leads to them and the whole
percept. An edge is a chance node: `slot * actions + action`. N is the size of a wave.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxagents.agents.aixi.bits import as_float, as_word, draw, mix
from jaxagents.kernels.flow import Flow, Lane, take
from jaxagents.kernels.tracing import lanewise_with_flow

PLAYOUT = -1  # in place of an edge: the simulation has left the tree
ROOT_EDGE = 2**31 - 2
_UNTRIED, _PENDING = np.float32(1e30), np.float32(1e3)  # above any scaled value


class Shape(NamedTuple):
    """A row is the key (edge + 1, percept), the visits, and per action: started, finished, mean."""

    slots: int
    actions: int
    percept_words: int

    @property
    def key_width(self) -> int:
        return 1 + self.percept_words

    @property
    def width(self) -> int:
        return self.key_width + 1 + 3 * self.actions

    def empty(self) -> Array:
        return jnp.zeros(self.slots * self.width, jnp.int32)

    def home(self, key: Sequence[Array]) -> Array:
        mixed = functools.reduce(
            lambda h, word: mix(h ^ word.astype(jnp.uint32)), key, jnp.uint32(0)
        )
        return lax.rem(mixed, np.uint32(self.slots)).astype(jnp.int32)

    def start_of(self, edge: Array) -> Array:
        """Where an edge's three words are."""
        slot = lax.div(edge, jnp.int32(self.actions))
        return slot * self.width + self.key_width + 1 + 3 * (edge - slot * self.actions)

    def root(self, table: Array) -> tuple[Array, Array]:
        """The root's visits and mean returns, per action."""
        slot = self.home([jnp.int32(ROOT_EDGE + 1)] + [jnp.int32(0)] * self.percept_words)
        words = lax.dynamic_slice_in_dim(
            table, self.start_of(slot * self.actions), 3 * self.actions
        )
        return words[1::3], as_float(words[2::3])


def _find(flow: Flow, shape: Shape, table: Lane, key: Sequence[Array]) -> Array:
    """The slot that holds the key, or the free one where it belongs."""

    def probe(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        slot = jnp.where(carry[0] + 1 == shape.slots, 0, carry[0] + 1)
        held = table.read(slot * shape.width, shape.key_width)
        differs = functools.reduce(operator.or_, [held[i] != word for i, word in enumerate(key)])
        return slot, differs & (held[0] != 0)

    return flow.loop(lambda carry: carry[1], probe, (shape.home(key) - 1, jnp.bool_(True)))[0]


def compute_logarithm(count: Array) -> Array:
    """The natural logarithm of a positive int32, from correctly rounded operations alone."""
    word = as_word(count.astype(jnp.float32))
    exponent = word - np.float32(math.sqrt(0.5)).view(np.int32) >> 23
    mantissa = as_float(word - (exponent << 23))  # from √½ to √2
    ratio = (mantissa - 1) / (mantissa + 1)
    series = jnp.float32(0)  # of 2 artanh(ratio) / ratio
    for power in (9, 7, 5, 3, 1):
        series = series * (ratio * ratio) + 2 / power
    return exponent.astype(jnp.float32) * math.log(2) + ratio * series


def _select(
    flow: Flow, edges: Array, visits: Array, value_scale: Array, exploration: Array, seed: Array
) -> Array:
    """UCB over edges int32[3 * actions]. Simulations still under way count as visits."""
    started, finished, means = edges[0::3], edges[1::3], as_float(edges[2::3])
    bonus = exploration * jnp.sqrt(compute_logarithm(visits) / jnp.maximum(started, 1))
    # Until an action's first return is in, it ranks by how few simulations it has been given.
    waiting = jnp.where(started == 0, _UNTRIED, _PENDING * (1 + 1 / jnp.maximum(started, 1)))
    scores = flow.materialize(jnp.where(finished == 0, waiting, means * value_scale + bonus))
    numbers = jnp.arange(len(scores), dtype=jnp.uint32)
    lots = draw(seed, numbers) >> 8 << 8 | numbers
    return (jnp.where(scores == scores.max(), lots, 0).max() & 255).astype(jnp.int32)


@functools.cache
def descend_kernel(shape: Shape) -> Callable[..., tuple[Array, Array]]:
    """(table, edges[N], percepts[N, words], seeds[N], two weights) to the table and next edges."""

    @lanewise_with_flow
    def descend(
        flow: Flow,
        table: Array,
        edges: Array,
        percepts: Array,
        seeds: Array,
        value_scale: Array,
        exploration: Array,
    ) -> Sequence[Lane]:
        def visit(loop: tuple[Array, Lane, Lane]) -> tuple[Array, Lane, Lane]:
            number, edge = loop[0], loop[2].read(loop[0], 1)[0]

            def enter(lanes: tuple[Lane, Lane]) -> tuple[Lane, Lane]:
                table, edges = lanes
                key = [edge + 1, *take(percepts, number)]
                slot = _find(flow, shape, table, key)
                row = table.read(slot * shape.width + shape.key_width, 1 + 3 * shape.actions)

                def choose(carry: tuple[Lane, Array]) -> tuple[Lane, Array]:
                    seed = take(seeds, number)
                    action = flow.materialize(
                        _select(flow, row[1:], row[0], value_scale, exploration, seed)
                    )
                    onward, started = slot * shape.actions + action, take(row, 1 + 3 * action)
                    return carry[0].write(started[None] + 1, shape.start_of(onward)), onward

                table = table.write(jnp.stack([*key, row[0] + 1]), slot * shape.width)
                table, onward = flow.when(row[0] > 0, choose, (table, jnp.int32(PLAYOUT)))
                return table, edges.write(onward[None], number)

            return number + 1, *flow.when(edge != PLAYOUT, enter, loop[1:])

        start = (jnp.int32(0), flow.open(table), flow.open(edges))
        return flow.loop(lambda loop: loop[0] < edges.shape[-1], visit, start)[1:]

    return descend


@functools.cache
def back_up_kernel(shape: Shape) -> Callable[..., Array]:
    """(table, edges[levels * N], returns[levels * N]) to the table."""

    @lanewise_with_flow
    def back_up(flow: Flow, table: Array, edges: Array, returns: Array) -> Lane:
        def visit(loop: tuple[Array, Lane]) -> tuple[Array, Lane]:
            index, edge = loop[0], take(edges, loop[0])

            def fold_in(table: Lane) -> Lane:
                start = shape.start_of(jnp.maximum(edge, 0)) + 1
                finished, mean = table.read(start, 2)
                error = take(returns, index) - as_float(mean)
                mean = as_word(as_float(mean) + error / (finished + 1))
                return table.write(jnp.stack([finished + 1, mean]), start)

            return index + 1, flow.when(edge != PLAYOUT, fold_in, loop[1])

        return flow.loop(
            lambda loop: loop[0] < edges.shape[-1], visit, (jnp.int32(0), flow.open(table))
        )[1]

    return back_up
