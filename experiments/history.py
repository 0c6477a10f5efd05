"""An endless game seen through its latest cycles, which lets a model-free learner play it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

import jaxagents
from experiments.aixi_runs import EPISODES
from jaxagents import Env, Spec, TimeStep, setting

LONGEST = 6  # cycles


class Window(NamedTuple):
    """The latest first, as int32[LONGEST]; zeros past the window's length."""

    observations: Any
    rewards: Any
    actions: Any


@jaxagents.register("env", "history")
class History(Env):
    env: Env = setting("tiger", kind="env")
    length: int = setting(2, low=1, high=LONGEST)  # a number, so that a sweep compiles once

    @property
    def num_actions(self) -> int:
        return self.env.num_actions

    @property
    def reward_range(self) -> tuple[float, float]:
        return self.env.reward_range

    @property
    def episode_steps(self) -> int | None:
        return self.env.episode_steps

    @property
    def evaluation_seeds(self) -> range:
        return range(EPISODES)

    @property
    def observation_spec(self) -> Window:
        ranges = ((0, self.env.observation_spec.high), (-255, 255), (0, self.num_actions - 1))
        return Window(*(Spec((LONGEST,), jnp.int32, *ends) for ends in ranges))

    def reset(self, key: Array) -> tuple[Any, TimeStep]:
        blank = Window(*jnp.zeros((3, LONGEST), jnp.int32))
        return self._shifted(blank, jnp.int32(0), *self.env.reset(key))

    def step(self, state: Any, action: Array, key: Array) -> tuple[Any, TimeStep]:
        return self._shifted(state[1], action, *self.env.step(state[0], action, key))

    def _shifted(self, old: Window, action: Array, state: Any, step: TimeStep) -> tuple[Any, Any]:
        def push(values: Array, latest: Array) -> Array:
            return jnp.roll(values, 1).at[0].set(jnp.int32(latest)) * (
                jnp.arange(LONGEST) < self.length
            )

        window = Window(*map(push, old, (step.observation, step.reward, action)))
        return (state, window), step._replace(observation=window)
