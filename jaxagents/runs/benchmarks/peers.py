"""Other libraries, timed in the same run on the same work. The `peers` extra installs them.

JAX peers get a process of their own, as their users would run them: without `configure`.
"""

import dataclasses
import importlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxagents.core.checks import optional_module
from jaxagents.runs.benchmarks.measuring import (
    Baseline,
    Result,
    in_new_process,
    rate,
    rate_of,
    timed,
    timed_calls,
    trained,
)
from jaxagents.runs.config import load_config

_CARTPOLE = {"name": "gymnax", "id": "CartPole-v1"}


def loads(module: str) -> bool:
    """A wheel can install and still not load, as infotheory's does not before glibc 2.38."""
    try:
        importlib.import_module(module)
    except ImportError:
        return False
    return True


def _rejax_rate(lanes: int, steps: int, epochs: int, minibatches: int) -> float:
    rejax, gymnax = optional_module("rejax", "peers"), optional_module("gymnax", "peers")
    game, params = gymnax.make(_CARTPOLE["id"])

    class OneEnding(type(game)):  # type: ignore[misc]
        """rejax expects the five results that gymnax gave before 1.0."""

        def step(self, *arguments: Any) -> tuple[Any, ...]:
            *kept, terminated, truncated, info = game.step(*arguments)
            return *kept, terminated | truncated, info

    sizes = {"num_envs": lanes, "num_steps": steps, "num_epochs": epochs}
    agent = rejax.PPO.create(
        env=OneEnding(),
        env_params=params,
        agent_kwargs={"activation": "tanh"},
        num_minibatches=minibatches,
        **sizes,
    )
    start = agent.init_state(jax.random.key(0))
    costs = timed(lambda s: (jnp.int32(lanes * steps), agent.train_iteration(s)), lambda _: start)
    return rate(costs, wall=True)


def ppo() -> Iterator[Result]:
    """Our default PPO, and rejax's with the same sizes and networks."""
    for lanes in (16, 128, 4096):
        agent = {"name": "ppo", "lanes": lanes}
        run = {"iterations": 2**14 // lanes}
        config: Any = load_config({"env": _CARTPOLE, "agent": agent, "run": run})
        sizes = (lanes, config.agent.steps, config.agent.epochs, config.agent.minibatches)
        peer = Baseline(in_new_process(_rejax_rate, *sizes), "rejax")
        yield rate_of(f"cartpole-ppo/lanes-{lanes}", trained(config), peer, wall=True)


def _evosax_rate(population: int, levels: int, generations: int) -> float:
    networks = optional_module("evosax.problems.networks", "peers")
    problems = optional_module("evosax.problems.rl.gymnax", "peers")
    algorithms = optional_module("evosax.algorithms", "peers")
    policy = networks.MLP(layer_sizes=(10, 10, 2), output_fn=lambda scores, _: scores.argmax())
    problem = problems.GymnaxProblem(_CARTPOLE["id"], policy, None, levels, use_normalize_obs=False)
    genomes = jax.vmap(problem.sample)(jax.random.split(jax.random.key(0), population))
    ga = algorithms.SimpleGA(population, problem.sample(jax.random.key(0)), lambda _: 0.1)
    params, statistics = ga.default_params, problem.init(jax.random.key(0))

    def generation(state: Any, key: Array) -> tuple[Any, Array]:
        ask_key, play_key, tell_key = jax.random.split(key, 3)
        genomes, state = ga.ask(ask_key, state, params)
        fitness = problem.eval(play_key, genomes, statistics)[0]
        return ga.tell(tell_key, genomes, -fitness, state, params)[0], jnp.int32(1)

    def evolve(key: Array) -> tuple[Array, Any]:
        start = ga.init(key, genomes, jnp.zeros(population), params)
        return jax.lax.scan(generation, start, jax.random.split(key, generations))[::-1]

    return rate(timed(evolve, jax.random.key), wall=True)


def evolution() -> Iterator[Result]:
    """The GA of `gymnax-cartpole-ga`, and evosax's with the same sizes and network."""
    for population in (64, 1024):
        config: Any = load_config("gymnax-cartpole-ga", {"agent.population": population})
        peer = in_new_process(_evosax_rate, population, config.agent.levels, config.run.iterations)
        name = f"cartpole-ga/population-{population}"
        costs = dataclasses.replace(trained(config), steps=config.run.iterations)
        yield rate_of(name, costs, Baseline(peer, "evosax"), "generations", wall=True)


class Infotheory:
    """infotheory-rs's agent, given a recording of percepts and actions as bits."""

    def __init__(self, agent: Any, actions: int, percepts: Array, moves: Array) -> None:
        library = optional_module("infotheory_rs", "peers")
        observations, rewards = np.split(np.asarray(percepts), [-agent.reward_bits], axis=1)
        config = library.AgentConfig(
            algorithm="fac-ctw",
            ct_depth=agent.depth,
            agent_horizon=agent.horizon,
            observation_bits=observations.shape[1],
            reward_bits=agent.reward_bits,
            agent_actions=actions,
            num_simulations=agent.simulations,
            min_reward=0,
            max_reward=2**agent.reward_bits - 1,
            reward_offset=0,
            random_seed=0,
        )
        self._simulations, self._new = agent.simulations, lambda: library.Agent(config)
        columns = (np.asarray(moves), observations, rewards)
        numbers = [(bits @ 2 ** np.arange(bits.shape[1])[::-1]).tolist() for bits in columns]
        self._cycles = list(zip(*numbers, strict=True))

    def _learn(self, agent: Any, cycles: list[tuple[int, ...]]) -> int:
        for action, observation, reward in cycles:
            agent.model_update_action_external(action)
            agent.model_update_percept(observation, reward)
        return len(cycles)

    def updates(self) -> Baseline:
        costs = timed_calls(lambda _: self._learn(self._new(), self._cycles))
        return Baseline(costs.steps / costs.cpu_seconds, "infotheory, this run")

    def simulations(self) -> Baseline:
        agent, cycles = self._new(), iter(self._cycles)
        self._learn(agent, self._cycles)

        def decide(_: int) -> int:
            action, observation, reward = cycle = next(cycles)
            self._learn(agent, [cycle])
            agent.get_planned_action([observation], reward, action)
            return self._simulations

        costs = timed_calls(decide)
        return Baseline(costs.steps / costs.cpu_seconds, "infotheory, this run")
