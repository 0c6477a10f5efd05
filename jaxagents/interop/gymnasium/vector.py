"""Many games as a Gymnasium vector environment."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.vector import AutoresetMode
from jax import Array

from jaxagents.core.checks import InputError, check_range, unknown
from jaxagents.core.env import Env, blank_observation
from jaxagents.core.wrappers import AutoReset, AutoResetState
from jaxagents.interop.gymnasium.base import (
    Adapter,
    Stepper,
    host_map,
    key_of,
    key_words,
    observe,
    results_of,
)

MOST_ENVS = 2**22
_RESTART_DELAYS = {
    AutoresetMode.DISABLED: 0,
    AutoresetMode.SAME_STEP: 1,
    AutoresetMode.NEXT_STEP: 2,
}
_PARTIAL_RESET_FRACTION = 64  # a partial reset starts this fraction of the games at a time


class _Game(NamedTuple):
    """One of the vector's. It restarts at the start of the next step, which spares XLA a copy."""

    state: AutoResetState
    countdown: Array  # int32: it restarts so many steps from now, or 0 if it will not
    words: Array  # uint32[3]: its key, and its steps since `reset`; each array costs time per call

    def current(self, env: AutoReset) -> AutoResetState:
        return env.restart(self.state, self.countdown == 1, None)[0]


def _seeing(state: AutoResetState, observation: Any) -> AutoResetState:
    """The host keeps the spares' observations, so between refills they are None here."""
    return state._replace(spare=state.spare._replace(observation=observation))


@jax.jit
def _reset_all(env: AutoReset, words: Array) -> tuple[Any, Any]:
    keys = jax.vmap(jax.random.split)(key_of(words))
    states, steps = jax.vmap(env.reset)(keys[:, 0])
    words = jnp.pad(jax.random.key_data(keys[:, 1]), ((0, 0), (0, 1)))
    games = _Game(_seeing(states, None), jnp.zeros(len(words), jnp.int32), words)
    return games, jax.vmap(functools.partial(observe, env))(states, steps.observation)


@functools.partial(jax.jit, donate_argnums=1)
def _reset_lanes(env: AutoReset, carry: Any, lanes: Array, words: Array) -> tuple[Any, Any]:
    """`lanes` is int32[count], and `words` is uint32[count, 2]."""
    started, outputs = _reset_all(env, words)
    return jax.tree.map(lambda rows, new: rows.at[lanes].set(new), carry, started), outputs


def _step_all(mode: AutoresetMode, env: AutoReset, games: _Game, actions: Array) -> Any:
    """It makes no new episodes, because a call costs time for all that its program could do."""

    def step(game: _Game, action: Array) -> tuple[_Game, Any]:
        key = jax.random.fold_in(key_of(game.words[:2]), game.words[2])
        state, step = env.play(game.current(env), action, key)
        is_idle = game.countdown == 2  # the host shows its spare's first observation
        step = step._replace(
            reward=jnp.where(is_idle, 0, step.reward),
            terminated=step.terminated & ~is_idle,
            truncated=step.truncated & ~is_idle,
        )
        countdown = jnp.where(step.done, _RESTART_DELAYS[mode], is_idle).astype(jnp.int32)
        waits = (countdown > 0) & ~state.spare.unused
        summary = jax.tree.map(lambda value: value * step.done, step.extras["summary"])
        game = _Game(state, countdown, game.words + np.array([0, 0, 1], np.uint32))
        return game, (*results_of(env, state, step), summary, waits)

    return jax.vmap(step)(games, actions)


_STEP_IN_MODE = {mode: functools.partial(_step_all, mode) for mode in AutoresetMode}


@functools.partial(jax.jit, donate_argnums=1)
def _refill(env: AutoReset, carry: Any) -> tuple[Any, Any]:
    """Also returns which spares are new, and their first observations and infos."""

    def refill(game: _Game) -> tuple[_Game, Any]:
        state = _seeing(game.state, blank_observation(env.observation_spec))
        state = env.refill(state, game.countdown > 0)
        first = observe(env.env, state.spare.state, state.spare.observation)
        return game._replace(state=_seeing(state, None)), (~game.state.spare.unused, first)

    return jax.vmap(refill)(carry)


