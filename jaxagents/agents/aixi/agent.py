"""MC-AIXI-CTW: ρUCT over a context tree that learns from every cycle."""

import dataclasses
import math
from typing import Any, ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxagents.agents.aixi import percepts
from jaxagents.agents.aixi.bits import extended, words_for
from jaxagents.agents.aixi.context_tree import DEEPEST, MOST_NODES, ContextTree
from jaxagents.agents.aixi.learning import CONTEXT_ONLY
from jaxagents.agents.aixi.models import TreeModel
from jaxagents.agents.aixi.percepts import MOST_REWARD_BITS, REWARD_FAULT
from jaxagents.agents.aixi.search import MOST_SIMULATIONS, RhoUCT
from jaxagents.agents.baselines import random_action
from jaxagents.core import step_checks
from jaxagents.core.agent import Agent
from jaxagents.core.env import Env, TimeStep
from jaxagents.core.registry import register
from jaxagents.core.seeds import Seeds
from jaxagents.core.settings import SettingError, setting
from jaxagents.core.wrappers import AutoReset
from jaxagents.kernels.batching import any_across_batch
from jaxagents.kernels.flow import select

_MOST_ITERATION_BITS = 2**26


class EpisodeStart(NamedTuple):
    """What preceded the first observation of the latest training episode.

    Training is one sequence, so the model knows an episode's start only after another's end.
    """

    context: Array  # uint32[W], up to the previous episode's last action
    reward: Array  # that episode's last, which shares a percept with the first observation


class AixiState(NamedTuple):
    model: ContextTree
    least_reward: Array  # what the reward code 0 stands for
    reward_step: Array
    age: Array  # in cycles
    game: Any  # the training game in flight
    episode_start: EpisodeStart  # where evaluation begins


class Memory(NamedTuple):
    context: Array
    started: Array  # the first reward may be a reset's, which need not fit the code
    has_reward_fault: Array


