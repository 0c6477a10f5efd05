"""A beam search over the true game. It sees everything, so it is a ceiling and not a learner.

W is the beam's width, M the number of moves, and D the search's depth in moves.
"""

import functools
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxagents.core.agent import Agent
from jaxagents.core.checks import InputError
from jaxagents.core.env import Env, TimeStep
from jaxagents.core.registry import register
from jaxagents.core.settings import SettingError, setting
from jaxagents.envs.mario.env import MarioEnv
from jaxagents.envs.mario.floats import cell
from jaxagents.envs.mario.game import tick
from jaxagents.envs.mario.ids import TILE_SIZE, Key, Status
from jaxagents.envs.mario.state import SPRITE_WORDS, Game
from jaxagents.kernels.batching import any_across_batch
from jaxagents.kernels.flow import select

_RUN, _BACK = Key.RIGHT | Key.SPEED, Key.LEFT | Key.SPEED
_MOVES = np.array([_RUN, _RUN | Key.JUMP, Key.RIGHT, _BACK, _BACK | Key.JUMP], np.int32)
_RETREAT = 3
_TICK_COLUMNS = 40  # around the screen: all that one tick can read or change
_TOP_SPEED = 12  # pixels a tick
# What a state is worth, in pixels:
_COASTING = 4  # for each pixel a tick of speed
_MODE = 400
_ENDING = 1e7
_CROWDED = 200  # the cost of resembling a better state


class Plan(NamedTuple):
    moves: Array  # int32[D], indices into `_MOVES`
    ticks: Array  # of it that were played


class _Beam(NamedTuple):
    games: Game  # [W]
    moves: Array  # int32[W, D]
    faithful: Array  # bool[W, 2]: it follows the last plan; it has only turned back


@register("agent", "planner")
class Planner(Agent):
    width: int = setting(48, static=True, low=1, high=1024)
    depth: int = setting(20, static=True, low=1, high=256)  # moves
    hold: int = setting(2, static=True, low=1, high=16)  # ticks a move
    commit: int = setting(8, static=True, low=1, high=256)  # moves played before the next search

    env_settings: ClassVar[Mapping[str, Any]] = {"actions": "all"}
    sees_state: ClassVar[bool] = True
    branching: ClassVar[int] = len(_MOVES)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.commit > self.depth:
            raise SettingError("commit", f"must be at most agent.depth, which is {self.depth}")

    def check(self, env: Env) -> None:
        if not (isinstance(env, MarioEnv) and env.actions == "all" and env.action_repeat == 1):
            raise InputError("the planner plays mario with env.actions=all and env.action_repeat=1")

    @property
    def evaluation_width(self) -> int:
        return self.width * self.branching

    @property
    def _columns(self) -> int:
        """All that a search can reach or see."""
        return 2 * (self.depth * self.hold * _TOP_SPEED // TILE_SIZE + _TICK_COLUMNS)

    def search_bytes(self, env: Any) -> int:
        game = 16 * self._columns + 4 * SPRITE_WORDS * env.max_sprites
        return 3 * self.width * len(_MOVES) * game

    def memory(self, env: Env, state: Any) -> Plan:
        return Plan(jnp.zeros(self.depth, jnp.int32), jnp.int32(self.commit * self.hold))

    def act(
        self, env: Env, state: Any, memory: Plan, step: TimeStep, key: Array
    ) -> tuple[Array, Plan]:
        due = memory.ticks == self.commit * self.hold

        def searched() -> Plan:
            moves = self.search(step.extras["state"].game, memory.moves, key, unless=step.done)
            return select(due, Plan(moves, jnp.int32(0)), memory)

        plan = lax.cond(any_across_batch(due), searched, lambda: memory)
        keys = jnp.asarray(_MOVES)[plan.moves[plan.ticks // self.hold]]
        return keys, plan._replace(ticks=plan.ticks + 1)

    def search(self, game: Game, last: Array, key: Array, unless: Array) -> Array:
        """The best int32[D] moves found. The `last` plan and a retreat always stay in the beam."""
        columns = min(self._columns, game.tiles.shape[-1])
        origin = jnp.clip(cell(game.mario.x) - columns // 2, 0, game.tiles.shape[-1] - columns)
        cut = functools.partial(
            lax.dynamic_slice_in_dim, start_index=origin, slice_size=columns, axis=1
        )
        game = game.replace(tiles=cut(game.tiles), spawns=cut(game.spawns))
        advance = jax.vmap(lambda game, keys: tick(game, keys, unless, origin))
        moves = np.tile(np.arange(len(_MOVES), dtype=np.int32), self.width)
        rest = jnp.pad(last[self.commit :], (0, self.commit), constant_values=-1)
        promised = jnp.stack([rest, jnp.full_like(rest, _RETREAT)], axis=1)

        def deepen(depth: Array, carry: tuple[_Beam, Array]) -> tuple[_Beam, Array]:
            beam, best_first = carry
            beam = jax.tree.map(lambda rows: rows[best_first.repeat(len(_MOVES))], beam)
            games = lax.fori_loop(0, self.hold, lambda _, g: advance(g, _MOVES[moves]), beam.games)
            faithful = beam.faithful & (moves[:, None] == promised[depth])
            beam = _Beam(games, beam.moves.at[:, depth].set(moves), faithful)
            worth = _worth(games) + jax.random.uniform(jax.random.fold_in(key, depth), moves.shape)
            kept = (faithful & (np.arange(len(moves))[:, None] == faithful.argmax(axis=0))).any(
                axis=1
            )
            worth = jnp.where(kept, jnp.inf, worth - _crowding(games, worth))
            return beam, lax.top_k(worth, self.width)[1]

        root = _Beam(game, jnp.zeros(self.depth, jnp.int32), jnp.ones(2, jnp.bool_))
        beam = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (len(moves), *leaf.shape)), root)
        beam, _ = lax.fori_loop(0, self.depth, deepen, (beam, jnp.zeros(self.width, jnp.int32)))
        return beam.moves[_worth(beam.games).argmax()]


def _worth(games: Game) -> Array:
    mario, progress = games.mario, games.progress
    running = mario.x - mario.x.max() + _COASTING * mario.vx + _MODE * mario.mode
    # The sooner a win, and the later a death, the better.
    sign = jnp.where(progress.status == Status.WON, 1, -1)
    ended = sign * (_ENDING + progress.clock - progress.clock.min()) + _MODE * mario.mode
    return jnp.where(progress.status == Status.RUNNING, running, ended)


def _crowding(games: Game, worth: Array) -> Array:
    """Keeps the beam varied: a state pays for each better one at about its place and pace."""
    mario = games.mario
    coarse = (mario.x // 8 % 256, mario.y // 12 % 64, mario.vx // 4 % 8, mario.jump_timer > 0)
    kinds = jnp.zeros(len(worth), jnp.int32)
    for part, bits in zip((*coarse, mario.may_jump, mario.mode), (8, 6, 3, 1, 1, 2), strict=True):
        kinds = kinds << bits | part.astype(jnp.int32)
    return _CROWDED * ((kinds[:, None] == kinds) & (worth[:, None] < worth)).sum(axis=1)
