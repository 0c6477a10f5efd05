"""The benchmarks of MC-AIXI-CTW."""

import dataclasses
import functools
import math
import tempfile
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxagents.agents.aixi import Aixi, ContextTree, percepts
from jaxagents.agents.aixi.agent import AixiState
from jaxagents.agents.aixi.nodes import WIDTH
from jaxagents.agents.baselines import random_action
from jaxagents.core.env import Env
from jaxagents.envs import make
from jaxagents.kernels import devices
from jaxagents.runs import training
from jaxagents.runs.benchmarks import peers
from jaxagents.runs.benchmarks.floors import floor
from jaxagents.runs.benchmarks.measuring import (
    Baseline,
    Result,
    at_most,
    in_new_process,
    peak_gigabytes,
    rate_of,
    timed,
)
from jaxagents.runs.startup import configure

_CYCLES, _SIMULATIONS, _DECISIONS = 5000, 500, 200


class _Setup(NamedTuple):
    """The paper's depth and horizon, and the best peer's rates per CPU-second on an AMD EPYC."""

    depth: int
    horizon: int
    simulations: int
    fastest_search: str
    updates: int  # always infotheory's


_GAMES = {
    "cheese-maze": _Setup(96, 8, 1620, "Veness's C++", 83_000),
    "tiger": _Setup(96, 5, 2520, "Veness's C++", 68_000),
    "grid-4x4": _Setup(96, 12, 9110, "infotheory", 408_000),
    "tictactoe": _Setup(64, 9, 940, "Veness's C++", 38_000),
    "biased-rps": _Setup(32, 4, 17_800, "Veness's C++", 233_000),
    "kuhn-poker": _Setup(42, 2, 17_500, "infotheory", 130_000),
    "pacman": _Setup(96, 4, 1230, "Veness's C++", 25_000),
}
_SLIDES = {  # cycles of experience, and simulations
    "cheese-maze": (50_000, 500),
    "tiger": (50_000, 10_000),
    "grid-4x4": (25_000, 1000),
    "tictactoe": (500_000, 5000),
    "biased-rps": (1_000_000, 10_000),
    "kuhn-poker": (5_000_000, 3000),
}


def _agent(env: Env, game: str, cycles: int = _CYCLES, **changes: Any) -> Aixi:
    """It acts at random, and has room for the benchmark's cycles."""
    bits = sum(percepts.observation_widths(env)) + percepts.reward_bits(env, 1)
    room = (cycles + _DECISIONS) * bits + 2 * bits
    changes = {"depth": _GAMES[game].depth, "horizon": _GAMES[game].horizon} | changes
    changes = {"simulations": _SIMULATIONS, "capacity": room} | changes
    return Aixi(steps=cycles, epsilon_decay=1.0, **changes).completed(env)


def _recording(env: Env, width: int, cycles: int, key: Array) -> tuple[Array, Array]:
    """The percepts and actions of random play, as bits."""

    def cycle(state: Any, key: Array) -> tuple[Any, tuple[Array, Array]]:
        action_key, step_key = jax.random.split(key)
        action = random_action(env, action_key)
        state, step = env.step(state, action, step_key)
        percept = percepts.encode(env, step.observation, step.reward - env.reward_range[0], width)
        return state, (percept[0], percepts.to_bits(action[None], [percepts.action_bits(env)]))

    reset_key, play_key = jax.random.split(key)
    bits = lax.scan(cycle, env.reset(reset_key)[0], jax.random.split(play_key, cycles))[1]
    return jax.tree.map(jnp.uint8, bits)