@register("agent", "aixi")
class Aixi(RhoUCT, Agent):
    """docs/aixi.md describes every setting."""

    depth: int = setting(32, static=True, low=0, high=DEEPEST)
    factored: bool = setting(True, static=True)
    capacity: int = setting(2**19, static=True, low=1, high=MOST_NODES)
    reward_step: float = setting(1.0, low=1e-9)
    reward_bits: int | None = setting(None, static=True, low=1, high=MOST_REWARD_BITS)
    playout: Literal["uniform", "learnt"] = setting("uniform", static=True)
    training_simulations: int | None = setting(None, static=True, low=1, high=MOST_SIMULATIONS)
    steps: int = setting(100, static=True, low=1, high=2**20)
    random_steps: int = setting(0, low=0, high=2**30)
    epsilon: float = setting(1.0, low=0, high=1)
    epsilon_decay: float = setting(0.999, low=1e-9, high=1)
    least_epsilon: float = setting(0.0, low=0, high=1)
    evaluation_episodes: int = setting(8, low=1, high=2**20)
    evaluation_steps: int | None = setting(None, low=1, high=2**20)
    decay_rate: float = dataclasses.field(init=False)  # float32 would blur a decay of 0.999999

    accelerator_threshold: ClassVar[int] = 64

    def __post_init__(self) -> None:
        super().__post_init__()
        log = math.log if isinstance(self.epsilon_decay, float) else jnp.log
        self.resolve("decay_rate", log(self.epsilon_decay))

    @property
    def training_width(self) -> int:
        return 1

    @property
    def evaluation_width(self) -> int:
        return self.wave

    @property
    def curves(self) -> tuple[str, ...]:
        return ("reward",)

    def check(self, env: Env) -> None:
        width, needed = self._percept_bits(env), percepts.reward_bits(env, self.reward_step)
        if self.reward_bits is not None and self.reward_bits < needed:
            raise SettingError("agent.reward_bits", f"must be at least {needed} for these rewards")
        if self.steps * (width + percepts.action_bits(env)) > _MOST_ITERATION_BITS:
            raise SettingError(
                "agent.steps", f"times a cycle's bits must be at most {_MOST_ITERATION_BITS:,}"
            )
        for search in (self, self._training_search):
            search.shape(env.num_actions, words_for(width))

    def completed(self, env: Env) -> Self:
        bits = self.reward_bits or percepts.reward_bits(env, self.reward_step)
        return self.replace(reward_bits=bits)

    def evaluation_seeds(self, env: Env) -> Seeds:
        return env.evaluation_seeds[: self.evaluation_episodes]

    def episode_steps(self, env: Env) -> int:
        # The agent never needs an episode to end, so it cannot count on the env to end one.
        limits = (self.evaluation_steps, env.episode_steps, 5000)
        return next(limit for limit in limits if limit is not None)

    def search_bytes(self, env: Env) -> int:
        shape = self.shape(env.num_actions, words_for(self._percept_bits(env)))
        return 4 * shape.slots * shape.width

    def _percept_bits(self, env: Env) -> int:
        observation = sum(percepts.observation_widths(env))
        return observation + (self.reward_bits or percepts.reward_bits(env, self.reward_step))

    @property
    def _training_search(self) -> RhoUCT:
        settings = {field.name: getattr(self, field.name) for field in dataclasses.fields(RhoUCT)}
        settings["simulations"] = self.training_simulations or self.simulations
        return RhoUCT(**settings)

    def init(self, env: Env, key: Array) -> AixiState:
        policy_bits = percepts.action_bits(env) if self.playout == "learnt" else 0
        model = ContextTree.empty(
            self.depth, self._percept_bits(env), self.factored, self.capacity, policy_bits
        )
        model = model.replace(action_bits=jnp.int32(percepts.action_bits(env)))
        game, step = AutoReset(env=env).reset(key)
        code = jnp.float32(env.reward_range[0]), jnp.float32(self.reward_step)
        state = AixiState(
            model, *code, jnp.int32(0), game, EpisodeStart(model.context, step.reward)
        )
        bits = self._encode(env, state, step)[0]
        return state._replace(model=model.learn(bits, jnp.full_like(bits, CONTEXT_ONLY))[0])

    def _iteration_bits(self, env: Env, state: AixiState) -> int:
        return self.steps * (percepts.action_bits(env) + state.model.percept_bits)

    def has_room(self, env: Env, state: AixiState) -> Array:
        bits = self._iteration_bits(env, state)
        return state.model.fits(bits, bits)

    def make_room(self, env: Env, state: AixiState) -> AixiState:
        return state._replace(
            model=state.model.with_room(self._iteration_bits(env, state), donate=True)
        )

    def upgrade_checkpoint(self, env: Env, arrays: dict[str, Any]) -> dict[str, Any]:
        defaults = {
            "model/action_bits": np.array(percepts.action_bits(env), np.int32),
            "episode_start/context": np.zeros_like(arrays.get("model/context")),
            "episode_start/reward": np.array(0, np.float32),
        }
        return defaults | arrays

    def learnt(self, state: AixiState) -> AixiState:
        return state._replace(game=())

    def _encode(self, env: Env, state: AixiState, step: TimeStep) -> tuple[Array, Array]:
        steps = (step.reward - state.least_reward) / state.reward_step
        return percepts.encode(env, step.observation, steps, state.model.percept_bits)

    def model(self, env: Env, state: AixiState) -> TreeModel:
        """What the agent plans with."""
        return TreeModel(
            state.model,
            (state.least_reward, env.reward_range[1]),
            state.reward_step,
            reward_bits=state.model.percept_bits - sum(percepts.observation_widths(env)),
            action_bits=percepts.action_bits(env),
            num_actions=env.num_actions,
        )

    def epsilon_at(self, age: Array) -> Array:
        decayed = self.epsilon * jnp.exp(self.decay_rate * jnp.maximum(age - self.random_steps, 0))
        return jnp.where(age < self.random_steps, 1, jnp.maximum(decayed, self.least_epsilon))

    def iterate(self, env: Env, state: AixiState, key: Array) -> tuple[AixiState, dict[str, Any]]:
        action_bits, search = percepts.action_bits(env), self._training_search
        games = AutoReset(env=env)
        start_code = games.find_start_fault(state.game)
        percept_trees = state.model.tree_for(jnp.arange(state.model.percept_bits))
        policy_trees = percept_trees[-1] + 1 + jnp.arange(action_bits)

        def cycle(state: AixiState, inputs: Any) -> tuple[AixiState, Any]:
            greedy, action, search_key, step_key = inputs
            planned = lax.cond(
                any_across_batch(greedy),
                lambda: search.plan(self.model(env, state), search_key, greedy).action,
                lambda: action,
            )
            action = jnp.where(greedy, planned, action)
            game, step = games.step(state.game, action, step_key)
            percept, has_reward_fault = self._encode(env, state, step)
            action_code = percepts.to_bits(action[None], [action_bits])
            start = EpisodeStart(extended(state.model.context, action_code), step.reward)
            start = select(step.done, start, state.episode_start)
            # The playout policy imitates the search, so it learns nothing from a random action.
            action_trees = jnp.where(
                greedy & (self.playout == "learnt"), policy_trees, CONTEXT_ONLY
            )
            model, probabilities = state.model.learn(
                jnp.concatenate([action_code, percept]),
                jnp.concatenate([action_trees, percept_trees]),
            )
            state = state._replace(model=model, game=game, episode_start=start)
            faults = (step.extras["fault"], has_reward_fault)
            return state, (step.reward, probabilities[action_bits:], faults)

        explore_key, action_key, search_key, step_key = jax.random.split(key, 4)
        epsilon = self.epsilon_at(state.age + jnp.arange(self.steps))
        greedy = jax.random.uniform(explore_key, (self.steps,)) >= epsilon
        inputs = (
            greedy,
            jax.vmap(lambda key: random_action(env, key))(jax.random.split(action_key, self.steps)),
            jax.random.split(search_key, self.steps),
            jax.random.split(step_key, self.steps),
        )
        state, (rewards, probabilities, (codes, reward_faults)) = lax.scan(cycle, state, inputs)
        code = step_checks.keep_first_fault(start_code, codes[jnp.argmax(codes != 0)])
        return state._replace(age=state.age + self.steps), {
            "steps": jnp.int32(self.steps),
            "reward": rewards.mean(),
            "epsilon": epsilon[-1],
            "searches": greedy.sum(),
            "bits_per_percept": -jnp.log2(probabilities).sum(1).mean(),
            "nodes": state.model.used,
            "faults": {
                **games.reduce_faults(code),
                REWARD_FAULT: reward_faults.any(),
                "the context tree ran out of room, which make_room gives,": state.model.spoilt,
            },
        }

    def memory(self, env: Env, state: AixiState) -> Memory:
        return Memory(state.episode_start.context, jnp.bool_(False), jnp.bool_(False))

    def act(
        self, env: Env, state: AixiState, memory: Memory, step: TimeStep, key: Array
    ) -> tuple[Array, Memory]:
        """Greedy. An episode moves the model's context, and teaches it nothing."""
        reward = jnp.where(memory.started, step.reward, state.episode_start.reward)
        percept, has_reward_fault = self._encode(env, state, step._replace(reward=reward))
        has_reward_fault = memory.has_reward_fault | has_reward_fault & memory.started & ~step.done
        context = extended(memory.context, percept)
        model = self.model(env, state._replace(model=state.model.replace(context=context)))
        action = self.plan(model, key, ~step.done).action
        context = extended(context, percepts.to_bits(action[None], [model.action_bits]))
        return action, Memory(context, jnp.bool_(True), has_reward_fault)

    def summary(self, memory: Memory) -> dict[str, Any]:
        return {"faults": {REWARD_FAULT: memory.has_reward_fault}}
