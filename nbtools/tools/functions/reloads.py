"""Finds the tools that a module made before it was reloaded.

%autoreload gives new code to a module's old functions, but it cannot see a function that `@tool` has replaced.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakSet

from ..._util.text import Json
from .sources import functions_behind


class _Definition(NamedTuple):
    """One decorated function, as its module last ran."""

    scope: Json  # the module's variables, which a reload keeps
    spec: object  # and its spec, which a reload replaces
    tools: WeakSet[Any]  # all that came of it, in this run of the module or an earlier one


_definitions: dict[tuple[str, str, str], _Definition] = {}


def earlier_versions(tool: Any, function: Callable[..., Any]) -> list[Any]:
    """The tools that this new one takes over from. It is noted for the next reload."""
    behind = functions_behind(function)
    if not behind or not _is_being_defined(inner := behind[-1]):
        return []
    scope = inner.__globals__
    key = (scope["__name__"], inner.__qualname__, tool.name)
    known = _definitions.get(key)
    if known is None or known.scope is not scope:
        tools: WeakSet[Any] = WeakSet()
    elif known.spec is scope["__spec__"]:
        # It is defined twice, as in a loop, so its name does not tell which is which.
        known.tools.clear()
        return []
    else:
        tools = known.tools
    earlier = list(tools)
    tools.add(tool)
    _definitions[key] = _Definition(scope, scope["__spec__"], tools)
    return earlier


def note_copy(original: object, copy: object) -> None:
    for definition in list(_definitions.values()):
        if original in definition.tools:
            definition.tools.add(copy)


def _is_being_defined(function: Any) -> bool:
    """Whether an imported module is running this function's decorators, at its top level."""
    scope = function.__globals__
    if not scope.get("__spec__") or not function.__qualname__.isidentifier():
        return False
    if function in functions_behind(scope.get(function.__name__)):  # A name is bound only after its decorators.
        return False
    frame = inspect.currentframe()
    while frame and frame.f_globals is not scope:
        frame = frame.f_back
    return frame is not None and frame.f_code.co_name == "<module>"
