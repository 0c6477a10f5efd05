"""Wrappers that turn an environment into another."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxagents.core import step_checks
from jaxagents.core.env import Env, TimeStep
from jaxagents.core.settings import setting
from jaxagents.kernels import devices
from jaxagents.kernels.flow import select
from jaxagents.kernels.scatter import set_rows
from jaxagents.kernels.tracing import try_lanewise

_RESET_THREADS = 16  # few lanes restart at once, so a GPU has threads to spare for each


class Wrapper(Env):
    """Forwards everything but `reset` and `step`. Its state has the wrapped one's as `state`."""

    env: Env = setting(None, kind="env")

    @property
    def num_actions(self) -> int:
        return self.env.num_actions

    @property
    def observation_spec(self) -> Any:
        return self.env.observation_spec

    @property
    def reward_range(self) -> tuple[float, float]:
        return self.env.reward_range

    @property
    def labels(self) -> Mapping[str, Sequence[str]]:  # type: ignore[override]
        return self.env.labels

    @property
    def is_conformant(self) -> bool:
        return self.env.is_conformant

    @property
    def observation_advice(self) -> str:
        return self.env.observation_advice

    @property
    def evaluation_seeds(self) -> Any:
        return self.env.evaluation_seeds

    @property
    def tuning_seeds(self) -> Any:
        return self.env.tuning_seeds

    @property
    def episode_steps(self) -> int | None:
        return self.env.episode_steps

    @property
    def frames_per_second(self) -> float:  # type: ignore[override]
        return self.env.frames_per_second

    def summary(self, state: Any) -> dict[str, Array]:
        return self.env.summary(state.state)

    def describe(self, seeds: Any) -> dict[str, Any]:
        return self.env.describe(seeds)

    def with_more_room(self) -> Self:
        return self.replace(env=self.env.with_more_room())

    def has_pictures(self) -> bool:
        return self.env.has_pictures()

    def render(self, state: Any) -> Array:
        return self.env.render(state.state)


class LimitedState(NamedTuple):
    state: Any
    steps: Array
    last: TimeStep


class StepLimit(Wrapper):
    """Truncates an episode after `steps` steps, as a game that never ends needs."""

    steps: int = setting(1000, low=1, high=2**31 - 1)

    @property
    def episode_steps(self) -> int | None:
        """An endless game stays one, with its figures per step, and is cut at `steps`."""
        return None if self.env.episode_steps is None else self.steps

    def reset(self, key: Array) -> tuple[LimitedState, TimeStep]:
        return self._start(*self.env.reset(key))

    def reset_to(self, seed: Array, key: Array) -> tuple[LimitedState, TimeStep]:
        return self._start(*self.env.reset_to(seed, key))

    def _start(self, state: Any, step: TimeStep) -> tuple[LimitedState, TimeStep]:
        step = step_checks.normalize_step(step)
        return LimitedState(state, jnp.int32(0), step), step

    def step(self, state: LimitedState, action: Array, key: Array) -> tuple[LimitedState, TimeStep]:
        inner, step = self.env.step(state.state, action, key)
        step = step_checks.normalize_step(step)
        step = step_checks.truncate_step(step, state.steps + 1 >= self.steps)
        was_done = state.last.done
        state = select(was_done, state, LimitedState(inner, state.steps + 1, step))
        return state, state.last._replace(reward=jnp.where(was_done, 0, step.reward))


def episodic(env: Env, limit: int | None = None) -> Env:
    """The environment, cut at `limit`, and where its evaluation is if it has no end."""
    limits = [steps for steps in (limit, env.episode_steps) if steps is not None]
    return StepLimit(env=env, steps=min(limits)) if limits else env


class Spare(NamedTuple):
    """The start of a lane's next episode."""

    state: Any
    observation: Any
    unused: Array


class AutoResetState(NamedTuple):
    state: Any  # of the wrapped environment
    spare: Spare
    key: Array
    episode: Array  # how many have ended


