"""Context tree weighting with KT estimators, as a sequence predictor.

T counts cycles, P a percept's bits and A an action's.
"""

import functools
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array, lax
from jax.typing import ArrayLike

from jaxagents.agents.aixi import learning, sampling
from jaxagents.agents.aixi.bits import extended, words_for
from jaxagents.agents.aixi.growth import padded, regrown, roomier
from jaxagents.agents.aixi.learning import ABSENT, CONTEXT_ONLY
from jaxagents.agents.aixi.nodes import ENDLESS, WIDTH, Node
from jaxagents.agents.aixi.suffix_tree import SuffixTree, most_probable
from jaxagents.core.checks import InputError, check_range
from jaxagents.kernels.placement import place_sequential

Bits = ArrayLike | Sequence[Any]

DEEPEST, WIDEST = 1024, 1024  # bits of context, and of a percept
MOST_NODES, LONGEST_HISTORY = 2**28 - 1, 2**30  # 8 GB of nodes; bits
_MOST_SAMPLED = 2**24  # bits
_BLOCK = 256  # cycles. A path looks through its own draws, so a long one is learnt by a copy
_UNKNOWN_WIDTH = -1
_CHUNK = 2**16  # bits that `update` learns between two checks for room


class ContextTree(struct.PyTreeNode):
    """A Bayesian mixture of all suffix trees up to a depth, and the bits that it has seen.

    It is an immutable pytree. Its methods work under `jit` and `vmap`, except for `with_room`,
    `log_loss` and `suffix_tree`.
    """

    nodes: Array  # int32[capacity * WIDTH]
    history: Array  # uint32[words]
    context: Array  # uint32[W]: the latest bits
    used: Array  # rows of `nodes`
    position: Array  # the history's length, with the zeros before the first bit
    turn: Array  # which bit of a percept comes next
    spoilt: Array  # under `jit` it ran out of room or was given invalid bits, so it predicts NaN
    action_bits: Array  # the width of its actions, which the first update sets
    depth: int = struct.field(pytree_node=False)
    percept_bits: int = struct.field(pytree_node=False)
    factored: bool = struct.field(pytree_node=False)
    policy_bits: int = struct.field(pytree_node=False)

    @classmethod
    def empty(
        cls,
        depth: int = 8,
        percept_bits: int = 1,
        factored: bool = True,
        capacity: int = 2**15,
        policy_bits: int = 0,
    ) -> Self:
        """With `factored`, bit i of a percept has a tree of its own, of depth `depth + i`.

        `capacity` is the room at first, in nodes; a bit adds one at most. `policy_bits` adds trees
        for the bits of an action.
        """
        check_range("depth", depth, 0, DEEPEST)
        check_range("percept_bits", percept_bits, 1, WIDEST)
        check_range("capacity", capacity, 1, MOST_NODES)
        depths = depth + np.r_[: percept_bits if factored else 1, :policy_bits]
        trees, words = len(depths), words_for(depth + max(percept_bits, policy_bits))
        start = 32 * (words + 1)
        # Each root is at first a chain that has seen nothing, along the zeros before the history.
        head = Node(trees + np.arange(trees), 0, depths, 0, 0, 0, 0, 0)  # type: ignore[arg-type]
        root = Node(~start, ~start, depths, start, 0, 0, ENDLESS[0].view(np.int32), ENDLESS[1])  # type: ignore[arg-type]
        rows = np.concatenate([np.stack(np.broadcast_arrays(*n), 1) for n in (head, root)])
        capacity = max(capacity, len(rows) + 1)
        return cls(
            nodes=jnp.pad(jnp.int32(rows.ravel()), (0, WIDTH * (capacity - len(rows)))),
            history=jnp.zeros(capacity // 4 + words + 4, jnp.uint32),
            context=jnp.zeros(words, jnp.uint32),
            used=jnp.int32(len(rows)),
            position=jnp.int32(start),
            turn=jnp.int32(0),
            spoilt=jnp.bool_(False),
            action_bits=jnp.int32(_UNKNOWN_WIDTH),
            depth=depth,
            percept_bits=percept_bits,
            factored=factored,
            policy_bits=policy_bits,
        )

    @property
    def capacity(self) -> int:
        return self.nodes.shape[-1] // WIDTH

    def fits(self, learnt: Array | int, appended: Array | int) -> Array:
        """Whether it has room to append that many bits, and to learn that many of them."""
        words = (self.position + appended) // 32 + 2
        return (self.used + learnt <= self.capacity) & (words <= self.history.shape[-1])

    def with_room(self, learnt: int, context_only: int = 0, *, donate: bool = False) -> Self:
        """The same model, with room for that many more bits. Works on a batch of models too.

        With `donate` this model must not be used again, and growing takes less memory.
        """
        rows = int(np.max(self.used)) + learnt
        bits = int(np.max(self.position)) + learnt + context_only
        if rows > MOST_NODES or bits > LONGEST_HISTORY:
            raise InputError(
                f"a context tree holds at most {MOST_NODES:,} nodes and {LONGEST_HISTORY:,} bits"
            )
        capacity = min(roomier(self.capacity, rows), MOST_NODES)
        words = roomier(self.history.shape[-1], bits // 32 + 2)
        if capacity > self.capacity:  # both at once, to compile less often
            words = max(words, capacity // 4)
        nodes = (regrown if donate else padded)(self.nodes, WIDTH * capacity)
        return self.replace(nodes=nodes, history=padded(self.history, words))

    def _check_is_sound(self) -> None:
        if not isinstance(self.spoilt, jax.core.Tracer) and np.any(self.spoilt):
            raise InputError(
                "under jit, this context tree ran out of room, or was given numbers other than 0 "
                "and 1 or actions of another width; call with_room beforehand"
            )

    def _fits_action(self, width: int) -> Array:
        """Whether an action of `width` bits can come next. None can inside a percept."""
        is_expected = (self.action_bits == _UNKNOWN_WIDTH) | (self.action_bits == width)
        return jnp.where(self.turn == 0, is_expected, width == 0)

    def _validate_action_width(self, name: str, width: int) -> None:
        """Under `jit` a wrong width gives NaN predictions instead."""
        if isinstance(fits := self._fits_action(width), jax.core.Tracer) or np.all(fits):
            return
        if np.any(self.turn):
            raise InputError(f"{name} cannot come next, because the last percept is unfinished")
        raise InputError(
            f"{name} must be {self.action_bits} bits wide, as in this model's history, not {width}"
        )

    def tree_for(self, percept_bit: Any) -> Any:
        return percept_bit if self.factored else percept_bit * 0

    def learn(self, bits: Array, trees: Array) -> tuple["ContextTree", Array]:
        """Append bits[N], each learnt by the tree that `trees` numbers, or by none if negative.

        Returns float32[N]: the probability that each learnt bit had.
        """
        fits = self.fits((trees >= 0).sum(), (trees != ABSENT).sum())  # padding takes no space
        spoilt = self.spoilt | ~fits | (bits > 1).any()
        symbols = (2 * jnp.where(spoilt, ABSENT, trees) + (bits & 1)).astype(jnp.int32)
        nodes, history, context, used, position, probabilities = learning.learn(
            self.nodes, self.history, self.context, self.used, self.position, symbols
        )
        tree = self.replace(
            nodes=nodes,
            history=history,
            context=context,
            used=used,
            position=position,
            spoilt=spoilt,
        )
        return tree, jnp.where(spoilt, jnp.nan, probabilities)

    @place_sequential
    def update(self, percepts: Bits, actions: Bits | None = None) -> tuple["ContextTree", Array]:
        """Learn bits[T, P], each row after its row of `actions`, bits[T, A], as mere context.

        Without actions any shape will do, in time order. Returns the new model and, in the shape
        of `percepts`, each bit's probability of being 1 given everything before it.
        """
        tree, probabilities = self._updated(percepts, actions)
        return tree, jnp.where(jnp.asarray(percepts) == 1, probabilities, 1 - probabilities)

    @place_sequential
    def log_loss(self, percepts: Bits, actions: Bits | None = None) -> float:
        """Minus the natural logarithm of the probability of what `update` would learn."""
        return -float(np.log(np.asarray(self._updated(percepts, actions)[1], np.float64)).sum())

    def _updated(self, percepts: Any, actions: Any) -> tuple["ContextTree", Array]:
        self._check_is_sound()
        percepts = _checked_bits("percepts", percepts)
        if actions is None:
            rows, action_bits = percepts.reshape(-1, 1), 0
        else:
            actions = _checked_bits("actions", actions)
            if actions.ndim != 2 or percepts.shape != (len(actions), self.percept_bits):
                raise InputError(
                    f"actions must be bits[T, A] and percepts bits[T, {self.percept_bits}], "
                    f"not {list(actions.shape)} and {list(percepts.shape)}"
                )
            rows, action_bits = jnp.concatenate([actions, percepts], 1), actions.shape[1]
        if len(rows):
            self._validate_action_width("each row of actions", action_bits)
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((self, rows))):
            tree, probabilities = _learn_rows(self, rows, len(rows), action_bits)
            return tree, probabilities.reshape(percepts.shape)

        # In chunks of one shape, so that the store grows by need and any length compiles once.
        count = min(max(1, _CHUNK // rows.shape[1]), roomier(16, len(rows)))
        tree, rows, parts = (
            jax.tree.map(jnp.copy, self),
            np.asarray(rows),
            [np.zeros(0, np.float32)],
        )
        for start in range(0, len(rows), count):
            chunk = rows[start : start + count]
            tree = tree.with_room(
                chunk[:, action_bits:].size, chunk[:, :action_bits].size, donate=True
            )
            filled = np.pad(chunk, ((0, count - len(chunk)), (0, 0)))
            tree, probabilities = _learn_rows_in_place(tree, filled, len(chunk), action_bits)
            parts.append(np.asarray(probabilities)[: len(chunk)].ravel())
        return tree, jnp.asarray(np.concatenate(parts).reshape(percepts.shape))

    @place_sequential
    def predict(self, action: Bits = ()) -> Array:
        """The probability that the next percept bit is 1, after the bits of an action if given."""
        bits = _checked_bits("action", action).ravel()
        self._validate_action_width("action", len(bits))
        return _predict(self, bits)

    @place_sequential
    def sample(self, key: Array, actions: Bits | int) -> Array:
        """Percepts, uint8[T, P], that follow actions bits[T, A], or T cycles without actions.

        Their law is that of updating the model with each bit drawn. The model must stand at the
        start of a percept.
        """
        self._check_is_sound()
        if isinstance(actions, int | np.integer):
            check_range("the number of cycles", actions, 0, _MOST_SAMPLED)
            actions = np.zeros((actions, 0), np.uint8)
        actions = _checked_bits("actions", actions)
        if actions.ndim != 2:
            raise InputError(f"actions must be bits[T, A], not {list(actions.shape)}")
        if not isinstance(self.turn, jax.core.Tracer) and self.turn:
            raise InputError("sample draws whole percepts, but the last one is unfinished")
        self._validate_action_width("each row of actions", actions.shape[1])
        check_range("the number of bits", len(actions) * self.percept_bits, 0, _MOST_SAMPLED)
        return _sample(self, key, actions)

    def suffix_tree(self, percept_bit: int = 0) -> SuffixTree:
        """The most probable suffix tree for one bit of the percept."""
        check_range("percept_bit", percept_bit, 0, self.percept_bits - 1)
        self._check_is_sound()
        rows = np.asarray(self.nodes).reshape(-1, WIDTH)
        return most_probable(rows, np.asarray(self.history), self.tree_for(percept_bit))


def _checked_bits(name: str, bits: Any) -> Array:
    if not isinstance(bits, jax.core.Tracer):
        try:
            bits = np.asarray(bits)
        except ValueError:
            raise InputError(f"the rows of {name} must have equal lengths") from None
        if bits.dtype.kind not in "biuf" or not ((bits == 0) | (bits == 1)).all():
            raise InputError(f"{name} must hold only the numbers 0 and 1")
        return jnp.asarray(bits.astype(np.uint8))
    return jnp.where((bits == 0) | (bits == 1), bits, 2).astype(jnp.uint8)


def _learn_rows(
    tree: ContextTree, rows: Array, count: Any, action_bits: int
) -> tuple[ContextTree, Array]:
    """Learn the first `count` rows, of which the first columns are context only."""
    learnt = rows[:, action_bits:]
    turns = (tree.turn + jnp.arange(learnt.size).reshape(learnt.shape)) % tree.percept_bits
    trees = jnp.pad(tree.tree_for(turns), ((0, 0), (action_bits, 0)), constant_values=CONTEXT_ONLY)
    trees = jnp.where(jnp.arange(len(rows))[:, None] < count, trees, ABSENT)
    turn = (tree.turn + count * learnt.shape[1]) % tree.percept_bits
    is_first = (tree.action_bits == _UNKNOWN_WIDTH) & (count > 0)
    tree = tree.replace(
        spoilt=tree.spoilt | (count > 0) & ~tree._fits_action(action_bits),
        action_bits=jnp.where(is_first, action_bits, tree.action_bits),
    )
    tree, probabilities = tree.learn(rows.ravel(), trees.ravel())
    return tree.replace(turn=turn), probabilities.reshape(rows.shape)[:, action_bits:]


_learn_rows_in_place = jax.jit(_learn_rows, static_argnums=3, donate_argnums=0)


@jax.jit
def _predict(tree: ContextTree, action: Array) -> Array:
    context = extended(tree.context, action)
    one = learning.predict(tree.nodes, tree.history, context, tree.tree_for(tree.turn))
    is_invalid = tree.spoilt | (action > 1).any() | ~tree._fits_action(len(action))
    return jnp.where(is_invalid, jnp.nan, one)


@jax.jit
def _sample(tree: ContextTree, key: Array, actions: Array) -> Array:
    if len(actions) <= _BLOCK:
        return _sample_block(tree, key, actions)
    count, width = -(-len(actions) // _BLOCK), actions.shape[1]
    blocks = jnp.pad(actions, ((0, -len(actions) % _BLOCK), (0, 0))).reshape(count, _BLOCK, width)
    learnt, appended = (count * _BLOCK * (tree.percept_bits + extra) for extra in (0, width))
    roomy = tree.replace(
        nodes=padded(tree.nodes, len(tree.nodes) + WIDTH * learnt),
        history=padded(tree.history, len(tree.history) + appended // 32 + 2),
    )

    def block(tree: ContextTree, inputs: tuple[Array, Array]) -> tuple[ContextTree, Array]:
        percepts = _sample_block(tree, *inputs)
        rows = jnp.concatenate([inputs[1], percepts], 1)
        return _learn_rows(tree, rows, _BLOCK, width)[0], percepts

    percepts = lax.scan(block, roomy, (jax.random.split(key, count), blocks))[1]
    return percepts.reshape(-1, tree.percept_bits)[: len(actions)]


def _sample_block(tree: ContextTree, key: Array, actions: Array) -> Array:
    kernel = sampling.cycle_kernel(sampling.Layout(0, tree.percept_bits, tree.factored))
    seed, ages = jax.random.bits(key, dtype=jnp.uint32), np.arange(tree.percept_bits)[::-1]

    def cycle(carry: Any, inputs: tuple[Array, Array]) -> tuple[Any, Array]:
        orders = sampling.Orders(seed, inputs[0], jnp.uint32(0), jnp.uint32(sampling.GIVEN))
        context, log = kernel(
            extended(carry[0], inputs[1]), carry[1], orders, tree.nodes, tree.history
        )
        return (context, log), (context[ages >> 5] >> np.uint32(ages & 31) & 1).astype(jnp.uint8)

    log = jnp.zeros(max(1, len(actions) * tree.percept_bits), jnp.uint32)
    numbers = jnp.arange(len(actions), dtype=jnp.uint32)
    return lax.scan(cycle, (tree.context, log), (numbers, actions))[1]


@place_sequential
def predict_sequence(
    percepts: Bits, actions: Bits | None = None, depth: int = 8, factored: bool = False
) -> Array:
    """float32[T, P]: the probability that each bit of the percepts is 1, given all before it.

    `percepts` is bits[T, P] or bits[T], and `actions` is bits[T, A].
    """
    percepts = _checked_bits("percepts", percepts)
    if percepts.ndim not in (1, 2):
        raise InputError(f"percepts must be bits[T, P], not {list(percepts.shape)}")
    actions = None if actions is None else _checked_bits("actions", actions)
    width = percepts.shape[1] if percepts.ndim == 2 else 1
    new = functools.partial(ContextTree.empty, depth, width, factored)
    traced = any(isinstance(x, jax.core.Tracer) for x in (percepts, actions, jnp.zeros(())))
    # Under `jit` nothing can grow, so start with room for the worst case.
    bits = percepts.size + (0 if actions is None else actions.size // 8)
    tree = new(bits + 2 * width + 8) if traced else new()
    rows = percepts.reshape(len(percepts), width)
    return tree.update(rows, actions)[1].reshape(percepts.shape)
