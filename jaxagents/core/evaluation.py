"""Evaluating an agent on numbered episodes, in bounded memory."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxagents.core import programs, rollout, step_checks
from jaxagents.core.agent import Agent
from jaxagents.core.checks import InputError
from jaxagents.core.costs import Costs
from jaxagents.core.env import Env, TimeStep
from jaxagents.core.levels import LevelInfo, get_level_info
from jaxagents.core.seeds import Seeds, check_seeds, format_seeds, get_seeds_at
from jaxagents.core.statistics import Interval, LevelMeans, RunningMean, proportion_interval
from jaxagents.core.summaries import check_summary, enlarge_env
from jaxagents.kernels import devices

Rows = dict[str, np.ndarray]  # columns with one entry per episode

# A batch's starts are all in memory at once. Per device:
_CPU_BATCH, _CPU_BYTES, _CPU_STARTS = 2048, 2**24, 128
_ACCELERATOR_BATCH, _ACCELERATOR_BYTES = 2**20, 2**31
_CPU_SEARCHES, _ACCELERATOR_SEARCHES = 4, 1024  # episodes of an agent that searches
_SEARCH_BYTES = 2**31


class Player(NamedTuple):
    """An agent with what it has learnt, in its environment."""

    env: Env
    agent: Agent
    state: Any
    seed: Any = 0  # of the policy's and the environment's random numbers

    def policy(self, memory: Any, step: TimeStep, key: Array) -> tuple[Array, Any]:
        step = step if self.agent.sees_state else step._replace(extras={})
        return self.agent.act(self.env, self.state, memory, step, key)

    def episode(self, seed: Array, repeat: Array) -> rollout.Episode:
        """The start of an evaluation episode, whatever batch or device it is played on."""
        key = jax.random.fold_in(jax.random.fold_in(jax.random.key(self.seed), seed), repeat)
        reset_key, play_key = jax.random.split(key)
        memory = self.agent.memory(self.env, self.state)
        start = self.env.reset_to(seed, reset_key)
        return rollout.begin(start, memory, play_key, self.agent.episode_steps(self.env))


@dataclasses.dataclass
class Evaluation:
    episodes: int = 0
    seeds: str = ""  # such as "test:1000" or "0:50"
    wins: int | None = None  # None if the summary has no `won`
    win_rate_interval: Interval | None = None
    replayed: int = 0  # episodes that overflowed a table and were played again with more room
    means: dict[str, RunningMean] = dataclasses.field(default_factory=dict)
    costs: Costs = dataclasses.field(default_factory=Costs)
    per_step: bool = False  # episodes are cut at a fixed length, so reward per step is what counts
    device: str = ""  # the devices that played the episodes
    iteration: int | None = None  # of the checkpoint that was played; None for a built-in agent

    @property
    def mean_reward(self) -> float:
        """Per step."""
        return self.mean_return / self.means["steps"].mean

    @property
    def mean_return(self) -> float:
        return self.means["return"].mean

    def as_dict(self) -> dict[str, Any]:
        """Every figure under a flat name. An interval is at 95%, or None where none is valid."""
        figures: dict[str, Any] = {
            "episodes": self.episodes,
            "seeds": self.seeds,
            "distinct_levels": self.means["return"].count,
        }
        if self.wins is not None:
            figures["wins"], figures["win_rate"] = self.wins, self.wins / self.episodes
            figures["win_rate_interval"] = self.win_rate_interval
        if self.per_step:
            steps, reach = self.means["steps"], self.means["return"].interval
            known = steps.squares == 0  # or it is a ratio of two estimates
            figures["mean_reward"] = self.mean_reward
            figures["mean_reward_interval"] = (
                tuple(end / steps.mean for end in reach) if reach and known else None
            )
        for name, running in self.means.items():
            figures |= {f"mean_{name}": running.mean, f"mean_{name}_interval": running.interval}
        return (
            figures
            | {"replayed": self.replayed, "device": self.device}
            | ({} if self.iteration is None else {"iteration": self.iteration})
            | dataclasses.asdict(self.costs)
        )


def check_summaries(player: Player) -> list[str]:
    """Validate both summaries without compiling, and return their keys."""

    def trace_keys() -> list[str]:
        keys: list[str] = []

        def check(player: Player) -> None:
            episode = player.episode(jnp.int32(0), jnp.int32(0))
            sources = ((player.env, episode.state), (player.agent, episode.memory))
            for owner, argument in sources:
                summary = owner.summary(argument)
                check_summary(owner, summary, [*identity, *keys])
                keys.extend(key for key in summary if key != "faults")

        identity = player.env.describe(np.array([player.env.evaluation_seeds[0]]))
        jax.eval_shape(check, player)
        return keys

    return programs.remembered("summary keys", player, trace_keys)


def evaluate(
    player: Player, seeds: Seeds, repeats: int = 1, on_rows: Callable[[Rows], None] | None = None
) -> Evaluation:
    """Play each seed `repeats` times. `on_rows` receives every episode, in batches and in order."""
    check_seeds(seeds, repeats)
    check_summaries(player)
    result = Evaluation(per_step=player.agent.episode_steps(player.env) is not None)
    result.seeds, result.device = format_seeds(seeds), devices.description()
    levels = get_level_info(player.env)
    is_fair_sample = not (levels.has_correlated_seeds and isinstance(seeds, range))
    level_means = LevelMeans(repeats, levels.level_count, is_fair_sample)
    runner = _SizeClassRunner(player, levels, len(seeds) * repeats, result)
    for numbers in _batches(len(seeds) * repeats, runner.capacity):
        batch_seeds, repeat = get_seeds_at(seeds, numbers // repeats), numbers % repeats
        rows = runner.play(batch_seeds, repeat)
        rollout.check_ended(rows["steps"])
        result.episodes += len(numbers)
        if "won" in rows:
            result.wins = (result.wins or 0) + _count_wins(rows["won"])
        result.costs.steps += int(rows["steps"].sum(dtype=np.int64))
        level_means.add({k: v for k, v in rows.items() if k not in player.env.labels}, len(numbers))
        if on_rows:
            named = {name: np.array(to)[rows[name]] for name, to in player.env.labels.items()}
            identity = player.env.describe(batch_seeds) | (
                {"repeat": repeat} if repeats > 1 else {}
            )
            on_rows(
                {k: np.broadcast_to(v, len(numbers)) for k, v in identity.items()} | rows | named
            )
    result.means = level_means.get_means()
    if (won := result.means.pop("won", None)) and is_fair_sample:
        # A level's win rate varies no more than one episode's, so Wilson's interval holds for it.
        trials = won.effective_count
        result.win_rate_interval = proportion_interval(won.mean * trials, trials)
    return result


def _count_wins(won: np.ndarray) -> int:
    if len(invalid := won[(won != 0) & (won != 1)]):
        raise InputError(f"summary['won'] must be true or false, not {invalid[0]}")
    return int(np.count_nonzero(won))


def _batches(total: int, size: int) -> Iterator[np.ndarray]:
    return (np.arange(start, min(start + size, total)) for start in range(0, total, size))


class _SizeClassRunner:
    """Plays each level in its size class's arrays, so that a long level slows no other."""

    def __init__(self, player: Player, levels: LevelInfo, total: int, result: Evaluation) -> None:
        self._classes = levels.size_classes
        players = [player._replace(env=env) for env, _ in self._classes] or [player]
        self._runners = [_Runner(own, total, result) for own in players]
        self.capacity = max(runner.capacity for runner in self._runners)

    def play(self, seeds: np.ndarray, repeats: np.ndarray) -> Rows:
        if not self._classes:
            return self._runners[0].play(seeds, repeats)
        rows: Rows = {}
        for runner, (_, members) in zip(self._runners, self._classes, strict=True):
            own = np.flatnonzero(members[seeds % len(members)])
            for part in _batches(len(own), runner.capacity):
                index = own[part]
                for name, values in runner.play(seeds[index], repeats[index]).items():
                    rows.setdefault(name, np.zeros(len(seeds), values.dtype))[index] = values
        return rows


