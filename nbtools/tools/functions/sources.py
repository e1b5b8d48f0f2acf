"""A tool's source code, and how to tell that %autoreload has changed it."""

import ast
import inspect
import linecache
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from ..._util.text import digest

MAX_LAYERS = 100  # A proxy may claim to wrap something without end.


def source_of(function: Callable[..., Any]) -> str:
    function = layers(function)[-1]
    if not (inspect.isroutine(function) or inspect.isclass(function)):
        function = type(function).__call__
    try:
        return inspect.cleandoc("\n" + inspect.getsource(function))
    except (OSError, TypeError, SyntaxError):
        # It was typed at a bare prompt. The compiled form still tells one version from another.
        code = getattr(function, "__code__", None)
        constants = code and [c for c in code.co_consts if isinstance(c, str | int | float)]
        return f"# No source. Code {digest(code and (code.co_code.hex(), code.co_names), constants)[:16]}"


def layers(function: Any) -> list[Any]:
    """A callable, and each that it leads to through partials and decorators, outermost first."""
    found = [function]
    while len(found) < MAX_LAYERS and (isinstance(function, partial) or hasattr(function, "__wrapped__")):
        function = function.func if isinstance(function, partial) else function.__wrapped__
        found.append(function)
    return found


def functions_behind(function: Any) -> list[FunctionType]:
    """The Python functions among its layers, with those that a method, a class or a callable object runs."""
    found = layers(function)
    entry_point = "__init__" if inspect.isclass(found[-1]) else "__call__"
    found += layers(inspect.getattr_static(found[-1], entry_point, None))
    unbound = (layer.__func__ if isinstance(layer, MethodType) else layer for layer in found)
    return [layer for layer in unbound if isinstance(layer, FunctionType)]


class Version:
    """One version of a callable. %autoreload keeps a function's identity, and gives it new code."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._codes: list[tuple[FunctionType, CodeType]] = [(f, f.__code__) for f in functions_behind(function)]

    @property
    def is_current(self) -> bool:
        return all(function.__code__ is code for function, code in self._codes)


def reread(function: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    """The source and the annotations of a function that was reloaded.

    They come from its file, by its name. IPython leaves it with its old annotations, or with wrong line numbers.
    """
    inner = functions_behind(function)[-1]
    filename = inner.__globals__.get("__file__") or inner.__code__.co_filename
    linecache.checkcache(filename)
    lines = linecache.getlines(filename)
    with suppress(SyntaxError, KeyError):
        node: Any = ast.parse("".join(lines))
        for name in inner.__qualname__.split("."):
            node = {getattr(child, "name", None): child for child in node.body}[name]
        first = min(part.lineno for part in [node, *node.decorator_list])
        parameters = [*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs]
        if tuple(parameter.arg for parameter in parameters) == inner.__code__.co_varnames[: len(parameters)]:
            annotations = {p.arg: ast.unparse(p.annotation) for p in parameters if p.annotation}
            return inspect.cleandoc("\n" + "".join(lines[first - 1 : node.end_lineno])), annotations
    return source_of(inner), inner.__annotations__
