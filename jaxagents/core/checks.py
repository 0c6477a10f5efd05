"""Refusing bad input with a message that names the cause."""

import difflib
import importlib
import operator
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jaxagents.kernels.errors import InputError as InputError


def check_range(name: str, value: Any, lowest: int, highest: int) -> None:
    """Refuse a value that is not a whole number in range. Traced values cannot be checked."""
    import jax  # not at the top: the command line needs InputError before it needs JAX

    if isinstance(value, jax.core.Tracer):
        return
    try:
        in_range = lowest <= operator.index(value) <= highest
    except TypeError:
        in_range = False
    if not in_range:
        raise InputError(f"{name} must be a whole number from {lowest} to {highest}, not {value}")


def check_seed(name: str, value: Any) -> None:
    check_range(name, value, -(2**31), 2**31 - 1)


def check_picture_name(path: Any, kind: str) -> None:
    if Path(path).suffix.lower() != f".{kind}":
        raise InputError(
            f"the picture is a {kind.upper()}, so its name must end in .{kind}, not {path}"
        )


def optional_module(name: str, extra: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        package, command = name.partition(".")[0], _install_command(extra)
        if package in ("gymnax", "rejax") and sys.version_info >= (3, 15):
            raise InputError(
                f"this needs {package}, which has no build for Python 3.15 or newer: "
                f"in a Python 3.14 environment, run {command}"
            ) from error
        raise InputError(f"this needs {package}: run {command}") from error


def _install_command(extra: str) -> str:
    """It names the extra's own packages, so it works wherever this copy came from."""
    import importlib.metadata  # slow, and rarely needed

    try:
        requirements = importlib.metadata.requires("jaxagents") or []
    except importlib.metadata.PackageNotFoundError:
        requirements = []
    wanted = [r.partition(";")[0].strip() for r in requirements if r.endswith(f"== '{extra}'")]
    command = shlex.join(["pip", "install", *(wanted or [f".[{extra}]"])])
    return f"{command}, or in a clone pip install '.[{extra}]'" if wanted else command


def suggestion(name: str, known: Iterable[str]) -> str:
    names = sorted(known)
    if nearest := difflib.get_close_matches(name.lower(), names, n=1):
        return f"did you mean {nearest[0]!r}?"
    return f"choose from: {', '.join(names)}" if names else "none is taken here"


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """An error for a name that does not exist, with the nearest that does."""
    return InputError(f"unknown {what} {name!r}; {suggestion(name, known)}")
