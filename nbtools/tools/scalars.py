"""The schema of a function that takes only text, numbers and flags, made without pydantic, which takes 50 ms to import.

It sends what pydantic would. A call that needs any conversion still goes to pydantic.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from types import NoneType
from typing import Any

from .._util.text import Json, parse
from .parameters import Parameter
from .schema import Schema

_TYPE_NAMES = {str: "string", int: "integer", float: "number", bool: "boolean"}


def schema_of(parameters: Sequence[Parameter]) -> Schema:
    """The schema of any function's arguments, made in the quick way where that is possible."""
    if not all(_kinds(p) and (not p.shows_default or _is_scalar(p.default)) for p in parameters):
        return _by_pydantic(parameters)
    full: Json = {"additionalProperties": False, "properties": {p.name: _property(p) for p in parameters}}
    if required := [parameter.name for parameter in parameters if parameter.is_required]:
        full["required"] = required
    return Schema(full | {"type": "object"}, _Converter(parameters))


class _Converter:
    """Passes on values that have their types already."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self._parameters = parameters
        self._kinds = {parameter.name: _kinds(parameter) for parameter in parameters}

    def __call__(self, text: str) -> Any:
        values = parse(text)
        is_exact = all(type(value) in self._kinds[name] for name, value in values.items())
        # Among what cannot be printed is a lone surrogate, which pydantic refuses.
        return values if is_exact and text.isprintable() else self._general.check(values)

    @cached_property
    def _general(self) -> Schema:
        return _by_pydantic(self._parameters)


def _by_pydantic(parameters: Sequence[Parameter]) -> Schema:
    from .signature import of_parameters

    return of_parameters(parameters)


def _kinds(parameter: Parameter) -> tuple[type, ...]:
    """The classes that its value may have, or none if it is not plain."""
    for kind in _TYPE_NAMES:
        if parameter.hint is kind:
            return (kind, NoneType) if parameter.default is None else (kind,)
        if parameter.hint == kind | None and parameter.hint.__args__[0] is kind:
            return kind, NoneType
    return ()


def _is_scalar(value: object) -> bool:
    return value is None or type(value) in (str, int, bool) or (type(value) is float and math.isfinite(value))


def _property(parameter: Parameter) -> Json:
    kinds = _kinds(parameter)
    own = {"type": _TYPE_NAMES[kinds[0]]}
    schema: Json = {"anyOf": [own, {"type": "null"}]} if NoneType in kinds else own
    if parameter.shows_default:
        schema["default"] = parameter.default
    if parameter.note:
        schema["description"] = parameter.note
    return dict(sorted(schema.items()))
