"""The benchmarks of stepping from outside: plain Python, Gymnasium and gymnax.

They go by the wall clock, as a trainer feels them.
"""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxagents import envs
from jaxagents.agents.baselines import random_action
from jaxagents.core import registry
from jaxagents.envs.mario import Key
from jaxagents.envs.small import SmallGame
from jaxagents.runs.benchmarks import parts
from jaxagents.runs.benchmarks.measuring import (
    Baseline,
    Result,
    rate,
    rate_of,
    timed,
    timed_calls,
)
from jaxagents.runs.benchmarks.parts import ENV, JAVA

_GAMES = 1024
_SINGLE = Baseline(10_000, "the target")


def _keys(view: dict[str, Any]) -> Any:
    """Forward jumping."""
    return Key.RIGHT | (Key.JUMP | Key.SPEED) * (view["may_jump"] | 1 - view["on_ground"])


def python() -> Iterator[Result]:
    """`env.step` as the README calls it, beside a call that only copies the same arrays."""
    env, key = envs.make("mario", **ENV), jax.random.key(0)
    results = env.reset(key)
    copy = jax.jit(lambda env, results, action, key: results, keep_unused=True)

    def play(step: Any, results: Any) -> int:
        for _ in range(32):  # no game ends so soon
            results = jax.block_until_ready(step(results))
        return 32

    bare = timed_calls(functools.partial(play, lambda r: copy(env, r, 2, key)), lambda _: results)
    costs = timed_calls(
        functools.partial(play, lambda results: env.step(results[0], Key.RIGHT, key)),
        lambda run: env.reset(jax.random.key(run)),
    )
    yield rate_of("python-step", costs, Baseline(rate(bare, True), "an empty call"), wall=True)


def small_games() -> Iterator[Result]:
    """Random play in a compiled loop. The baseline is drawing those actions alone."""

    def play(env: Any, key: Array, stepping: bool) -> tuple[Array, Any]:
        def step(carry: Any, key: Array) -> tuple[Any, None]:
            action_keys, keys = jax.random.split(key, (2, _GAMES))
            actions = jax.vmap(functools.partial(random_action, env))(action_keys)
            return jax.vmap(env.step)(
                carry[0], actions, keys
            ) if stepping else carry + actions, None

        start = jax.vmap(env.reset)(jax.random.split(key, _GAMES))
        carry = start if stepping else jnp.zeros(_GAMES, jnp.int32)
        return jnp.full(_GAMES, 100), lax.scan(step, carry, jax.random.split(key, 100))[0]

    for name, kind in registry.registered("env").items():
        if issubclass(kind, SmallGame):
            costs, alone = (
                timed(functools.partial(play, kind(), stepping=stepping), jax.random.key)
                for stepping in (True, False)
            )
            yield rate_of(f"small-games/{name}", costs, Baseline(rate(alone), "the actions alone"))


def _vector(name: str, games: int, /, against: Baseline, **more: Any) -> Result:
    from jaxagents.interop.gymnasium import gymnasium  # an extra

    vector = gymnasium.make_vec("jaxagents/Mario-v0", games, **ENV)
    steps, views = max(100, min(2000, 2**19 // games)), None

    def play(_: int) -> int:
        nonlocal views
        views = views or vector.reset(seed=0)[0]
        for _ in range(steps):
            views = vector.step(_keys(views))[0]
        return steps * games

    return rate_of(name, timed_calls(play), against, wall=True, **more)


def gymnasium() -> Iterator[Result]:
    from jaxagents.interop.gymnasium import gymnasium  # an extra

    single, view = gymnasium.make("jaxagents/Mario-v0", **ENV), None

    def play_single(_: int) -> int:
        nonlocal view
        for _ in range(10_000):
            view = view or single.reset(seed=0)[0]
            view, _reward, terminated, truncated, _info = single.step(_keys(view))
            view = single.reset()[0] if terminated or truncated else view
        return 10_000

    yield rate_of("gymnasium-single", timed_calls(play_single), _SINGLE, wall=True)
    bare = timed(parts.play_bare, lambda run: parts.new_games(run, _GAMES))
    yield _vector("gymnasium-vector", _GAMES, Baseline(rate(bare, wall=True), "the bare game"))


def gymnasium_sizes() -> Iterator[Result]:
    for games in parts.BATCH_SIZES:
        yield _vector(f"gymnasium-vector/games-{games}", games, JAVA, games=games)


def gymnax() -> Iterator[Result]:
    """Beside gymnax's own `step` on the same game, which makes a new episode every time."""
    from jaxagents.interop import gymnax  # an extra

    game, params = gymnax.make("mario", **ENV)
    reset = jax.jit(jax.vmap(game.reset, (0, None)))

    def play(step: Any, steps: int, start: Any) -> tuple[Array, Any]:
        def advance(carry: Any, key: Array) -> tuple[Any, None]:
            keys, (views, states) = jax.random.split(key, _GAMES), carry
            actions = _keys(jax.tree.map(jnp.int32, views))
            return jax.vmap(step, (0, 0, 0, None))(keys, states, actions, params)[:2], None

        keys = jax.random.split(jax.random.key(0), steps)
        return jnp.full(_GAMES, steps), lax.scan(advance, start, keys)[0]

    def start_at(run: int) -> Any:
        return reset(jax.random.split(jax.random.key(run), _GAMES), params)

    own = functools.partial(gymnax.environment.Environment.step, game)
    peer = Baseline(rate(timed(functools.partial(play, own, 10), start_at), True), "gymnax's step")
    costs = timed(functools.partial(play, game.step, 500), start_at)
    explained = 1 / parts.step_seconds(params.env)
    yield rate_of("gymnax", costs, peer, wall=True, parts=explained)
