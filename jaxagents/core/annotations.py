"""Validating and normalising a value against a type annotation."""

import collections.abc as abc
import contextlib
import dataclasses
import enum
import functools
import math
import os
import reprlib
import sys
import types
import typing
from typing import Any, Literal

import jax
import numpy as np

SCALAR_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
_SEQUENCE_TYPES = (tuple, list, abc.Sequence, abc.Collection, abc.Iterable)
_MAX_EXACT_FLOAT = 2**53

format_value = reprlib.Repr(maxlevel=2, maxstring=80, maxother=80).repr


class ValidationError(Exception):
    """The message continues a sentence that starts with the value's key."""


class FrozenTable(dict[str, Any]):
    """Hashable, as a default or a static value must be."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))


class ParsedNumber:
    """A number from a `key=value` override. A text field takes its `text` instead."""

    text: str


class ParsedInt(int, ParsedNumber):
    pass


class ParsedFloat(float, ParsedNumber):
    pass


@functools.lru_cache(maxsize=4096)
def resolve_annotation(cls: type, field: dataclasses.Field[Any]) -> Any:
    """The field's annotation, with forward references evaluated where it was declared."""
    owner = cls
    for base in cls.__mro__:
        inherited = vars(base).get("__dataclass_fields__", {}).get(field.name)
        if inherited is not None and inherited.type is field.type:
            owner = base
    module_names = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    # Module names come last: a field's default must not hide the type of the same name.
    names = {**vars(owner), owner.__name__: owner, **module_names}
    names.pop(field.name, None)
    holder = types.SimpleNamespace(__annotations__={field.name: field.type})
    try:
        return _unwrap_annotation(typing.get_type_hints(holder, module_names, names)[field.name])
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise ValidationError(f"has an annotation that cannot be evaluated: {error}") from None


def _unwrap_annotation(annotation: Any) -> Any:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if isinstance(annotation, typing.TypeAliasType):
        return _unwrap_annotation(annotation.__value__)
    if isinstance(origin, typing.TypeAliasType):
        return _unwrap_annotation(origin.__value__[arguments])
    if origin in (typing.Annotated, typing.Final):
        return _unwrap_annotation(arguments[0])
    if isinstance(annotation, typing.NewType):
        return _unwrap_annotation(annotation.__supertype__)
    if isinstance(annotation, typing.TypeVar):
        return _unwrap_annotation(annotation.__bound__ or Any)
    return types.NoneType if annotation is None else annotation


def validate_value(annotation: Any, value: Any) -> Any:
    """The value in normal form: lists become tuples, and `1e3` becomes an int where one is due."""
    annotation = _unwrap_annotation(annotation)
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        return _validate_union(arguments, value)
    if isinstance(value, jax.core.Tracer):
        return value
    if isinstance(value, ParsedNumber):
        value = value.text if origin is str else _convert_to_builtin(value)
    if origin in (Any, object):
        return tuple(value) if isinstance(value, list) else value
    if origin is Literal:
        return _validate_choice({option: option for option in arguments}, value)
    if not isinstance(origin, type):
        raise ValidationError(f"has the annotation {annotation}, which cannot be checked")
    if origin in SCALAR_NAMES:
        return _validate_scalar(origin, value)
    if origin in _SEQUENCE_TYPES:
        return _validate_sequence(origin, arguments, value)
    if origin in (dict, abc.Mapping):
        _require(isinstance(value, abc.Mapping), "a table", value)
        key_type, item_type = arguments or (Any, Any)
        return FrozenTable(
            {validate_value(key_type, k): validate_value(item_type, v) for k, v in value.items()}
        )
    return _validate_instance(origin, arguments, value)


def _convert_to_builtin(number: Any) -> int | float:
    return float(number) if isinstance(number, float) else int(number)


def _require(is_valid: bool, expected: str, value: Any) -> None:
    if not is_valid:
        raise ValidationError(f"must be {expected}, not {format_value(value)}")


