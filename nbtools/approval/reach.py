"""Whether code that a model wrote may call a `once` tool's function, and so go round the journal."""

import inspect
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from types import CodeType
from typing import Any

from ..tools.tool import Tool
from .bound_values import MAX_ITEMS, closure_of


def once_tool_reached(code: str, tools: Iterable[Tool]) -> str | None:
    """The name of a `once` tool that the code names, itself or through the user's own functions and objects.

    It goes by names and runs nothing, so it errs towards finding one.
    """
    guarded = {name: tool.name for tool in tools if tool.once for name in (tool.name, _name_of(tool.function))}
    names = {*re.findall(r"\w+", code), "__call__", "__init__", "__wrapped__"}
    scopes: list[Mapping[str, Any]] = [vars(sys.modules["__main__"])]  # the notebook's variables
    seen: dict[int, object] = {}
    # A name that is found late may belong to an object that was found early, so go round until nothing is new.
    while fresh := [scope[n] for scope in scopes for n in names & scope.keys() if id(scope[n]) not in seen]:
        while fresh:
            if id(value := fresh.pop()) in seen:
                continue
            seen[id(value)] = value
            if isinstance(value, Tool) and value.once:
                return value.name
            if inspect.isfunction(value) and _is_users(value):
                names.update([value.__name__], _names_in(value.__code__))
                scopes.append(value.__globals__)
            scopes += _attributes(value)
            fresh += _held(value)
    return next((guarded[name] for name in sorted(names & guarded.keys())), None)


def _name_of(function: Any) -> str:
    return _name_of(function.func) if isinstance(function, partial) else getattr(function, "__name__", "")


def _is_users(function: Any) -> bool:
    """An installed library's code is not read: it is vast, and uses every common name."""
    module, file = str(function.__module__).partition(".")[0], function.__code__.co_filename
    return module not in sys.stdlib_module_names and not re.search(r"(site|dist)-packages", file)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _attributes(value: Any) -> list[Mapping[str, Any]]:
    owners = value.__mro__ if inspect.isclass(value) else [value, *type(value).__mro__]
    return [vars(owner) for owner in owners if type(owner).__dictoffset__]


def _held(value: Any) -> list[Any]:
    """What may be called through it without being named."""
    if isinstance(value, dict | list | tuple):
        return list(filter(callable, islice(value.values() if isinstance(value, dict) else value, MAX_ITEMS)))
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if inspect.isfunction(value):
        return [*closure_of(value), *(value.__defaults__ or ())]
    return [value.__func__] if isinstance(value, staticmethod | classmethod) else []
