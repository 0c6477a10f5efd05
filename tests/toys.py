"""Tiny environments whose answers are known. Importing this registers them."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import jaxagents
from jaxagents import Env, Spec, TimeStep, setting


def seeing(observation, reward=0.0):
    return TimeStep(observation, jnp.float32(reward), jnp.bool_(False), jnp.bool_(False), {})


class CueState(NamedTuple):
    cue: jax.Array
    left: jax.Array
    rounds: jax.Array


@jaxagents.register("env", "cue")
class Cue(Env):
    """Shows one of three cues, and pays `prize` for the action of the same number.

    An episode lasts from `shortest` to `longest` steps, drawn at reset.
    """

    shortest: int = setting(12, low=1)
    longest: int = setting(12, low=1)
    prize: float = 1.0

    num_actions = 3
    observation_spec = Spec((3,), jnp.float32, 0, 1)

    @property
    def reward_range(self):
        return 0.0, self.prize

    def _step(self, state, reward):
        observation = jax.nn.one_hot(state.cue, 3, dtype=jnp.float32)
        return state, TimeStep(observation, jnp.float32(reward), state.left == 0, jnp.bool_(0), {})

    def reset(self, key):
        cue_key, length_key = jax.random.split(key)
        rounds = jax.random.randint(length_key, (), self.shortest, self.longest + 1, jnp.int32)
        return self._step(
            CueState(jax.random.randint(cue_key, (), 0, 3, jnp.int32), rounds, rounds), 0
        )

    def step(self, state, action, key):
        live = state.left > 0
        cue = jnp.where(live, jax.random.randint(key, (), 0, 3, jnp.int32), state.cue)
        reward = self.prize * (live & (action == state.cue))
        return self._step(CueState(cue, state.left - live, state.rounds), reward)

    def summary(self, state):
        return {"rounds": state.rounds}


@jaxagents.register("network", "linear")
class Linear(nn.Module):
    num_actions: int = 0
    bias: bool = False

    @nn.compact
    def __call__(self, observation):
        return nn.Dense(self.num_actions, use_bias=self.bias)(observation)


CUE_RUN = {
    "env": {"name": "cue"},
    "agent": {"name": "evolution", "population": 16, "levels": 2, "network": "linear"},
    "run": {"iterations": 12},
}


class WalkState(NamedTuple):
    place: jax.Array
    steps: jax.Array


@jaxagents.register("env", "corridor")
class Corridor(Env):
    """Places 0 to `length - 1`; the walk starts at 0, and ends with 1 on stepping off the right.

    Action 0 goes left, 1 stays for a cost of 0.1, and 2 goes right.
    """

    length: int = setting(5, static=True, low=1)
    max_steps: int = setting(50, low=1)

    num_actions = 3
    reward_range = (-0.1, 1.0)

    @property
    def observation_spec(self):
        return Spec((), jnp.int32, 0, self.length)

    def _step(self, state, reward):
        out = state.place == self.length
        late = ~out & (state.steps == self.max_steps)
        return state, TimeStep(state.place, jnp.float32(reward), out, late, {})

    def reset(self, key):
        return self._step(WalkState(jnp.int32(0), jnp.int32(0)), 0)

    def step(self, state, action, key):
        live = ~self._step(state, 0)[1].done
        place = jnp.where(live, jnp.maximum(state.place + action - 1, 0), state.place)
        reward = live * ((place == self.length) - 0.1 * (action == 1))
        return self._step(WalkState(place, state.steps + live), reward)

    def optimal_values(self, gamma):
        """[length, actions]."""
        best = gamma ** np.arange(self.length)[::-1]
        return np.transpose([gamma * np.r_[best[0], best[:-1]], gamma * best - 0.1, best])


@jaxagents.register("env", "noisy-cue")
class NoisyCue(Cue):
    """The cue as a number, beside ten that mean nothing: a state hardly ever comes twice."""

    observation_spec = (Spec((), jnp.int32, 0, 2), Spec((10,), jnp.uint8, 0, 5))

    def _with_noise(self, state, step, key):
        noise = jax.random.randint(jax.random.fold_in(key, 1), (10,), 0, 6) * (state.left > 0)
        return state, step._replace(observation=(state.cue, noise.astype(jnp.uint8)))

    def reset(self, key):
        return self._with_noise(*super().reset(key), key)

    def step(self, state, action, key):
        return self._with_noise(*super().step(state, action, key), key)
