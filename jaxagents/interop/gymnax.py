"""Our environments behind gymnax's interface. The other way round is the env named `gymnax`."""

import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxagents import envs
from jaxagents.core.checks import optional_module
from jaxagents.core.env import Env, Spec
from jaxagents.core.wrappers import AutoReset, AutoResetState, StepLimit
from jaxagents.interop.info import get_step_info
from jaxagents.interop.spaces import is_category, plain, space_of

if TYPE_CHECKING:
    from gymnax.environments import environment, spaces
else:
    environment = optional_module("gymnax.environments.environment", "gymnax")
    spaces = optional_module("gymnax.environments.spaces", "gymnax")


@struct.dataclass
class EnvParams(environment.EnvParams):
    env: Any = None  # ours; its numbers are leaves, so they can be vmapped


@struct.dataclass
class EnvState(environment.EnvState):
    games: AutoResetState

    @property
    def state(self) -> Any:
        """Our environment's own."""
        return self.games.state.state


def _games(params: EnvParams) -> AutoReset:
    return AutoReset(env=StepLimit(env=params.env, steps=params.max_steps_in_episode))


class GymnaxAdapter(environment.Environment):
    """Its `step` makes a new episode only when one is needed, where gymnax's own always does."""

    def __init__(self, env: Env) -> None:
        self.env = env

    @property
    def default_params(self) -> EnvParams:
        return EnvParams(self.env.episode_steps or 2**31 - 1, self.env)

    @property
    def name(self) -> str:
        return type(self.env).__name__

    @property
    def num_actions(self) -> int:
        return self.env.num_actions

    def action_space(self, params: Any = None) -> Any:
        return spaces.Discrete(self.num_actions)

    def observation_space(self, params: Any = None) -> Any:
        spec = (params or self.default_params).env.observation_spec

        def leaf_space(leaf: Spec) -> Any:
            if is_category(leaf, isinstance(spec, Spec)) and leaf.dtype != jnp.bool_:
                return spaces.Discrete(int(leaf.high) + 1)
            return spaces.Box(leaf.low, leaf.high, leaf.shape, leaf.dtype)

        return space_of(spec, spaces, leaf_space)

    def reset_env(self, key: Array, params: Any) -> tuple[Any, EnvState]:
        games, step = _games(params).reset(key)
        return plain(step.observation), _state(games)

    def step_env(self, key: Array, state: Any, action: Any, params: Any) -> tuple[Any, ...]:
        inner, step = _games(params).env.step(state.games.state, jnp.int32(action), key)
        info = get_step_info(params.env, inner.state) | params.env.summary(inner.state)
        state = _state(state.games._replace(state=inner))
        return plain(step.observation), state, step.reward, step.terminated, info

    @functools.partial(jax.jit, static_argnames="self")
    def step(self, key: Array, state: Any, action: Any, params: Any = None) -> tuple[Any, ...]:
        env = _games(params or self.default_params)
        games, step = env.play(state.games, jnp.int32(action), key)
        info = get_step_info(env, games) | step.extras["summary"]  # before any reset
        games, observation = env.restart(env.refill(games, step.done), step.done, step.observation)
        endings = {"terminated": step.terminated, "truncated": step.truncated}
        info |= endings
        info["final_observation"] = plain(step.extras["final_observation"])
        return plain(observation), _state(games), step.reward, *endings.values(), info

    def get_obs(self, state: Any, params: Any = None, key: Any = None) -> Any:
        return plain(state.games.state.last.observation)

    def is_terminated(self, state: Any, params: Any) -> Array:
        return state.games.state.last.terminated

    def is_truncated(self, state: Any, params: Any) -> Array:
        return state.games.state.last.truncated

    def render(self, state: Any, params: Any = None) -> Array:
        return (params or self.default_params).env.render(state.state)


class SingleDoneWrapper:
    """Any gymnax environment, with the five results of `step` that gymnax had before 1.0.

    `done` is `terminated | truncated`, and `info` keeps the two apart.
    """

    def __init__(self, env: Any) -> None:
        self._env = env

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # `copy` and `pickle` look for hooks before `_env` exists
            raise AttributeError(name)
        return getattr(self._env, name)

    def step(self, key: Array, state: Any, action: Any, params: Any = None) -> tuple[Any, ...]:
        *results, terminated, truncated, info = self._env.step(key, state, action, params)
        endings = {"terminated": terminated, "truncated": truncated}
        return *results, terminated | truncated, info | endings


def _state(games: AutoResetState) -> EnvState:
    return EnvState(games.state.steps, games)


def make(env: Env | str, /, **settings: Any) -> tuple[GymnaxAdapter, EnvParams]:
    """Like `gymnax.make`, for an `Env` or for a registered name and its settings."""
    adapter = GymnaxAdapter(
        envs.make(env, **settings) if isinstance(env, str) else env.replace(**settings)
    )
    return adapter, adapter.default_params
