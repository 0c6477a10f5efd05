"""The nodes of a path-compressed context tree, and the arithmetic of weighting.

Only branchings are stored. A node stands for itself and for the unbranched chain above it, k levels
in all, which have seen the same bits. Its `odds` are those of a suffix tree ending on that chain
instead of going on below it: (2^k - 1) Pe / (Pw0 Pw1).

A link is a node's row, or else `~position` for a chain to full depth that has seen only the bit at
that position of the history. A chain to full depth that has seen more is a node with endless odds.
Row i starts with the link to the root of tree i, and has that tree's full depth.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxagents.agents.aixi.bits import as_float, as_word, word_before
from jaxagents.kernels.flow import Index, Lane, select

WIDTH = 8  # words in a row
STATISTICS = 4  # where the words that every update changes begin
_KEPT = 60  # the float holds this much of the odds' binary exponent; beyond it they are decisive
ENDLESS = (np.float32(2.0**_KEPT), np.int32(2**20))  # more than a KT estimator can ever lose


class Node(NamedTuple):
    link0: Array
    link1: Array
    depth: Array
    position: Array  # of a bit in the history whose context leads here
    zeros: Array
    ones: Array
    odds: Array  # float32, to be multiplied by 2^excess. Unlike a logarithm's, its relative
    excess: Array  # precision is the same after millions of bits

    def row(self) -> Array:
        return jnp.stack(self._replace(odds=as_word(self.odds)))

    def child(self, bit: Array) -> Array:
        return jnp.where(bit == 1, self.link1, self.link0)

    def updated(self, bit: Array, below: Array) -> tuple["Node", Array]:
        """After a bit to which its child gave probability `below`; and its own probability."""
        seen = jnp.where(bit == 1, self.ones, self.zeros).astype(jnp.float32)
        estimate = (seen + 0.5) / (self.zeros + self.ones + 1).astype(jnp.float32)
        onward = 1 / (1 + self.odds)
        odds, excess = rescaled(self.odds * estimate / below, self.excess)
        node = self._replace(
            zeros=self.zeros + 1 - bit, ones=self.ones + bit, odds=odds, excess=excess
        )
        return node, self.odds * onward * estimate + onward * below


def read(nodes: Lane, row: Index) -> Node:
    node = Node(*nodes.read(WIDTH * row, WIDTH))
    return node._replace(odds=as_float(node.odds))


def follow(nodes: Lane, history: Lane, link: Array, full_depth: Array) -> Node:
    """The node that a link stands for, stored or not."""
    position = jnp.maximum(~link, 32)
    bit = (word_before(history, position + 1) & 1).astype(jnp.int32)
    single = Node(link, link, full_depth, position, 1 - bit, bit, *map(jnp.asarray, ENDLESS))
    return select(link < 0, single, read(nodes, jnp.maximum(link, 0)))


def rescaled(odds: Array, excess: Array) -> tuple[Array, Array]:
    """The same `odds * 2**excess`, with as much of the exponent in the float as it may hold."""
    word = as_word(odds)
    exponent = (word >> 23) - 127 + excess
    kept = jnp.clip(exponent, -_KEPT, _KEPT)
    return as_float(word & 2**23 - 1 | kept + 127 << 23), exponent - kept


def _ends_within(levels: Array) -> Array:
    """1 - 2^-levels: the prior probability that a suffix tree ends on a chain of that length."""
    return 1 - as_float(127 - jnp.minimum(levels, 100) << 23)


def split(node: Node, top: Array, depth: Array, full_depth: Array) -> tuple[Node, Node]:
    """Cut the chain from `top` down to `node` at `depth`: the new node there, and the old one."""
    upper, lower = depth - top + 1, node.depth - depth
    odds, excess = rescaled(
        node.odds * _ends_within(lower) / _ends_within(upper + lower), node.excess - upper
    )
    # Pe / Pw of the lower chain. Down to full depth, every suffix tree gives Pe.
    to_full_depth = node.depth == full_depth
    ratio = jnp.where(to_full_depth, 1, odds / ((1 + odds) * _ends_within(lower)))
    scale = jnp.where(to_full_depth, 0, jnp.minimum(excess, 0))
    fork_odds = rescaled(ratio * _ends_within(upper), scale + upper)
    fork_odds = select(depth == full_depth, (node.odds, node.excess), fork_odds)
    fork = node._replace(depth=depth, odds=fork_odds[0], excess=fork_odds[1])
    return fork, select(to_full_depth, node, node._replace(odds=odds, excess=excess))
