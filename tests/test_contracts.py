"""What every registered environment and agent must do."""

import importlib.util
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxagents
from jaxagents import AutoReset, Spec, TimeStep
from jaxagents.core import registry
from jaxagents.core.env import blank_observation
from jaxagents.core.settings import build_part, to_table
from jaxagents.core.wrappers import StepLimit
from jaxagents.runs.config import load_config
from tests import toys

SHORT_GAMES = {
    "mario": {"time_limit": 2},
    "corridor": {"max_steps": 20},
}  # so that episodes end within the test's steps
ENVS = {
    name: jaxagents.make(name, **SHORT_GAMES.get(name, {}))
    for name in registry.registered("env")
    if name != "gymnax" or importlib.util.find_spec("gymnax")
}
VARIANTS = {
    "mario-window": jaxagents.make(
        "mario", observation="window", actions="all", action_repeat=2, max_steps=9
    ),
    "mario-discrete": jaxagents.make("mario", observation="discrete", time_limit=2),
    "mario-sensors": jaxagents.make(
        "mario", observation="sensors", reward="progress", time_limit=2
    ),
    "mario-tracks": jaxagents.make(
        "mario", observation="tracks", time_limit=2, training_difficulties=[0, 30]
    ),
    "step-limit": StepLimit(env=jaxagents.make("tiger"), steps=7),
    "auto-reset": AutoReset(env=toys.Cue()),
}
SMALL_AGENTS = {
    "aixi": {"depth": 4, "simulations": 20, "reward_step": 0.1, "epsilon": 0.5, "capacity": 2000},
    "ppo": {"lanes": 3, "steps": 8, "minibatches": 2},
    "q-lambda": {"lanes": 4, "steps": 30, "capacity": 200},
    "qnet": {"lanes": 4, "steps": 30, "score_games": 2},
}
SLOW = ("mario-discrete", "mario-sensors")  # each compiles the game again
LANES, STEPS = 6, 40


def types(tree):
    return jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype, jax.typeof(leaf).weak_type), tree)


def plain(tree):
    def as_numpy(leaf):
        is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return np.asarray(jax.random.key_data(leaf) if is_key else leaf)

    return [as_numpy(leaf) for leaf in jax.tree.leaves(tree)]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n in SLOW)) for n in (*ENVS, *VARIANTS)]
)
def test_environment(name):
    env = (ENVS | VARIANTS)[name]

    @jax.jit
    @jax.vmap
    def play(key):
        reset_key, *keys = jax.random.split(key, 3)
        actions = jax.random.randint(keys[0], (STEPS,), 0, env.num_actions)

        def step(carry, inputs):
            result = env.step(carry[0], *inputs)
            assert types(result) == types(carry)
            return result, result

        return jax.lax.scan(
            step, env.reset(reset_key), (actions, jax.random.split(keys[1], STEPS))
        )[1]

    keys = jax.random.split(jax.random.key(0), LANES)
    states, steps = play(keys)

    specs = jax.tree.leaves(env.observation_spec, is_leaf=lambda node: isinstance(node, Spec))
    for spec, values in zip(specs, plain(steps.observation), strict=True):
        assert (values.shape[2:], values.dtype) == (spec.shape, spec.dtype)
        assert spec.low <= values.min() <= values.max() <= spec.high
    assert [x.dtype for x in steps[1:4]] == [jnp.float32, jnp.bool_, jnp.bool_]
    assert env.reward_range[0] <= steps.reward.min() <= steps.reward.max() <= env.reward_range[1]
    assert not (steps.terminated & steps.truncated).any()

    for ours, reversed_ in zip(plain((states, steps)), plain(play(keys[::-1])), strict=True):
        np.testing.assert_array_equal(ours, reversed_[::-1], "a lane depends on its position")

    over = np.asarray(steps.done)[:, :-1]
    assert over.any() == (env.episode_steps is None or env.episode_steps < STEPS)
    if not isinstance(env, AutoReset):
        assert not np.asarray(steps.reward)[:, 1:][over].any()
        for values in plain((states, steps.observation, steps.terminated, steps.truncated)):
            np.testing.assert_array_equal(values[:, 1:][over], values[:, :-1][over])


@pytest.mark.parametrize("name", ENVS)
def test_environment_is_a_pytree_of_settings(name):
    env = ENVS[name]
    assert build_part("env", to_table(env, "env"), "env") == env
    sweep = jax.tree.map(lambda leaf: jnp.stack([jnp.asarray(leaf)] * 2), env)
    _, step = jax.eval_shape(jax.vmap(lambda env: env.reset(jax.random.key(0)), axis_size=2), sweep)
    assert step.reward.shape == (2,)


@pytest.mark.parametrize("name", registry.registered("agent"))
def test_agent(name):
    cls = registry.lookup("agent", name)
    table = {"name": name, **SMALL_AGENTS.get(name, {})}
    config = load_config(
        {"agent": table, "env": {"name": "mario" if cls.env_settings else "corridor"}}
    )
    agent, env = config.agent, config.env
    assert build_part("agent", to_table(agent, "agent"), "agent") == agent
    state = jax.jit(lambda key: agent.init(env, key))(jax.random.key(0))

    if cls.learns():
        iterate = jax.jit(cls.iterate)
        after, metrics = iterate(agent, env, state, jax.random.key(1))
        assert types(after) == types(state)
        assert metrics["steps"].sum() > 0
        assert all(metrics[curve].shape == () for curve in agent.curves)
        again = iterate(agent, env, state, jax.random.key(1))[0]
        assert all(map(np.array_equal, plain(after), plain(again)))
        assert not all(map(np.array_equal, plain(after), plain(state)))
        sweep = jax.tree.map(lambda leaf: jnp.stack([jnp.asarray(leaf)] * 2), agent)
        swept = jax.vmap(lambda agent: agent.iterate(env, state, jax.random.key(1))[1])(sweep)
        assert swept["steps"].sum() == 2 * metrics["steps"].sum()

    if cls.sees_state:
        return  # it needs a real game: see tests/envs/mario/test_planner.py
    state = agent.learnt(state)
    memory, running = agent.memory(env, state), jnp.bool_(False)
    step = TimeStep(blank_observation(env.observation_spec), jnp.float32(0), running, running, {})
    act = jax.vmap(lambda key: agent.act(env, state, memory, step, key))
    actions, memories = jax.jit(act)(jax.random.split(jax.random.key(2), 200))
    assert actions.dtype == jnp.int32
    assert 0 <= actions.min() <= actions.max() < env.num_actions
    assert types(jax.tree.map(lambda leaf: leaf[0], memories)) == types(memory)


def test_importing_starts_no_backend_and_sets_no_flag():
    code = """
import os, sys
before = dict(os.environ)
import jaxagents
assert "jax" not in sys.modules
for name in jaxagents.__all__:
    getattr(jaxagents, name)
import jax
assert os.environ.get("XLA_FLAGS") == before.get("XLA_FLAGS")
jax.config.update("jax_num_cpu_devices", 3)  # fails once a backend has started
print(len(jax.devices("cpu")))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "3"
