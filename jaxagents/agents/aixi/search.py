"""ρUCT: Monte-Carlo tree search over any model that can sample."""

import functools
import math
import time
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import io_callback
from jax.typing import ArrayLike

from jaxagents.agents.aixi import search_tree
from jaxagents.agents.aixi.bits import draw, mix
from jaxagents.agents.aixi.search_tree import PLAYOUT, ROOT_EDGE, Shape
from jaxagents.core.checks import InputError
from jaxagents.core.settings import Settings, setting
from jaxagents.kernels.batching import any_across_batch
from jaxagents.kernels.tracing import MAX_THREADS, fuse_if_possible

MOST_SIMULATIONS, MOST_ACTIONS, LONGEST_HORIZON, LARGEST_WAVE = 2**22, 256, 1024, 2**16
_LARGEST_TABLE = 2**30  # words
_SIMULATIONS_PER_SECOND = 2**20  # the room that a budget of seconds gets
_SIMULATIONS_BETWEEN_CLOCKS = 256

_Progress = tuple[Array, Array]  # the simulations done, and the search tree


class Model(Protocol):
    """What ρUCT plans with: a pytree that can sample futures from the present."""

    @property
    def num_actions(self) -> int: ...

    @property
    def reward_range(self) -> tuple[Any, Any]: ...

    def begin(self, seed: Array, horizon: int, live: Array) -> Any:
        """A simulation's state, whose randomness all follows from the uint32 seed.

        If it is not `live`, its results are ignored.
        """

    def step(self, path: Any, action: Array, playout: Array) -> tuple[Any, Array, Array]:
        """The next state, the whole percept as int32[words], and the reward.

        In a `playout` the action is a uniform draw, and the model may take a better one.
        """


class Plan(NamedTuple):
    action: Array  # the one of highest value, ties at random
    values: Array  # float32[actions]: mean returns, or -inf where none was tried
    visits: Array  # int32[actions]
    simulations: Array  # how many were run


