"""The [sweep] table, and the points that it describes."""

import collections
import itertools
import json
import math
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxagents.core.checks import InputError, suggestion
from jaxagents.core.settings import SettingError, Settings, build, field_values, setting, to_table
from jaxagents.runs.config import (
    Config,
    Overrides,
    Source,
    Table,
    flatten,
    launch_table,
    load_config,
    overrides_outside,
    parse_overrides,
    run_table,
)
from jaxagents.runs.training import trainable

MOST_POINTS = 10_000
_RUN_DEFAULTS = {"tuning": True, "picture": False}


class Options(Settings):
    """The keys of [sweep] that are no config's."""

    samples: int | None = setting(None, low=1, high=MOST_POINTS)
    metric: str | None = None
    minimize: bool = False
    per_device: int | None = setting(None, low=1, high=MOST_POINTS)


class Range(Settings):
    low: Any = None
    high: Any = None
    log: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for end in ("low", "high"):
            if type(value := getattr(self, end)) not in (int, float) or not math.isfinite(value):
                raise SettingError(end, f"must be a number, not {value!r}")
        if self.low > self.high or (self.log and self.low <= 0):
            raise SettingError("low", "must be at most high, and above 0 on a log scale")

    def at(self, fraction: float, whole: bool) -> float:
        low, high = self.low, self.high + whole
        value = low * (high / low) ** fraction if self.log else low + (high - low) * fraction
        if not whole and low < high:  # short to read, but fine enough to tell draws apart
            value = round(value, 6 - math.floor(math.log10(min(high - low, abs(value) or 1))))
        return min(max(math.floor(value) if whole else value, self.low), self.high)


class Point(NamedTuple):
    number: int
    values: Table  # of the swept keys, as they run
    config: Config
    setting_index: int  # shared by the points that differ only in their seed


class Space(NamedTuple):
    options: Options
    points: list[Point]
    table: Table  # what decides the points: the sweep's own keys, and the first point's config


def _axes(table: Table) -> tuple[Options, dict[str, Sequence[Any] | Range]]:
    own = field_values(Options())
    axes: dict[str, Any] = {}
    for key, value in table.items():
        parent, _, last = key.rpartition(".")
        if key in own:
            continue
        if isinstance(value, list | tuple | range | np.ndarray):
            axes[key] = value.tolist() if isinstance(value, np.ndarray) else value
        elif parent and last in field_values(Range(low=0, high=0)):
            if parent in table:
                raise SettingError(parent, "has both a list and a range")
            axes.setdefault(parent, {})[last] = value
        elif "." in key or key in Config.__annotations__:
            raise SettingError(key, f"needs a list of values, or low and high, not {value!r}")
        else:
            raise SettingError(key, f"unknown key; {suggestion(key, [*own, 'seed'])}")
    options = build(Options, {key: table[key] for key in own if key in table})
    for key, axis in axes.items():
        if isinstance(axis, dict):
            try:
                axes[key] = build(Range, axis)
            except SettingError as error:
                raise error.inside(key) from None
            if options.samples is None or key == "seed":
                raise SettingError(key, "must be a list, or else a range with sweep.samples set")
        elif not 0 < len(axis) <= MOST_POINTS or len({repr(v) for v in axis}) < len(axis):
            raise SettingError(key, f"needs 1 to {MOST_POINTS:,} values, none of them twice")
    return options, axes


def _combinations(options: Options, axes: dict[str, Any], base: Table, seed: int) -> list[Table]:
    """Every setting with every seed, the seeds changing fastest."""
    others = {key: axis for key, axis in axes.items() if key != "seed"}
    seeds = [{"seed": value} for value in axes["seed"]] if "seed" in axes else [{}]
    count = options.samples or math.prod(map(len, others.values()))
    if count * len(seeds) > MOST_POINTS:
        raise InputError(f"a sweep has at most {MOST_POINTS:,} points, not {count * len(seeds):,}")
    if options.samples is None:
        rows: Any = itertools.product(*others.values())
    else:
        columns = [_draws(key, axis, count, base, seed) for key, axis in others.items()]
        rows = {repr(row): row for row in zip(*columns, strict=True)}.values() or [()]
    return [dict(zip(others, row, strict=True)) | one for row in rows for one in seeds]


def _draws(key: str, axis: Any, count: int, base: Table, seed: int) -> list[Any]:
    """One from each of `count` equal slices of the axis, shuffled: a Latin hypercube's column."""
    # From the raw stream, which NumPy promises never to change.
    order, within = np.random.PCG64([seed, zlib.crc32(key.encode())]).random_raw((2, count))
    fractions = ((order.argsort() + (within >> np.uint64(32)) / 2**32) / count).tolist()
    if not isinstance(axis, Range):
        return [axis[int(fraction * len(axis))] for fraction in fractions]
    whole = type(axis.low) is type(axis.high) is int and not isinstance(base.get(key), float)
    return [axis.at(fraction, whole) for fraction in fractions]


