"""Tasks with known answers. Their variants are pytree leaves, so they share compiled programs."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxagents import Env, Spec, TimeStep
from jaxagents.agents import MLP

START, CHOICE, END = range(3)
EXIT_ACTION, CONTINUE_ACTION, MASKED_ACTION = range(3)
EXIT_REWARD, PRIZE = 1, 4
NO_POSITION = -1


class DetourState(NamedTuple):
    position: jax.Array
    cue: jax.Array
    has_exited: jax.Array


class Detour(Env):
    """At START, exiting pays 1 and continuing leads to CHOICE, where the cue's action pays 4.

    The optimal return is 4. An exit's last observation shows CHOICE, so a learner that bootstraps
    from it values the exit at 1 + 4γ, and returns 1.
    """

    exit_terminates: bool = True
    exit_truncates: bool = False
    invalid_cue_position: int = NO_POSITION  # the position at which the cue is outside its spec
    has_nan_prize: bool = False
    rejects_masked_action: bool = False  # with a NaN reward
    reward_after_end: float = 0.0

    num_actions = 3
    reward_range = (0.0, float(PRIZE))

    @property
    def observation_spec(self):
        return {"cue": Spec((), jnp.int32, 0, 1), "position": Spec((), jnp.int32, 0, END)}

    def make_step(self, state, reward):
        cue = jnp.where(state.position == self.invalid_cue_position, 2, state.cue)
        return TimeStep(
            {"cue": cue, "position": state.position},
            jnp.float32(reward),
            (state.position == END) | state.has_exited & self.exit_terminates,
            state.has_exited & self.exit_truncates,
            {},
        )

    def reset(self, key):
        cue = jax.random.randint(key, (), 0, 2, jnp.int32)
        state = DetourState(jnp.int32(START), cue, jnp.bool_(False))
        return state, self.make_step(state, 0)

    def step(self, state, action, key):
        is_live = ~self.make_step(state, 0).done
        exits = is_live & (state.position == START) & (action != CONTINUE_ACTION)
        wins = (state.position == CHOICE) & (action == state.cue)
        reward = EXIT_REWARD * exits + jnp.where(wins & self.has_nan_prize, jnp.nan, PRIZE * wins)
        reward = jnp.where((action == MASKED_ACTION) & self.rejects_masked_action, jnp.nan, reward)
        state = DetourState(state.position + is_live, state.cue, state.has_exited | exits)
        return state, self.make_step(state, jnp.where(is_live, reward, self.reward_after_end))


class NanDetour(Detour):
    """With float observations, whose invalid cue is NaN."""

    @property
    def observation_spec(self):
        return dict.fromkeys(("cue", "position"), Spec((), jnp.float32, -jnp.inf, jnp.inf))

    def make_step(self, state, reward):
        step = super().make_step(state, reward)
        observation = jax.tree.map(jnp.float32, step.observation)
        cue = jnp.where(observation["cue"] == 2, jnp.nan, observation["cue"])
        return step._replace(observation=observation | {"cue": cue})


class BooleanDetour(Detour):
    """Its reward is a boolean: true for the prize alone."""

    reward_range = (0.0, 1.0)

    def make_step(self, state, reward):
        return super().make_step(state, reward)._replace(reward=jnp.asarray(reward) == PRIZE)


class MaskedNetwork(nn.Module):
    """Scores MASKED_ACTION as -inf. A critic's single output is not masked."""

    num_actions: int = 0

    @nn.compact
    def __call__(self, observation):
        scores = MLP(hidden=8, layers=1, num_actions=self.num_actions)(observation)
        return jnp.where(jnp.arange(self.num_actions) == MASKED_ACTION, -jnp.inf, scores)
