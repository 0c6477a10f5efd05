"""What evaluation needs to know about the levels behind an environment's seeds."""

import dataclasses
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from jaxagents.core.agent import Agent
from jaxagents.core.checks import InputError
from jaxagents.core.env import Env
from jaxagents.core.seeds import SeedRequest, Seeds, SeedSample, format_seeds
from jaxagents.core.wrappers import Wrapper


class SizeClass(NamedTuple):
    env: Env  # with arrays that hold only these levels
    members: NDArray[np.bool_]  # [level_count]


@dataclasses.dataclass(frozen=True)
class LevelInfo:
    """The defaults describe an environment whose seeds name independent episodes."""

    level_count: int | None = None  # seeds that are equal modulo this name the same level
    has_correlated_seeds: bool = False  # neighbouring seeds give similar levels
    test_seeds: Seeds | None = None  # if `evaluation_seeds` are not the test levels
    trains_on_evaluation_seeds: bool = False
    size_classes: tuple[SizeClass, ...] = ()  # if one array size for all levels would be wasteful


@runtime_checkable
class HasLevels(Protocol):
    """An environment that describes its levels. It is found under any `Wrapper`s."""

    def get_level_info(self) -> LevelInfo: ...

    def get_tuning_env(self) -> Env:
        """The environment in which `tuning_seeds` name the held-out levels."""

    def check_training_levels(self) -> None:
        """Raise `InputError` if training would ignore a setting."""


def get_level_info(env: Env) -> LevelInfo:
    if not isinstance(env, Wrapper):
        return env.get_level_info() if isinstance(env, HasLevels) else LevelInfo()
    info = get_level_info(env.env)
    wrapped = (SizeClass(env.replace(env=inner), members) for inner, members in info.size_classes)
    return dataclasses.replace(info, size_classes=tuple(wrapped))


def get_tuning_env(env: Env) -> Env:
    if not isinstance(env, Wrapper):
        return env.get_tuning_env() if isinstance(env, HasLevels) else env
    inner = get_tuning_env(env.env)
    return env if inner is env.env else env.replace(env=inner)


def check_training_levels(env: Env) -> None:
    if isinstance(env, Wrapper):
        check_training_levels(env.env)
    elif isinstance(env, HasLevels):
        env.check_training_levels()


def take_seeds(env: Env, seeds: Seeds, count: int) -> Seeds:
    """A fair sample of `count` seeds, or a whole range that is shorter."""
    if isinstance(seeds, SeedSample):
        return seeds.resize(count)
    info = get_level_info(env)
    if count < len(seeds) and (info.has_correlated_seeds or info.level_count):
        return SeedSample(f"sample of {format_seeds(seeds)}", seeds, range(count))
    return seeds[:count]


def resolve_seed_request(env: Env, request: SeedRequest) -> tuple[Env, Seeds]:
    """The environment to play, and its seeds."""
    if request.is_tuning:
        name, available, env = "tuning", env.tuning_seeds, get_tuning_env(env)
    else:
        name, available = "test", get_level_info(env).test_seeds or env.evaluation_seeds
    seeds = take_seeds(env, available, request.size)
    if len(seeds) < request.size:
        raise InputError(
            f"{name}:{request.size} exceeds the environment's {len(seeds):,} {name} seeds"
        )
    return env, seeds


class _TuningView(Wrapper):
    """Presents the tuning seeds as the evaluation seeds, of which an agent may select fewer."""

    @property
    def evaluation_seeds(self) -> Seeds:
        return self.env.tuning_seeds


def count_tuning_seeds(env: Env, agent: Agent) -> int:
    return min(len(agent.evaluation_seeds(_TuningView(env=env))), len(env.tuning_seeds))