class RhoUCT(Settings):
    """docs/aixi.md describes every setting."""

    horizon: int = setting(4, static=True, low=1, high=LONGEST_HORIZON)
    simulations: int | None = setting(None, static=True, low=1, high=MOST_SIMULATIONS)
    seconds: float | None = setting(None, static=True, low=0, high=1800)
    wave: int = setting(16, static=True, low=1, high=LARGEST_WAVE)
    exploration: float = setting(math.sqrt(2), low=0, high=100)

    @property
    def most_simulations(self) -> int:
        if self.simulations is not None or self.seconds is None:
            return self.simulations or 500
        return int(np.clip(self.seconds * _SIMULATIONS_PER_SECOND, 4096, MOST_SIMULATIONS))

    def shape(self, actions: int, percept_words: int) -> Shape:
        """Of the tree. A simulation adds one node at most, so it cannot fill."""
        shape = Shape(3 * self.most_simulations // 2 + 2, actions, percept_words)
        if actions > MOST_ACTIONS:
            raise InputError(f"ρUCT takes at most {MOST_ACTIONS} actions, not {actions}")
        if shape.slots * shape.width > _LARGEST_TABLE:
            raise InputError(
                f"a search tree for {self.most_simulations:,} simulations would take over "
                f"{4 * _LARGEST_TABLE >> 30} GB; ask for fewer simulations"
            )
        return shape

    @jax.jit
    def plan(self, model: Model, key: Array, wanted: ArrayLike = True) -> Plan:
        """Search from the model's present. Under `vmap`, lanes not `wanted` skip the work."""
        seed, wave = jax.random.bits(key, dtype=jnp.uint32), min(self.wave, self.most_simulations)
        wanted = jnp.bool_(wanted)
        percept = jax.eval_shape(
            lambda: model.step(model.begin(seed, self.horizon, wanted), jnp.int32(0), wanted)[1]
        )
        if any(isinstance(end, float) and math.isinf(end) for end in model.reward_range):
            raise InputError("ρUCT scales values by the reward range, so that must be finite")
        shape = self.shape(model.num_actions, len(percept))
        deadline = None if self.seconds is None else _Deadline.after(self.seconds)

        def run_waves(carry: _Progress, stop: ArrayLike) -> _Progress:
            # A group of threads runs a wave's simulations side by side.
            threads = min(1 << (wave - 1).bit_length(), MAX_THREADS)
            return fuse_if_possible(
                functools.partial(RhoUCT._run_waves, shape=shape),
                self,
                model,
                seed,
                wanted,
                carry,
                stop,
                threads=threads,
            )

        carry = (jnp.int32(0), shape.empty())
        if deadline is None:
            done, table = run_waves(carry, self.most_simulations)
        else:

            def has_time(timed: tuple[_Progress, Array, Array]) -> Array:
                return any_across_batch(wanted) & (timed[1] < self.most_simulations) & timed[2]

            def run_until_clock(
                timed: tuple[_Progress, Array, Array],
            ) -> tuple[_Progress, Array, Array]:
                stop = timed[1] + -(-_SIMULATIONS_BETWEEN_CLOCKS // wave) * wave
                carry = run_waves(timed[0], jnp.minimum(stop, self.most_simulations))
                return carry, stop, deadline.is_ahead(any_across_batch(carry[0] > 0))

            timed = (carry, jnp.int32(0), jnp.bool_(True))
            done, table = lax.while_loop(has_time, run_until_clock, timed)[0]

        visits, means = shape.root(table)
        values = jnp.where(visits > 0, means, -jnp.inf)
        lots = draw(mix(seed), jnp.arange(len(values))) | 1
        action = jnp.argmax(jnp.where(values == values.max(), lots, 0)).astype(jnp.int32)
        return Plan(action, values, visits, wanted * jnp.minimum(done, self.most_simulations))

    def _run_waves(
        self,
        model: Model,
        seed: Array,
        wanted: Array,
        progress: _Progress,
        stop: Array,
        *,
        shape: Shape,
    ) -> _Progress:
        wave = min(self.wave, self.most_simulations)

        def run_wave(carry: _Progress) -> _Progress:
            numbers = carry[0] + jnp.arange(wave, dtype=jnp.int32)
            live = wanted & (numbers < self.most_simulations)
            return carry[0] + wave, self._simulate(
                model, shape, carry[1], draw(seed, numbers), live
            )

        return lax.while_loop(
            lambda carry: any_across_batch(wanted) & (carry[0] < stop), run_wave, progress
        )

    def _simulate(
        self, model: Model, shape: Shape, table: Array, seeds: Array, live: Array
    ) -> Array:
        """One wave: its simulations take each step together, and report at the end."""
        low, high = model.reward_range
        spread = jnp.where(high > low, high - low, 1).astype(jnp.float32)

        def step_path(model: Model, path: Any, edge: Array, lot: Array) -> tuple[Any, Array, Array]:
            playout = edge == PLAYOUT
            choice = jnp.where(playout, (lot >> 1).astype(jnp.int32), edge)
            return model.step(path, lax.rem(choice, jnp.int32(shape.actions)), playout)

        def take_step(carry: Any, left: Array) -> tuple[Any, Any]:
            table, edges, percepts, paths = carry
            lots = draw(seeds, left)
            table, edges = search_tree.descend_kernel(shape)(
                table, edges, percepts, lots, 1 / (left * spread), jnp.float32(self.exploration)
            )
            step_paths = jax.vmap(functools.partial(fuse_if_possible, step_path, model))
            paths, percepts, rewards = step_paths(paths, edges, lots)
            return (table, edges, percepts, paths), (edges, rewards.astype(jnp.float32))

        start: Any = (
            table,
            jnp.where(live, jnp.int32(ROOT_EDGE), jnp.int32(PLAYOUT)),
            jnp.zeros((len(seeds), shape.percept_words), jnp.int32),
            jax.vmap(lambda seed, live: model.begin(seed, self.horizon, live))(mix(~seeds), live),
        )
        steps_left = jnp.arange(self.horizon, 0, -1, dtype=jnp.int32)
        end, trail = lax.scan(take_step, start, steps_left)
        table, edges, rewards = end[0], trail[0], trail[1]
        returns: Array = lax.scan(
            lambda later, now: (later + now,) * 2, rewards[0] * 0, rewards, reverse=True
        )[1]
        return search_tree.back_up_kernel(shape)(table, edges.ravel(), returns.ravel())


class _Deadline(NamedTuple):
    """A time on the host's clock, in microseconds that wrap round."""

    ends: Array

    @classmethod
    def after(cls, seconds: float) -> "_Deadline":
        return cls(_microseconds(jnp.int32(0)) + np.uint32(seconds * 1e6))

    def is_ahead(self, progress: Array) -> Array:
        return (self.ends - _microseconds(progress)).astype(jnp.int32) > 0


def _microseconds(after: Array) -> Array:
    """The clock, read once `after` has been computed."""
    return io_callback(
        lambda _: np.uint32(time.monotonic_ns() // 1000 % 2**32),
        jax.ShapeDtypeStruct((), jnp.uint32),
        after,
    )