class _Runner:
    """Plays batches with one compiled program, and hands overflows to a roomier runner."""

    def __init__(self, player: Player, total: int, result: Evaluation) -> None:
        self.player, self.result = player, result
        self.capacity = _capacity(player, total)
        self.on_devices = devices.read_only(player)

    @functools.cached_property
    def compiled(self) -> Callable[..., Any]:
        blank = np.zeros(self.capacity, np.int32)
        return self.result.costs.compile(_play_batch, self.on_devices, blank, blank, 0)

    @functools.cached_property
    def roomier(self) -> "_Runner":
        player = self.player._replace(env=enlarge_env(self.player.env))
        return _Runner(player, 1, self.result)

    def play(self, seeds: np.ndarray, repeats: np.ndarray) -> Rows:
        compiled = self.compiled  # outside the timed block
        with self.result.costs.running():
            padded = [
                np.resize(values, self.capacity).astype(np.int32) for values in (seeds, repeats)
            ]
            rows = jax.device_get(compiled(self.on_devices, *padded, len(seeds)))
            rows = jax.tree.map(np.array, devices.in_order(rows, len(seeds)))
        step_checks.raise_first_fault(rows.pop("faults"), "in evaluation")
        overflowed = np.flatnonzero(rows.pop("overflow", []))
        if len(overflowed):
            replayed = self.result.replayed + len(overflowed)
            for part in _batches(len(overflowed), self.roomier.capacity):
                index = overflowed[part]
                for name, values in self.roomier.play(seeds[index], repeats[index]).items():
                    rows[name][index] = values
            self.result.replayed = replayed  # an episode counts once, however often it was replayed
        return rows


