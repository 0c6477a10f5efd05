"""gymnax's environments under our agents."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxagents.core.checks import optional_module, suggestion
from jaxagents.core.env import Env, Spec, TimeStep
from jaxagents.core.registry import register
from jaxagents.core.settings import FrozenTable, SettingError, setting
from jaxagents.kernels.flow import select


class GymnaxState(NamedTuple):
    state: Any  # gymnax's
    last: TimeStep


@register("env", "gymnax")
class GymnaxEnv(Env):
    """What `gymnax.make(id, **options)` gives, with `params` in place of its default ones."""

    id: str = setting("CartPole-v1", static=True)
    options: Mapping[str, Any] = setting({}, static=True)
    params: Mapping[str, Any] = setting({}, static=True)
    whole_numbers: bool = setting(
        False, static=True
    )  # its floats are such, so a table can use them

    def __post_init__(self) -> None:
        super().__post_init__()
        known = {id_.lower(): id_ for id_ in optional_module("gymnax", "gymnax").registered_envs}
        if self.id.lower() not in known:
            raise SettingError("id", f"gymnax has no {self.id!r}; {suggestion(self.id, known)}")
        self.resolve("id", known[self.id.lower()])
        game, params = self._made
        if not hasattr(game.action_space(params), "n"):
            raise SettingError("id", f"{self.id} has continuous actions, and ours are discrete")

    @property
    def _made(self) -> tuple[Any, Any]:
        return _make(self.id, FrozenTable(self.options), FrozenTable(self.params))

    @property
    def num_actions(self) -> int:
        game, params = self._made
        return int(game.action_space(params).n)

    @property
    def observation_spec(self) -> Any:
        game, params = self._made
        with jax.ensure_compile_time_eval():
            space = game.observation_space(params)
        shapes = jax.eval_shape(lambda: self._seen(game.reset_env(jax.random.key(0), params)[0]))
        return _spec(space, shapes)

    @property
    def observation_advice(self) -> str:
        advice = "if its floats are whole numbers, set env.whole_numbers=true"
        return "" if self.whole_numbers else advice

    @property
    def reward_range(self) -> tuple[float, float]:
        return -np.inf, np.inf

    def _seen(self, observation: Any) -> Any:
        def convert(values: Array) -> Array:
            if not (self.whole_numbers and jnp.issubdtype(values.dtype, jnp.floating)):
                return values
            # A fraction leaves the spec's range, which stops the run.
            return jnp.where(values % 1 == 0, values.astype(jnp.int32), np.iinfo(np.int32).min)

        return jax.tree.map(convert, _firm(observation))

    @jax.jit
    def reset(self, key: Array) -> tuple[GymnaxState, TimeStep]:
        game, params = self._made
        (observation, state), no = game.reset_env(key, params), jnp.bool_(False)
        step = TimeStep(self._seen(observation), jnp.float32(0), no, no, {})
        return GymnaxState(_firm(state), step), step

    @jax.jit
    def step(self, state: GymnaxState, action: Array, key: Array) -> tuple[GymnaxState, TimeStep]:
        game, params = self._made
        observation, inner, reward, ended, _ = game.step_env(key, state.state, action, params)
        ended = jnp.bool_(ended).reshape(())
        cut = jnp.bool_(game.is_truncated(inner, params)).reshape(()) & ~ended
        later = GymnaxState(
            inner, TimeStep(self._seen(observation), jnp.float32(0), ended, cut, {})
        )
        later = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), later, state)
        reward = jnp.where(state.last.done, 0, jnp.float32(reward).reshape(()))
        state = select(state.last.done, state, later)
        return state, state.last._replace(reward=reward)


@functools.cache
def _make(id_: str, options: FrozenTable, changes: FrozenTable) -> tuple[Any, Any]:
    with jax.ensure_compile_time_eval():
        try:
            game, params = optional_module("gymnax", "gymnax").make(id_, **options)
        except (TypeError, ValueError, AssertionError) as error:
            raise SettingError("options", f"gymnax refused them: {error}") from None
    names = [field.name for field in dataclasses.fields(params)]
    for name, value in changes.items():
        if name not in names:
            raise SettingError(f"params.{name}", f"unknown key; {suggestion(name, names)}")
        if not isinstance(value, int | float):
            raise SettingError(f"params.{name}", f"must be a number, not {value!r}")
    return game, params.replace(**changes)


def _firm(tree: Any) -> Any:
    """Arrays of fixed dtypes, where gymnax may give Python numbers."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), tree)


def _spec(space: Any, shapes: Any) -> Any:
    """The space's bounds, with the shapes and dtypes that observations really have."""
    if isinstance(shapes, Mapping):
        return {name: _spec(space.spaces[name], part) for name, part in shapes.items()}
    if isinstance(shapes, tuple):
        return tuple(map(_spec, space.spaces, shapes))
    if jnp.issubdtype(shapes.dtype, jnp.floating):  # several tasks exceed their declared bounds
        return Spec(shapes.shape, shapes.dtype, -np.inf, np.inf)
    low, high = (0, space.n - 1) if hasattr(space, "n") else (space.low, space.high)
    return Spec(
        shapes.shape, shapes.dtype, np.asarray(low).min().item(), np.asarray(high).max().item()
    )
