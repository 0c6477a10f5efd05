"""Mario as an `Env`."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxagents.core.checks import InputError
from jaxagents.core.env import Env, TimeStep
from jaxagents.core.levels import LevelInfo, SizeClass
from jaxagents.core.registry import register
from jaxagents.core.seeds import Seeds, SeedSample
from jaxagents.core.settings import SettingError, setting
from jaxagents.envs.mario import scoring
from jaxagents.envs.mario.encodings import Encoding
from jaxagents.envs.mario.game import LONGEST_TIME_LIMIT, MOST_SPRITES, start, tick
from jaxagents.envs.mario.ids import Key, Mode, Status
from jaxagents.envs.mario.level import HARDEST, LONGEST, SHORTEST, Level, generate_level
from jaxagents.envs.mario.level_files import LevelSet, load_levels
from jaxagents.envs.mario.render import render
from jaxagents.envs.mario.state import Game
from jaxagents.kernels.flow import select
from jaxagents.kernels.tracing import fuse_if_possible

TEST_SEEDS = range(1_000_000)
TEST_SAMPLE = SeedSample("test", TEST_SEEDS, range(1000))
TUNING_SAMPLE = SeedSample("tuning", range(-(2**31), 2**31), range(1000), (TEST_SEEDS,))
_INT32_MAX = 2**31 - 1
_ROOM_BY_DIFFICULTY = ((5, 20), (15, 32), (HARDEST, 64))  # few sizes, so few compilations
_ROOM_BESIDE_ENEMIES = 12


class MarioState(NamedTuple):
    game: Game
    level_seed: Array
    steps: Array
    memory: Any  # the encoding's


@register("env", "mario")
class MarioEnv(Env):
    """docs/mario.md describes every setting."""

    difficulty: int = setting(0, low=0, high=HARDEST)
    level_type: int = setting(0, low=0, high=2)
    length: int = setting(200, static=True, low=SHORTEST, high=LONGEST)
    level_seed: int | None = setting(None, low=-(2**31), high=_INT32_MAX)
    level_count: int = setting(1, low=1, high=_INT32_MAX)
    level: str | None = setting(None, static=True)  # a text level, or a folder of them
    level_checksum: str | None = setting(None, static=True)  # filled in, for a run folder
    tuning_level: str | None = setting(None, static=True)  # held-out text levels
    training_difficulties: tuple[int, ...] | None = setting(None, static=True)
    training_types: tuple[int, ...] | None = setting(None, static=True)
    time_limit: int = setting(200, low=1, high=LONGEST_TIME_LIMIT)
    mode: int = setting(Mode.FIRE, low=Mode.SMALL, high=Mode.FIRE)
    actions: Literal["paper", "all"] = setting("paper", static=True)
    action_repeat: int = setting(1, static=True, low=1, high=1000)
    max_steps: int | None = setting(None, low=1, high=_INT32_MAX)
    max_sprites: int | None = setting(None, static=True, low=1, high=MOST_SPRITES)
    observation: Encoding = setting("grids", kind="encoding")
    reward: scoring.Reward = setting("paper", kind="reward")

    levels: LevelSet | None = dataclasses.field(init=False, compare=False, repr=False)

    labels: ClassVar[Mapping[str, Sequence[str]]] = {"status": Status.NAMES}

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, highest in (("training_difficulties", HARDEST), ("training_types", 2)):
            _check_choices(name, getattr(self, name), highest)
        self.resolve(
            "levels", None if self.level is None else self._read_levels("level", self.level)
        )
        self.resolve("level_checksum", None if self.levels is None else self.levels.checksum())
        if self.tuning_level is not None:
            self._read_levels("tuning_level", self.tuning_level)
        if self.max_sprites is None and self.levels is not None:
            needed = self.levels.most_enemies + _ROOM_BESIDE_ENEMIES
            self.resolve("max_sprites", min(2 ** max(5, (needed - 1).bit_length()), MOST_SPRITES))
        if self.max_sprites is None:
            difficulty = self.difficulty if isinstance(self.difficulty, int) else HARDEST
            difficulty = max([difficulty, *(self.training_difficulties or ())])
            room = next(room for upto, room in _ROOM_BY_DIFFICULTY if difficulty <= upto)
            self.resolve("max_sprites", room)
        if isinstance(self.level_count, int) and self.level_count > 1:
            if self.level_seed is None:
                raise SettingError("level_count", "needs level_seed, the first of the levels")
            if isinstance(self.level_seed, int) and self.evaluation_seeds[-1] > _INT32_MAX:
                raise SettingError("level_count", f"reaches past the last seed, {_INT32_MAX}")

    def _read_levels(self, key: str, path: str) -> LevelSet:
        try:
            levels = load_levels(Path(path).expanduser())
        except InputError as error:
            raise SettingError(key, str(error)) from None
        self.resolve(key, str(Path(path).expanduser().resolve()))
        return levels

    @property
    def num_actions(self) -> int:
        return 8 if self.actions == "paper" else 32

    @property
    def observation_spec(self) -> Any:
        return self.observation.spec

    @property
    def is_conformant(self) -> bool:
        """The built-in encodings are within their specs by construction; a user's may not be."""
        return all(type(x).__module__.startswith("jaxagents.") for x in (self, self.observation))

    @property
    def observation_advice(self) -> str:
        return "set env.observation=discrete, or for AIXI env.observation=sensors"

    @property
    def reward_range(self) -> tuple[float, float]:
        low, high = self.reward.bounds(self._room)
        return low * self.action_repeat, high * self.action_repeat

    @property
    def evaluation_seeds(self) -> Seeds:
        if self.levels is not None:
            return range(len(self.levels))
        if self.level_seed is None:
            return TEST_SAMPLE
        return range(self.level_seed, self.level_seed + self.level_count)

    @property
    def tuning_seeds(self) -> Seeds:
        if self.tuning_level is not None:
            return range(len(load_levels(self.tuning_level)))
        if self.level_seed is None or self.levels is not None:
            return TUNING_SAMPLE
        training_seeds = range(self.level_seed, self.level_seed + self.level_count)
        return dataclasses.replace(TUNING_SAMPLE, excluded=(TEST_SEEDS, training_seeds))

    def get_tuning_env(self) -> Self:
        if self.level is None and self.tuning_level is None:
            return self
        return self.replace(level=self.tuning_level, tuning_level=None)

    def get_level_info(self) -> LevelInfo:
        if self.levels is None:
            return LevelInfo(
                has_correlated_seeds=True,  # java.util.Random does not mix its seed
                test_seeds=TEST_SAMPLE,
                trains_on_evaluation_seeds=self.level_seed is not None,
            )
        size_classes = []
        for levels, members in self.levels.split_by_length():
            env = copy.copy(self)  # `replace` would read the files again
            env.resolve("levels", levels)
            size_classes.append(SizeClass(env, members))
        return LevelInfo(
            len(self.levels), trains_on_evaluation_seeds=True, size_classes=tuple(size_classes)
        )

    def check_training_levels(self) -> None:
        if self.levels is None:
            return
        if names := [n for n in ("training_difficulties", "training_types") if getattr(self, n)]:
            overrides = " ".join(f"env.{name}=none" for name in names)
            raise SettingError(
                f"env.{names[0]}", f"cannot apply to the text levels of env.level; add {overrides}"
            )
        if self.tuning_level and (name := load_levels(self.tuning_level).find_shared(self.levels)):
            raise SettingError("env.tuning_level", f"{name} is also a training level in env.level")

    @property
    def frames_per_second(self) -> float:  # type: ignore[override]
        return 24 / self.action_repeat  # the original's pace on screen

    @property
    def _room(self) -> int:
        assert self.max_sprites is not None
        return self.max_sprites

    def room(self) -> dict[str, int]:
        return {"max_sprites": self._room}

    def keys(self, action: Array) -> Array:
        """The key mask of an action. The paper's are 4 * right + 2 * jump + speed."""
        if self.actions == "all":
            return action
        way = jnp.where(action & 4, Key.RIGHT, Key.LEFT)
        return way | (action >> 1 & 1) * Key.JUMP | (action & 1) * Key.SPEED

    def level_at(self, seed: Array) -> Level:
        if self.levels is not None:
            return self.levels.at(seed)
        return generate_level(seed, self.difficulty, self.level_type, self.length)

    @jax.jit
    def reset(self, key: Array) -> tuple[MarioState, TimeStep]:
        if self.levels is not None:
            seed = jax.random.randint(key, (), 0, len(self.levels), jnp.int32)
        elif self.level_seed is not None:
            seed = self.level_seed + jax.random.randint(key, (), 0, self.level_count, jnp.int32)
        else:  # any 32-bit seed but the test seeds
            others = jnp.uint32(2**32 - len(TEST_SEEDS))
            seed = jax.random.randint(key, (), jnp.uint32(0), others, jnp.uint32) + len(TEST_SEEDS)
        seed = lax.bitcast_convert_type(seed, jnp.int32)
        if self.levels is not None or not (self.training_difficulties or self.training_types):
            return self.reset_to(seed, key)
        difficulty, level_type = (
            jax.random.choice(jax.random.fold_in(key, number), jnp.array(choices, jnp.int32))
            for number, choices in (
                (2, self.training_difficulties or [self.difficulty]),
                (3, self.training_types or [self.level_type]),
            )
        )
        return self._start(generate_level(seed, difficulty, level_type, self.length), seed)

    @jax.jit
    def reset_to(self, seed: Array, key: Array) -> tuple[MarioState, TimeStep]:
        return self._start(self.level_at(seed), seed)

    def _start(self, level: Level, seed: Array) -> tuple[MarioState, TimeStep]:
        game = start(level, self.time_limit, self.mode, self._room)
        memory = self.observation.remember(self.observation.first_memory(), game, jnp.int32(0))
        state = MarioState(game, jnp.int32(seed), jnp.int32(0), memory)
        return state, self._observe(state, self._get_outcome(state, jnp.float32(0)))

    @jax.jit
    def step(self, state: MarioState, action: Array, key: Array) -> tuple[MarioState, TimeStep]:
        # The reward and the encoding's memory may be a user's code.
        state, outcome = fuse_if_possible(type(self)._advance, self, state, jnp.int32(action))
        return state, self._observe(state, outcome)

    def _advance(self, state: MarioState, action: Array) -> tuple[MarioState, TimeStep]:
        keys, within_steps = self.keys(action), ~self._out_of_steps(state)

        def play(_: int, carry: tuple[Game, Array]) -> tuple[Game, Array]:
            before, reward = carry
            live = within_steps & _playable(before)
            after = tick(before, keys, unless=~live)
            return after, reward + jnp.where(live, jnp.float32(self.reward(before, after)), 0)

        live = within_steps & _playable(state.game)
        game, reward = lax.fori_loop(0, self.action_repeat, play, (state.game, jnp.float32(0)))
        memory = select(live, self.observation.remember(state.memory, game, keys), state.memory)
        state = MarioState(
            game, state.level_seed, jnp.where(live, state.steps + 1, state.steps), memory
        )
        return state, self._get_outcome(state, reward)

    def _out_of_steps(self, state: MarioState) -> Array:
        return jnp.bool_(False) if self.max_steps is None else state.steps >= self.max_steps

    def _get_outcome(self, state: MarioState, reward: Array) -> TimeStep:
        """The step without its observation."""
        progress = state.game.progress
        terminated = (progress.status != Status.RUNNING) & ~progress.overflow
        truncated = ~terminated & (progress.overflow | self._out_of_steps(state))
        return TimeStep(None, reward, terminated, truncated, {"overflow": progress.overflow})

    def _observe(self, state: MarioState, outcome: TimeStep) -> TimeStep:
        return outcome._replace(observation=self.observation.encode(state.game, state.memory))

    def summary(self, state: MarioState) -> dict[str, Array]:
        game, progress = state.game, state.game.progress
        counts = ("status", "coins", "kills", "mushrooms", "flowers", "overflow")
        return {
            "x": game.mario.x,
            "mode": game.mario.mode,
            **{name: getattr(progress, name) for name in counts},
            "power_ups": progress.mushrooms + progress.flowers,
            "time_left": scoring.seconds_left(game),
            "fitness": scoring.fitness(game),
            "won": progress.status == Status.WON,
        }

    def get_step_info(self, state: MarioState) -> dict[str, Array]:
        """Mario's position in pixels, which the adapters put in every `info`."""
        return {"x": state.game.mario.x, "y": state.game.mario.y}

    def describe(self, seeds: Any) -> dict[str, Any]:
        if self.levels is not None:
            numbers = seeds % len(self.levels)
            names, lengths = np.array(self.levels.names), np.asarray(self.levels.sizes)[:, 1]
            blank = {"difficulty": "", "seed": seeds, "level_type": ""}
            approximated = np.asarray(self.levels.approximated_counts)[numbers]
            counts = {"length": lengths[numbers], "approximated_tiles": approximated}
            return {"level": names[numbers], **blank, **counts}
        shape = {"level_type": self.level_type, "length": self.length}
        return {"difficulty": self.difficulty, "seed": seeds, **shape}

    def with_more_room(self) -> Self:
        if self._room == MOST_SPRITES:
            raise InputError(f"a game had more than {MOST_SPRITES} sprites at once, the limit")
        env = copy.copy(self)  # `replace` would lose the size class
        env.resolve("max_sprites", min(max(4 * self._room, 64), MOST_SPRITES))
        return env

    def render(self, state: MarioState) -> Array:
        return render(state.game)


def _check_choices(name: str, choices: Any, highest: int) -> None:
    if choices is not None and not (
        isinstance(choices, tuple)
        and choices
        and all(type(choice) is int and 0 <= choice <= highest for choice in choices)
    ):
        raise SettingError(name, f"must be a list of numbers from 0 to {highest}, not {choices}")


def _playable(game: Game) -> Array:
    return (game.progress.status == Status.RUNNING) & ~game.progress.overflow
