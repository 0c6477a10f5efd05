"""Q(λ) with a table that grows or is culled, and naive Bayes for the states that it lacks."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxagents.agents.tabular import naive_bayes
from jaxagents.agents.tabular.features import Features
from jaxagents.agents.tabular.learner import MOST_ENTRIES, TableLearner, TableState
from jaxagents.agents.tabular.updates import NO_ENTRY
from jaxagents.core import hash_table
from jaxagents.core.checks import InputError
from jaxagents.core.env import Env
from jaxagents.core.registry import register
from jaxagents.core.settings import setting

_FIT_STATES = 2**16  # a larger table is sampled evenly, so that a fit's cost does not grow with it
_SCAN_STATES = 2**14


class Classifier(NamedTuple):
    model: Array
    retired: Array  # the counts of states that were culled because the classifier agreed with them
    culled: Array  # since the last iteration


@register("agent", "q-lambda")
class QLambda(TableLearner):
    capacity: int = setting(5 * 2**20, static=True, low=1, high=2**28)  # states, at first
    naive_bayes: Literal["off", "evaluation", "always"] = setting("evaluation", static=True)
    when_full: Literal["grow", "cull-agreeing", "cull-small"] = setting("grow", static=True)
    small_value: float = setting(1.0, low=0)

    def init(self, env: Env, key: Array) -> TableState:
        counts = jnp.zeros(
            (Features(env.observation_spec).values.sum(), env.num_actions), jnp.float32
        )
        capacity = max(self.capacity, self.most_new_states)
        return self.new_state(env, capacity, Classifier(counts, counts, jnp.int32(0)), key)

    def check(self, env: Env) -> None:
        super().check(env)
        if self.capacity * env.num_actions > MOST_ENTRIES:
            raise InputError(f"agent.capacity times the actions must be at most {MOST_ENTRIES:,}")
        if self.when_full == "cull-agreeing" and self.naive_bayes == "off":
            raise InputError("agent.when_full=cull-agreeing needs agent.naive_bayes")

    def initial_values(self, env: Env, model: Classifier, keys: Array) -> Array:
        return jnp.zeros((*keys.shape[:-1], env.num_actions), jnp.float32)

    def _guess(self, env: Env, model: Classifier, keys: Array, values: Array) -> Array:
        """Among the actions that tie for the best value, as all do in a new state, Bayes picks."""
        scores = naive_bayes.scores(Features(env.observation_spec), model.model, keys)
        return jnp.where(values == values.max(axis=-1, keepdims=True), scores, -jnp.inf)

    def preferences(self, env: Env, model: Classifier, keys: Array, values: Array) -> Array:
        return self._guess(env, model, keys, values) if self.naive_bayes == "always" else values

    def policy_values(
        self, env: Env, state: TableState, key: Array, stored: Array, known: Array
    ) -> Array:
        return stored if self.naive_bayes == "off" else self._guess(env, state.model, key, stored)

    def iterate(
        self, env: Env, state: TableState, key: Array
    ) -> tuple[TableState, dict[str, Array]]:
        state, _, metrics = self.play(env, state, key)
        features, table, old = Features(env.observation_spec), state.table, state.model
        size = min(_FIT_STATES, table.capacity)
        stride = jnp.maximum(-(-table.used // size), 1)
        rows = jnp.arange(size) * stride
        weights = stride * (rows < table.used)
        counts = naive_bayes.count(features, table.keys[rows], state.values[rows], weights)
        # Fitted even when it is off, so that an evaluation can turn it on.
        model = Classifier(
            naive_bayes.fit(features, counts + old.retired), old.retired, jnp.int32(0)
        )
        return state._replace(model=model), metrics | {"culled": old.culled}

    def has_room(self, env: Env, state: TableState) -> Array:
        return state.table.used + self.most_new_states <= state.table.capacity

    def make_room(self, env: Env, state: TableState) -> TableState:
        """Cull if the config says so, and grow unless that leaves a quarter of the table free."""
        if self.has_room(env, state):
            return state
        table = state.table
        keep, retired = self._survivors(env, self.learnt(state))
        kept, capacity = int(keep.sum()), table.capacity
        while kept + self.most_new_states > capacity or 4 * kept > 3 * capacity:
            capacity *= 2
        if capacity * env.num_actions > MOST_ENTRIES:
            raise InputError(
                f"the table is full at {kept:,} states; set agent.when_full to cull it"
            )
        model = state.model._replace(retired=retired, culled=table.used - kept)
        return _rearranged(state._replace(model=model), keep, capacity)

    @jax.jit
    def _survivors(self, env: Env, state: TableState) -> tuple[Array, Array]:
        """bool[capacity] of the states to keep, and the classifier's new `retired` counts."""
        table, features = state.table, Features(env.observation_spec)
        used = jnp.arange(table.capacity) < table.used
        if self.when_full == "grow":
            return used, state.model.retired
        if self.when_full == "cull-small":
            return used & (
                jnp.abs(state.values).max(axis=1) > self.small_value
            ), state.model.retired

        def judge(retired: Array, rows: Array) -> tuple[Array, Array]:
            keys, values = table.keys[rows], state.values[rows]
            guess = naive_bayes.scores(features, state.model.model, keys).argmax(axis=1)
            agrees = jnp.take_along_axis(values, guess[:, None], 1)[:, 0] == values.max(axis=1)
            agrees &= rows < table.used
            return retired + naive_bayes.count(features, keys, values, agrees), agrees

        batches = -(-table.capacity // _SCAN_STATES)
        rows = jnp.arange(batches * _SCAN_STATES).reshape(batches, -1)
        retired, agrees = lax.scan(judge, state.model.retired, rows)
        return used & ~agrees.reshape(-1)[: table.capacity], retired


@jax.jit(static_argnames="capacity")
def _rearranged(state: TableState, keep: Array, capacity: int) -> TableState:
    table, new_rows = hash_table.rebuilt(state.table, keep, capacity)
    trace: Any = state.lanes.trace
    row, action = jnp.divmod(trace, state.values.shape[1])
    entry = new_rows[row] * state.values.shape[1] + action
    lanes = state.lanes._replace(trace=jnp.where((trace < 0) | (entry < 0), NO_ENTRY, entry))
    values = hash_table.moved(state.values, new_rows, capacity)
    return state._replace(table=table, values=values, lanes=lanes)
