"""Frozen, checked dataclasses that are pytrees and convert to and from config tables."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Self, dataclass_transform

import jax
import numpy as np

from jaxagents.core import registry
from jaxagents.core.annotations import (
    SCALAR_NAMES,
    ValidationError,
    format_value,
    resolve_annotation,
    validate_value,
)
from jaxagents.core.annotations import FrozenTable as FrozenTable
from jaxagents.core.checks import InputError, suggestion

_FLAX_OWN_FIELDS = ("parent", "name")
PYTHON_ONLY = "<a Python object>"  # stands in a config for a value that it cannot hold


class SettingError(InputError):
    """A bad value, with the dotted key that holds it."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key}: {problem}")
        self.key, self.problem = key, problem

    def inside(self, table: str) -> "SettingError":
        return SettingError(f"{table}.{self.key}", self.problem)


def setting(
    default: Any,
    *,
    static: bool = False,
    low: float | None = None,
    high: float | None = None,
    kind: str | None = None,
) -> Any:
    """A field with limits. A `static` one sets shapes or code, so a new value compiles again.

    With `kind` the field is a part: an instance, a name registered under that kind, or a table with
    a `name` and that class's fields.
    """
    metadata = {"static": static, "low": low, "high": high, "kind": kind}
    if isinstance(default, Mapping):
        default = FrozenTable(default)
    return dataclasses.field(default=default, metadata=metadata)


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Settings:
    """Subclasses become frozen dataclasses and pytrees. Numbers are leaves unless `static`."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)
        jax.tree_util.register_pytree_with_keys(cls, _flatten, functools.partial(_unflatten, cls))

    def __post_init__(self) -> None:
        for field in _fields(type(self)):
            self.resolve(field.name, _checked(type(self), field, getattr(self, field.name)))

    @classmethod
    def adopt(cls, value: Any) -> Any:
        """What was given for a part of this class, wrapped if it is another library's object."""
        return value

    def room(self) -> dict[str, int]:
        """The settings that only give room. A sweep raises each to its largest, to compile once."""
        return {}

    def resolve(self, name: str, value: Any) -> None:
        """Set a field. Only for `__post_init__`, to fill in a value that follows from others."""
        object.__setattr__(self, name, value)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


def _flatten(settings: Any) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
    leaves, static = [], []
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if field.metadata.get("static") or isinstance(value, str):
            static.append((field.name, value))
        else:
            leaves.append((jax.tree_util.GetAttrKey(field.name), value))
    return leaves, (tuple(key.name for key, _ in leaves), tuple(static))


def _unflatten(cls: type, layout: tuple[Any, ...], leaves: Any) -> Any:
    # Past the constructor: JAX rebuilds pytrees around placeholders that no check would accept.
    settings: Any = object.__new__(cls)
    vars(settings).update(zip(layout[0], leaves, strict=True), **dict(layout[1]))
    return settings


def _fields(cls: Any) -> list[dataclasses.Field[Any]]:
    hidden = () if issubclass(cls, Settings) else _FLAX_OWN_FIELDS
    return [field for field in dataclasses.fields(cls) if field.init and field.name not in hidden]


def _checked(cls: type, field: dataclasses.Field[Any], value: Any) -> Any:
    try:
        annotation = resolve_annotation(cls, field)
        if field.metadata.get("kind"):
            return _validate_part(field, annotation, value)
        if isinstance(value, str) and value == PYTHON_ONLY:
            raise ValidationError("was set in Python, so give it to jaxagents.load as an override")
        if isinstance(annotation, type) and issubclass(annotation, Settings):
            return (
                value if isinstance(value, annotation) else _build_table(field, annotation, value)
            )
        if isinstance(value, jax.core.Tracer):
            return value
        if isinstance(value, jax.Array | np.ndarray | np.generic):
            return _validate_array(field, annotation, value)
        return _validate_limits(field, validate_value(annotation, value))
    except ValidationError as error:
        raise SettingError(field.name, str(error)) from None


def _validate_part(field: dataclasses.Field[Any], annotation: Any, value: Any) -> Any:
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        value = annotation.adopt(value)
    part = build_part(field.metadata["kind"], value, field.name, field.default)
    return validate_value(annotation, part)


