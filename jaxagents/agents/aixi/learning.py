"""The kernels that predict a bit with a context tree, and learn it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxagents.agents.aixi import nodes as store
from jaxagents.agents.aixi.bits import agreement, bit_at, pushed
from jaxagents.agents.aixi.nodes import STATISTICS, WIDTH
from jaxagents.kernels.flow import Flow, Index, Lane, put, take
from jaxagents.kernels.tracing import lanewise_with_flow

CONTEXT_ONLY, ABSENT = -1, -2  # in place of a tree's number


class _Learner(NamedTuple):
    nodes: Lane
    used: Array  # rows
    path: Array  # scratch: the rows from the tree's own down to the deepest node
    probability: Array


class _Unchanging(struct.PyTreeNode):
    """A lane that ignores writes, which turns learning into predicting."""

    lane: Lane

    def read(self, start: Index, size: int) -> Array:
        return self.lane.read(start, size)

    def write(self, values: Array, start: Index) -> "_Unchanging":
        return self


def _fresh(nodes: Any, used: Array, context: Array) -> _Learner:
    return _Learner(nodes, used, jnp.zeros(32 * len(context) + 2, jnp.int32), jnp.float32(0.5))


def _learn_bit(
    flow: Flow,
    learner: _Learner,
    history: Lane,
    context: Array,
    position: Array,
    tree: Array,
    bit: Array,
) -> _Learner:
    nodes = learner.nodes
    root, _, full_depth = nodes.read(WIDTH * tree, 3)

    # Follow the context at the branchings alone, then see how far the bits between them agreed.
    def descend(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        link, last, path = carry
        node = store.read(nodes, link)
        return node.child(bit_at(context, node.depth)), last + 1, put(path, last + 1, link)

    start = (root, jnp.int32(0), put(learner.path, 0, tree))
    end, last, path = flow.loop(lambda carry: carry[0] >= 0, descend, start)
    depth = agreement(flow, context, history, ~end, full_depth)

    def depth_of(place: Array) -> Array:
        return jnp.where(place > 0, store.read(nodes, take(path, place)).depth, -1)

    def back_up(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        return take(path, carry[1]), carry[1] - 1, depth_of(carry[1] - 1)

    link, last, above = flow.loop(lambda c: c[2] > depth, back_up, (end, last, depth_of(last)))

    def branch_off(carry: tuple[Lane, Array]) -> tuple[Lane, Array]:
        nodes = carry[0]
        old = flow.materialize(store.follow(nodes, history, link, full_depth))
        fork, old = flow.materialize(store.split(old, above + 1, depth, full_depth))
        ours, side = jnp.where(depth == full_depth, link, ~position), bit_at(context, depth)
        fork, probability = fork._replace(
            link0=jnp.where(side == 0, ours, link), link1=jnp.where(side == 1, ours, link)
        ).updated(bit, jnp.float32(0.5))
        nodes = flow.when(link >= 0, lambda nodes: nodes.write(old.row(), WIDTH * link), nodes)
        slot = WIDTH * take(path, last) + jnp.where(last > 0, bit_at(context, above), 0)
        nodes = nodes.write(fork.row(), WIDTH * learner.used).write(learner.used[None], slot)
        return nodes, probability

    is_new = above < full_depth
    nodes, probability = flow.when(is_new, branch_off, (nodes, jnp.float32(0.5)))

    def ascend(carry: tuple[Lane, Array, Array]) -> tuple[Lane, Array, Array]:
        nodes, place, below = carry
        row = take(path, place)
        node, probability = store.read(nodes, row).updated(bit, below)
        return (
            nodes.write(node.row()[STATISTICS:], WIDTH * row + STATISTICS),
            place - 1,
            probability,
        )

    nodes, _, probability = flow.loop(lambda c: c[1] > 0, ascend, (nodes, last, probability))
    return _Learner(nodes, learner.used + is_new, path, probability)


@lanewise_with_flow
def learn(
    flow: Flow,
    nodes: Array,
    history: Array,
    context: Array,
    used: Array,
    position: Array,
    symbols: Array,
) -> tuple[Any, ...]:
    """Append bits to the history. A symbol is `2 * tree + bit`, and that tree learns the bit.

    `used` counts the rows and `position` the history's bits; the caller reserves space for both.
    Returns the first five arrays anew, and each learnt bit's probability before it was learnt.
    """
    Carry = tuple[_Learner, Lane, Array, Array]

    def visit(loop: tuple[Array, Lane, Carry]) -> tuple[Array, Lane, Carry]:
        index, probabilities, carry = loop
        symbol = take(symbols, index)
        tree, bit = symbol >> 1, symbol & 1

        learner, history, recent, position = carry
        present = tree != ABSENT
        word = history.read(position >> 5, 1) | jnp.uint32((bit & present) << (~position & 31))
        history = history.write(word, position >> 5)
        learner = flow.when(
            tree >= 0,
            lambda learner: _learn_bit(
                flow, learner, history, recent, position, jnp.maximum(tree, 0), bit
            ),
            learner,
        )
        probabilities = probabilities.write(learner.probability[None], index)
        recent = jnp.where(present, pushed(recent, bit), recent)
        return index + 1, probabilities, (learner, history, recent, position + present)

    start = (_fresh(flow.open(nodes), used, context), flow.open(history), context, position)
    _, probabilities, (learner, bits, context, position) = flow.loop(
        lambda loop: loop[0] < len(symbols),
        visit,
        (jnp.int32(0), flow.open(jnp.zeros(len(symbols), jnp.float32)), start),
    )
    return learner.nodes, bits, context, learner.used, position, probabilities


@lanewise_with_flow
def predict(flow: Flow, nodes: Array, history: Array, context: Array, tree: Array) -> Array:
    """The probability that a tree gives to a one."""
    zero = jnp.int32(0)
    reader = _fresh(_Unchanging(flow.open(nodes)), zero, context)
    return _learn_bit(
        flow, reader, flow.open(history), context, zero, tree, jnp.int32(1)
    ).probability
