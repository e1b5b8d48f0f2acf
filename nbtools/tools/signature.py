"""From a function's signature and docstring, or from a type, to a `Schema`."""

import inspect
import typing
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any, NotRequired, cast

import docstring_parser
from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, with_config
from pydantic._internal import _generate_schema
from pydantic.fields import FieldInfo
from pydantic.json_schema import PydanticJsonSchemaWarning
from pydantic_core import to_jsonable_python
from typing_extensions import TypedDict

from ..errors import ToolDefinitionError
from ..text import Json, dumps, parse
from .schema import InvalidArguments, Schema

_UNUSABLE = (PydanticUserError, TypeError, ValueError, NameError)


def describe(function: Callable[..., Any]) -> tuple[str, Schema]:
    """A function's description, and the schema of its arguments."""
    inner = inspect.unwrap(function.func if isinstance(function, partial) else function)
    description, notes = _docstring(inspect.getdoc(inner) or "")
    try:
        every = list(inspect.signature(function).parameters.values())
    except ValueError:
        raise ToolDefinitionError("it has no signature. Wrap it in a function with named parameters") from None
    fixed = function.keywords if isinstance(function, partial) else ()  # the user's choice, not the model's
    named = [p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and p.name not in fixed]
    if not named and len(every) > len(fixed):
        raise ToolDefinitionError("a model cannot fill *args or **kwargs. Give each parameter a name")
    module = vars(inspect.getmodule(inner) or typing)
    scope = getattr(inner, "__globals__", module)
    fields = {p.name: _field(p, notes.get(p.name), scope) for p in named}
    try:
        return description, _schema(_arguments(fields))
    except _UNUSABLE:
        for parameter in named:  # find the one to blame
            try:
                _schema(_arguments({parameter.name: fields[parameter.name]}))
            except _UNUSABLE:
                kind = getattr(parameter.annotation, "__name__", parameter.annotation)
                raise ToolDefinitionError(
                    f"a model cannot send {parameter.name!r} ({kind}) as JSON. Take a str, number, date, enum, "
                    "list, dict or dataclass, and read other objects from a variable inside the function"
                ) from None
        raise


def of_output(kind: Any) -> tuple[Schema, bool]:
    """The schema of a typed answer, and whether it had to be wrapped as {"value": ...} to be an object."""
    try:
        if "properties" in (schema := _schema(kind)).full:
            return schema, False
        return _schema(_arguments({"value": kind})), True
    except _UNUSABLE:
        raise ToolDefinitionError(f"output={kind!r} is not a type that a model can send as JSON.") from None


def _docstring(text: str) -> tuple[str, dict[str, str]]:
    if "\n" not in text and not text.startswith(":"):
        return text, {}
    parsed = docstring_parser.parse(text)
    returns = parsed.returns.description if parsed.returns else None
    parts = (parsed.short_description, parsed.long_description, returns and f"Returns: {returns}")
    joint = "\n\n" if parsed.blank_after_short_description else "\n"
    notes = {
        name.strip(): " ".join(param.description.split())
        for param in parsed.params
        for name in param.arg_name.split(",")
        if param.description
    }
    return joint.join(filter(None, parts)), notes


def _field(parameter: inspect.Parameter, note: str | None, scope: Json) -> Any:
    hint = Any if parameter.annotation is parameter.empty else parameter.annotation
    try:
        holder = SimpleNamespace(__annotations__={"hint": hint})
        hint = typing.get_type_hints(holder, scope, include_extras=True)["hint"]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise ToolDefinitionError(
            f"the type of {parameter.name!r} cannot be read ({error}). Import or define it first"
        ) from None
    default, extras = parameter.default, getattr(hint, "__metadata__", ())
    if default is None:
        hint = typing.Optional[hint]  # noqa: UP045 (`|` does not work on every hint)
    if isinstance(default, FieldInfo):
        hint, extras = Annotated[hint, default], (*extras, default)
    note = next((extra for extra in extras if isinstance(extra, str)), note)
    if note and not any(getattr(extra, "description", None) for extra in extras):
        hint = Annotated[hint, Field(description=note)]
    if default is parameter.empty or isinstance(default, FieldInfo):
        return hint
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


def _arguments(fields: Json) -> Any:
    return with_config(ConfigDict(extra="forbid"))(cast(Any, TypedDict)("Arguments", fields))


def _schema(kind: Any) -> Schema:
    with _any_typed_dict(), warnings.catch_warnings():
        warnings.simplefilter("ignore", PydanticJsonSchemaWarning)
        adapter = TypeAdapter(kind)
        full = adapter.json_schema()

    def convert(text: str) -> Any:
        try:
            return adapter.validate_json(text)
        except ValidationError as error:
            found = [([*map(str, e["loc"]), ""][0], e["msg"]) for e in error.errors()[:5]]
            raise InvalidArguments(found) from None
        except Exception as error:  # from the user's own validator or __post_init__
            raise InvalidArguments([("", f"{type(error).__name__}: {error}")]) from None

    return Schema(full, convert)


@contextmanager
def _any_typed_dict() -> Iterator[None]:
    """On Python 3.11 pydantic refuses `typing.TypedDict`, only because it cannot see inherited config."""
    before = getattr(_generate_schema, "_SUPPORTS_TYPEDDICT", True)
    _generate_schema._SUPPORTS_TYPEDDICT = True
    try:
        yield
    finally:
        _generate_schema._SUPPORTS_TYPEDDICT = before
