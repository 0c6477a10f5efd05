"""Means and 95% confidence intervals over data that arrives in batches."""

import dataclasses
import math
import statistics
from collections.abc import Mapping

import numpy as np

Interval = tuple[float, float]


@dataclasses.dataclass
class RunningMean:
    """A weighted mean of independent values, such as levels' means weighted by their episodes."""

    count: int = 0
    mean: float = 0.0
    squares: float = 0.0  # sum of weight**2 * (value - center)**2
    center: float = 0.0  # the mean under squared weights
    weight_sum: float = 0.0
    squared_weight_sum: float = 0.0
    is_fair_sample: bool = True  # otherwise there is no standard error

    def add(self, values: np.ndarray, weights: np.ndarray | None = None) -> None:
        values = values.astype(np.float64)
        weights = np.ones(len(values)) if weights is None else weights.astype(np.float64)
        self.count += len(values)
        self.weight_sum += (weight := float(weights.sum()))
        shift = float(np.average(values, weights=weights)) - self.mean
        self.mean += shift * (weight / self.weight_sum)

        center = float(np.average(values, weights=weights**2))
        before, added = self.squared_weight_sum, float((weights**2).sum())
        self.squared_weight_sum += added
        shift, fraction = center - self.center, added / self.squared_weight_sum
        self.squares += float(((weights * (values - center)) ** 2).sum())
        self.squares += shift**2 * before * fraction
        self.center += shift * fraction

    @property
    def effective_count(self) -> float:
        """Kish's effective sample size, which equals `count` if all weights are equal."""
        return self.weight_sum**2 / self.squared_weight_sum

    @property
    def standard_error(self) -> float | None:
        """The cluster-robust estimate. One value has none."""
        if self.count < 2 or not self.is_fair_sample:
            return None
        squares = self.squares + self.squared_weight_sum * (self.center - self.mean) ** 2
        return math.sqrt(squares * self.count / (self.count - 1)) / self.weight_sum

    @property
    def interval(self) -> Interval | None:
        """Student's t interval."""
        if self.standard_error is None:
            return None
        from scipy import special  # slow to import, and not needed before the first step

        reach = float(special.stdtrit(self.count - 1, 0.975)) * self.standard_error
        return self.mean - reach, self.mean + reach


class LevelMeans:
    """Running means of episodes' columns, in which all episodes of a level are one value.

    Episodes arrive in order, `repeats` for each seed. With `level_count`, seeds that are that many
    positions apart name the same level.
    """

    def __init__(self, repeats: int, level_count: int | None, is_fair_sample: bool) -> None:
        self._repeats, self._level_count = repeats, level_count
        self._is_fair_sample = is_fair_sample
        self._episode_count = 0
        self._means: dict[str, RunningMean] = {}
        # The levels that may get more episodes: int64[levels], and float64[levels] by column.
        self._counts = np.zeros(level_count or 0, np.int64)
        self._sums: dict[str, np.ndarray] = {}

    def add(self, columns: Mapping[str, np.ndarray], episode_count: int) -> None:
        first, self._episode_count = self._episode_count, self._episode_count + episode_count
        levels = np.arange(first, self._episode_count) // self._repeats
        levels = levels % self._level_count if self._level_count else levels - levels[0]

        def accumulate(totals: np.ndarray, values: np.ndarray | None) -> np.ndarray:
            updated = np.bincount(levels, values, minlength=len(totals))
            updated[: len(totals)] += totals
            return updated

        self._counts = accumulate(self._counts, None)
        for name, values in columns.items():
            totals = self._sums.get(name, np.zeros(self._level_count or 0))
            self._sums[name] = accumulate(totals, values.astype(np.float64))
        if self._level_count is None:
            self._close_levels(int((self._counts == self._repeats).sum()))

    def _close_levels(self, count: int) -> None:
        counts, self._counts = self._counts[:count], self._counts[count:]
        played = np.flatnonzero(counts)
        for name, sums in self._sums.items():
            mean = self._means.setdefault(name, RunningMean(is_fair_sample=self._is_fair_sample))
            if len(played):
                mean.add(sums[played] / counts[played], counts[played])
            self._sums[name] = sums[count:]

    def get_means(self) -> dict[str, RunningMean]:
        """Call it after the last `add`."""
        self._close_levels(len(self._counts))
        return self._means


def proportion_interval(successes: float, trials: float) -> Interval:
    """Wilson's score interval, which stays honest at 0 and at `trials` successes."""
    z = statistics.NormalDist().inv_cdf(0.975)
    centre = (successes + z * z / 2) / (trials + z * z)
    reach = z * math.sqrt(successes * max(1 - successes / trials, 0) + z * z / 4) / (trials + z * z)
    return max(centre - reach, 0.0), min(centre + reach, 1.0)
