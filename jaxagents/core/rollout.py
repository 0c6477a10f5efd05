"""Playing many episodes to their ends on a fixed number of lanes."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxagents.core import step_checks
from jaxagents.core.checks import InputError
from jaxagents.core.env import Env, TimeStep
from jaxagents.core.step_checks import NO_FAULT
from jaxagents.core.wrappers import AutoReset
from jaxagents.kernels import devices
from jaxagents.kernels.batching import any_across_batch
from jaxagents.kernels.flow import select
from jaxagents.kernels.scatter import set_rows
from jaxagents.kernels.tracing import fuse_if_possible

Policy = Callable[[Any, TimeStep, Array], tuple[Array, Any]]  # memory, step, key: action, memory
Summary = Callable[[Any], dict[str, Array]]

LONGEST_EPISODE = 2**21  # steps; a compiled loop that never ended could not be interrupted
_STEPS_BETWEEN_REFILLS = 32
_CPU_LANES = 32  # enough to hide dispatch, few enough for the cache and for a short idle tail


class Episode(NamedTuple):
    """An episode in flight. Its randomness depends on `key` and `steps`, not on its lane."""

    state: Any
    step: TimeStep  # the latest, without extras
    memory: Any
    key: Array
    steps: Array
    total_reward: Array
    most_steps: Array | None  # where it is cut, whether or not the env ends it
    reward_error: Array  # the rounding error of `total_reward`, for Kahan summation
    fault: Array  # a code from `step_checks`; a fault ends the episode
    action: Array  # the latest

    @property
    def done(self) -> Array:
        return self.step.done | (self.steps >= LONGEST_EPISODE) | (self.fault != NO_FAULT)


def check_ended(steps: Any) -> None:
    if steps.max() >= LONGEST_EPISODE:
        raise InputError(
            f"an episode went on for {LONGEST_EPISODE:,} steps; "
            "the env must truncate it or set episode_steps"
        )


def begin(start: tuple[Any, TimeStep], memory: Any, key: Array, most_steps: int | None) -> Episode:
    return Episode(
        state=start[0],
        step=step_checks.normalize_step(start[1])._replace(extras={}),
        memory=memory,
        key=key,
        steps=jnp.int32(0),
        total_reward=jnp.float32(0),
        most_steps=None if most_steps is None else jnp.int32(most_steps),
        reward_error=jnp.float32(0),
        fault=jnp.int32(NO_FAULT),
        action=jnp.int32(0),
    )


def advance(env: Env, policy: Policy, episode: Episode) -> Episode:
    """One checked step. A finished episode keeps its results, whatever the env and policy do."""
    latest = episode.step._replace(extras={"state": episode.state})
    # A GPU's default, TF32, can change the argmax of a network's scores.
    with jax.default_matmul_precision("highest"):
        action, memory = policy(
            episode.memory, latest, jax.random.fold_in(episode.key, 2 * episode.steps)
        )
    action = step_checks.normalize_action(action)
    step_env = env.play if isinstance(env, AutoReset) else env.step  # keep the final state
    state, step = step_env(
        episode.state, action, jax.random.fold_in(episode.key, 2 * episode.steps + 1)
    )
    step = step_checks.normalize_step(step)._replace(extras={})
    # One kernel, where XLA would launch one for each field of the episode.
    record_step = functools.partial(_record_step, env)
    return fuse_if_possible(record_step, episode, action, memory, state, step)


def _record_step(
    env: Env, episode: Episode, action: Array, memory: Any, state: Any, step: TimeStep
) -> Episode:
    if episode.most_steps is not None:
        step = step_checks.truncate_step(step, episode.steps + 1 >= episode.most_steps)
    fault = step_checks.keep_first_fault(
        step_checks.find_observation_fault(env, episode.step.observation),
        step_checks.find_transition_fault(env, action, step.reward),
    )
    addend = step.reward - episode.reward_error
    total_reward = episode.total_reward + addend
    later = episode._replace(
        state=state,
        step=step,
        memory=memory,
        steps=episode.steps + 1,
        total_reward=total_reward,
        reward_error=(total_reward - episode.total_reward) - addend,
        fault=fault,
        action=action,
    )
    if env.is_conformant and episode.most_steps is None:  # the env freezes them without a copy
        return select(episode.done, episode._replace(state=state, step=step), later)
    return select(episode.done, episode, later)


def _collect_results(env: Env, episode: Episode, of_memory: Summary) -> tuple[Any, ...]:
    totals = {"steps": episode.steps, "return": episode.total_reward}
    results = env.summary(episode.state) | of_memory(episode.memory) | totals
    # `advance` checks an observation when the policy reads it, which leaves the last one.
    last_fault = step_checks.find_observation_fault(env, episode.step.observation)
    return results, step_checks.keep_first_fault(episode.fault, last_fault), episode.action


def _add_faults(env: Env, results: dict[str, Any], codes: Array, actions: Array) -> dict[str, Any]:
    faults = step_checks.decode_faults(env, codes, actions) | results.get("faults", {})
    return results | {"faults": faults}


def outcome(env: Env, episode: Episode, of_memory: Summary = lambda _: {}) -> dict[str, Any]:
    """The summaries, `steps`, `return`, and `faults` for `step_checks.raise_first_fault`."""
    return _add_faults(env, *_collect_results(env, episode, of_memory))


def reduce_faults(outcomes: dict[str, Any]) -> dict[str, Array]:
    """The `faults` metric of a training iteration that played these episodes."""
    faults = {"an episode never ended": outcomes["steps"].max() >= LONGEST_EPISODE}
    for message, flags in outcomes["faults"].items():  # a metric's flag has no value to name
        faults[message.replace(f"action {step_checks.VALUE_PLACEHOLDER},", "an action")] = (
            flags.any()
        )
    return faults


def play(
    env: Env,
    policy: Policy,
    episode_at: Callable[[Array], Episode],
    capacity: int,
    count: Array,
    of_memory: Summary = lambda _: {},
) -> dict[str, Any]:
    """The `outcome`s of episodes 0 to `count - 1`, as arrays of length `capacity`.

    A lane that finishes takes the next episode, so one long game does not keep the others idle.
    `episode_at` runs for every lane at every refill: it should look a start up, not compute it.
    """
    width = min(capacity, _CPU_LANES if devices.on_cpu() else max(65_536, capacity // 4))
    Carry = tuple[Episode, Array, Array, Any]  # lanes, their numbers, next, outcomes

    def load(numbers: Array) -> Episode:
        lanes = jax.vmap(episode_at)(jnp.minimum(numbers, capacity - 1))
        idle = lanes.step.truncated | (numbers >= count)  # a policy may then skip its work
        return lanes._replace(step=lanes.step._replace(truncated=idle))

    def play_and_refill(carry: Carry) -> Carry:
        lanes, numbers, upcoming, outcomes = carry
        step = jax.vmap(lambda lane: advance(env, policy, lane))
        lanes = lax.fori_loop(0, _STEPS_BETWEEN_REFILLS, lambda _, lanes: step(lanes), lanes)
        finished = lanes.done & (numbers < count)
        outcomes = jax.tree.map(
            lambda rows, new: set_rows(rows, jnp.where(finished, numbers, capacity), new),
            outcomes,
            jax.vmap(lambda lane: _collect_results(env, lane, of_memory))(lanes),
        )
        numbers = jnp.where(finished, upcoming + jnp.cumsum(finished, dtype=jnp.int32) - 1, numbers)
        refilled = finished & (numbers < count)
        lanes = lax.cond(
            any_across_batch(refilled.any()),
            lambda: jax.vmap(select)(refilled, load(numbers), lanes),
            lambda: lanes,
        )
        return lanes, numbers, upcoming + finished.sum(dtype=jnp.int32), outcomes

    numbers = jnp.arange(width, dtype=jnp.int32)
    shapes = jax.eval_shape(lambda: _collect_results(env, episode_at(jnp.int32(0)), of_memory))
    outcomes = jax.tree.map(lambda leaf: jnp.zeros(capacity, leaf.dtype), shapes)
    start = (load(numbers), numbers, jnp.int32(width), outcomes)
    end = lax.while_loop(
        lambda carry: any_across_batch((carry[1] < count).any()), play_and_refill, start
    )
    return _add_faults(env, *end[3])
