"""Reads a function's description and parameters from its signature and docstring."""

import inspect
import typing
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

from ..._util.text import Json
from ...errors import ToolDefinitionError
from . import docstrings
from .sources import layers


class Parameter(NamedTuple):
    """A parameter that a model fills in."""

    name: str
    hint: Any
    default: Any
    note: str | None

    @property
    def is_required(self) -> bool:
        return self.default is inspect.Parameter.empty


def read_function(function: Callable[..., Any], annotations: Json | None = None) -> tuple[str, list[Parameter]]:
    """A function's description, and its parameters. `annotations` take the place of its own."""
    inner = layers(function)[-1]
    if not (inspect.isroutine(inner) or inspect.isclass(inner)) and inspect.isfunction(type(inner).__call__):
        own = type(inner).__call__  # It is a callable object.
        inner = own if own.__doc__ else inner
    try:
        every = list(_signature(function).parameters.values())
    except ValueError:
        raise ToolDefinitionError("it has no signature. Wrap it in a function with named parameters") from None
    except NameError as error:  # Since Python 3.14, annotations are evaluated only now.
        raise ToolDefinitionError(f"a type cannot be read ({error}). Import or define it first") from None
    # What any partial has fixed is not the model's to see or to choose.
    fixed = {name for layer in layers(function) if isinstance(layer, partial) for name in layer.keywords}
    if annotations is not None:
        every = [p.replace(annotation=annotations.get(p.name, p.empty)) for p in every]
    documented = {p.name for p in [*every, *parameters_of(inner)]}  # That includes those that a partial has fixed.
    description, notes = docstrings.split(inspect.getdoc(inner) or "", documented)
    named = [p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and p.name not in fixed]
    if not named and not fixed and every:
        raise ToolDefinitionError("a model cannot fill *args or **kwargs. Give each parameter a name")
    module = vars(inspect.getmodule(inner) or typing)
    scope = getattr(inner, "__globals__", module)
    return description, [Parameter(p.name, _hint(p, scope), p.default, notes.get(p.name)) for p in named]


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(_signature(function).parameters.values())
    except (ValueError, NameError):  # It is a builtin or, since Python 3.14, has an annotation that cannot be read.
        return []


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    if isinstance(function, partial):  # After `update_wrapper`, its own signature would list what it has fixed.
        function = partial(function.func, *function.args, **function.keywords)
    return inspect.signature(function)


def _hint(parameter: inspect.Parameter, scope: Json) -> Any:
    if parameter.annotation is parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    try:
        return typing.get_type_hints(holder, scope, include_extras=True)["hint"]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise ToolDefinitionError(
            f"the type of {parameter.name!r} cannot be read ({error}). Import or define it first"
        ) from None