class AutoReset(Wrapper):
    """Starts a new episode in the step that ends one.

    That step's reward and flags belong to the ended episode, and its observation to the new one.
    `extras["final_observation"]` and `extras["summary"]` describe the state before any reset.
    `extras["fault"]` is the step's code from `step_checks`, which `reduce_faults` reports.

    Every episode gets a reset of its own, whose key depends on the lane's first key and the number
    of the episode. Lanes hold their next start ready, and under `vmap` the used ones are made anew
    together, only when some lane has none left.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        # An inner reset would hide the ended episode's last observation and summary.
        self.resolve("env", remove_auto_reset(self.env))

    @jax.jit
    def reset(self, key: Array) -> tuple[AutoResetState, TimeStep]:
        return self._start(*self.env.reset(jax.random.fold_in(key, 0)), key)

    @jax.jit
    def reset_to(self, seed: Array, key: Array) -> tuple[AutoResetState, TimeStep]:
        """The wrapped environment's episode for `seed`. Ordinary resets follow it."""
        return self._start(*self.env.reset_to(seed, key), key)

    def _start(self, state: Any, step: TimeStep, key: Array) -> tuple[AutoResetState, TimeStep]:
        step = step_checks.normalize_step(step)
        fault = step_checks.find_observation_fault(self.env, step.observation)
        spare = Spare(state, step.observation, unused=jnp.bool_(False))
        return AutoResetState(state, spare, key, jnp.uint32(0)), self._annotated(state, step, fault)

    @jax.jit
    def step(
        self, state: AutoResetState, action: Array, key: Array
    ) -> tuple[AutoResetState, TimeStep]:
        state, step = self.play(state, action, key)
        state, observation = self.restart(
            self.refill(state, step.done), step.done, step.observation
        )
        fault = step_checks.keep_first_fault(
            step.extras["fault"], step_checks.find_observation_fault(self.env, observation)
        )
        return state, step._replace(observation=observation, extras=step.extras | {"fault": fault})

    def play(
        self, state: AutoResetState, action: Array, key: Array
    ) -> tuple[AutoResetState, TimeStep]:
        """The first of the three parts of `step`."""
        action = step_checks.normalize_action(action)
        inner, step = self.env.step(state.state, action, key)
        step = step_checks.normalize_step(step)
        fault = step_checks.find_step_fault(self.env, action, step)
        return state._replace(state=inner), self._annotated(inner, step, fault)

    def find_start_fault(self, state: AutoResetState) -> Array:
        """The fault code of the latest reset's observation, for a learner whose `init` reset."""
        return step_checks.find_observation_fault(self.env, state.spare.observation)

    def reduce_faults(self, codes: Array) -> dict[str, Array]:
        """The `faults` metric of an iteration, from any array of `extras["fault"]` values."""
        return step_checks.reduce_faults(self.env, codes)

    def refill(self, state: AutoResetState, done: Array) -> AutoResetState:
        """Make sure of a spare where one is needed."""
        used, arguments = ~state.spare.unused, (self.env, state.key, state.episode + 1)
        spare = _replace_rarely(done & used, used, _make_spare, state.spare, arguments)
        return state._replace(spare=spare)

    def restart(
        self, state: AutoResetState, done: Array, observation: Any
    ) -> tuple[AutoResetState, Any]:
        """Go on from the spare, if the episode is done and there is one."""
        due = done & state.spare.unused
        inner, observation = _replace_rarely(
            due, due, _copy_start, (state.state, observation), state.spare[:2]
        )
        spare = state.spare._replace(unused=state.spare.unused & ~due)
        return AutoResetState(inner, spare, state.key, state.episode + due), observation

    def _annotated(self, state: Any, step: TimeStep, fault: Array) -> TimeStep:
        extras = {"final_observation": step.observation, "summary": self.env.summary(state)}
        return step._replace(extras=step.extras | extras | {"fault": fault})


def remove_auto_reset(env: Env) -> Env:
    return env.env if isinstance(env, AutoReset) else env