def _validate_union(options: tuple[Any, ...], value: Any) -> Any:
    if value is None and types.NoneType in options:
        return None
    value_type = type(_convert_to_builtin(value) if isinstance(value, ParsedNumber) else value)
    problems = []
    # The value's own type goes first, so that `float | int` converts nothing.
    for option in sorted(options, key=lambda option: option is not value_type):
        try:
            return validate_value(option, value)
        except ValidationError as error:
            problems += [] if option is types.NoneType else [str(error)]
    suffix = f", not {format_value(value)}"
    alternatives = [problem.removesuffix(suffix) for problem in problems[:-1]]
    raise ValidationError(" or ".join([*alternatives, problems[-1]]).replace(" or must be", " or"))


def _validate_choice(options: abc.Mapping[Any, Any], value: Any) -> Any:
    for name, option in options.items():
        if type(name) is type(value) and name == value:
            return option
    for name, option in options.items():
        if isinstance(name, str) and name.lower() == str(value).lower():
            return option
    choices = ", ".join(map(str, options))
    raise ValidationError(f"must be one of {choices}, not {format_value(value)}")


def _validate_scalar(expected: type, value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray | jax.Array) and not value.ndim:
        value = value.item()
    if expected is str and isinstance(value, os.PathLike):
        value = os.fspath(value)
    elif expected is float and type(value) is int:
        with contextlib.suppress(OverflowError):
            value = float(value)
    elif expected is int and type(value) is float and value.is_integer():
        value = int(value) if abs(value) <= _MAX_EXACT_FLOAT else value
    is_finite = not isinstance(value, float) or math.isfinite(value)
    is_valid = type(value) is expected and is_finite
    needs_quotes = expected is str and type(value) in (int, float)
    _require(is_valid, SCALAR_NAMES[expected] + " in quotes" * needs_quotes, value)
    return value


def _validate_sequence(origin: type, arguments: tuple[Any, ...], value: Any) -> tuple[Any, ...]:
    _require(isinstance(value, list | tuple | range), "a list", value)
    if origin is tuple and arguments and arguments[-1] is not Ellipsis:
        _require(len(value) == len(arguments), f"a list of {len(arguments)} items", value)
    else:
        arguments = (arguments[0] if arguments else Any,) * len(value)
    try:
        items = tuple(map(validate_value, arguments, value))
    except ValidationError as error:
        raise ValidationError(f"must be a list in which each item {error}") from None
    return value if hasattr(value, "_fields") else items  # a named tuple keeps its class


def _validate_instance(cls: type, arguments: tuple[Any, ...], value: Any) -> Any:
    if cls in (jax.Array, np.ndarray):
        if isinstance(value, list | tuple):
            return tuple(_validate_instance(cls, (), item) for item in value)
        is_numeric = isinstance(value, jax.Array | np.ndarray | np.generic | int | float)
        _require(is_numeric, "an array of numbers", value)
    elif cls is np.dtype:
        try:
            np.dtype(value)
        except TypeError:
            _require(False, "a dtype", value)
    elif issubclass(cls, os.PathLike):
        return _validate_scalar(str, value)
    elif issubclass(cls, enum.Enum) and not isinstance(value, cls):
        return _validate_choice({m.value: m for m in cls} | dict(cls.__members__), value)
    elif cls in (set, frozenset, abc.Set):
        items = list(value) if isinstance(value, abc.Set) else value
        return frozenset(_validate_sequence(list, arguments, items))
    elif getattr(cls, "_is_protocol", False):
        members = getattr(cls, "__protocol_attrs__", ())
        _require(all(hasattr(value, name) for name in members), f"a {cls.__name__}", value)
    else:
        _require(isinstance(value, cls), f"of the class {cls.__name__}", value)
        if cls is type and arguments and isinstance(base := _unwrap_annotation(arguments[0]), type):
            _require(
                base is Any or issubclass(value, base), f"a subclass of {base.__name__}", value
            )
    return value