class _Case:
    """An agent on a game, and the peers to hold it against."""

    def __init__(self, game: str, **changes: Any) -> None:
        self.env, self.recorded = make(game), _GAMES[game]
        self.agent, self.is_recorded = _agent(self.env, game, **changes), not changes
        self.width = self.agent.state_shapes(self.env).model.percept_bits
        self.record = functools.partial(_recording, self.env, self.width, self.agent.steps)
        # A bit passes about log2(cycles) branchings.
        self.cycle_bytes = (
            self.width * min(math.log2(self.agent.steps), self.agent.depth) * 4 * WIDTH
        )

    def _fastest(
        self, recorded: Baseline, measure: Callable[[peers.Infotheory], Baseline]
    ) -> Baseline:
        if not peers.loads("infotheory_rs"):
            return recorded._replace(
                name=recorded.name + ", at the usual size" * (not self.is_recorded)
            )
        recording = self.record(jax.random.key(0))
        timed_here = measure(peers.Infotheory(self.agent, self.env.num_actions, *recording))
        return max(recorded, timed_here) if self.is_recorded else timed_here

    def planning(self, name: str, agents: int | None, decisions: int) -> Result:
        env, agent = self.env, self.agent
        searching = agent.replace(steps=decisions, epsilon=0.0)

        def after_random_cycles(key: Array) -> tuple[AixiState, Array]:
            keys = jax.random.split(key, 3)
            return agent.iterate(env, agent.init(env, keys[0]), keys[1])[0], keys[2]

        def decide(start: tuple[AixiState, Array]) -> tuple[Array, Any]:
            metrics = searching.iterate(env, *start)[1]
            return metrics["searches"] * agent.simulations, metrics["reward"]

        over_agents: Any = jax.vmap if agents else lambda function: function
        start, shape = jax.jit(over_agents(after_random_cycles)), agents or ()
        costs = timed(
            over_agents(decide), lambda run: start(jax.random.split(jax.random.key(run), shape))
        )
        recorded = Baseline(self.recorded.simulations, self.recorded.fastest_search)
        peer = self._fastest(recorded, peers.Infotheory.simulations)
        limit = floor(agent.horizon * self.cycle_bytes)
        return rate_of(name, costs, peer, "simulations", floor=limit)

    def updating(self, name: str, models: int) -> Result:
        def replay(recording: tuple[Array, Array]) -> tuple[Array, Any]:
            tree = ContextTree.empty(self.agent.depth, self.width, capacity=self.agent.capacity)
            return jnp.int32(self.agent.steps), tree.update(*recording)[1]

        record = jax.jit(jax.vmap(self.record))
        costs = timed(
            jax.vmap(replay), lambda run: record(jax.random.split(jax.random.key(run), models))
        )
        peer = self._fastest(
            Baseline(self.recorded.updates, "infotheory"), peers.Infotheory.updates
        )
        return rate_of(name, costs, peer, "cycles", floor=floor(2 * self.cycle_bytes))


def search() -> Iterator[Result]:
    for game in _GAMES:
        yield _Case(game).planning(f"aixi-search-{game}", None, _DECISIONS)


def agents() -> Iterator[Result]:
    for game in _GAMES:
        yield _Case(game).planning(f"aixi-agents-{game}", 16 if devices.on_cpu() else 1024, 8)


def search_large_batch() -> Iterator[Result]:
    result = _Case("cheese-maze").planning("aixi-gpu", 16_384, 4)
    yield dataclasses.replace(result, baseline=100e6, baseline_is="the target on an H100")


def update() -> Iterator[Result]:
    for game in _GAMES:
        yield _Case(game).updating(f"aixi-update-{game}", 16 if devices.on_cpu() else 4096)


def sizes() -> Iterator[Result]:
    """Cheese Maze with shallow and deep trees, and with nearly empty and large ones."""
    models = [("depth", 4), ("depth", 512), ("cycles", 100), ("cycles", 100_000)]
    for key, value in models:
        yield _Case("cheese-maze", **{key: value}).updating(f"aixi-update/{key}-{value}", 1)
    searches = [("horizon", 1), ("horizon", 64), ("simulations", 16), ("simulations", 50_000)]
    for key, value in models + searches:
        case = _Case("cheese-maze", **{key: value})
        decisions = max(1, min(_DECISIONS, 20_000 // (case.agent.simulations or 1)))
        yield case.planning(f"aixi-search/{key}-{value}", None, decisions)


def _peak_of_run(game: str) -> float:
    configure()
    (cycles, simulations), (depth, horizon) = _SLIDES[game], _GAMES[game][:2]
    agent = {"name": "aixi", "depth": depth, "horizon": horizon, "simulations": simulations}
    agent |= {"steps": _CYCLES, "epsilon_decay": 1.0, "evaluation_steps": 32}
    config = {"env": {"name": game}, "agent": agent, "run": {"iterations": cycles // _CYCLES}}
    with tempfile.TemporaryDirectory() as folder:
        training.train(config, {"run.device": devices.get_platform()}, out=folder)
    return peak_gigabytes()


def memory() -> Iterator[Result]:
    for game, (cycles, _) in _SLIDES.items():
        peak, unit = in_new_process(_peak_of_run, game), f"GB for {cycles:,} cycles"
        yield at_most(f"aixi-memory-{game}", peak, unit, 2, peak_gigabytes=peak)
