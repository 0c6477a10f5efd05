"""The source of a loaded function, without comments, docstrings or formatting."""

import ast
import collections
import contextlib
import functools
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

_MUTATING_METHODS = {"add", "append", "clear", "extend", "insert", "pop", "setdefault", "update"}
_Location = tuple[int, str]  # a function's first line and name


class FunctionSource(NamedTuple):
    text: str
    mutated_names: frozenset[str]  # variables that it writes, such as a counter or a cache


def iterate_code(code: CodeType) -> Iterator[CodeType]:
    """The code object and those nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from iterate_code(constant)


@functools.lru_cache(maxsize=4096)  # an edit of the file during a long sweep must change nothing
def get_function_source(code: CodeType) -> FunctionSource:
    """Source text is the same on every Python version. Bytecode replaces it where there is no
    source, or where the file was edited after its import and is no longer what runs.
    """
    linecache.checkcache(code.co_filename)
    functions = _parse_functions("".join(linecache.getlines(code.co_filename)))
    bytecode = _format_bytecode(code)
    source, compiled = functions.get(
        (code.co_firstlineno, code.co_name), (FunctionSource("", frozenset()), None)
    )
    return source if compiled == bytecode else source._replace(text=bytecode)


def _format_bytecode(value: Any) -> str:
    if isinstance(value, CodeType):
        names = (value.co_names, value.co_varnames, value.co_freevars)
        return repr((value.co_code, names, _format_bytecode(value.co_consts)))
    if isinstance(value, tuple | frozenset):
        items = list(map(_format_bytecode, value))
        return repr(items if isinstance(value, tuple) else sorted(items))
    return repr(value)


@functools.lru_cache(maxsize=64)
def _parse_functions(text: str) -> dict[_Location, tuple[FunctionSource, str | None]]:
    """Each function's source and bytecode. Lambdas that share a line are left out."""
    nodes: dict[_Location, list[ast.AST]] = collections.defaultdict(list)
    bytecodes: dict[_Location, str] = {}
    with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        tree = ast.parse(text)
        for code in iterate_code(compile(tree, "", "exec", dont_inherit=True)):
            bytecodes[code.co_firstlineno, code.co_name] = _format_bytecode(code)
        for node in ast.walk(tree):
            if isinstance(node, ast.Lambda):
                nodes[node.lineno, "<lambda>"].append(node)
            elif isinstance(node, ast.FunctionDef):
                first_line = min([node.lineno, *(item.lineno for item in node.decorator_list)])
                nodes[first_line, node.name].append(node)
                if ast.get_docstring(node) is not None:
                    del node.body[0]
    return {
        location: (
            FunctionSource(ast.unparse(node), frozenset(_find_mutated_names(node))),
            bytecodes.get(location),
        )
        for location, (node, *others) in nodes.items()
        if not others
    }


def _find_mutated_names(function: ast.AST) -> Iterator[str]:
    for node in ast.walk(function):
        match node:
            case ast.Global(names) | ast.Nonlocal(names):
                yield from names
            case ast.Subscript(value=ast.Name(name), ctx=ast.Store()):
                yield name
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), method))):
                yield from [name] * (method in _MUTATING_METHODS)
