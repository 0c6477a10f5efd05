"""evosax's optimisers behind the ask/tell seam. They need the `evosax` extra."""

from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxagents.agents.evolution.strategy import Strategy
from jaxagents.core.checks import InputError, optional_module
from jaxagents.core.registry import register
from jaxagents.core.settings import setting

_MOST_CMA_GENES = 8192
_MIN_SIGMA = 1e-8


def _algorithms() -> ModuleType:
    return optional_module("evosax.algorithms", "evosax")


class Evosax(Strategy):
    """Any of evosax's distribution-based algorithms. A subclass provides `algorithm`."""

    sigma: float = setting(0.1, low=_MIN_SIGMA)

    def algorithm(self, population: int, solution: Array) -> tuple[Any, Any]:
        """The evosax object and its parameters."""
        raise NotImplementedError

    def check(self, population: int, genes: int) -> None:
        _algorithms()

    def init(self, genomes: Array, population: int, key: Array) -> Any:
        algorithm, parameters = self.algorithm(population, genomes[0])
        return _convert_to_32_bits(algorithm.init(key, genomes[0], parameters))

    def ask(self, state: Any, population: int, key: Array) -> tuple[Array, Any]:
        algorithm, parameters = self.algorithm(population, state.mean)
        with jax.default_matmul_precision("highest"):  # TF32 is too coarse for a covariance
            return _convert_to_32_bits(algorithm.ask(key, state, parameters))

    def tell(self, state: Any, genomes: Array, fitness: Array, key: Array) -> Any:
        algorithm, parameters = self.algorithm(len(genomes), state.mean)
        with jax.default_matmul_precision("highest"):
            return _convert_to_32_bits(algorithm.tell(key, genomes, -fitness, state, parameters)[0])

    def survivors(self, state: Any) -> Array:
        return state.mean[None]


def _convert_to_32_bits(tree: Any) -> Any:
    """Strongly typed, and the same in 64-bit mode, so that a checkpoint opens in either."""

    def convert(leaf: Any) -> Array:
        dtype = jnp.result_type(leaf)
        return jnp.asarray(leaf, {"float64": "float32", "int64": "int32"}.get(dtype.name, dtype))

    return jax.tree.map(convert, tree)


def _weight_by_distinct_rank(genomes: Array, cost: Array, state: Any, parameters: Any) -> Array:
    """evosax gives tied genomes their mean rank, whose weight is about 0, so σ would collapse.

    The genomes are independent samples, so breaking ties by index breaks them at random.
    """
    return parameters.weights[jnp.argsort(jnp.argsort(cost))]


@register("strategy", "cma-es")
class CmaEs(Evosax):
    """Each generation decomposes a G x G matrix, so it suits small networks."""

    def check(self, population: int, genes: int) -> None:
        super().check(population, genes)
        if population < 4 or genes > _MOST_CMA_GENES:
            raise InputError(
                f"cma-es needs a population of 4 or more and at most {_MOST_CMA_GENES} genes, "
                f"not {population} and {genes}"
            )

    def algorithm(self, population: int, solution: Array) -> tuple[Any, Any]:
        algorithm = _algorithms().CMA_ES(population, solution, _weight_by_distinct_rank)
        # A converged run divides by σ, which must not reach 0.
        return algorithm, algorithm.default_params.replace(std_init=self.sigma, std_min=_MIN_SIGMA)


@register("strategy", "open-es")
class OpenEs(Evosax):
    """Mirrored samples, ranked fitness and Adam."""

    learning_rate: float = setting(0.03, low=0)

    def algorithm(self, population: int, solution: Array) -> tuple[Any, Any]:
        algorithm = _algorithms().Open_ES(
            population,
            solution,
            optimizer=optax.adam(self.learning_rate),
            std_schedule=lambda _: self.sigma,
        )
        return algorithm, algorithm.default_params
