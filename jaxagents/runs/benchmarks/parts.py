"""Games to time things on, and what the pieces of a step cost when each runs alone."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxagents.core import hash_table
from jaxagents.core.costs import Costs
from jaxagents.envs import mario
from jaxagents.envs.mario.env import TEST_SEEDS
from jaxagents.envs.mario.players import forward_jumping
from jaxagents.kernels import devices
from jaxagents.runs import playing
from jaxagents.runs.benchmarks.measuring import Baseline, rate, timed

# The competition's Java engine on one core of an AMD EPYC, per CPU-second.
JAVA = Baseline(131_000, "Java engine")
JAVA_UNSEEN = Baseline(268_000, "Java engine, no grids")
JAVA_LEVELS = Baseline(6_100, "Java engine")
JAVA_Q_LAMBDA = Baseline(197_000, "a Java Q(λ)")

ENV: dict[str, Any] = {"difficulty": 3, "length": 200, "actions": "all"}
# Mario's and three sprites' words read and written, and the 40 columns around the screen read.
TICK_BYTES = 2 * 4 * (25 + 3 * 10) + 40 * 8
GRID_BYTES = 2 * 22 * 22
BATCH_SIZES = (1, 100, 4096, 65_536)
_STARTS_AT_ONCE = 1024


def usual_games() -> int:
    return 1024 if devices.on_cpu() else 262_144


class Size(NamedTuple):
    label: str
    games: int
    difficulty: int = 3
    length: int = 200

    @property
    def series(self) -> dict[str, Any]:
        return {"games": self.games} if self.label.startswith("games") else {}


def sizes() -> list[Size]:
    """One thing changes at a time."""
    usual = 4096 if devices.on_cpu() else 65_536
    return [
        *(Size(f"games-{games}", games) for games in BATCH_SIZES),
        *(Size(f"difficulty-{d}", usual, difficulty=d) for d in (0, 10, 30)),
        *(Size(f"length-{length}", usual, length=length) for length in (50, 1400)),
    ]


def seeds(run: int, count: int) -> np.ndarray:
    return len(TEST_SEEDS) + run * count + np.arange(count, dtype=np.int32)


def evaluation(agent: str, size: Size) -> Costs:
    keys, chosen = (
        {
            "env.difficulty": size.difficulty,
            "env.length": size.length,
            "run.device": devices.get_platform(),
        },
        seeds(0, size.games),
    )
    return playing.evaluate(agent, keys, seeds=range(chosen[0], chosen[-1] + 1)).costs


@functools.partial(jax.jit, static_argnames="length")
def start_games(seeds: Array, difficulty: Array, length: int) -> mario.Game:
    return jax.vmap(lambda s: mario.start(mario.generate_level(s, difficulty, 0, length)))(seeds)


def new_games(run: int, count: int, difficulty: int = 3, length: int = 200) -> mario.Game:
    """In pieces, so that one program serves every count."""
    pieces = np.resize(seeds(run, count), (-(-count // _STARTS_AT_ONCE), _STARTS_AT_ONCE))
    started = [start_games(piece, difficulty, length) for piece in pieces]
    return jax.tree.map(lambda *rows: jnp.concatenate(rows)[:count], *started)


def play_bare(games: mario.Game, ticks: int = 200, grids: bool = True) -> tuple[Array, Any]:
    """Forward jumping. Returns each game's live ticks, and the games with their last views."""

    def observe(games: mario.Game) -> mario.View:
        views = jax.vmap(mario.observe)(games)
        return views if grids else views._replace(scene=None, sprites=None)

    def step(_: int, carry: tuple[Array, mario.Game, mario.View]) -> Any:
        live, games, views = carry
        games = jax.vmap(mario.tick)(games, forward_jumping(views))
        return live + (views.status == mario.Status.RUNNING), games, observe(games)

    views = observe(games)
    live, *rest = lax.fori_loop(0, ticks, step, (jnp.zeros_like(views.status), games, views))
    return live, rest


_play_unseen = functools.partial(play_bare, ticks=64, grids=False)  # few games end that soon


@functools.cache
def games_in_play() -> mario.Game:
    return jax.jit(_play_unseen)(new_games(0, usual_games()))[1][0]


@functools.cache
def ticks() -> Costs:
    return timed(_play_unseen, lambda run: new_games(run, usual_games()))


def for_each(function: Callable[..., Any], *batches: Any) -> Costs:
    """Of `function` under `vmap`, counting rows."""
    count = len(jax.tree.leaves(batches)[0])
    return timed(lambda rows: (jnp.int32(count), jax.vmap(function)(*rows)), lambda _: batches)


def first(count: int, batch: Any) -> Any:
    return jax.tree.map(lambda rows: rows[:count], batch)


def encodings(encoding: mario.Encoding, count: int | None = None) -> Costs:
    games = first(count or usual_games(), games_in_play())

    def encode(game: mario.Game, memory: Any) -> Any:
        memory = encoding.remember(memory, game, jnp.int32(0))
        return memory, encoding.encode(game, memory)

    return for_each(encode, games, jax.vmap(lambda _: encoding.first_memory())(games.header))


def step_seconds(env: mario.MarioEnv) -> float:
    """Its ticks and its encoding."""
    return env.action_repeat / rate(ticks()) + 1 / rate(encodings(env.observation))


def random_keys(seed: Array | int, shape: tuple[int, ...]) -> Array:
    return jax.random.bits(jax.random.key(seed), shape, jnp.uint32)


@functools.partial(jax.jit, static_argnames=("capacity", "words"))
def filled_table(capacity: int, words: int, count: Array) -> hash_table.HashTable:
    """With about `count` random keys."""

    def add(number: Array, table: hash_table.HashTable) -> hash_table.HashTable:
        return hash_table.insert(table, random_keys(-1 - number, (4096, words)))[0]

    return lax.fori_loop(0, count // 4096, add, hash_table.empty(capacity, words))
