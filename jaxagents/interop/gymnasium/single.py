"""One game as a Gymnasium environment."""

import functools
import inspect
import operator
from types import FrameType
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxagents.core.checks import check_range, check_seed, unknown
from jaxagents.core.env import Env
from jaxagents.interop.gymnasium.base import (
    Adapter,
    Stepper,
    host_map,
    key_of,
    key_words,
    observe,
    results_of,
)
from jaxagents.kernels import placement


@jax.jit
def _reset_one(env: Env, words: Array, episode: Array | None) -> tuple[Any, Any]:
    key = key_of(words[0])
    state, step = env.reset(key) if episode is None else env.reset_to(episode, key)
    return (state, words[1]), observe(env, state, step.observation)


def _step_one(env: Env, carry: Any, action: Array) -> tuple[Any, Any]:
    """Its key is a counter, since splitting one would cost more than the game's own step."""
    state, step = env.step(carry[0], action, key_of(carry[1]))
    return (state, carry[1] + np.array([0, 1], np.uint32)), results_of(env, state, step)


@jax.jit
def _summary(env: Env, state: Any) -> dict[str, Array]:
    return env.summary(state)


@functools.lru_cache(maxsize=4096)
def _on_device(action: int, platform: str | None) -> Array:
    with placement.use_platform(platform):
        return jnp.int32(action)


def _get_requested_limit(caller: FrameType | None) -> int | None:
    """The `max_episode_steps` of the `gymnasium.make` call in this frame, if it is one.

    `make` applies it in a wrapper and never tells the environment, whose own limit would then cut
    a longer one. Registering the default limit instead would cut a longer `episode_steps`.
    """
    if caller is None or caller.f_code is not gymnasium.envs.registration.make.__code__:
        return None
    if (limit := caller.f_locals.get("max_episode_steps")) is not None:
        return limit
    spec = caller.f_locals.get("env_spec")
    return getattr(spec, "max_episode_steps", None)


class GymnasiumEnv(Adapter, gymnasium.Env):
    """One game. `env` is an `Env`, or a registered name followed by its settings."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, env: Env | str, render_mode: str | None = None, **settings: Any) -> None:
        super().__init__(env, render_mode, settings)
        self.observation_space, self.action_space = self._space, self._action_space
        caller = getattr(inspect.currentframe(), "f_back", None)
        self._env = self._limit_episodes(_get_requested_limit(caller))

    @functools.cached_property
    def _convert(self) -> Any:
        return host_map(self._space, np.int64, np.asarray)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """The option `episode` starts the one that `evaluate` plays for that seed."""
        for name in (options or {}).keys() - {"episode"}:
            raise unknown("option", name, ["episode"])
        if (episode := (options or {}).get("episode")) is not None:
            check_seed("the option episode", episode)
            episode = np.int32(episode)
        gymnasium.Env.reset(self, seed=seed)
        self._carry, (observation, info) = self._call_placed(
            _reset_one, self._env, key_words(self.np_random, 2), episode
        )
        info = {name: value.item() for name, value in info.items()}
        return self._convert(jax.tree.map(np.array, observation)), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """At an episode's end, `info` also holds its summary."""
        try:
            valid = 0 <= operator.index(action) < self.game.num_actions
        except TypeError:
            valid = False
        if not valid:
            check_range("an action", action, 0, self.game.num_actions - 1)
        carry, action = self._started(), _on_device(int(action), self._platform)
        self._stepper = self._stepper or self._call_placed(
            Stepper, _step_one, 1, self._env, carry, action
        )
        self._carry, report = self._stepper(carry, action)
        (observation, info), reward, terminated, truncated = report
        if terminated or truncated:
            summary = self._call_placed(_summary, self._env, self._carry[0])
            info |= {name: value.item() for name, value in summary.items()}
        return self._convert(observation), float(reward), bool(terminated), bool(truncated), info

    def render(self) -> Any:
        if not self.render_mode:
            return None
        return np.array(self._call_placed(self._env.render, self._started()[0]))
