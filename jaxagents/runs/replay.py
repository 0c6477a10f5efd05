"""Evaluation episodes played slowly enough to record every step, for pictures."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxagents.core import programs, rollout, step_checks
from jaxagents.core.evaluation import Player
from jaxagents.kernels import devices

CHUNK = 32  # steps
ENDLESS_STEPS = 100  # how much is shown of a game that never ends


@jax.jit
def _start(player: Player, seed: Array, repeats: Array) -> rollout.Episode:
    episodes = jax.vmap(player.episode, (None, 0))(seed, repeats)
    if player.env.episode_steps is None or episodes.most_steps is None:
        return episodes
    return episodes._replace(most_steps=jnp.minimum(episodes.most_steps, ENDLESS_STEPS))


@functools.cache
def _advancing(record: Callable[[Any], Any]) -> Any:
    @jax.jit
    def advance(player: Player, episodes: rollout.Episode) -> tuple[Any, ...]:
        step = jax.vmap(functools.partial(rollout.advance, player.env, player.policy))
        episodes, records = lax.scan(
            lambda now, _: (step(now), record(now.state)), episodes, length=CHUNK
        )
        return episodes, records, jax.vmap(functools.partial(rollout.outcome, player.env))(episodes)

    return advance


class Replay:
    """The first `repeats` episodes that `evaluate` plays for a seed.

    `record` picks what to keep of a batch of the environment's states.
    """

    def __init__(
        self, player: Player, seed: int, repeats: int, record: Callable[[Any], Any]
    ) -> None:
        self.player = jax.device_put(player, devices.first())
        arguments = (self.player, np.int32(seed), np.arange(repeats, dtype=np.int32))
        self._first = programs.compiled(_start, *arguments)(*arguments)
        variant = (record.__module__, record.__name__)
        self._advance = programs.compiled(
            _advancing(record), self.player, self._first, variant=variant
        )

    def __iter__(self) -> Iterator[tuple[Any, dict[str, np.ndarray]]]:
        """Records [CHUNK, repeats, ...] of the states before each step, and the outcomes so far.

        The last chunk holds every final state.
        """
        episodes, played, longest = self._first, 0, 0
        while longest == played:
            episodes, records, outcomes = self._advance(self.player, episodes)
            outcomes = jax.device_get(outcomes)
            step_checks.raise_first_fault(outcomes.pop("faults"), "in evaluation")
            rollout.check_ended(outcomes["steps"])
            played, longest = played + CHUNK, outcomes["steps"].max()
            yield records, outcomes
