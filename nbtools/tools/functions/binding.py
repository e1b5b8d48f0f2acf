"""Fits a function to a schema, and to one call's arguments."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..._util.text import Json
from ...errors import ToolDefinitionError
from ..schemas.portable import portable
from ..schemas.schema import Schema
from .parameters import parameters_of


@dataclass(frozen=True)
class Bound:
    """A function with one call's arguments. Unlike a partial, it keeps them apart from values that the user bound."""

    function: Callable[..., Any]
    positional: list[Any]
    named: Json

    def __call__(self) -> Any:
        return self.function(*self.positional, **self.named)


class Local(partial[Any]):
    """A function that uses a connection of this process, and so is never sent to a worker in another."""


def fitted(schema: Schema, function: Callable[..., Any], name: str) -> Schema:
    """A function must take what a schema written by hand declares. Its other defaults are closed to the model."""
    declared = portable(schema.full)["properties"]
    parameters = parameters_of(function)
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    takes_any = not named or any(p.kind is p.VAR_KEYWORD for p in parameters)
    unknown = set() if takes_any else declared.keys() - {p.name for p in named}
    unfilled = {p.name for p in named if p.default is p.empty} - declared.keys()
    if declared and (odd := unknown | unfilled):
        raise ToolDefinitionError(
            f"{name} cannot be a tool: only one of its schema and its function has {min(odd)!r}. "
            "The function gets the arguments by name, so give both the same names."
        )
    return schema.without(p.name for p in parameters if p.default is not p.empty and p.name not in declared)
