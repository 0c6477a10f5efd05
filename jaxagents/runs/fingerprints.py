"""The fingerprint of a config: everything that decides a run's result, under dotted keys."""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jaxagents.core.annotations import format_value
from jaxagents.core.checks import InputError
from jaxagents.core.settings import PYTHON_ONLY, Settings, field_values, to_table
from jaxagents.runs import champion, checkpoints, digests
from jaxagents.runs.config import MAY_CHANGE, Config, Table, flatten

CHECKSUM_SUFFIX = "_checksum"  # the field `X_checksum` identifies the files that `X` names

_SOURCE_SUFFIX = " source"
_START_FROM = "run.start_from"
_MISSING_WEIGHTS = digests.PREFIX + "missing"
_JAX_DEFAULTS = {
    "jax_enable_x64": False,
    "jax_default_prng_impl": "threefry2x32",
    "jax_threefry_partitionable": True,
    "jax_default_matmul_precision": None,
}


class Fingerprint(NamedTuple):
    values: Table  # JSON values; code, Python objects and weights appear as digests
    default_keys: frozenset[str]  # those that have their default value

    def compute_hash(self) -> str:
        """Defaults are left out, so a release that adds a setting keeps the hash."""
        explicit = {k: v for k, v in self.values.items() if k not in self.default_keys}
        digest = digests.compute_text_digest(json.dumps(explicit, sort_keys=True))
        return digest.removeprefix(digests.PREFIX)[:8]

    def get_digests(self) -> Table:
        """The entries that `config.toml` cannot hold."""
        return {key: value for key, value in self.values.items() if _is_digest(value)}

    def find_difference(self, stored: Table) -> str | None:
        """Describes the first difference from the `values` that a checkpoint stored."""
        # Settings come first: another class also has another source.
        for key in sorted(stored | self.values, key=lambda k: (k.endswith(_SOURCE_SUFFIX), k)):
            old, new = stored.get(key), self.values.get(key)
            is_added_by_release = key not in stored and key in self.default_keys
            # A run that has started no longer needs the source of its weights.
            is_source_removed = new == _MISSING_WEIGHTS and old is not None
            if not (_is_equal(old, new) or is_added_by_release or is_source_removed):
                return describe_difference(key, old, new)
        return None


def describe_difference(key: str, old: Any, new: Any) -> str:
    if key.endswith(CHECKSUM_SUFFIX) and old and new:
        return f"the files of {key.removesuffix(CHECKSUM_SUFFIX)} have changed: {key} differs"
    if key.endswith(_SOURCE_SUFFIX):
        return f"the source code of {key.removesuffix(_SOURCE_SUFFIX)} has changed"
    if key == _START_FROM and _is_digest(old) and _is_digest(new):
        return f"the weights of {key} have changed"
    if _is_digest(old) or _is_digest(new):
        return f"{key} differs"
    return f"{key} is {format_value(old)} there and {format_value(new)} here"


def compute_fingerprint(config: Config) -> Fingerprint:
    entries = list(_iterate_entries(config, to_table(config), "", {}))
    for name, default in _JAX_DEFAULTS.items():
        value = jax.config.values.get(name, default)
        entries.append((name, value, value == default))
    values = {key: value for key, value, _ in entries if key not in MAY_CHANGE}
    if config.run.start_from is not None:
        values[_START_FROM] = _compute_weights_digest(config.run.start_from)
    return Fingerprint(values, frozenset(key for key, _, is_default in entries if is_default))


def find_edited_setting(stored: Table, table: Table) -> str | None:
    """Describes the first setting in which a `config.toml` differs from a stored fingerprint."""
    settings = flatten(table)
    for key, value in stored.items():
        if not (key in _JAX_DEFAULTS or _is_digest(value) or _is_equal(settings.get(key), value)):
            return describe_difference(key, value, settings.get(key))
    return None


def find_edited_sources(stored: Table, config: Config) -> list[str]:
    return [
        describe_difference(key, stored[key], value)
        for key, value, _ in _iterate_entries(config, to_table(config), "", {})
        if key.endswith(_SOURCE_SUFFIX) and stored.get(key, value) != value
    ]


def _is_equal(first: Any, second: Any) -> bool:
    return first == second or repr(first) == repr(second)  # NaN equals itself here


def _is_digest(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(digests.PREFIX)


def _iterate_entries(
    settings: Any, table: Table, prefix: str, part_defaults: Mapping[str, Any]
) -> Iterator[tuple[str, Any, bool]]:
    """Each key, its value, and whether that is the default. `table` is `to_table(settings)`."""
    if source_digest := digests.compute_source_digest(type(settings)):
        yield prefix.removesuffix(".") + _SOURCE_SUFFIX, source_digest, False
    fields = {field.name: field for field in dataclasses.fields(settings)}
    for name, value in field_values(settings).items():
        key, field, entry = prefix + name, fields[name], table.get(name)
        default = part_defaults.get(name, field.default)
        if name + CHECKSUM_SUFFIX in fields:  # the files may move
            continue
        if field.metadata.get("kind") or isinstance(value, Settings):
            defaults = default if isinstance(default, Mapping) else {"name": default}
            if field.metadata.get("kind"):
                yield f"{key}.name", table[name]["name"], table[name]["name"] == defaults["name"]
            yield from _iterate_entries(value, table[name], f"{key}.", defaults)
        elif entry == PYTHON_ONLY:
            yield key, digests.compute_digest(value), False
        elif isinstance(entry, dict):
            yield from ((f"{key}.{k}", v, False) for k, v in entry.items())
        else:
            is_plain = isinstance(default, bool | int | float | str | tuple)
            yield key, entry, entry is None or (is_plain and value == default)


def _compute_weights_digest(start_from: str) -> str:
    source = Path(start_from)
    if start_from.lower() == "champion" and not source.exists():
        source = champion.WEIGHTS
    for file in checkpoints.list_files(source) if source.is_dir() else [source]:
        try:
            return digests.compute_text_digest(checkpoints.read_header(file).arrays_checksum)
        except (InputError, OSError):  # starting the run reports it
            continue
    return _MISSING_WEIGHTS
