"""Context tree weighting and ρUCT as their definitions read: slow, in float64."""

import collections
import math

import numpy as np
from scipy.special import betaln


def log_kt(zeros, ones):
    return betaln(zeros + 0.5, ones + 0.5) - math.log(math.pi)


def counts_by_context(percepts, actions, depth, factored):
    """Per tree: its depth, and [zeros, ones] for every context, latest bit first."""
    width = len(percepts[0])
    depths = [depth + i for i in range(width)] if factored else [depth]
    counts = [collections.defaultdict(lambda: [0, 0]) for _ in depths]
    past = (0,) * max(depths)
    for action, percept in zip(actions, percepts, strict=True):
        past = (*action[::-1], *past)
        for i, bit in enumerate(percept):
            tree = i if factored else 0
            for length in range(depths[tree] + 1):
                counts[tree][past[:length]][bit] += 1
            past = (bit, *past)
    return list(zip(depths, map(dict, counts), strict=True))


def log_weighted(depth, counts, context=()):
    if context not in counts:
        return 0.0
    estimate = log_kt(*counts[context])
    if len(context) == depth:
        return estimate
    split = sum(log_weighted(depth, counts, (*context, bit)) for bit in (0, 1))
    return np.logaddexp(estimate, split) - math.log(2)


def log_probability(percepts, actions, depth, factored):
    percepts, actions = np.asarray(percepts, int).tolist(), np.asarray(actions, int).tolist()
    trees = counts_by_context(percepts, actions, depth, factored)
    return sum(log_weighted(*tree) for tree in trees)


def suffix_trees(depth, context=()):
    """Every suffix tree, as its leaves and the length of its code."""
    yield [context], int(len(context) < depth)
    if len(context) < depth:
        for left, left_code in suffix_trees(depth, (*context, 0)):
            for right, right_code in suffix_trees(depth, (*context, 1)):
                yield left + right, 1 + left_code + right_code


class SearchNode:
    def __init__(self):
        self.visits, self.mean = 0, 0.0
        self.children = collections.defaultdict(SearchNode)

    def record(self, value):
        self.visits += 1
        self.mean += (value - self.mean) / self.visits
        return value


def simulate(node, left, world, actions, spread, exploration):
    """One simulation. `world` samples, and makes the random choices."""
    if left == 0:
        return 0
    if node.visits == 0:
        return node.record(sum(world.step(world.playout(k))[1] for k in range(left, 0, -1)))

    def score(action):
        child = node.children[action]
        if child.visits == 0:
            return math.inf
        bonus = exploration * math.sqrt(math.log(node.visits) / child.visits)
        return child.mean / (left * spread) + bonus

    best = max(map(score, range(actions)))
    action = world.pick(
        [a for a in range(actions) if score(a) > best - 1e-7 or score(a) == best], left
    )
    percept, reward = world.step(action)
    chance = node.children[action]
    later = simulate(chance.children[percept], left - 1, world, actions, spread, exploration)
    return node.record(chance.record(reward + later))
