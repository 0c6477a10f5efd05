"""The benchmarks of the game itself: levels, steps, encodings, pictures and evaluation."""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxagents.core import registry
from jaxagents.core.costs import Costs
from jaxagents.core.env import blank_observation
from jaxagents.core.wrappers import AutoReset
from jaxagents.envs import mario
from jaxagents.envs.mario.players import forward_jumping
from jaxagents.kernels import devices
from jaxagents.runs import playing
from jaxagents.runs.benchmarks import parts
from jaxagents.runs.benchmarks.floors import floor
from jaxagents.runs.benchmarks.measuring import (
    Baseline,
    Result,
    at_most,
    in_new_process,
    peak_gigabytes,
    rate_of,
    timed,
    timed_calls,
)
from jaxagents.runs.benchmarks.parts import ENV, JAVA, Size, usual_games
from jaxagents.runs.startup import configure

_STEP_BYTES = parts.TICK_BYTES + parts.GRID_BYTES
_FEWEST_TIMED = 1024  # games; a smaller batch is played many times, on other levels
_SCREEN = Baseline(24, "the original's pace")


def _in_batches(size: Size, batch: Any) -> Any:
    return jax.tree.map(lambda rows: rows.reshape(-1, size.games, *rows.shape[1:]), batch)


def _total(size: Size) -> int:
    return size.games * -(-_FEWEST_TIMED // size.games)


def step() -> Iterator[Result]:
    costs = timed(parts.play_bare, lambda run: parts.new_games(run, usual_games()))
    yield rate_of("mario-step", costs, JAVA, floor=floor(_STEP_BYTES))


@functools.cache  # so that difficulties share a program
def _play_batches(ticks: int) -> Any:
    return functools.partial(lax.map, functools.partial(parts.play_bare, ticks=ticks))


def step_sizes() -> Iterator[Result]:
    def games(size: Size, run: int) -> mario.Game:
        return _in_batches(size, parts.new_games(run, _total(size), size.difficulty, size.length))

    for size in parts.sizes():
        play = _play_batches(32 if size.length == 50 else 64)  # before many games have ended
        costs = timed(play, functools.partial(games, size))
        yield rate_of(f"mario-step/{size.label}", costs, JAVA, **size.series)
    limit = floor(parts.TICK_BYTES)
    yield rate_of("mario-step/no-grids", parts.ticks(), parts.JAVA_UNSEEN, floor=limit)


def episodes() -> Iterator[Result]:
    env, steps = AutoReset(env=mario.MarioEnv(**ENV)), 1000

    def play(key: Array) -> tuple[Array, Any]:
        keys = jax.random.split(key, usual_games())

        def step(_: int, carry: tuple[Any, mario.View]) -> tuple[Any, mario.View]:
            state, timestep = jax.vmap(env.step)(carry[0], forward_jumping(carry[1]), keys)
            return state, timestep.observation

        state, first = jax.vmap(env.reset)(keys)
        return jnp.full(len(keys), steps), lax.fori_loop(0, steps, step, (state, first.observation))

    costs, explained = timed(play, jax.random.key), 1 / parts.step_seconds(env.env)  # type: ignore[arg-type]
    yield rate_of("mario-episodes", costs, JAVA, parts=explained, floor=floor(_STEP_BYTES))


@functools.cache
def _generate(length: int) -> Any:
    def generate(wanted: tuple[Array, Array]) -> tuple[Array, Any]:
        one = functools.partial(mario.generate_level, difficulty=wanted[1], level_type=0)
        return jnp.ones_like(wanted[0]), lax.map(
            jax.vmap(lambda s: one(s, length=length)), wanted[0]
        )

    return generate


def _levels(name: str, size: Size) -> Result:
    costs = timed(
        _generate(size.length),
        lambda run: (_in_batches(size, parts.seeds(run, _total(size))), size.difficulty),
    )
    java = parts.JAVA_LEVELS._replace(rate=parts.JAVA_LEVELS.rate * 320 / size.length)
    return rate_of(name, costs, java, "levels", floor=floor(16 * size.length))


def levels() -> Iterator[Result]:
    yield _levels("mario-levels", Size("", 4 * usual_games(), length=320))


def level_sizes() -> Iterator[Result]:
    for size in parts.sizes():
        yield _levels(f"mario-levels/{size.label}", size)


def encodings() -> Iterator[Result]:
    java = Baseline(1 / (1 / JAVA.rate - 1 / parts.JAVA_UNSEEN.rate), "Java engine's grids")
    for name, kind in registry.registered("encoding").items():
        limit = floor(devices.bytes_of(blank_observation(kind().spec)))
        costs = parts.encodings(kind())
        yield rate_of(f"mario-encoding/{name}", costs, java, "observations", floor=limit)


def pictures() -> Iterator[Result]:
    limit = floor(240 * 320 * 3)
    for count in (1, 100):
        costs = parts.for_each(mario.render, parts.first(count, parts.games_in_play()))
        yield rate_of(f"mario-render/games-{count}", costs, _SCREEN, "frames", floor=limit)
    for length in (50, 1400):
        level_at = functools.partial(
            mario.generate_level, difficulty=3, level_type=0, length=length
        )
        costs = timed(lambda level: (jnp.int32(1), mario.render_level(level)), level_at)
        screens = Baseline(_SCREEN.rate * 20 / length, "as many screens at the original's pace")
        name, limit = f"mario-render/level-{length}", floor(240 * 16 * length * 3)
        yield rate_of(name, costs, screens, "levels", floor=limit)
    with tempfile.TemporaryDirectory() as folder:
        watch = functools.partial(
            playing.watch, "forward", "env.difficulty=3", out=Path(folder, "run.gif")
        )
        costs = timed_calls(lambda seed: watch(seed=parts.seeds(seed, 1).item())["steps"] + 1)
    yield rate_of("mario-render/gif", costs, _SCREEN, "frames")


def _evaluated(name: str, size: Size, **more: Any) -> Result:
    costs = parts.evaluation("forward", size)
    cores = devices.get_local_device_count() if devices.on_cpu() else 1
    java = Baseline(JAVA.rate * cores, f"Java engine x {cores} cores") if cores > 1 else JAVA
    return rate_of(name, costs, java, wall=True, **size.series, **more)


def evaluate() -> Iterator[Result]:
    cores = devices.get_local_device_count()
    result = _evaluated("mario-evaluate", Size("", 32_768 if devices.on_cpu() else 1_000_000))
    result.parts = cores / parts.step_seconds(mario.MarioEnv(**ENV))
    yield result


def evaluate_sizes() -> Iterator[Result]:
    for size in parts.sizes():
        yield _evaluated(f"mario-evaluate/{size.label}", size)


def _compile_seconds() -> float:
    configure()
    costs, seeds = Costs(), parts.seeds(0, usual_games())
    costs.compile(jax.jit(parts.play_bare), parts.start_games.eval_shape(seeds, 3, 200))
    return costs.compile_seconds


def compiling() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as cache:
        for name, limit in (("mario-compile-cold", 4), ("mario-compile-cached", 3)):
            yield at_most(name, in_new_process(_compile_seconds, cache=cache), "seconds", limit)


def many_games() -> Iterator[Result]:
    games, costs = parts.start_games(parts.seeds(0, 65_536), 3, 200), Costs()
    play = jax.jit(functools.partial(parts.play_bare, ticks=20), donate_argnums=0)
    costs.run(costs.compile(play, games), games)
    yield at_most("mario-memory", peak_gigabytes(), "GB for 65,536 games", 2)
