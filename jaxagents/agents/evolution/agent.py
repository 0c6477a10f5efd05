"""The genetic agent of Mullen and Southerland (2009), with any network and any strategy."""

import functools
import math
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxagents.agents import networks
from jaxagents.agents.baselines import random_action, sample_allowed_action
from jaxagents.agents.evolution.strategy import Strategy
from jaxagents.agents.network_agent import InputEncoding, NetworkAgent
from jaxagents.core import rollout
from jaxagents.core.checks import InputError
from jaxagents.core.env import Env, TimeStep
from jaxagents.core.registry import register
from jaxagents.core.settings import SettingError, setting
from jaxagents.kernels import devices

_MOST_EPISODES = 2**24  # a generation
_MOST_GENES = 2**29  # in the whole population


class EvolutionState(NamedTuple):
    strategy: Any
    best: Array  # float32[genes]; it keeps its place until a genome beats it on the same levels


@register("agent", "evolution")
class Evolution(NetworkAgent):
    """An iteration is a generation, in which every genome plays the same `levels` episodes."""

    population: int = setting(100, static=True, low=2, high=2**20)
    levels: int = setting(1, static=True, low=1, high=65_536)
    network: nn.Module = setting("mlp", static=True, kind="network")
    strategy: Strategy = setting("genetic", kind="strategy")
    init_std: float = setting(0.5, low=0)
    epsilon: float = setting(0.0, low=0, high=1)
    evaluation_epsilon: float = setting(0.0, low=0, high=1)
    maximize_return: bool | None = setting(None, static=True)  # even where there is a fitness
    evaluate_centre: bool | None = setting(None, static=True)  # not the best, who may be lucky

    default_input_encoding: ClassVar[InputEncoding] = "raw"
    spreads: ClassVar[bool] = True
    accelerator_threshold: ClassVar[int] = 256

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.population % 2:
            raise SettingError("population", f"must be even, not {self.population}")
        if self.population * self.levels > _MOST_EPISODES:
            raise SettingError("levels", f"times population must be at most {_MOST_EPISODES}")

    @property
    def training_width(self) -> int:
        return self.population * self.levels

    @property
    def curves(self) -> tuple[str, ...]:
        return "best_fitness", "mean_fitness"

    def check(self, env: Env) -> None:
        super().check(env)
        if self.population * self.genes(env) > _MOST_GENES:
            raise InputError(
                f"agent.population times the network's {self.genes(env):,} weights "
                f"must be at most {_MOST_GENES:,}"
            )
        self.strategy.check(self.population, self.genes(env))

    def _shapes(self, env: Env) -> Any:
        blank = functools.partial(self.make_blank_input, env)
        return networks.shapes(self.network, env.num_actions, blank)

    def genes(self, env: Env) -> int:
        return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(self._shapes(env)))

    def variables(self, env: Env, genome: Array) -> Any:
        """The Flax variables that a genome stands for."""
        zeros = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), self._shapes(env))
        return ravel_pytree(zeros)[1](genome)

    def init(self, env: Env, key: Array) -> EvolutionState:
        genes_key, strategy_key = jax.random.split(key)
        shape = (self.population, self.genes(env))
        genomes = jnp.float32(self.init_std) * jax.random.normal(genes_key, shape, jnp.float32)
        return EvolutionState(
            self.strategy.init(genomes, self.population, strategy_key), genomes[0]
        )

    def init_from(self, env: Env, parameters: Any, key: Array) -> EvolutionState:
        parameters = self.detach_encoding(parameters)
        networks.check_fit(parameters, self._shapes(env))
        genomes = jax.vmap(lambda variables: ravel_pytree(variables)[0])(parameters)
        genomes = genomes[: self.population].astype(jnp.float32)
        return EvolutionState(self.strategy.init(genomes, self.population, key), genomes[0])

    def parameters(self, env: Env, state: EvolutionState) -> Any:
        genomes = self.strategy.survivors(state.strategy)
        if not jnp.array_equal(genomes[0], self._evaluated(state)):
            genomes = jnp.concatenate([state.best[None], genomes])
        parameters = jax.vmap(lambda genome: self.variables(env, genome))(genomes)
        return self.attach_encoding(env, parameters)

    def iterate(
        self, env: Env, state: EvolutionState, key: Array
    ) -> tuple[EvolutionState, dict[str, Array]]:
        ask_key, play_key, tell_key = jax.random.split(key, 3)
        genomes, strategy = self.strategy.ask(state.strategy, self.population, ask_key)
        entrants = jnp.concatenate([genomes, state.best[None]])
        outcomes = self.play(env, entrants, play_key)
        aim = "return" if self.maximize_return or "fitness" not in outcomes else "fitness"
        fitness = outcomes[aim].mean(axis=1)
        winner = jnp.argmax(fitness)
        strategy = self.strategy.tell(strategy, genomes, fitness[:-1], tell_key)
        metrics: dict[str, Any] = {
            "best_fitness": fitness[:-1].max(),
            "mean_fitness": fitness[:-1].mean(),
            "steps": outcomes["steps"],
            "faults": {
                **rollout.reduce_faults(outcomes),
                # Such a network still picks actions, so no fitness would show it.
                "training diverged: a genome is not finite": ~jnp.isfinite(genomes).all(),
            },
        }
        if "won" in outcomes:
            metrics["best_win_rate"] = outcomes["won"][winner].mean()
            metrics["win_rate"] = outcomes["won"][:-1].mean()
        if "overflow" in outcomes:
            metrics["overflows"] = outcomes["overflow"].sum()
        return EvolutionState(strategy, entrants[winner]), metrics

    @jax.jit
    def play(self, env: Env, genomes: Array, key: Array) -> dict[str, Any]:
        """Every genome's outcomes, as [genomes, levels] arrays, with the training epsilon."""
        count = len(genomes) * self.levels

        def work(shared: tuple[Evolution, Env, Array, Array], numbers: Array) -> dict[str, Array]:
            agent, env, genomes, key = shared
            levels_key, episodes_key = jax.random.split(key)
            starts = jax.vmap(env.reset)(jax.random.split(levels_key, agent.levels))

            def episode_at(index: Array) -> rollout.Episode:
                genome, level = jnp.divmod(numbers[index], agent.levels)
                return rollout.begin(
                    jax.tree.map(lambda rows: rows[level], starts),
                    agent.variables(env, genomes[genome]),  # its weights ride along as its memory
                    jax.random.fold_in(episodes_key, numbers[index]),
                    env.episode_steps,
                )

            def policy(variables: Any, step: TimeStep, key: Array) -> tuple[Array, Any]:
                return agent._choose(
                    env, variables, step.observation, agent.epsilon, key
                ), variables

            return rollout.play(env, policy, episode_at, len(numbers), (numbers < count).sum())

        outcomes = devices.in_order(devices.spread(work, (self, env, genomes, key), count), count)
        return jax.tree.map(lambda rows: rows.reshape(len(genomes), self.levels), outcomes)

    def act(
        self, env: Env, state: EvolutionState, memory: Any, step: TimeStep, key: Array
    ) -> tuple[Array, Any]:
        variables = self.variables(env, self._evaluated(state))
        return self._choose(env, variables, step.observation, self.evaluation_epsilon, key), memory

    def _evaluated(self, state: EvolutionState) -> Array:
        return self.strategy.survivors(state.strategy)[0] if self.evaluate_centre else state.best

    def _choose(
        self, env: Env, variables: Any, observation: Any, epsilon: float, key: Array
    ) -> Array:
        """Algorithm 1: the action with the highest output, or with chance epsilon a random one."""
        scores: Any = networks.for_actions(self.network, env.num_actions).apply(
            variables, self.encode_input(env, observation)
        )
        explore_key, action_key = jax.random.split(key)
        explores = jax.random.uniform(explore_key) < epsilon
        if networks.can_mask_actions(self.network):
            random = sample_allowed_action(~jnp.isneginf(scores), action_key)
        else:
            random = random_action(env, action_key)
        return jnp.where(explores, random, jnp.argmax(scores).astype(jnp.int32))
