"""The trained player that ships with the package. The built-in config of that name made it."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxagents.agents import Pooling
from jaxagents.core.agent import Agent
from jaxagents.core.checks import InputError
from jaxagents.core.env import Env, TimeStep
from jaxagents.core.registry import register
from jaxagents.core.settings import setting
from jaxagents.envs.mario import MarioEnv
from jaxagents.envs.mario.tracks import Tracks
from jaxagents.runs.checkpoints import load_policy

WEIGHTS = Path(__file__).with_suffix(".safetensors")
NETWORK = Pooling(channels=96, hidden=256, layers=3, activation="relu", num_actions=8)


@functools.cache
def _variables() -> Any:
    return load_policy(WEIGHTS)


@register("agent", "champion")
class Champion(Agent):
    temperature: float = setting(
        0.0, low=0
    )  # 0 takes the best action, and 1 samples as in training

    env_settings: ClassVar[Mapping[str, Any]] = {"observation": "tracks", "action_repeat": 2}

    def check(self, env: Env) -> None:
        if not (
            isinstance(env, MarioEnv)
            and env.actions == "paper"
            and env.action_repeat == 2
            and isinstance(env.observation, Tracks)
        ):
            raise InputError(
                "the champion plays mario with env.actions=paper, env.action_repeat=2 "
                "and env.observation=tracks"
            )

    def init(self, env: Env, key: Array) -> Any:
        return _variables()

    def act(
        self, env: Env, state: Any, memory: Any, step: TimeStep, key: Array
    ) -> tuple[Array, Any]:
        scores: Any = NETWORK.apply(state, step.observation)
        noise = self.temperature * jax.random.gumbel(key, scores.shape)
        return jnp.argmax(scores + noise).astype(jnp.int32), memory
