"""The 2009 competition's 40 levels and its score."""

import dataclasses
from collections.abc import Callable
from typing import Any

from jax import Array

from jaxagents.core import evaluation
from jaxagents.core.checks import InputError, check_range
from jaxagents.core.evaluation import Evaluation, Player, Rows
from jaxagents.core.settings import field_values, setting
from jaxagents.envs.mario.env import MarioEnv, MarioState
from jaxagents.envs.mario.game import DEFAULT_MAX_SPRITES
from jaxagents.envs.mario.ids import TILE_SIZE, Mode
from jaxagents.envs.mario.level import Level, generate_level

DIFFICULTIES = (0, 3, 5, 10)
LEVELS_EACH = 10
_LONGEST = 200 + 129 * (LEVELS_EACH - 1)
# What the competition fixes, whatever the agent was trained on.
RULES: dict[str, Any] = {
    "difficulty": 0,
    "level_type": 0,
    "length": _LONGEST,
    "level_seed": None,
    "level_count": 1,
    "level": None,
    "tuning_level": None,
    "time_limit": 200,
    "mode": Mode.FIRE,
    "max_steps": None,
}


class CompetitionEnv(MarioEnv):
    """Its evaluation episodes 0 to 39 are the competition's levels, easiest first."""

    first_seed: int = setting(0)

    def _plan(self, number: Any) -> dict[str, Any]:
        index = number % LEVELS_EACH
        return {
            "difficulty": sum(d * (number // LEVELS_EACH == i) for i, d in enumerate(DIFFICULTIES)),
            "seed": self.first_seed + index,
            "level_type": index % 3,
            "length": 200 + 128 * index + self.first_seed % (index + 1),
        }

    def level_at(self, seed: Array) -> Level:
        return generate_level(**self._plan(seed), max_length=self.length)

    def describe(self, seeds: Any) -> dict[str, Any]:
        return self._plan(seeds)

    def summary(self, state: MarioState) -> dict[str, Array]:
        return super().summary(state) | {"exit_x": state.game.progress.exit_column * TILE_SIZE}


@dataclasses.dataclass
class CompetitionResult:
    score: float  # the sum over the four difficulties of the mean final x
    max_score: float  # with every level cleared
    cleared: int
    evaluation: Evaluation

    def as_dict(self) -> dict[str, Any]:
        """With the tie-breakers, in their order: the totals of time left, kills and mode."""
        means, count = self.evaluation.means, self.evaluation.episodes
        totals = {name: round(means[name].mean * count) for name in ("time_left", "kills", "mode")}
        own = {"score": self.score, "max_score": self.max_score, "cleared": self.cleared}
        return own | totals | self.evaluation.as_dict()


def compete(
    player: Player, first_seed: int, on_rows: Callable[[Rows], None] | None = None
) -> CompetitionResult:
    """The player keeps its actions, observation and reward; `RULES` sets the rest."""
    check_range("the competition's seed", first_seed, 0, 2**31 - LEVELS_EACH)
    if not isinstance(player.env, MarioEnv):
        raise InputError("the competition is played on mario")
    settings = field_values(player.env) | RULES
    settings |= {"max_sprites": DEFAULT_MAX_SPRITES, "first_seed": int(first_seed)}
    levels = range(len(DIFFICULTIES) * LEVELS_EACH)
    result = evaluation.evaluate(
        player._replace(env=CompetitionEnv(**settings)), levels, 1, on_rows
    )
    result.seeds = f"competition {first_seed}"
    score, max_score = (len(DIFFICULTIES) * result.means[name].mean for name in ("x", "exit_x"))
    return CompetitionResult(score, max_score, result.wins or 0, result)
