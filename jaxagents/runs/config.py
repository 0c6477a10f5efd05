"""Configs: TOML files with `key=value` overrides, checked and turned into objects."""

import dataclasses
import datetime
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from jaxagents import agents, envs  # noqa: F401  (they register the built-in names)
from jaxagents.core.agent import Agent
from jaxagents.core.annotations import ParsedFloat, ParsedInt
from jaxagents.core.checks import InputError, suggestion
from jaxagents.core.env import Env
from jaxagents.core.files import StrPath
from jaxagents.core.settings import (
    SettingError,
    Settings,
    build,
    build_part,
    check_keys,
    field_values,
    setting,
    to_table,
)
from jaxagents.runs import champion  # noqa: F401

Table = dict[str, Any]
Overrides = Mapping[str, Any] | Iterable[str]

_LARGEST_FILE = 2**20  # bytes
MAY_CHANGE = (
    "run.iterations",
    "run.checkpoint_seconds",
    "run.picture",
    "run.tensorboard",
    "run.device",
)
# They say how runs are started, and are no part of one.
_LAUNCH_TABLES = {"sweep": "the sweep command", "slurm": "the option --slurm"}


class RunSettings(Settings):
    iterations: int = setting(100, low=1, high=2**31 - 1)
    start_from: str | None = None  # a run folder, or a file written by `save_policy`
    evaluate_at: tuple[int, ...] | None = setting(None, static=True)  # ages, in steps
    evaluate_episodes: int | None = setting(None, low=1, high=2**20)  # at each of those ages
    tuning: bool | None = None  # evaluate off the test levels; by default only in a sweep
    checkpoint_seconds: float | None = setting(None, low=0)
    tensorboard: bool = False
    picture: bool | None = None  # write episode.gif; by default except in a sweep
    device: Literal["auto", "cpu", "gpu", "tpu"] = setting("auto", static=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        ages = self.evaluate_at or ()
        if not (isinstance(ages, tuple) and all(type(age) is int and age > 0 for age in ages)):
            raise SettingError("evaluate_at", f"must be a list of steps, such as [500], not {ages}")


class Config(Settings):
    seed: int = setting(0, low=0, high=2**31 - 1)
    env: Env = setting("mario", kind="env")
    agent: Agent = setting(None, kind="agent")
    run: RunSettings = setting(RunSettings())

    def __post_init__(self) -> None:
        super().__post_init__()
        self.agent.check(self.env)
        self.resolve("agent", self.agent.completed(self.env))

    def to_toml(self) -> str:
        return toml_text(to_table(self))


def toml_text(table: Table) -> str:
    import tomli_w  # only training needs it, and bare accelerator images lack it

    return tomli_w.dumps(table)


def identity(table: Table) -> Table:
    """The keys that decide a run's results, flat. The others may change when it resumes."""
    return {k: v for k, v in flatten(table).items() if k not in MAY_CHANGE}


def check_same(folder: Path, what: str, old: Table, new: Table) -> None:
    """Refuse to go on in a folder whose stored table differs from the new one."""
    old, new = identity(old), identity(new)
    for key in sorted(old | new):
        if old.get(key) != new.get(key):
            raise InputError(
                f"{folder} holds a different {what} ({key} is {old.get(key)} there and "
                f"{new.get(key)} here); choose another folder with --out"
            )


def flatten(table: Table, prefix: str = "") -> Table:
    flat: Table = {}
    for key, value in table.items():
        flat |= (
            flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat


def built_in_configs() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def read_table(source: StrPath) -> Table:
    """The contents of a config file, or of the built-in config of that name."""
    path = Path(source)
    if not path.is_file():
        if str(source).lower() not in built_in_configs():
            hint = suggestion(path.stem, built_in_configs())
            raise InputError(f"{source} is neither a config file nor a built-in config; {hint}")
        path = built_in_configs()[str(source).lower()]
    if path.stat().st_size > _LARGEST_FILE:
        raise InputError(f"{path} is over {_LARGEST_FILE:,} bytes, too large for a config")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it with that encoding") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


Source = StrPath | Mapping[str, Any] | Config


def whole_table(source: Source) -> Table:
    if isinstance(source, str | os.PathLike):
        return read_table(source)
    return field_values(source) if isinstance(source, Config) else dict(source)


def launch_table(name: str, source: Source, overrides: Overrides) -> Table:
    """The [sweep] or [slurm] table with its overrides, under dotted keys."""
    table = whole_table(source).get(name, {})
    if not isinstance(table, Mapping):
        raise SettingError(name, f"must be a table, not {table!r}")
    changes = {
        key.removeprefix(f"{name}."): value
        for key, value in parse_overrides(overrides).items()
        if key.startswith(f"{name}.")
    }
    kept = {
        key: value
        for key, value in flatten(dict(table)).items()
        if not any(f"{key}.".startswith(f"{changed}.") for changed in changes)
    }
    return {key: value for key, value in (kept | flatten(changes)).items() if value is not None}


def overrides_outside(name: str, overrides: Overrides) -> Table:
    return {k: v for k, v in parse_overrides(overrides).items() if not k.startswith(f"{name}.")}


def run_table(source: Source) -> Table:
    return {key: value for key, value in whole_table(source).items() if key not in _LAUNCH_TABLES}


def load_config(source: Source, overrides: Overrides = ()) -> Config:
    """A checked config. A mapping may hold objects, such as an `Env`, in place of tables."""
    table = run_table(source)
    # A new name starts its table afresh, so names go first, the outermost first.
    changes = sorted(
        parse_overrides(overrides).items(),
        key=lambda item: (item[0].count("."), not item[0].endswith(".name")),
    )
    for key, value in changes:
        if needed := _LAUNCH_TABLES.get(key.partition(".")[0]):
            raise SettingError(key, f"has no effect without {needed}")
        table = _overridden(table, key.split("."), value)
    check_keys(Config, table)
    agent = build_part("agent", table.get("agent", {}), "agent")
    env = table.get("env", {})
    if isinstance(env, Mapping):
        env = {**agent.env_settings, **env}
    return build(Config, table | {"agent": agent, "env": env})


def parse_overrides(overrides: Overrides) -> Table:
    if isinstance(overrides, Mapping):
        return dict(overrides)
    parsed: Table = {}
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, text = (part.strip() for part in override.partition("="))
        if not (key and equals and text):
            raise InputError(f"{override!r} is not of the form key=value, such as env.difficulty=3")
        parsed[key] = value = _parse_value(text)
        if type(value) in (int, float):  # `env.level=2024` names a directory
            parsed[key] = ParsedInt(value) if type(value) is int else ParsedFloat(value)
            parsed[key].text = text
    return parsed


def get_requested_device(overrides: Table) -> str:
    """`run.device` in parsed overrides. A stored run's own value applies only to its training."""
    try:
        return build(RunSettings, {"device": flatten(overrides).get("run.device") or "auto"}).device
    except SettingError as error:
        raise error.inside("run") from None


def _parse_value(text: str) -> Any:
    """A TOML value, with `none` for a key's default and quotes optional around text."""
    words = {"none": None, "true": True, "false": False}
    if text.lower() in words:
        return words[text.lower()]
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except ValueError:  # not TOML, or an integer with too many digits
        if words_in_list := re.fullmatch(r"\[([^][{}]+)\]", text):
            return [_parse_value(word.strip()) for word in words_in_list[1].split(",")]
        return text
    return text if isinstance(value, datetime.date | datetime.time) else value


def _as_table(value: Any) -> Table:
    if dataclasses.is_dataclass(value):
        return {"name": type(value), **field_values(value)}
    return dict(value) if isinstance(value, Mapping) else {"name": value}


def _overridden(table: Table, path: list[str], value: Any) -> Table:
    key, *rest = path
    if rest:
        return table | {key: _overridden(_as_table(table.get(key, {})), rest, value)}
    old = table.get(key)
    old_name = old.get("name") if isinstance(old, Mapping) else old
    if (key == "name" or old_name is not old) and str(value).lower() == str(old_name).lower():
        return table  # naming a part again keeps its settings
    if key == "name" and old is not None:
        table = {}
    return {k: v for k, v in (table | {key: value}).items() if k != key or value is not None}
