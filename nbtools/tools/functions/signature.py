"""From a function's parameters, or from a type, to a `Schema`, through pydantic."""

import cmath
import re
import typing
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import date, time, timedelta
from itertools import islice
from typing import Annotated, Any, NotRequired, cast

from pydantic import ConfigDict, Field, PydanticSchemaGenerationError, PydanticUserError, ValidationError, with_config
from pydantic.fields import FieldInfo
from pydantic_core import SchemaError, to_jsonable_python
from typing_extensions import TypedDict

from ..._util.text import Json, dumps, parse, shorten
from ...errors import ToolDefinitionError
from ..schemas.portable import portable
from ..schemas.schema import InvalidArguments, Problem, Schema
from .adapters import adapt
from .defaults import drop_private_defaults
from .parameters import Parameter

_UNUSABLE = (PydanticUserError, SchemaError, TypeError, ValueError, NameError, KeyError)


def of_parameters(parameters: Sequence[Parameter]) -> Schema:
    """The schema of a function's arguments."""
    fields = {parameter.name: _field(parameter) for parameter in parameters}
    try:
        return _object_schema(fields)
    except _UNUSABLE:
        for parameter in parameters:  # Find the one to blame.
            try:
                _object_schema({parameter.name: fields[parameter.name]})
            except _UNUSABLE:
                kind = getattr(parameter.hint, "__name__", parameter.hint)
                raise ToolDefinitionError(
                    f"a model cannot send {parameter.name!r} ({kind}) as JSON. Take a str, number, date, enum, "
                    "list, dict or dataclass, and read other objects from a variable inside the function"
                ) from None
        raise


def of_output(kind: Any) -> tuple[Schema, bool]:
    """The schema of a typed answer, and whether it had to be wrapped as {"value": ...} to be an object."""
    try:
        with suppress(PydanticSchemaGenerationError):  # A type of NumPy or pandas works once it is wrapped.
            schema = _schema(kind)
            if "anyOf" not in schema.full and "oneOf" not in schema.full and portable(schema.full)["properties"]:
                return schema, False
        return _object_schema({"value": kind}), True
    except _UNUSABLE:
        raise ToolDefinitionError(f"output={kind!r} is not a type that a model can send as JSON.") from None


def _field(parameter: Parameter) -> Any:
    _, hint, default, note = parameter
    extras = getattr(hint, "__metadata__", ())
    if default is None:
        hint = typing.Optional[hint]  # noqa: UP045 (`|` does not work on every hint)
    if isinstance(default, FieldInfo):
        hint, extras = Annotated[hint, default], (*extras, default)
    note = next((extra for extra in extras if isinstance(extra, str)), note)
    if note and not any(getattr(extra, "description", None) for extra in extras):
        hint = Annotated[hint, Field(description=note)]
    if parameter.is_required or isinstance(default, FieldInfo):
        return hint
    if isinstance(default, Iterator):  # Writing out an iterator or a file would use it up.
        return NotRequired[hint]
    return NotRequired[Annotated[hint, _Default(default)]]


class _Default:
    """Tells the model of a default, and leaves it to the function to apply it."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __get_pydantic_json_schema__(self, core: Any, handler: Any) -> Json:
        schema: Json = handler(core)
        try:
            return schema | {"default": parse(dumps(to_jsonable_python(self.value)))}
        except ValueError:
            return schema


def _object_schema(fields: Json) -> Schema:
    def arguments(config: ConfigDict) -> Any:
        return with_config(config)(cast(Any, TypedDict)("Arguments", fields))

    try:
        return _schema(arguments(ConfigDict(extra="forbid")))
    except PydanticSchemaGenerationError:  # It may be a class of NumPy or pandas, which `adapt` can read.
        return _schema(arguments(ConfigDict(extra="forbid", arbitrary_types_allowed=True)), only_known_classes=True)


def _schema(kind: Any, only_known_classes: bool = False) -> Schema:
    full, validate = adapt(kind, only_known_classes)
    drop_private_defaults(full)
    for part in full.get("$defs", {}).values():
        if "properties" in part:  # A pydantic model would drop an unknown field that the card had shown.
            part.setdefault("additionalProperties", False)

    def convert(text: str) -> Any:
        try:
            value = validate(text)
        except ValidationError as error:
            found = [(str(e["loc"][0]) if e["loc"] else "", e["msg"]) for e in error.errors()[:5]]
            raise InvalidArguments(found) from None
        except Exception as error:  # It comes from the user's own validator or __post_init__.
            raise InvalidArguments([("", f"{type(error).__name__}: {error}")]) from None
        if changes := list(islice(_changes(parse(text), value, ""), 5)):
            raise InvalidArguments(changes)
        return value

    return Schema(full, convert)


def _changes(given: Any, value: Any, name: str) -> Iterator[Problem]:
    """Where pydantic's leniency made a value mean something else than the JSON that a person reads."""
    if isinstance(given, dict):
        if not isinstance(value, dict):
            aliases = {field.alias: own for own, field in getattr(type(value), "model_fields", {}).items()}
            pairs = [(key, getattr(value, aliases.get(key) or key, None)) for key in given]
        elif all(type(key) is str for key in value):
            pairs = [(key, value.get(key)) for key in given]
        elif len(value) < len(given):
            yield name, "two of its keys mean the same"
            return
        else:  # The keys were converted too.
            pairs = list(zip(given, value.values(), strict=False))
            yield from _changes(list(given), list(value), name)
        for key, inner in pairs:
            yield from _changes(given[key], inner, name or key)
    elif isinstance(given, list):
        for item, inner in zip(given, value if isinstance(value, Collection) else (), strict=False):
            yield from _changes(item, inner, name)
    elif _misread(given, value):
        yield name, f"{shorten(repr(given), 80)} would be read as {value!r}"


def _misread(given: Any, value: Any) -> bool:
    if isinstance(value, float | complex):
        return not cmath.isfinite(value) or (isinstance(given, int) and abs(given) > 2**53 and given != value)
    # In `date | str`, digits pass the schema as text, and would then be taken for a Unix time.
    digits = isinstance(given, str) and re.fullmatch(r"[+-]?[\d.]+([eE][+-]?\d+)?", given)
    return bool(digits) and isinstance(value, date | time | timedelta)
