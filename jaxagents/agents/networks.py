"""Flax networks. Each maps one observation to one score per action."""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxagents.agents.inputs import is_image
from jaxagents.core.checks import InputError
from jaxagents.core.registry import register
from jaxagents.core.settings import setting

MatmulPrecision = Literal["default", "high", "highest"]


def use_matmul_precision(precision: str | None) -> contextlib.AbstractContextManager[Any]:
    """Applies to the products that are traced in the context. None leaves JAX's setting."""
    return jax.default_matmul_precision(precision) if precision else contextlib.nullcontext()


def can_mask_actions(network: nn.Module) -> bool:
    """Whether it may score an action as -inf, which forbids that action. No built-in does."""
    return type(network).__module__ != __name__


def for_actions(network: nn.Module, num_actions: int) -> nn.Module:
    """The network with its `num_actions` field, if it has one, set for the environment."""
    return network.clone(num_actions=num_actions) if hasattr(network, "num_actions") else network


def shapes(network: nn.Module, num_actions: int, make_input: Callable[[], Any]) -> Any:
    """The shapes of the network's variables. Refuses a network that cannot score the actions."""
    network = for_actions(network, num_actions)
    try:
        scores, variables = jax.eval_shape(
            lambda: network.init_with_output(jax.random.key(0), make_input())
        )
    except (TypeError, ValueError, AttributeError) as error:
        given = jax.tree.map(lambda leaf: list(leaf.shape), jax.eval_shape(make_input))
        cause = str(error).partition("\n")[0]
        raise InputError(f"agent.network cannot read an input of shape {given}: {cause}") from error
    if getattr(scores, "shape", None) != (num_actions,):
        raise InputError(f"agent.network must give {num_actions} scores, not {scores}")
    if set(variables) != {"params"}:
        raise InputError(f"agent.network must have params only, not {', '.join(variables)}")
    return variables


def check_fit(stacked: Any, variables: Any) -> None:
    """Refuse saved networks, stacked along a first axis, whose shapes differ from `variables`."""
    given = jax.tree.map(lambda leaf: leaf.shape[1:], stacked)
    needed = jax.tree.map(lambda leaf: leaf.shape, variables)
    if given != needed:
        raise InputError(f"the saved policy has the weights {given}, but this run needs {needed}")


def _list_arrays(observation: Any, rank: int, description: str) -> list[Array]:
    """The observation's arrays, of which at least one has `rank` axes.

    If none has, further axes, such as that of a one-hot encoding, are merged into the last.
    """
    arrays = jax.tree.leaves(observation)
    if all(x.ndim < rank for x in arrays):
        raise InputError(f"it has no {description}")
    if any(x.ndim == rank for x in arrays):
        return arrays
    return [x.reshape(*x.shape[: rank - 1], -1) if x.ndim > rank else x for x in arrays]


@register("network", "mlp")
class MLP(nn.Module):
    """Fully connected, with linear outputs. It reads all arrays of an observation as one vector."""

    hidden: int = setting(10, low=1, high=65_536)
    layers: int = setting(2, low=0, high=64)
    activation: Literal["tanh", "sigmoid", "relu"] = "tanh"
    num_actions: int | None = None

    @nn.compact
    def __call__(self, observation: Any) -> Array:
        assert self.num_actions is not None, "agents set num_actions from the environment"
        values = jnp.concatenate(
            [jnp.ravel(x).astype(jnp.float32) for x in jax.tree.leaves(observation)]
        )
        for _ in range(self.layers):
            values = getattr(nn, self.activation)(nn.Dense(self.hidden)(values))
        return nn.Dense(self.num_actions)(values)


@register("network", "per-action")
class PerAction(MLP):
    """A separate MLP for each action, as in the paper's QNet(λ)."""

    @nn.compact
    def __call__(self, observation: Any) -> Array:
        separate = nn.vmap(
            MLP,
            variable_axes={"params": 0},
            split_rngs={"params": True},
            in_axes=None,
            axis_size=self.num_actions,
        )
        return separate(self.hidden, self.layers, self.activation, num_actions=1)(observation)[:, 0]


@register("network", "convolution")
class Convolution(MLP):
    """A 3 x 3 convolution of each [rows, columns, channels] array, then an MLP of everything."""

    channels: int = setting(16, low=1, high=4096)

    @nn.compact
    def __call__(self, observation: Any) -> Array:
        arrays = _list_arrays(observation, 3, "[rows, columns, channels] array to convolve")
        parts = [nn.relu(nn.Conv(self.channels, (3, 3))(x)) if x.ndim == 3 else x for x in arrays]
        return MLP(self.hidden, self.layers, self.activation, self.num_actions)(parts)


@register("network", "pooling")
class Pooling(MLP):
    """Reads each [items, features] array as a set, then everything with an MLP.

    The items pass through two shared layers and are summed. An item of all zeros is absent.
    """

    channels: int = setting(64, low=2, high=4096)

    @nn.compact
    def __call__(self, observation: Any) -> Array:
        def pooled(number: int, items: Array) -> Array:
            sizes = (items.shape[1], self.channels // 2, self.channels)
            initializer = nn.initializers.lecun_normal()
            first, second = (  # no bias, so that an absent item stays zero
                self.param(f"set_{number}_{layer}", initializer, shape, jnp.float32)
                for layer, shape in enumerate(itertools.pairwise(sizes))
            )

            # Item by item: under `vmap` these are plain matrix products, twice as fast on a CPU.
            def add(total: Array, item: Array) -> tuple[Array, None]:
                return total + nn.relu(nn.relu(item @ first) @ second), None

            items = items.astype(jnp.float32)
            return lax.scan(add, jnp.zeros(self.channels, jnp.float32), items, unroll=16)[0]

        arrays = _list_arrays(observation, 2, "[items, features] array to pool")
        parts = [pooled(i, x) if x.ndim == 2 else x for i, x in enumerate(arrays)]
        return MLP(self.hidden, self.layers, self.activation, self.num_actions)(parts)


@register("network", "vision")
class Vision(MLP):
    """Two strided convolutions of each [rows, columns, channels] picture, then an MLP of all."""

    channels: int = setting(16, low=1, high=4096)

    @nn.compact
    def __call__(self, observation: Any) -> Array:
        def seen(picture: Array) -> Array:
            values = picture / 127.5 - 1 if is_image(picture) else picture
            values = nn.relu(nn.Conv(self.channels, (8, 8), strides=4)(values))
            return nn.relu(nn.Conv(2 * self.channels, (4, 4), strides=2)(values))

        arrays = _list_arrays(observation, 3, "[rows, columns, channels] picture to look at")
        parts = [seen(x) if x.ndim == 3 else x for x in arrays]
        return MLP(self.hidden, self.layers, self.activation, self.num_actions)(parts)
