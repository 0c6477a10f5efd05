"""Discrete observations as table keys and as one-hot vectors.

F is the number of features: all elements of all arrays of an observation, in pytree order.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxagents.core.checks import InputError
from jaxagents.core.env import Env, Spec
from jaxagents.kernels.tracing import lanewise

_MOST_VALUES = 2**16  # of one feature; a wider number becomes a feature for each four bits
_MOST_WORDS = 64


def _digits(spec: Spec) -> int:
    span = int(spec.high - spec.low)
    return -(-span.bit_length() // 4) if span >= _MOST_VALUES else 0


def validate_features(env: Env) -> None:
    """Raise `InputError`, with the env's advice, if its observations cannot be table keys."""
    try:
        Features(env.observation_spec)
    except InputError as error:
        raise InputError("; ".join(filter(None, [str(error), env.observation_advice]))) from None


class Features:
    """The layout of an `observation_spec` whose arrays all hold whole numbers in a known range."""

    def __init__(self, spec: Any) -> None:
        self._given, self.structure = jax.tree.flatten(spec, lambda node: isinstance(node, Spec))
        for leaf in self._given:
            if jnp.issubdtype(leaf.dtype, jnp.floating) or leaf.high - leaf.low >= 2**31:
                raise InputError(
                    "a table needs whole-number observations in a known range, "
                    f"not {np.dtype(leaf.dtype)} from {leaf.low} to {leaf.high}"
                )
        self.specs = [
            Spec((*leaf.shape, digits), jnp.uint8, 0, 15) if (digits := _digits(leaf)) else leaf
            for leaf in self._given
        ]
        self.sizes = [math.prod(leaf.shape) for leaf in self.specs]
        self.leaf_values = [int(leaf.high - leaf.low) + 1 for leaf in self.specs]
        self.values = np.repeat(self.leaf_values, self.sizes)  # [F]: how many each feature has
        self.offsets = (np.cumsum(self.values) - self.values).astype(np.int32)

        places, word, used = [], 0, 0
        for count in self.values.tolist():
            bits = (count - 1).bit_length()
            if used + bits > 32:
                word, used = word + 1, 0
            places.append((word, used, (1 << bits) - 1))
            used += bits
        self._word, self._shift, self._mask = np.array(places, np.uint32).T
        self.words = word + 1
        if self.words > _MOST_WORDS:
            raise InputError(f"a table's observations must fit in {32 * _MOST_WORDS} bits")

    def _counted(self, observation: Any) -> Iterator[tuple[Array, Spec]]:
        for values, spec in zip(jax.tree.leaves(observation), self._given, strict=True):
            yield (jnp.ravel(values).astype(jnp.int32) - int(spec.low)).astype(jnp.uint32), spec

    def _flat(self, observation: Any) -> Array:
        def split(values: Array, digits: int) -> Array:
            return (values[:, None] >> 4 * np.arange(digits, dtype=np.uint32)[None] & 15).ravel()

        counted = self._counted(observation)
        return jnp.concatenate([split(v, _digits(s)) if _digits(s) else v for v, s in counted])

    def key(self, observation: Any) -> Array:
        """uint32[words]. Outside its spec, an observation could get another's key."""

        def pack_features(observation: Any) -> Array:
            shifted = self._flat(observation) << self._shift
            ends = np.searchsorted(self._word, np.arange(self.words + 1))
            return jnp.stack(
                [shifted[i:j].sum(dtype=jnp.uint32) for i, j in itertools.pairwise(ends)]
            )

        return lanewise(pack_features)(observation)

    def of_key(self, keys: Array) -> Array:
        """int32[..., F], each counted from its lowest value."""
        shift, mask = (x.reshape(*[1] * (keys.ndim - 1), -1) for x in (self._shift, self._mask))
        return (keys[..., self._word] >> shift & mask).astype(jnp.int32)

    def _split(self, features: Array) -> list[Array]:
        """[F] as one array for each of `specs`."""
        parts = jnp.split(features, np.cumsum(self.sizes)[:-1])
        return [part.reshape(leaf.shape) for part, leaf in zip(parts, self.specs, strict=True)]

    def decode_key(self, key: Array) -> Any:
        """The observation that has this key."""

        def decode(values: Array, spec: Spec) -> Array:
            if digits := _digits(spec):
                shifts = np.broadcast_to(4 * np.arange(digits, dtype=np.int32), values.shape)
                values = (values << shifts).sum(axis=-1, dtype=jnp.int32)
            return (values + int(spec.low)).astype(spec.dtype)

        return jax.tree.unflatten(
            self.structure, map(decode, self._split(self.of_key(key)), self._given)
        )

    def one_hot(self, key: Array) -> Any:
        """The observation's pytree, each array as float32[*shape, values]."""
        return self._expand(self.of_key(key))

    def encode_one_hot(self, observation: Any) -> Any:
        """`one_hot(key(observation))`, without the key."""
        return self._expand(self._flat(observation).astype(jnp.int32))

    def _expand(self, features: Array) -> Any:
        pairs = zip(self._split(features), self.leaf_values, strict=True)
        arrays = [jax.nn.one_hot(part, count, dtype=jnp.float32) for part, count in pairs]
        return jax.tree.unflatten(self.structure, arrays)
