"""The benchmarks of Mario's agents, each beside what its parts explain."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxagents.agents import QLambda, networks
from jaxagents.agents.tabular import naive_bayes, updates
from jaxagents.agents.tabular.features import Features
from jaxagents.core import hash_table
from jaxagents.core.costs import Costs
from jaxagents.core.env import blank_observation
from jaxagents.kernels import devices
from jaxagents.runs import champion
from jaxagents.runs.batch import first_checkpoint
from jaxagents.runs.benchmarks import parts
from jaxagents.runs.benchmarks.floors import floor
from jaxagents.runs.benchmarks.measuring import (
    Baseline,
    Result,
    rate,
    rate_of,
    rows_of,
    timed,
    trained,
)
from jaxagents.runs.benchmarks.parts import JAVA, JAVA_Q_LAMBDA, TICK_BYTES
from jaxagents.runs.config import Config, load_config

_NO_AGENT = JAVA._replace(name="Java engine, no agent")
_SAMPLES = 512  # in a batch that a network is timed on


def _copies(tree: Any, count: int = _SAMPLES) -> Any:
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (count, *leaf.shape)) + 0, tree)


class _Network:
    """What one costs for each input, alone."""

    def __init__(self, module: Any, outputs: int, blank: Any) -> None:
        self.module, self.inputs = networks.for_actions(module, outputs), _copies(blank)
        self.variables = self.module.init(jax.random.key(0), blank)
        self.weights = sum(leaf.size for leaf in jax.tree.leaves(self.variables))

    @classmethod
    def of(cls, config: Any) -> "_Network":
        env = config.env
        return cls(config.agent.network, env.num_actions, blank_observation(env.observation_spec))

    def _seconds(self, function: Callable[[Any, Any], Any]) -> float:
        arguments = (self.variables, self.inputs)
        return 1 / rate(timed(lambda a: (jnp.int32(_SAMPLES), function(*a)), lambda _: arguments))

    def _apply(self, variables: Any, inputs: Any) -> Any:
        return jax.vmap(functools.partial(self.module.apply, variables))(inputs)

    def forward(self) -> float:
        return self._seconds(self._apply)

    def gradient(self) -> float:
        return self._seconds(jax.grad(lambda *arguments: (self._apply(*arguments) ** 2).sum()))

    def update(self, optimizer: Any) -> float:
        """Of the weights, once."""

        def step(pair: tuple[Any, Any]) -> tuple[Array, Any]:
            return jnp.int32(1), optimizer.update(pair[0], pair[1], pair[0])

        return 1 / rate(timed(step, lambda _: (self.variables, optimizer.init(self.variables))))

    def with_own_weights(self) -> float:
        return 1 / rate(parts.for_each(self.module.apply, _copies(self.variables), self.inputs))


def _table_seconds(config: Any) -> float:
    """For a lane to find its state, choose, and update its trace. One state in eight is new."""
    agent, env, lanes, steps = config.agent, config.env, 256, 256
    words, capacity = Features(env.observation_spec).words, lanes * steps + 4096
    table = parts.filled_table(capacity, words, 4096)

    def step(number: Array, carry: Any) -> Any:
        table, values, trace = carry
        known = table.keys[jax.random.randint(jax.random.key(number), (lanes,), 0, table.used)]
        table, rows, _ = hash_table.insert(table, known.at[::8].add(jnp.uint32(number + 1)))
        keys = jax.random.split(jax.random.key(number), lanes)
        actions = jax.vmap(updates.choose, (0, None, 0))(values[rows], agent.epsilon, keys)
        moved = updates.Transition(rows, actions, jnp.ones(lanes), actions >= 0, actions < 0)
        return table, *updates.q_lambda(values, trace, moved, agent.rule, agent.alpha, 0.8)

    def play(start: Any) -> tuple[Array, Any]:
        return jnp.int32(lanes * steps), lax.fori_loop(0, steps, step, start)

    trace = jnp.full((lanes, agent.trace_size), updates.NO_ENTRY)
    return 1 / rate(timed(play, lambda _: (table, jnp.zeros((capacity, env.num_actions)), trace)))


def _evolution_parts(config: Config) -> dict[str, Any]:
    env: Any = config.env
    network = _Network.of(config)
    return {
        "parts": 1 / (parts.step_seconds(env) + network.with_own_weights()),
        "floor": floor(env.action_repeat * TICK_BYTES + 4 * network.weights, network.weights),
    }


def ga() -> Iterator[Result]:
    costs, solved = Costs(), 0
    for seed in range(5):
        config = load_config("mario-ga", {"seed": seed})
        solved += any(row["best_win_rate"] == 1 for row in rows_of(config, costs))
    yield Result("mario-ga-wins", solved, "of 5 seeds win level 456", 4, "the target")
    yield rate_of("mario-ga-speed", costs, _NO_AGENT, **_evolution_parts(config))


def evolution() -> Iterator[Result]:
    """The GA with few genomes and with many, then on the larger inputs of `mario-evolution`."""
    tracks = load_config("mario-ga", ["env.observation=tracks", "env.action_repeat=2"])
    pooling = {"name": "pooling", "channels": 8, "hidden": 16, "layers": 1}
    for label, source, changes, iterations in (
        ("population-10", "mario-ga", {"agent.population": 10}, 40),
        ("population-4096", "mario-ga", {"agent.population": 4096}, 1),
        ("tracks", tracks, {"agent.network": pooling, "agent.levels": 4}, 2),
    ):
        config = load_config(source, changes | {"run.iterations": iterations})
        name = f"mario-evolution/{label}"
        yield rate_of(name, trained(config), _NO_AGENT, **_evolution_parts(config))


def _q_lambda(name: str, changes: dict[str, Any], used: int = 0) -> Result:
    """On five million steps of the paper's agent, or for one lane on far fewer."""
    lanes = changes.get("agent.lanes", parts.usual_games() // 4)
    steps = min(1024, max(32, 2**18 // lanes))
    sizes = {"agent.lanes": lanes, "agent.steps": steps, "run.iterations": 20}
    config: Any = load_config("mario-qlambda-paper", changes | sizes)
    state = None
    if used:
        state = first_checkpoint(config).state
        state = state._replace(table=parts.filled_table(*state.table.keys.shape, used))
    costs = trained(config, state)
    explained = 1 / (parts.step_seconds(config.env) + _table_seconds(config))
    limit = floor(TICK_BYTES + 64 + 16 * config.agent.trace_size)  # a row, and the trace's values
    return rate_of(name, costs, JAVA_Q_LAMBDA, parts=explained, floor=limit)


def q_lambda() -> Iterator[Result]:
    yield _q_lambda("mario-qlambda", {})
    yield _q_lambda("mario-qlambda-large", {"agent.capacity": 8 * QLambda().capacity})


def q_lambda_large_batch() -> Iterator[Result]:
    config = load_config("mario-qlambda-gpu", {"run.iterations": 12})
    yield rate_of("mario-qlambda-gpu", trained(config), Baseline(60e6, "the target on an H100"))


def q_lambda_sizes() -> Iterator[Result]:
    yield _q_lambda("mario-qlambda/nearly-full", {}, used=QLambda().capacity * 3 // 4)
    for lanes in (1, 4096):
        yield _q_lambda(f"mario-qlambda/lanes-{lanes}", {"agent.lanes": lanes})
    config: Any = load_config("mario-qlambda", {"run.iterations": 10})
    features, costs = Features(config.env.observation_spec), trained(config)
    model = jnp.zeros((features.values.sum(), config.env.num_actions))
    guesses = parts.for_each(
        functools.partial(naive_bayes.scores, features, model),
        parts.random_keys(0, (_SAMPLES, features.words)) & 0x11111111,
    )
    seconds = parts.step_seconds(config.env) + _table_seconds(config) + 1 / rate(guesses)
    java = Baseline(JAVA_Q_LAMBDA.rate / 2, "a Java Q(λ), two ticks")
    yield rate_of("mario-qlambda/naive-bayes", costs, java, parts=1 / seconds)


def qnet() -> Iterator[Result]:
    config: Any = load_config("mario-qnet", {"run.iterations": 10, "agent.score_games": 0})
    env, costs, features = config.env, Costs(), Features(config.env.observation_spec)
    fitted = sum(int(row["states"]) for row in rows_of(config, costs)) / costs.steps
    blank = features.one_hot(jnp.zeros(features.words, jnp.uint32))
    network = _Network(config.agent.network, env.num_actions, blank)
    seconds = parts.step_seconds(env) + _table_seconds(config)
    seconds += network.forward() + fitted * network.gradient()
    limit = floor(2 * TICK_BYTES, network.weights * (1 + 2 * fitted))
    yield rate_of("mario-qnet", costs, _NO_AGENT, parts=1 / seconds, floor=limit)


def ppo() -> Iterator[Result]:
    for name, lanes in (
        ("mario-ppo", 512),
        ("mario-ppo/lanes-16", 16),
        ("mario-ppo/lanes-4096", 4096),
    ):
        iterations = max(2, min(100, 4096 // lanes))
        config: Any = load_config("mario-ppo", {"agent.lanes": lanes, "run.iterations": iterations})
        costs, network = trained(config), _Network.of(config)
        seconds = parts.step_seconds(config.env) + network.forward() + network.gradient()
        agent = config.agent
        seconds += network.update(agent.optimizer()) * agent.minibatches / (lanes * agent.steps)
        limit = floor(2 * TICK_BYTES, 4 * network.weights)
        yield rate_of(name, costs, _NO_AGENT, parts=1 / seconds, floor=limit)


def ppo_large_batch() -> Iterator[Result]:
    small = {
        "agent.network": {"name": "mlp", "hidden": 64, "activation": "relu"},
        "agent.lanes": 65_536,
    }
    for name, changes, target in (("mario-ppo-gpu", {}, 20e6), ("mario-ppo-gpu/mlp", small, 40e6)):
        config = load_config("mario-ppo-gpu", changes | {"run.iterations": 40})
        yield rate_of(name, trained(config), Baseline(target, "the target on an H100"))


def players() -> Iterator[Result]:
    env: Any = load_config({"agent": "champion"}).env
    network = _Network(champion.NETWORK, env.num_actions, blank_observation(env.observation_spec))
    costs, explained = (
        parts.evaluation("champion", parts.Size("", 2048)),
        parts.step_seconds(env) + network.forward(),
    )
    limit = floor(2 * TICK_BYTES, network.weights)
    yield rate_of("mario-champion", costs, _NO_AGENT, parts=1 / explained, floor=limit)
    planner: Any = load_config({"agent": "planner"}).agent
    searched = planner.width * planner.branching * planner.depth / planner.commit  # for each tick
    for difficulty in (0, 10, 30):
        yield rate_of(
            f"mario-planner/difficulty-{difficulty}",
            parts.evaluation(
                "planner", parts.Size("", 16 if devices.on_cpu() else 1024, difficulty)
            ),
            Baseline(24, "the 2009 winner"),
            parts=rate(parts.ticks()) / searched,
            floor=floor(searched * TICK_BYTES),
        )