def _capacity(player: Player, total: int) -> int:
    start = functools.partial(jax.eval_shape, Player.episode, player, np.int32(0), np.int32(0))
    size = programs.remembered("episode bytes", player, lambda: devices.bytes_of(start()))
    if search_bytes := player.agent.search_bytes(player.env):
        most = _CPU_SEARCHES if devices.on_cpu() else _ACCELERATOR_SEARCHES
        share = min(devices.share_of(total), most, _SEARCH_BYTES // search_bytes)
    elif devices.on_cpu():  # one size for every request, so that the compile cache always hits
        share = min(_CPU_BATCH, _CPU_BYTES // size)
    else:
        wanted = 1024 * 8 ** max(0, math.ceil(math.log(devices.share_of(total) / 1024, 8)))
        share = min(wanted, _ACCELERATOR_BATCH, _ACCELERATOR_BYTES // size)
    return max(share, 1) * devices.get_local_device_count()


@jax.jit
def _play_batch(player: Player, seeds: Array, repeats: Array, count: Array) -> dict[str, Array]:
    def work(shared: tuple[Player, Array, Array, Array], numbers: Array) -> dict[str, Array]:
        player, seeds, repeats, count = shared
        own = (numbers < count).sum()
        starts = _starts(player, seeds[numbers], repeats[numbers], own)
        return rollout.play(
            player.env,
            player.policy,
            lambda number: jax.tree.map(lambda rows: rows[jnp.clip(own - 1, 0, number)], starts),
            len(numbers),
            own,
            player.agent.summary,
        )

    return devices.spread(work, (player, seeds, repeats, count), len(seeds))


def _starts(player: Player, seeds: Array, repeats: Array, count: Array) -> rollout.Episode:
    """At least the first `count`, and one. A few episodes need not pay for a whole batch."""
    size = min(len(seeds), _CPU_STARTS) if devices.on_cpu() else len(seeds)
    begin = jax.jit(jax.vmap(Player.episode, (None, 0, 0)))

    def add(piece: Array, starts: rollout.Episode) -> rollout.Episode:
        part = [lax.dynamic_slice_in_dim(rows, piece * size, size) for rows in (seeds, repeats)]
        put = functools.partial(lax.dynamic_update_slice_in_dim, start_index=piece * size, axis=0)
        return jax.tree.map(put, starts, begin(player, *part))

    shapes = begin.eval_shape(player, seeds[:size], repeats[:size])
    blank = jax.tree.map(lambda leaf: jnp.zeros((len(seeds), *leaf.shape[1:]), leaf.dtype), shapes)
    return lax.fori_loop(0, jnp.maximum(-(-count // size), 1), add, blank)
