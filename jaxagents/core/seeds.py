"""Sequences of evaluation seeds: consecutive ranges, and fixed scattered samples."""

import dataclasses
import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxagents.core.checks import InputError, check_range, check_seed

MAX_SAMPLE_SIZE = 2**20

# Published figures depend on these: odd multipliers and increments, from SplitMix64 and PCG.
_MIXING_ROUNDS = (
    (0x7F4A7C15, 0x9E3779B9),
    (0x1CE4E5B9, 0xBF58476D),
    (0x133111EB, 0x94D049BB),
    (0x4C957F2D, 0x5851F42D),
)


@dataclasses.dataclass(frozen=True)
class SeedSample(Sequence[int]):
    """A slice of one fixed shuffle of `population`, so that every slice is a fair sample."""

    name: str
    population: range
    indices: range  # positions in the shuffle
    excluded: tuple[range, ...] = ()

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return dataclasses.replace(self, indices=self.indices[index])
        return int(self._seeds[index])

    def __iter__(self) -> Iterator[int]:
        return iter(self._seeds.tolist())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._seeds, dtype)

    def __str__(self) -> str:
        if self.indices == range(len(self)):
            return f"{self.name}:{len(self)}"
        return f"{self.name}[{self.indices.start}:{self.indices.stop}:{self.indices.step}]"

    def resize(self, count: int) -> "SeedSample":
        """The first `count` seeds of the same shuffle."""
        largest = min(len(self.population), MAX_SAMPLE_SIZE)
        check_range(f"the number of {self.name} seeds", count, 1, largest)
        return dataclasses.replace(self, indices=range(count))

    @functools.cached_property
    def _seeds(self) -> NDArray[np.int64]:
        """int64[len(self)]. Positions that the permutation maps to no allowed seed are skipped."""
        needed = max(self.indices[0], self.indices[-1]) + 1 if self.indices else 0
        bit_count = max(2, (len(self.population) - 1).bit_length())
        seeds, chunk_size = np.zeros(0, np.int64), 2 * needed + 16
        for start in range(0, 2**bit_count, chunk_size):
            positions = np.arange(start, min(start + chunk_size, 2**bit_count), dtype=np.uint64)
            chunk = _permute_bits(positions, bit_count).astype(np.int64) + self.population.start
            is_allowed = chunk < self.population.stop
            for excluded in self.excluded:
                is_allowed &= (chunk < excluded.start) | (chunk >= excluded.stop)
            seeds = np.concatenate([seeds, chunk[is_allowed]])
            if len(seeds) >= needed:
                break
        return seeds[np.arange(self.indices.start, self.indices.stop, self.indices.step)]


Seeds = range | SeedSample


class SeedRequest(NamedTuple):
    """`test:N` or `tuning:N`, whose seeds depend on the environment."""

    is_tuning: bool
    size: int


def _permute_bits(values: NDArray[np.uint64], bit_count: int) -> NDArray[np.uint64]:
    """A bijection of the integers below 2**bit_count."""
    for multiplier, increment in _MIXING_ROUNDS:
        values = (values * np.uint64(multiplier) + np.uint64(increment)) % np.uint64(2**bit_count)
        values ^= values >> np.uint64(bit_count // 2)
    return values


def get_seeds_at(seeds: Seeds, indices: NDArray[np.int64]) -> NDArray[np.int64]:
    """`seeds[i]` for each index, without materialising a range."""
    return seeds.start + indices if isinstance(seeds, range) else seeds._seeds[indices]


def format_seeds(seeds: Seeds) -> str:
    return f"{seeds.start}:{seeds.stop}" if isinstance(seeds, range) else str(seeds)


def parse_seeds(text: str) -> range | SeedRequest:
    """`A:B`, one seed, `test:N` or `tuning:N`."""
    if match := re.fullmatch(r"\s*(test|tuning)\s*:\s*0*([1-9]\d{0,11})\s*", text.lower()):
        return SeedRequest(match[1] == "tuning", int(match[2]))
    match = re.fullmatch(r"\s*(-?\d{1,12})\s*(?::\s*(-?\d{1,12})\s*)?", text)
    if match is None:
        raise InputError(
            f"--seeds takes A:B, such as 0:1000, one seed, test:N or tuning:N, not {text!r}"
        )
    seeds = range(int(match[1]), int(match[2] or int(match[1]) + 1))
    if not seeds:
        raise InputError(f"--seeds {text} is empty: B is excluded, so it must be larger than A")
    return seeds


def check_seeds(seeds: Seeds, repeats: int = 1) -> None:
    is_range = isinstance(seeds, range) and seeds.step == 1
    if not ((is_range or isinstance(seeds, SeedSample)) and seeds):
        raise InputError(
            "seeds must be a range with A < B (B is excluded), 'test:N' or 'tuning:N', "
            f"not {seeds!s:.80}"
        )
    check_seed("the first seed", seeds[0])
    check_seed("the last seed", seeds[-1])
    check_range("repeats", repeats, 1, 2**30)
