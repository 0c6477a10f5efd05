"""The ask/tell seam between evolution and its optimiser, and the paper's optimiser.

A genome is a flat vector. P is the population's size and G the number of genes.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxagents.core.registry import register
from jaxagents.core.settings import Settings, setting


class Strategy(Settings):
    """Proposes genomes and learns from their fitness, which it maximises. It never sees a game."""

    def check(self, population: int, genes: int) -> None:
        """Raise `InputError` if it cannot work at this size."""

    def init(self, genomes: Array, population: int, key: Array) -> Any:
        """A state from float32[K, G] starting points, the best first. K is at most P."""
        raise NotImplementedError

    def ask(self, state: Any, population: int, key: Array) -> tuple[Array, Any]:
        """float32[P, G] to try, and the next state."""
        raise NotImplementedError

    def tell(self, state: Any, genomes: Array, fitness: Array, key: Array) -> Any:
        raise NotImplementedError

    def survivors(self, state: Any) -> Array:
        """float32[K, G] from which a later run can go on, the best first."""
        raise NotImplementedError


@register("strategy", "genetic")
class Genetic(Strategy):
    """Mullen and Southerland's Algorithm 3: the better half stays, with a mutated copy of each.

    Its state is the population. The pseudocode mutates members P/2 down to 1, which skips the best
    and takes in a discarded one; this follows the prose.
    """

    sigma: float = setting(0.1, low=0)  # of the noise added to every gene

    def init(self, genomes: Array, population: int, key: Array) -> Array:
        copies = genomes[jnp.arange(population - len(genomes)) % len(genomes)]
        noise = jnp.float32(self.sigma) * jax.random.normal(key, copies.shape, jnp.float32)
        return jnp.concatenate([genomes, copies + noise])

    def ask(self, state: Array, population: int, key: Array) -> tuple[Array, Array]:
        return state, state

    def tell(self, state: Array, genomes: Array, fitness: Array, key: Array) -> Array:
        elite = genomes[jnp.argsort(-fitness)[: len(genomes) // 2]]
        return self.init(elite, len(genomes), key)

    def survivors(self, state: Array) -> Array:
        return state
