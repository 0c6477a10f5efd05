"""Every built-in learner, with settings that solve `tasks.Detour`. A new one needs a row here."""

import functools
from typing import Any, NamedTuple

import jax

from jaxagents.agents.network_agent import NetworkAgent
from jaxagents.core import evaluation, step_checks
from jaxagents.core.settings import build_part
from jaxagents.kernels import devices
from tests.conformance.tasks import Detour, MaskedNetwork


class Learner(NamedTuple):
    settings: dict[str, Any]
    iterations: int
    bootstraps: bool  # from the last observation of a truncated episode
    accepts_floats: bool


_NETWORK = {"network": MaskedNetwork()}
_ADAM = {"optimizer": {"name": "adam", "learning_rate": 0.02}}
_TABLE = {"lanes": 8, "steps": 32, "epsilon": 0.3, "evaluation_epsilon": 0, "trace_decay": 0}
LEARNERS = {
    "aixi": Learner(
        {"depth": 10, "horizon": 2, "simulations": 64, "steps": 500, "epsilon_decay": 1}
        | {"capacity": 2**16, "evaluation_steps": 10},
        iterations=6,
        bootstraps=False,
        accepts_floats=False,
    ),
    "evolution": Learner(
        {"population": 32, "levels": 16, "epsilon": 0.02} | _NETWORK,
        iterations=60,
        bootstraps=False,
        accepts_floats=True,
    ),
    "ppo": Learner(
        {"lanes": 32, "steps": 8, "minibatches": 1, "gamma": 0.9, "entropy_weight": 0.1}
        | _NETWORK
        | _ADAM,
        iterations=60,
        bootstraps=True,
        accepts_floats=True,
    ),
    "q-lambda": Learner(
        {"capacity": 1000} | _TABLE, iterations=10, bootstraps=True, accepts_floats=False
    ),
    "qnet": Learner(
        {"value_scale": 1, "epochs": 200, "batch_size": 16, "score_games": 2}
        | _TABLE
        | _NETWORK
        | _ADAM,
        iterations=10,
        bootstraps=True,
        accepts_floats=False,
    ),
}


def get_agent_table(name):
    return {"name": name, **LEARNERS[name].settings}


@functools.cache
def build_agent(name):
    return build_part("agent", get_agent_table(name), "agent").completed(Detour())


NETWORK_LEARNERS = [name for name in LEARNERS if isinstance(build_agent(name), NetworkAgent)]


@jax.jit
def init_state(agent, env, key):
    return agent.init(env, key)


@jax.jit
def _iterate(agent, env, state, key):
    return agent.iterate(env, state, key)


def run_iterations(agent, env, state, numbers, make_key=jax.random.key):
    """Like `train`, it raises `InputError` at a fault."""
    for number in numbers:
        state = jax.device_put(state, devices.replicated() if agent.spreads else devices.first())
        state, metrics = _iterate(agent, env, state, make_key(number))
        step_checks.raise_first_fault(metrics["faults"], f"in iteration {number + 1}")
    return state, metrics


def train_learner(name, env, make_key=jax.random.key):
    """The final state and the last metrics."""
    agent = build_agent(name)
    state = init_state(agent, env, make_key(1000))
    return run_iterations(agent, env, state, range(LEARNERS[name].iterations), make_key)


def compute_mean_return(name, env, state):
    agent = build_agent(name)
    player = evaluation.Player(env, agent, agent.learnt(state))
    return evaluation.evaluate(player, range(8)).mean_return