def _validate_array(field: dataclasses.Field[Any], annotation: Any, array: Any) -> Any:
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        return validate_value(annotation, array)
    if not array.ndim or field.metadata.get("static"):
        return _validate_limits(field, validate_value(annotation, array.tolist()))
    values = np.asarray(array)
    if values.dtype.kind not in "biufV" or not values.size:
        return validate_value(annotation, array)
    try:  # an array may stand for a scalar, with one value for each lane of a `vmap`
        for extreme in (values.min().item(), values.max().item()):
            _validate_limits(field, validate_value(annotation, extreme))
    except ValidationError:
        if annotation in SCALAR_NAMES:
            raise
        _validate_limits(field, validate_value(annotation, values.tolist()))
    return array


def _validate_limits(field: dataclasses.Field[Any], value: Any) -> Any:
    low, high = field.metadata.get("low"), field.metadata.get("high")
    if isinstance(value, tuple):
        for item in value:
            _validate_limits(field, item)
    elif isinstance(value, int | float):
        if low is not None and not value >= low:
            raise ValidationError(f"must be at least {low}, not {format_value(value)}")
        if high is not None and not value <= high:
            raise ValidationError(f"must be at most {high}, not {format_value(value)}")
    return value


def _build_table(field: dataclasses.Field[Any], cls: type, table: Any) -> Any:
    if not isinstance(table, Mapping):
        raise ValidationError(f"must be a table, not {format_value(table)}")
    try:  # overriding part of an object makes it a table, with its class for a name
        return build(cls, {k: v for k, v in table.items() if v is not cls})
    except SettingError as error:
        raise error.inside(field.name) from None


def check_keys(cls: type, table: Mapping[str, Any]) -> None:
    names = [field.name for field in _fields(cls)]
    for key in table:
        if key not in names:
            raise SettingError(key, f"unknown key; {suggestion(key, names)}")


def build(cls: Any, table: Mapping[str, Any]) -> Any:
    """An instance of a `Settings` class or a Flax module, from a table of its fields."""
    check_keys(cls, table)
    fields = {field.name: field for field in _fields(cls)}
    for key, field in fields.items():
        if key not in table and field.default is field.default_factory is dataclasses.MISSING:
            raise SettingError(key, "has no default, so it needs a value")
    return cls(**{key: _checked(cls, fields[key], value) for key, value in table.items()})


def build_part(kind: str, value: Any, key: str, default: Any = None) -> Any:
    """An instance from an instance, a registered name, or a table with a `name`.

    Python callers may give a class in place of a name.
    """
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return value
    table = dict(value) if isinstance(value, Mapping) else {"name": value}
    defaults = dict(default) if isinstance(default, Mapping) else {"name": default}
    if "name" not in table or str(table["name"]).lower() == defaults["name"]:
        table = defaults | table
    name = table.pop("name")
    if not (isinstance(name, str) or dataclasses.is_dataclass(name)):
        raise SettingError(key, f"needs a name: one of {', '.join(registry.registered(kind))}")
    try:
        return build(registry.lookup(kind, name) if isinstance(name, str) else name, table)
    except SettingError as error:
        raise error.inside(key) from None
    except InputError as error:
        raise SettingError(key, str(error)) from None


def field_values(settings: Any) -> dict[str, Any]:
    return {field.name: getattr(settings, field.name) for field in _fields(type(settings))}


def to_table(settings: Any, kind: str | None = None) -> dict[str, Any]:
    """The inverse of `build`, or with a `kind` of `build_part`.

    A value that a config cannot hold, such as None or a function, is left out if it is the default.
    Otherwise it leaves a mark that `build` refuses, so that the default never takes its place.
    """
    table: dict[str, Any] = {"name": registry.name_of(kind, settings)} if kind else {}
    for field in _fields(type(settings)):
        value = getattr(settings, field.name)
        if field.metadata.get("kind") or isinstance(value, Settings):
            table[field.name] = to_table(value, field.metadata.get("kind"))
        elif isinstance(value, tuple) and all(type(item) in SCALAR_NAMES for item in value):
            table[field.name] = list(value)
        elif isinstance(value, FrozenTable) and all(
            type(v) in SCALAR_NAMES for v in value.values()
        ):
            table[field.name] = dict(value)
        elif type(value) in SCALAR_NAMES:
            table[field.name] = value
        elif value is not field.default:
            table[field.name] = PYTHON_ONLY
    return table
