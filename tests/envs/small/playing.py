"""Ways to play the small games in bulk."""

import functools

import jax
import numpy as np

import jaxagents
from jaxagents.core import registry
from jaxagents.envs.small import SmallGame

NAMES = [name for name, cls in registry.registered("env").items() if issubclass(cls, SmallGame)]
LANES, CYCLES = 32, 8000


@functools.partial(jax.jit, static_argnames="policy")
def _play(env, policy):
    def game(key):
        def advance(carry, inputs):
            (state, memory), (action, key) = carry, inputs
            if policy:
                action, memory = policy(memory, state.last)
            return (env.step(state, action, key)[0], memory), state

        reset_key, action_key, step_key = jax.random.split(key, 3)
        actions = jax.random.randint(action_key, (CYCLES,), 0, env.num_actions)
        first = env.reset(reset_key)[0], np.int32(0)
        return jax.lax.scan(advance, first, (actions, jax.random.split(step_key, CYCLES)))[1]

    return jax.vmap(game)(jax.random.split(jax.random.key(0), LANES))


def play(env, policy=None):
    """States [LANES, CYCLES], from the reset on.

    `policy(memory, last cycle) -> action, memory` starts with memory 0. None plays at random.
    """
    return jax.device_get(_play(env, policy))


@functools.cache
def random_play(name):
    return play(jaxagents.make(name))


def transitions(states):
    """The states before and after each step, along one axis."""
    return (
        jax.tree.map(lambda leaf: leaf[:, :-1].reshape(-1, *leaf.shape[2:]), states),
        jax.tree.map(lambda leaf: leaf[:, 1:].reshape(-1, *leaf.shape[2:]), states),
    )


def pick(tree, index):
    return jax.tree.map(lambda leaf: leaf[index], tree)


def distinct(*columns):
    """The rows that occur, as a set of tuples."""
    return set(zip(*(np.asarray(column).ravel().tolist() for column in columns), strict=True))


def assert_share(events, probability):
    error = np.sqrt(probability * (1 - probability) / events.size)
    assert abs(events.mean() - probability) <= 4 * error


def assert_uniform(values, options):
    assert set(np.unique(values)) == set(options)
    for option in options:
        assert_share(values == option, 1 / len(options))
