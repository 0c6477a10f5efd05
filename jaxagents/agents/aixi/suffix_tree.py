"""The most probable suffix tree under a context tree's posterior."""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxagents.agents.aixi.nodes import Node


class Leaf(NamedTuple):
    context: str  # in time order, so the latest bit is the last
    zeros: int
    ones: int

    @property
    def p1(self) -> float:
        return (self.ones + 0.5) / (self.zeros + self.ones + 1)


@dataclasses.dataclass(frozen=True)
class SuffixTree:
    """Every history ends in the context of exactly one leaf. `print` it for a table."""

    leaves: tuple[Leaf, ...]

    def __str__(self) -> str:
        seen = [leaf for leaf in self.leaves if leaf.zeros + leaf.ones]
        width = max([len("context"), *(len(leaf.context) + 1 for leaf in seen)])
        lines = [f"{'context':>{width}}    P(1)  bits seen"]
        lines += [
            f"{'…' + leaf.context:>{width}}  {leaf.p1:.4f}  {leaf.zeros + leaf.ones:9,}"
            for leaf in seen
        ]
        if unseen := len(self.leaves) - len(seen):
            lines.append(f"and {unseen:,} contexts that never occurred")
        return "\n".join(lines)


def _log_kt(zeros: np.ndarray, ones: np.ndarray) -> np.ndarray:
    from scipy import special  # slow to import, and no command needs it to start

    return special.betaln(zeros + 0.5, ones + 0.5) - math.log(math.pi)


def most_probable(rows: np.ndarray, history: np.ndarray, tree: int) -> SuffixTree:
    """`rows` is the node store as int32[capacity, WIDTH], and `history` its packed bits."""
    nodes, root, full_depth = Node(*rows.T), rows[tree, 0], int(rows[tree, 2])

    def bit(position: np.ndarray) -> np.ndarray:
        return (history[position >> 5] >> (~position & 31) & 1).astype(np.int64)

    def counts(links: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        single, row = bit(np.maximum(~links, 0)), np.maximum(links, 0)
        stored = links >= 0
        return np.where(stored, nodes.zeros[row], 1 - single), np.where(
            stored, nodes.ones[row], single
        )

    def forks(links: np.ndarray) -> np.ndarray:
        return (links >= 0) & (nodes.depth[np.maximum(links, 0)] < full_depth)

    def cost(depth: np.ndarray) -> np.ndarray:
        """Of one node in the prior, in nats."""
        return math.log(2) * (depth < full_depth)

    # Generations of links from the root down, each with the depth at which its chain starts.
    generations = [(np.array([root]), np.array([0]))]
    while len(parents := (links := generations[-1][0])[forks(links)]):
        children = np.concatenate([nodes.link0[parents], nodes.link1[parents]])
        generations.append((children, np.tile(nodes.depth[parents] + 1, 2)))

    # A chain is best ended at its top or not at all: a level costs a node and its unseen sibling.
    splits, best = set(), np.zeros(0)
    for links, tops in reversed(generations):
        below, best, forking = best, _log_kt(*counts(links)) - cost(tops), forks(links)
        chain = nodes.depth[links[forking]] - tops[forking]
        split = below.reshape(2, -1).sum(0) - (2 * chain + 1) * math.log(2)
        splits |= set(links[forking][split > best[forking]].tolist())
        best[forking] = np.maximum(split, best[forking])

    def leaves() -> Iterator[Leaf]:
        pending = [(int(root), "")]
        while pending:
            link, context = pending.pop()
            if link not in splits:
                yield Leaf(context, *(int(count) for count in counts(np.array(link))))
                continue
            for depth in range(len(context), nodes.depth[link]):
                taken = int(bit(np.array(nodes.position[link] - 1 - depth)))
                yield Leaf(f"{1 - taken}{context}", 0, 0)
                context = f"{taken}{context}"
            pending += [
                (int(nodes.link1[link]), "1" + context),
                (int(nodes.link0[link]), "0" + context),
            ]

    return SuffixTree(tuple(sorted(leaves(), key=lambda leaf: leaf.context[::-1])))