def _with_common_room(configs: list[Config], swept: set[str]) -> list[Config]:
    """Room raised to the largest among the points, unless it is what is swept."""
    for part in ("env", "agent"):
        most: dict[type, Table] = collections.defaultdict(dict)
        for settings in (getattr(config, part) for config in configs):
            sizes = most[type(settings)]
            for name, size in settings.room().items():
                if not {part, f"{part}.{name}"} & swept:
                    sizes[name] = max(sizes.get(name, 0), size)
        for number, config in enumerate(configs):
            settings = getattr(config, part)
            sizes = most[type(settings)]
            if any(getattr(settings, name) != size for name, size in sizes.items()):
                configs[number] = config.replace(**{part: settings.replace(**sizes)})
    return configs


def load_space(source: Source, overrides: Overrides = ()) -> Space:
    """Every point's checked config. An override of a swept key holds that key fixed."""
    overrides, table = parse_overrides(overrides), run_table(source)
    described = launch_table("sweep", source, overrides)
    overrides = overrides_outside("sweep", overrides)
    try:
        options, axes = _axes(described)
    except SettingError as error:
        raise error.inside("sweep") from None
    if not axes:
        raise InputError(
            "there is nothing to sweep: add a [sweep] table, or say sweep.seed=[0,1,2]"
        )
    axes = {key: axis for key, axis in axes.items() if key not in overrides}

    def config_at(values: Table) -> Config:
        config = trainable(load_config(table, overrides | values))
        unset = {k: v for k, v in _RUN_DEFAULTS.items() if getattr(config.run, k) is None}
        config.resolve("run", config.run.replace(**unset))  # nothing that was checked changes
        return config

    ends = {
        k: axis.low if isinstance(axis, Range) else axis[0]
        for k, axis in axes.items()
        if k != "seed"
    }
    base = config_at(ends)
    combinations = _combinations(options, axes, flatten(to_table(base)), base.seed)
    points: list[Point] = []
    setting_indices: dict[str, int] = {}
    signatures: set[tuple[str, int]] = set()
    for values in combinations:
        config = config_at(values)
        resolved = flatten(to_table(config))
        # An override can make two settings equal. A table cannot tell Python objects apart.
        objects = [value for value in values.values() if not _is_plain(value)]
        signature = repr([resolved | {"seed": None}, objects])
        if (signature, config.seed) not in signatures:
            signatures.add((signature, config.seed))
            index = setting_indices.setdefault(signature, len(setting_indices))
            effective = _get_effective_values(values, overrides, resolved)
            points.append(Point(len(points), effective, config, index))
    flattened = (item for values in combinations for item in flatten(values).items())
    swept = {key for key, value in flattened if "." in key or not isinstance(value, str)}
    configs = _with_common_room([point.config for point in points], swept)
    points = [point._replace(config=c) for point, c in zip(points, configs, strict=True)]
    shown = {
        key: field_values(a) if isinstance(a, Range) else [_plain(v) for v in a]
        for key, a in axes.items()
    }
    return Space(options, points, to_table(base) | {"sweep": to_table(options) | shown})


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, bool | int | float | str | np.generic)


def _get_effective_values(values: Table, overrides: Table, resolved: Table) -> Table:
    """The swept values, but for the parts of them that longer keys replace.

    `resolved` is the point's flat config.
    """
    effective = dict(values)
    for key, value in values.items():
        prefix = f"{key}."
        shown = [other for other in overrides | values if other.startswith(prefix)]
        if not shown:
            continue
        is_table = isinstance(value, dict)
        shown += (
            flatten(value, prefix) if is_table else [f"{key}.name" if _is_plain(value) else key]
        )
        effective[key] = {
            name.removeprefix(prefix): item
            for name, item in resolved.items()
            if any(f"{name}.".startswith(f"{part}.") for part in shown)
        }
    return effective


def _plain(value: Any) -> Any:
    """As a config file can hold it."""
    if isinstance(value, np.generic):
        return value.item()
    return value if isinstance(value, bool | int | float | str | list | dict) else label(value)


def label(value: Any) -> str:
    if isinstance(value, dict):
        return " ".join(label(v) if k == "name" else f"{k}={label(v)}" for k, v in value.items())
    if isinstance(value, bool) or value is None:
        return str(value).lower()
    if isinstance(value, str):  # quoted if its white space or other characters would not show
        is_visible = value and value.isprintable() and value == " ".join(value.split())
        return value if is_visible else json.dumps(value)
    return str(value) if _is_plain(value) else " ".join(str(value).split())
