"""A naive Bayes classifier from a state's features to the table's greedy action.

V is the number of values of all features together, and A the number of actions.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxagents.agents.tabular.features import Features
from jaxagents.kernels import devices
from jaxagents.kernels.flow import put, take
from jaxagents.kernels.tracing import lanewise

_CHUNK_STATES, _CHUNK_COUNTS = 16, 2**24  # at least in a chunk; at most in all chunks


def count(features: Features, keys: Array, values: Array, weights: Array) -> Array:
    """float32[V, A]: how often each feature value goes with each greedy action.

    Actions that tie share their state's weight. A state whose values are all equal says nothing.
    """
    # Each chunk of states has its own counts, so the order of the additions is fixed.
    shape = (int(features.values.sum()), values.shape[1])
    chunk_count = (
        1
        if devices.on_cpu()
        else max(1, min(len(keys) // _CHUNK_STATES, _CHUNK_COUNTS // math.prod(shape)))
    )

    @lanewise
    def count_chunk(keys: Array, values: Array, weights: Array) -> Array:
        def add_state(counts: Array, state: tuple[Array, Array, Array]) -> tuple[Array, None]:
            key, values, weight = state
            greedy = values == values.max()
            shares = (greedy / greedy.sum() * (weight * ~greedy.all())).astype(jnp.float32)

            def add_feature(counts: Array, row: Array) -> tuple[Array, None]:
                return put(counts, row, take(counts, row) + shares), None

            return lax.scan(add_feature, counts, features.of_key(key) + features.offsets)[0], None

        return lax.scan(add_state, jnp.zeros(shape, jnp.float32), (keys, values, weights))[0]

    def split(rows: Array) -> Array:
        padded = jnp.pad(rows, [(0, -len(rows) % chunk_count)] + [(0, 0)] * (rows.ndim - 1))
        return padded.reshape(chunk_count, -1, *rows.shape[1:])

    return jax.vmap(count_chunk)(split(keys), split(values), split(weights)).sum(axis=0)


def fit(features: Features, counts: Array) -> Array:
    """float32[V, A] log-likelihoods, add-one smoothed, with the prior folded into feature 0."""
    totals = counts[: features.values[0]].sum(axis=0, keepdims=True)
    values = np.repeat(features.values, features.values).astype(np.float32)[:, None]
    first = np.arange(len(counts))[:, None] < features.values[0]
    return jnp.log((counts + 1) / (totals + values)) + first * jnp.log(totals + 1)


def scores(features: Features, model: Array, keys: Array) -> Array:
    """float32[..., A] log-probabilities, up to a constant per state."""

    @lanewise
    def score_state(model: Array, key: Array) -> Array:
        def add_feature(total: Array, row: Array) -> tuple[Array, None]:
            return total + take(model, row), None

        return lax.scan(
            add_feature, jnp.zeros_like(model[0]), features.of_key(key) + features.offsets
        )[0]

    return jnp.vectorize(lambda key: score_state(model, key), signature="(k)->(a)")(keys)
