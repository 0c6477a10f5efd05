"""Sampling futures from a context tree without writing to it.

A mixture that learns along a sampled path has the law of this: draw one suffix tree from the
posterior, and let only its leaves' KT counts learn. The suffix tree is drawn lazily, each decision
a hash of the path's seed and the node, so it is the same whenever the path comes back. All paths
share one read-only store, and read only as deep as their suffix tree goes.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxagents.agents.aixi import nodes as store
from jaxagents.agents.aixi.bits import agreement, bit_at, draw, low_bits, mix, pushed, uniform
from jaxagents.kernels.flow import Flow, Lane
from jaxagents.kernels.tracing import lanewise_with_flow

_BIT_NAMES = 2**30  # links name the draws for nodes, and numbers from here those for bits
IDLE, GIVEN, FREE = range(3)  # a path is not in use; takes its action; may choose one


class Layout(NamedTuple):
    """How a cycle's bits map to trees."""

    action_bits: int
    percept_bits: int
    factored: bool
    num_actions: int = 0  # if not 0, trees after the percept's predict the action's bits

    @property
    def percept_trees(self) -> int:
        return self.percept_bits if self.factored else 1

    @property
    def drawn_bits(self) -> int:
        return self.percept_bits + (self.action_bits if self.num_actions else 0)


class _Leaf(NamedTuple):
    name: Array  # uint32
    zeros: Array
    ones: Array


def _find_leaf(
    flow: Flow, nodes: Lane, history: Lane, tree: Array, context: Array, seed: Array
) -> _Leaf:
    """The leaf of this path's suffix tree that the context leads to."""
    root, _, full_depth = nodes.read(store.WIDTH * tree, 3)

    class Walk(NamedTuple):
        link: Array
        top: Array  # the depth at which its chain starts
        next_link: Array
        next_top: Array
        onward: Array

    def descend(walk: Walk) -> Walk:
        link, node = walk.next_link, store.read(nodes, walk.next_link)
        onward = uniform(draw(seed, link)) * (1 + node.odds) < 1
        child = node.child(bit_at(context, node.depth))
        return Walk(link, walk.next_top, child, node.depth + 1, onward)

    zero = jnp.int32(0)
    start = Walk(root, zero, root, zero, jnp.bool_(True))
    walk = flow.loop(lambda walk: walk.onward & (walk.next_link >= 0), descend, start)
    link = jnp.where(walk.onward, walk.next_link, walk.link)
    top = jnp.where(walk.onward, walk.next_top, walk.top)
    node, name = (
        flow.materialize(store.follow(nodes, history, link, full_depth)),
        mix(draw(seed, link)),
    )

    # On the chain each level ends the suffix tree with probability 1/2, given that one does.
    tosses, levels = lax.clz(name).astype(jnp.int32), node.depth - top + 1
    end = top + jnp.where(
        node.depth == full_depth, jnp.minimum(tosses, levels - 1), lax.rem(tosses, levels)
    )
    end = flow.materialize(end)
    agreed = agreement(flow, context, history, node.position, end)

    def unseen(_: _Leaf) -> _Leaf:
        """The context left the stored tree first, for nodes that only their context can name."""
        name = draw(seed, tree + (agreed << 16))
        for word in range(len(context)):
            name = mix(name ^ context[word] & low_bits(agreed + 1 - 32 * word))

        def deeper(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            return draw(carry[0], 1 + bit_at(context, carry[1])), carry[1] + 1

        name = flow.loop(
            lambda c: (c[0] >> 31 == 1) & (c[1] < full_depth), deeper, (name, agreed + 1)
        )[0]
        return _Leaf(name, zero, zero)

    return flow.when(agreed < end, unseen, _Leaf(name, node.zeros, node.ones))


def _toss(flow: Flow, leaf: _Leaf, chance: Array, log: Lane, place: Array, stride: int) -> Array:
    """A bit from the leaf's counts and from what this path drew there: at `place - k * stride`.

    The log is read only while it could still change the result, which is rare at a busy leaf.
    """
    Carry = tuple[Array, Array, Array]  # the entry to read next, and the counts so far

    def bounds(carry: Carry) -> tuple[Array, Array]:
        unread = lax.div(carry[0] + stride, jnp.int32(stride)).astype(jnp.float32)
        point = chance * (carry[2] + unread)
        return point < carry[1], point < carry[1] + unread

    def undecided(carry: Carry) -> Array:
        surely, possibly = bounds(carry)
        return possibly & ~surely

    def count(carry: Carry) -> Carry:
        entry = log.read(carry[0], 1)[0]
        here = entry >> 1 == leaf.name >> 1
        return carry[0] - stride, carry[1] + (here & (entry & 1 == 1)), carry[2] + here

    total = (leaf.zeros + leaf.ones + 1).astype(jnp.float32)
    start = (place - stride, leaf.ones.astype(jnp.float32) + 0.5, total)
    return bounds(flow.loop(undecided, count, start))[0].astype(jnp.uint32)


class Orders(NamedTuple):
    """What one path does in one cycle; each field is uint32."""

    seed: Array  # the path's
    cycle: Array
    action: Array
    role: Array


@functools.cache
def cycle_kernel(layout: Layout) -> Callable[..., tuple[Array, Array]]:
    """A function of (context, log, orders, nodes, history) that returns the next context and log.

    The percept is the new context's latest bits. `log` is uint32[cycles * layout.drawn_bits], zero
    at first.
    """
    Carry = tuple[Array, Lane]

    @lanewise_with_flow
    def sample_cycle(flow: Flow, context: Array, log: Any, orders: Orders, *tables: Array) -> Carry:
        seed, cycle, action, role = orders
        log, nodes, history = map(flow.open, (log, *tables))
        first = cycle.astype(jnp.int32) * layout.drawn_bits

        def sample_bits(carry: Carry, start: int, stop: int) -> Carry:
            def sample_bit(loop: tuple[Array, Carry]) -> tuple[Array, Carry]:
                index, (recent, log) = loop
                tree = index if layout.factored else jnp.maximum(index - layout.percept_bits + 1, 0)
                leaf = _find_leaf(flow, nodes, history, tree, recent, seed)
                chance = uniform(draw(seed, _BIT_NAMES + first + index))
                stride = layout.drawn_bits if layout.factored else 1
                bit = flow.materialize(_toss(flow, leaf, chance, log, first + index, stride))
                log = log.write((leaf.name >> 1 << 1 | bit)[None], first + index)
                return index + 1, (pushed(recent, bit), log)

            return flow.loop(lambda loop: loop[0] < stop, sample_bit, (jnp.int32(start), carry))[1]

        def choose(carry: Carry) -> Carry:
            after, log = sample_bits((context, carry[1]), layout.percept_bits, layout.drawn_bits)
            chosen = after[0] & low_bits(layout.action_bits)
            return jnp.where(chosen < layout.num_actions, chosen, action), log

        if layout.num_actions:
            action, log = flow.when(role == FREE, choose, (action, log))
        return flow.when(
            role != IDLE,
            lambda carry: sample_bits(carry, 0, layout.percept_bits),
            (pushed(context, action, layout.action_bits), log),
        )

    return sample_cycle
