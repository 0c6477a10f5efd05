"""What Q(λ) and QNet(λ) share: many games feeding one table, and its evaluation policy."""

import dataclasses
import functools
import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxagents.agents.tabular import updates
from jaxagents.agents.tabular.features import Features, validate_features
from jaxagents.agents.tabular.notes import Notes, blank_notes, note
from jaxagents.agents.tabular.updates import NO_ENTRY, Rule, Transition
from jaxagents.core import hash_table, step_checks, tallies
from jaxagents.core.agent import Agent
from jaxagents.core.checks import InputError
from jaxagents.core.env import Env, TimeStep
from jaxagents.core.hash_table import MISSING, HashTable
from jaxagents.core.settings import SettingError, setting
from jaxagents.core.wrappers import AutoReset
from jaxagents.kernels.batching import any_across_batch, materialize_value
from jaxagents.kernels.scatter import pad_scatter_arguments, set_rows
from jaxagents.kernels.tracing import try_lanewise

MOST_ENTRIES = 2**31 - 1  # rows times actions
_LONGEST_TRACE = 4096
_MOST_TRACE_ENTRIES = 2**26  # over all lanes
_NEGLIGIBLE = 1e-3  # the share of a trace's weight that its default length cuts off


class Lanes(NamedTuple):
    """The games in flight; every array starts with [lanes]."""

    env: Any
    key: Array  # of the current state
    action: Array  # chosen for it already
    trace: Array
    total_reward: Array


class TableState(NamedTuple):
    table: HashTable
    values: Array  # float32[capacity, actions]
    model: Any  # what speaks for the states that the table lacks
    iteration: Array
    lanes: Any  # `Lanes`, or None where only the policy is needed


class Memory(NamedTuple):
    surprises: Array
    notes: Notes | None