def _make_spare(env: Env, key: Array, episode: Array) -> Spare:
    state, step = env.reset(jax.random.fold_in(key, episode))
    return Spare(state, step.observation, unused=jnp.bool_(True))


def _copy_start(state: Any, observation: Any) -> tuple[Any, Any]:
    return state, observation


@custom_vmap
def _any_in_innermost_batch(flag: Array) -> Array:
    """Over the lanes of one run, so that the other runs of a sweep do not change its state."""
    return flag


_any_in_innermost_batch.def_vmap(lambda size, batched, flags: (flags.any(), False))


def _replace_rarely(
    due: Array, wanted: Array, make: Callable[..., Any], old: Any, arguments: tuple[Any, ...]
) -> Any:
    """`make(*arguments)` if `due`, else `old`.

    Under `vmap`, once any lane is due, all `wanted` lanes are replaced, and the others cost
    nothing. A kernel does that without waiting for the host. Where `make` cannot be a kernel, a
    loop replaces a few lanes at a time.
    """

    def replace_lane(is_replaced: Array, old: Any, arguments: Any) -> Any:
        return lax.cond(is_replaced, lambda: make(*arguments), lambda: old)

    replace_lane.__name__ = make.__name__  # for profilers
    is_replaced = wanted if wanted is due else wanted & _any_in_innermost_batch(due)
    if (
        new := try_lanewise(replace_lane, is_replaced, old, arguments, threads=_RESET_THREADS)
    ) is not None:
        return new

    @custom_vmap
    def replace(due: Array, wanted: Array, old: Any, arguments: Any) -> Any:
        return replace_lane(due, old, arguments)

    replace.def_vmap(functools.partial(_batched, make, 1))
    return replace(due, wanted, old, arguments)


def _replace_lanes(make: Callable[..., Any], axes: int) -> Callable[..., Any]:
    """For lanes with so many batch axes, which are treated as one.

    An argument's axis has length 1 where the lanes share it, so a large one is never copied.
    """

    @custom_vmap
    def replace(due: Array, wanted: Array, old: Any, arguments: Any) -> Any:
        chunk = max(1, due.size // (128 if devices.on_cpu() else 8))

        def make_for(lane: Array) -> Any:
            place = jnp.unravel_index(lane, due.shape)

            def own(table: Array) -> Array:
                return table[
                    tuple(0 if n == 1 else i for i, n in zip(place, table.shape, strict=False))
                ]

            return make(*jax.tree.map(own, arguments))

        def replace_chunk(carry: tuple[Array, Any]) -> tuple[Array, Any]:
            pending, target = carry
            flags, lanes = lax.top_k(pending.astype(jnp.float32), chunk)
            places = jnp.where(flags > 0, lanes, due.size)
            target = jax.tree.map(
                lambda rows, new: set_rows(rows, places, new),
                target,
                jax.vmap(make_for)(lanes),
            )
            return pending.at[lanes].min(False), target

        pending = (wanted & due.any(axis=-1, keepdims=True)).ravel()
        flat = jax.tree.map(lambda rows: rows.reshape(due.size, *rows.shape[axes:]), old)
        flat = lax.while_loop(lambda carry: carry[0].any(), replace_chunk, (pending, flat))[1]
        return jax.tree.map(lambda rows, like: rows.reshape(like.shape), flat, old)

    replace.def_vmap(functools.partial(_batched, make, axes + 1))
    return replace


def _batched(
    make: Callable[..., Any], axes: int, size: int, batched: list[Any], *values: Any
) -> tuple[Any, Any]:
    """The `vmap` rule of both."""

    def with_axis(length: int, values: Any, batched: Any) -> Any:
        return jax.tree.map(
            lambda v, has: v if has else jnp.broadcast_to(v, (length, *jnp.shape(v))),
            values,
            batched,
        )

    written = with_axis(size, list(values[:3]), batched[:3])
    new = _replace_lanes(make, axes)(*written, with_axis(1, values[3], batched[3]))
    return new, jax.tree.map(lambda _: True, new)
