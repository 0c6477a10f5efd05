"""The two models that ρUCT comes with: a learnt context tree, and a true environment."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array, lax

from jaxagents.agents.aixi import sampling
from jaxagents.agents.aixi.bits import as_word, low_bits, words_for
from jaxagents.agents.aixi.context_tree import ContextTree
from jaxagents.core import step_checks
from jaxagents.core.env import Env


class _Path(NamedTuple):
    context: Array
    log: Array
    seed: Array
    cycle: Array
    live: Array


class TreeModel(struct.PyTreeNode):
    """A context tree whose percepts end in the reward, counted in steps from the least.

    If it has trees for an action's bits, they choose the actions of playouts.
    """

    tree: ContextTree
    reward_range: tuple[Any, Any]
    reward_step: Any
    reward_bits: int = struct.field(pytree_node=False)
    action_bits: int = struct.field(pytree_node=False)
    num_actions: int = struct.field(pytree_node=False)

    @property
    def _layout(self) -> sampling.Layout:
        choices = self.num_actions if self.tree.policy_bits else 0
        return sampling.Layout(
            self.action_bits, self.tree.percept_bits, self.tree.factored, choices
        )

    def begin(self, seed: Array, horizon: int, live: Array) -> _Path:
        log = jnp.zeros(horizon * self._layout.drawn_bits, jnp.uint32)
        return _Path(self.tree.context, log, seed, jnp.uint32(0), live)

    def step(self, path: _Path, action: Array, playout: Array) -> tuple[_Path, Array, Array]:
        role = jnp.where(
            path.live, jnp.where(playout, sampling.FREE, sampling.GIVEN), sampling.IDLE
        )
        orders = sampling.Orders(path.seed, path.cycle, jnp.uint32(action), jnp.uint32(role))
        context, log = sampling.cycle_kernel(self._layout)(
            path.context, path.log, orders, self.tree.nodes, self.tree.history
        )
        words = words_for(self.tree.percept_bits)
        percept = context[:words] & low_bits(self.tree.percept_bits - 32 * jnp.arange(words))
        code = (context[0] & low_bits(self.reward_bits)).astype(jnp.int32)
        path = path._replace(context=context, log=log, cycle=path.cycle + 1)
        reward = self.reward_range[0] + self.reward_step * code
        return path, percept.astype(jnp.int32), jnp.where(self.tree.spoilt, jnp.nan, reward)


class TrueModel(struct.PyTreeNode):
    """An environment as its own model. Each simulation starts from one of `states`, at random.

    `states` has a first axis. Give one state to plan with full knowledge of it, or a sample of the
    states that what was observed still allows.
    """

    env: Env
    states: Any

    @classmethod
    def at(cls, env: Env, state: Any) -> "TrueModel":
        return cls(env, jax.tree.map(lambda leaf: leaf[None], state))

    @property
    def num_actions(self) -> int:
        return self.env.num_actions

    @property
    def reward_range(self) -> tuple[Any, Any]:
        return self.env.reward_range

    def begin(self, seed: Array, horizon: int, live: Array) -> tuple[Any, Array, Array]:
        choice = seed % len(jax.tree.leaves(self.states)[0])
        state = jax.tree.map(lambda rows: rows[choice], self.states)
        return state, jax.random.key(seed), jnp.bool_(False)

    def step(self, path: Any, action: Array, playout: Array) -> tuple[Any, Array, Array]:
        state, key, was_done = path
        key, step_key = jax.random.split(key)
        state, step = self.env.step(state, action, step_key)
        step = step_checks.normalize_step(step)
        reward, is_done = jnp.where(was_done, 0, step.reward), was_done | step.done
        parts = jax.tree.leaves((step.observation, reward, is_done))
        return (state, key, is_done), jnp.concatenate([_as_words(part) for part in parts]), reward


def _as_words(array: Array) -> Array:
    if jnp.issubdtype(array.dtype, jnp.floating):
        return as_word(jnp.ravel(array).astype(jnp.float32))
    per_word = max(1, 4 // array.dtype.itemsize)
    flat = jnp.pad(jnp.ravel(array), (0, -array.size % per_word))
    flat = flat.astype(jnp.uint8) if flat.dtype == bool else flat
    return lax.bitcast_convert_type(flat.reshape(-1, per_word), jnp.int32).ravel()