def _rows(batch: Any, chosen: np.ndarray) -> Iterable[Any]:
    """The chosen games' observations, one by one. They keep no other game's alive."""
    if isinstance(batch, dict):
        parts = zip(*(_rows(part, chosen) for part in batch.values()), strict=True)
        return [dict(zip(batch, row, strict=True)) for row in parts]
    if isinstance(batch, tuple):
        return zip(*(_rows(part, chosen) for part in batch), strict=True)
    return batch.take(chosen, 0)


def _write_rows(outputs: Any, lanes: np.ndarray, leaves: list[Any]) -> None:
    if len(lanes):
        for rows, new in zip(jax.tree.leaves(outputs), leaves, strict=True):
            rows[lanes] = new


def _add_masks(info: dict[str, Any], mask: np.ndarray) -> dict[str, Any]:
    """Gymnasium's `_name` entries, which say for which games `name` has a value."""
    return info | {f"_{name}": mask for name in info}


class GymnasiumVectorEnv(Adapter, gymnasium.vector.VectorEnv):
    """Many games in one compiled step."""

    metadata: dict[str, Any] = {  # noqa: RUF012
        "render_modes": ["rgb_array"],
        "autoreset_mode": AutoresetMode.NEXT_STEP,
    }

    def __init__(
        self,
        env: Env | str,
        num_envs: int = 1,
        render_mode: str | None = None,
        autoreset_mode: Any = "NextStep",
        **settings: Any,
    ) -> None:
        check_range("num_envs", num_envs, 1, MOST_ENVS)
        limit = settings.pop("max_episode_steps", None)
        super().__init__(env, render_mode, settings, num_envs)
        modes = {mode.value: mode for mode in _STEP_IN_MODE}
        if (mode := modes.get(getattr(autoreset_mode, "value", autoreset_mode))) is None:
            raise InputError(
                f"autoreset_mode must be one of {', '.join(modes)}, not {autoreset_mode!r}"
            )
        self.metadata["autoreset_mode"] = self.autoreset_mode = mode
        self.num_envs, batch = num_envs, gymnasium.vector.utils.batch_space
        self.single_observation_space, self.single_action_space = self._space, self._action_space
        self.observation_space = batch(self._space, num_envs)
        self.action_space = batch(self._action_space, num_envs)
        self._env = AutoReset(env=self._limit_episodes(limit))
        self._all_games = np.broadcast_to(True, num_envs)  # a read-only mask
        self._lane_words: np.ndarray | None = None  # uint32[num_envs, 2], after a list of seeds
        self._ended = np.zeros(0, int)  # the games that the next step restarts
        # Lists of arrays hold the leaves of an (observations, infos) pair.
        self._firsts: list[np.ndarray] = []  # the spares' first ones
        # For partial resets: the latest pair, some lanes, and the rows that replace theirs.
        self._latest: tuple[Any, np.ndarray, list[np.ndarray]] = (None, self._ended, [])

    @functools.cached_property
    def _convert(self) -> Any:
        """Writable copies of an (observations, infos) pair."""
        convert = host_map(self._space, lambda values: np.array(values, np.int64), np.array)
        return lambda pair: (convert(pair[0]), {k: np.array(v) for k, v in pair[1].items()})

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_firsts": [rows.copy() for rows in self._firsts]}

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """`seed` is one number, or one for each game. The option `reset_mask` selects games."""
        for name in (options or {}).keys() - {"reset_mask"}:
            raise unknown("option", name, ["reset_mask"])
        mask = np.asarray((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        if mask.shape != (self.num_envs,) or mask.dtype != bool:
            raise InputError(
                f"reset_mask must be {self.num_envs} bools, not {mask.dtype}{list(mask.shape)}"
            )
        words = self._draw_key_words(seed, mask)
        if mask.all():
            self._carry, outputs = self._call_placed(_reset_all, self._env, words)
            self._firsts = [np.array(rows) for rows in jax.tree.leaves(outputs)]
        else:
            outputs = self._reset_masked(np.flatnonzero(mask), words)
        self._ended = self._ended[~mask[self._ended]]
        self._latest = (outputs, self._ended[:0], [])
        observations, info = self._convert(outputs)
        return observations, _add_masks(info, mask.copy())

    def _draw_key_words(self, seed: Any, mask: np.ndarray) -> np.ndarray:
        """uint32[num_envs, 2]. After a list of seeds, each game has its own sequence of keys."""
        if np.ndim(seed) == 0:
            gymnasium.vector.VectorEnv.reset(self, seed=seed)
            if seed is not None or self._lane_words is None:
                self._lane_words = None
                return key_words(self.np_random, self.num_envs)
            seed = ()
        elif len(seed) != self.num_envs:
            raise InputError(f"{self.num_envs} games need as many seeds, not {len(seed)}")
        if self._lane_words is None:
            self._lane_words = key_words(self.np_random, self.num_envs)
        words = self._lane_words + mask[:, None].astype(np.uint32)
        for lane, own in enumerate(seed):
            if own is not None and mask[lane]:
                check_range("a seed", own, 0, 2**128 - 1)
                words[lane] = key_words(np.random.default_rng(own))
        self._lane_words = words
        return words

    def _reset_masked(self, lanes: np.ndarray, words: np.ndarray) -> Any:
        """Restart `lanes`, and return every game's observation and info."""
        self._started()
        outputs, restarted, firsts = self._latest
        outputs = self._convert(outputs)
        _write_rows(outputs, restarted, firsts)
        size = -(-self.num_envs // _PARTIAL_RESET_FRACTION)
        for start in range(0, len(lanes), size):
            chunk = np.resize(lanes[start : start + size], size).astype(np.int32)
            self._carry, started = self._call_placed(
                _reset_lanes, self._env, self._carry, chunk, words[chunk]
            )
            _write_rows(outputs, chunk, jax.tree.leaves(started))
        return outputs

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Where a game ended, `info` has its summary; docs/interop.md says how, in each mode."""
        actions, count = np.asarray(actions), self.game.num_actions
        whole = actions.shape == (self.num_envs,) and actions.dtype.kind in "iu"
        if not whole or np.count_nonzero(actions.astype(np.uint64) >= count):  # negatives wrap
            raise InputError(
                f"actions must be {self.num_envs} whole numbers from 0 to {count - 1}, "
                f"not {actions}"
            )
        carry, actions = self._started(), actions.astype(np.int32)
        self._stepper = self._stepper or self._call_placed(
            Stepper, _STEP_IN_MODE[self.autoreset_mode], self.num_envs, self._env, carry, actions
        )
        self._carry, report = self._stepper(carry, actions)
        seen, rewards, terminated, truncated, summary, waits = report
        outputs, done = self._convert(seen), terminated | truncated
        self._show_firsts(seen, outputs, self._ended)
        if np.count_nonzero(waits):
            self._refill()
        ended, (observations, step_info) = done.nonzero()[0], outputs
        info = _add_masks(summary, done) if len(ended) else {}
        if self.autoreset_mode == AutoresetMode.NEXT_STEP:
            self._ended = ended
        elif self.autoreset_mode == AutoresetMode.SAME_STEP and len(ended):
            finals = np.full(self.num_envs, None, object)
            for lane, observation in zip(ended.tolist(), _rows(observations, ended), strict=True):
                finals[lane] = observation
            info |= _add_masks({name: rows * done for name, rows in step_info.items()}, done)
            info = _add_masks({"final_obs": finals, "final_info": info}, done)
            self._show_firsts(seen, outputs, ended)
        if step_info:
            info |= _add_masks(step_info, self._all_games)
        return observations, rewards.astype(float), terminated.copy(), truncated.copy(), info

    def _refill(self) -> None:
        self._carry, (new, made) = self._call_placed(_refill, self._env, self._carry)
        lanes = np.flatnonzero(np.asarray(new))
        for firsts, rows in zip(self._firsts, jax.tree.leaves(made), strict=True):
            firsts[lanes] = np.asarray(rows)[lanes]

    def _show_firsts(self, seen: Any, outputs: Any, lanes: np.ndarray) -> None:
        """`outputs` is the caller's copy of `seen`, the compiled step's read-only results."""
        firsts = [rows.take(lanes, 0) for rows in self._firsts] if len(lanes) else []
        _write_rows(outputs, lanes, firsts)
        self._latest = (seen, lanes, firsts)

    def render(self) -> Any:
        if not self.render_mode:
            return None
        games = self._started()
        return tuple(np.array(self._call_placed(_render_all, self._env, games)))


@jax.jit
def _render_all(env: AutoReset, games: _Game) -> Array:
    return jax.lax.map(lambda game: env.render(game.current(env)), games)
