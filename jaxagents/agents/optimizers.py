"""optax optimisers as config parts."""

import re
from typing import Any

import jax
import numpy as np
import optax

from jaxagents.core.registry import register
from jaxagents.core.settings import Settings, setting


class Optimizer(Settings):
    """Subclass it to use any other: its fields become config keys."""

    @classmethod
    def adopt(cls, value: Any) -> Any:
        is_optax = isinstance(value, optax.GradientTransformation)
        return Given(transformation=value) if is_optax else value

    def __call__(self) -> optax.GradientTransformation:
        raise NotImplementedError

    def upgrade_checkpoint(self, arrays: dict[str, Any]) -> dict[str, Any]:
        """As `Agent.upgrade_checkpoint`, for the optimiser's state."""
        return arrays


class Decaying(Optimizer):
    learning_rate: float = setting(1e-3, low=0)
    half_life: int | None = setting(None, low=1, high=2**31 - 1)  # of the rate, in gradient steps

    def schedule(self) -> optax.Schedule:
        if self.half_life is None:
            return lambda _: self.learning_rate
        return lambda step: self.learning_rate * 0.5 ** (step / self.half_life)


@register("optimizer", "adam")
class Adam(Decaying):
    def __call__(self) -> optax.GradientTransformation:
        return optax.adam(self.schedule())


@register("optimizer", "muon")
class Muon(Decaying):
    """Orthogonalised steps for kernels and Adam for the rest, scaled to suit Adam's rates."""

    weight_decay: float = setting(0.0, low=0)

    def __call__(self) -> optax.GradientTransformation:
        return optax.contrib.muon(
            self.schedule(),
            weight_decay=self.weight_decay,
            consistent_rms=0.2,
            muon_weight_dimension_numbers=lambda tree: jax.tree.map_with_path(_get_axes, tree),
        )

    def upgrade_checkpoint(self, arrays: dict[str, Any]) -> dict[str, Any]:
        """Earlier releases gave Muon exactly the 2-D arrays, so some moments change sides."""
        upgraded = dict(arrays)
        for name, momentum in arrays.items():
            if match := re.fullmatch(
                r"(.*inner_states/)(?:adam|muon)(/inner_state/0/)mu(/.*)", name
            ):
                prefix, infix, path = match.groups()
                upgraded.setdefault(f"{prefix}muon{infix}mu{path}", momentum)
                upgraded.setdefault(f"{prefix}adam{infix}mu{path}", momentum)
                # A second moment of zero would make Adam's next step unbounded.
                upgraded.setdefault(f"{prefix}adam{infix}nu{path}", np.square(momentum))
        return upgraded


def _get_axes(path: Any, weights: Any) -> Any:
    """How Muon reads an array as matrices, or None to leave it to Adam."""
    *modules, name = jax.tree_util.keystr(path, simple=True, separator="/").split("/")
    if len(getattr(weights, "shape", ())) < 2 or name in ("bias", "scale"):
        return None
    # `nn.vmap`, as in `per-action`, stacks independent kernels along a first axis.
    is_stacked = weights.ndim > 2 and any(module.startswith("Vmap") for module in modules)
    return optax.contrib.MuonDimensionNumbers(tuple(range(is_stacked, weights.ndim - 1)), -1)


@register("optimizer", "sgd")
class Sgd(Decaying):
    def __call__(self) -> optax.GradientTransformation:
        return optax.sgd(self.schedule())


class Given(Optimizer):
    """An optax object that a Python caller made. A config cannot hold it."""

    transformation: Any = setting(None, static=True)

    def __call__(self) -> optax.GradientTransformation:
        return self.transformation