class TableLearner(Agent):
    """An iteration is `steps` steps of `lanes` games. docs/q-learning.md describes the settings."""

    lanes: int = setting(256, static=True, low=1, high=2**20)
    steps: int = setting(1024, static=True, low=1, high=2**24)
    rule: Rule = setting("watkins", static=True)
    alpha: float = setting(0.1, low=0, high=1)
    gamma: float = setting(0.9, low=0, high=1)
    trace_decay: float = setting(0.9, low=0, high=1)  # λ
    trace_length: int | None = setting(None, static=True, low=1, high=_LONGEST_TRACE)
    epsilon: float = setting(0.03, low=0, high=1)
    extra_epsilon: float = setting(0.0, low=0, high=1)  # at first; it fades away
    exploring_iterations: int = setting(100, low=1, high=2**31 - 1)
    evaluation_epsilon: float = setting(0.005, low=0, high=1)
    evaluation_notes: int = setting(0, static=True, low=0, high=4096)
    trace_room: int | None = setting(None, static=True, low=1, high=_LONGEST_TRACE)
    kept_steps: int = dataclasses.field(init=False)
    trace_size: int = dataclasses.field(init=False, metadata={"static": True})

    accelerator_threshold: ClassVar[int] = 512

    def __post_init__(self) -> None:
        super().__post_init__()
        self.resolve("kept_steps", self.trace_length or self._enough_steps())
        self.resolve("trace_size", max(self.trace_room or 1, self.kept_steps))
        if self.lanes * self.trace_size > _MOST_TRACE_ENTRIES:
            raise SettingError(
                "lanes", f"times the trace length must be at most {_MOST_TRACE_ENTRIES:,}"
            )

    @property
    def training_width(self) -> int:
        return self.lanes

    def room(self) -> dict[str, int]:
        return {"trace_room": self.trace_size}

    def _enough_steps(self) -> int:
        """For the largest γλ, if the settings are a batch."""
        if any(isinstance(value, jax.core.Tracer) for value in (self.gamma, self.trace_decay)):
            raise SettingError("trace_length", "must be given when gamma or trace_decay is traced")
        decay = float(np.max(np.multiply(self.gamma, self.trace_decay)))
        if decay**_LONGEST_TRACE > _NEGLIGIBLE:
            raise SettingError("trace_length", f"must be given when gamma * trace_decay is {decay}")
        return max(1, math.ceil(math.log(_NEGLIGIBLE, decay))) if decay else 1

    @property
    def most_new_states(self) -> int:
        """In one iteration."""
        return self.lanes * (self.steps + 1)

    @property
    def curves(self) -> tuple[str, ...]:
        return ("mean_return",)

    def check(self, env: Env) -> None:
        validate_features(env)
        if self.most_new_states * env.num_actions > MOST_ENTRIES // 4:
            raise InputError(
                f"agent.lanes * agent.steps * actions must be under {MOST_ENTRIES // 4:,}"
            )

    def initial_values(self, env: Env, model: Any, keys: Array) -> Array:
        """float32[..., actions] for uint32[..., words] states that are new to the table."""
        raise NotImplementedError

    def preferences(self, env: Env, model: Any, keys: Array, values: Array) -> Array:
        """What training chooses by, given the states' values."""
        return values

    def get_action_mask(self, values: Array) -> Array | None:
        """bool[..., actions] of the actions that may be explored, or None for all."""
        return None

    def policy_values(
        self, env: Env, state: TableState, key: Array, stored: Array, known: Array
    ) -> Array:
        """What evaluation chooses by, in one state whose values are `stored` or else initial."""
        raise NotImplementedError

    def new_state(self, env: Env, capacity: int, model: Any, key: Array) -> TableState:
        features, (env_key, action_key) = Features(env.observation_spec), jax.random.split(key)
        games, first = jax.vmap(AutoReset(env=env).reset)(jax.random.split(env_key, self.lanes))
        lanes = Lanes(
            games,
            jax.vmap(features.key)(first.observation),
            jax.random.randint(action_key, (self.lanes,), 0, env.num_actions, jnp.int32),
            jnp.full((self.lanes, self.trace_size), NO_ENTRY, jnp.int32),
            jnp.zeros(self.lanes, jnp.float32),
        )
        table, values = (
            hash_table.empty(capacity, features.words),
            jnp.zeros((capacity, env.num_actions), jnp.float32),
        )
        return TableState(table, values, model, jnp.int32(0), lanes)

    def learnt(self, state: TableState) -> TableState:
        return state._replace(lanes=None)

    def _enter(self, env: Env, state: TableState, keys: Array) -> tuple[TableState, Array]:
        table, rows, new = hash_table.insert(state.table, keys)
        initial = self.initial_values(env, state.model, keys)
        places = jnp.where(new, rows, table.capacity)
        places, initial = pad_scatter_arguments(places, initial, table.capacity)
        values = set_rows(state.values, places, initial)
        return state._replace(table=table, values=values), rows

    def _look_up(self, env: Env, state: TableState, keys: Array) -> tuple[Array, Array]:
        """The values that states have or would get, and whether the table has them."""
        rows = hash_table.find(state.table, keys)
        known = rows != MISSING
        initial = self.initial_values(env, state.model, keys)
        return jnp.where(known[..., None], state.values[rows], initial), known

    def _compute_future_values(
        self, env: Env, state: TableState, step: TimeStep, best: Array
    ) -> Array:
        """`best`, but where an episode was truncated, the best value of its last state."""

        def look_up_last(shared: Any, observation: Any) -> Array:
            agent, env, state = shared
            return agent._look_up(env, state, Features(env.observation_spec).key(observation))[
                0
            ].max()

        def bootstrap_lane(shared: Any, observation: Any, truncated: Array, best: Array) -> Array:
            return lax.cond(truncated, lambda: look_up_last(shared, observation), lambda: best)

        shared, last = (self, env, self.learnt(state)), step.extras["final_observation"]
        future = jax.vmap(functools.partial(try_lanewise, bootstrap_lane, shared))(
            last, step.truncated, best
        )
        if future is not None:
            return future
        return lax.cond(  # a network gives the initial values
            any_across_batch(step.truncated.any()),
            lambda: jnp.where(
                step.truncated, jax.vmap(functools.partial(look_up_last, shared))(last), best
            ),
            lambda: best,
        )

    def play(
        self, env: Env, state: TableState, key: Array
    ) -> tuple[TableState, Array, dict[str, Any]]:
        """Algorithm 4 on all lanes. Also returns the [steps, lanes] entries tried, and metrics."""
        games, features = AutoReset(env=env), Features(env.observation_spec)
        fading = jnp.maximum(0, 1 - state.iteration / self.exploring_iterations)
        epsilon, states_before = self.epsilon + self.extra_epsilon * fading, state.table.used
        Carry = tuple[TableState, Array, tallies.Sums, Array]  # with the lanes' rows and faults

        def step_lanes(carry: Carry, key: Array) -> tuple[Carry, Array]:
            (state, rows, totals, codes), lanes = carry, carry[0].lanes
            env_keys, action_keys = jax.random.split(key, (self.lanes, 2)).swapaxes(0, 1)
            playing, step = jax.vmap(games.step)(lanes.env, lanes.action, env_keys)
            keys = jax.vmap(features.key)(step.observation)
            state, next_rows = self._enter(env, state, keys)
            values = materialize_value(
                state.values[next_rows]
            )  # read later, the table would be copied
            liked = self.preferences(env, state.model, keys, values)
            actions = jax.vmap(updates.choose, (0, None, 0, 0))(
                liked, epsilon, action_keys, self.get_action_mask(values)
            )
            best = values.max(axis=1)

            future = self._compute_future_values(env, state, step, best)
            target = step.reward + self.gamma * jnp.where(step.terminated, 0, future)
            greedy = jnp.take_along_axis(values, actions[:, None], axis=1)[:, 0] == best
            transition = Transition(rows, lanes.action, target, greedy, step.done)
            values, trace = self._update(state.values, lanes.trace, transition)

            total_reward = lanes.total_reward + step.reward
            totals = tallies.add(totals, step, total_reward)
            codes = step_checks.keep_first_fault(codes, step.extras["fault"])
            tried = rows * env.num_actions + lanes.action
            lanes = Lanes(playing, keys, actions, trace, jnp.where(step.done, 0, total_reward))
            return (state._replace(values=values, lanes=lanes), next_rows, totals, codes), tried

        state, rows = self._enter(env, state, state.lanes.key)
        start = (
            state,
            rows,
            tallies.blank(env, state.lanes.env.state),
            jax.vmap(games.find_start_fault)(state.lanes.env),
        )
        (state, _, totals, codes), tried = lax.scan(
            step_lanes, start, jax.random.split(key, self.steps)
        )
        totals = {name: per_lane.sum() for name, per_lane in totals.items()}
        faults = {
            **games.reduce_faults(codes),
            "the table was full because make_room was skipped": state.table.refused,
        }
        metrics: dict[str, Any] = {"faults": faults} | tallies.per_game(
            totals | {"surprises": state.table.used - states_before}
        )
        metrics |= {"states": state.table.used, "steps": jnp.int32(self.lanes * self.steps)}
        return state._replace(iteration=state.iteration + 1), tried, metrics

    def _update(self, values: Array, trace: Array, step: Transition) -> tuple[Array, Array]:
        return updates.q_lambda(
            values,
            trace,
            step,
            self.rule,
            self.alpha,
            self.gamma * self.trace_decay,
            self.kept_steps,
        )

    def memory(self, env: Env, state: TableState) -> Memory:
        words = state.table.keys.shape[1]
        notes = blank_notes(self.evaluation_notes, words, env.num_actions, self.trace_size)
        return Memory(jnp.int32(0), notes if self.evaluation_notes else None)

    def summary(self, memory: Memory) -> dict[str, Array]:
        return {"surprises": memory.surprises}

    def act(
        self, env: Env, state: TableState, memory: Memory, step: TimeStep, key: Array
    ) -> tuple[Array, Memory]:
        state_key, notes = Features(env.observation_spec).key(step.observation), memory.notes
        stored, known = self._look_up(env, state, state_key)
        values = self.policy_values(env, state, state_key, stored, known)
        if notes is not None:
            notes, row = note(notes, state_key, stored)
            values = jnp.where((notes.values[row] != stored).any(), notes.values[row], values)
        action = updates.choose(values, self.evaluation_epsilon, key, self.get_action_mask(values))
        if notes is not None:
            best = notes.values[row].max()
            target, greedy = step.reward + self.gamma * best, notes.values[row, action] == best
            transition = Transition(notes.row, notes.action, target, greedy, notes.row == MISSING)
            noted, trace = self._update(
                notes.values, notes.trace, jax.tree.map(jnp.atleast_1d, transition)
            )
            notes = notes._replace(values=noted, trace=trace, row=row, action=action)
        return action, Memory(memory.surprises + (~known & ~step.done), notes)
