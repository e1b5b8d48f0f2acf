"""From a function's signature and docstring, or from a type, to a `Schema`."""

import cmath
import inspect
import re
import typing
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from datetime import date, time, timedelta
from functools import partial
from itertools import islice
from types import SimpleNamespace
from typing import Annotated, Any, NotRequired, cast

import docstring_parser
from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, with_config
from pydantic._internal import _generate_schema
from pydantic.fields import FieldInfo
from pydantic.json_schema import PydanticJsonSchemaWarning
from pydantic_core import SchemaError, to_jsonable_python
from typing_extensions import TypedDict

from .._util.text import SECRET_PARAMETER, Json, dumps, parse, shorten
from ..errors import ToolDefinitionError
from .portable import portable
from .schema import InvalidArguments, Problem, Schema

_UNUSABLE = (PydanticUserError, SchemaError, TypeError, ValueError, NameError)


def describe(function: Callable[..., Any]) -> tuple[str, Schema]:
    """A function's description, and the schema of its arguments."""
    inner = inspect.unwrap(function.func if isinstance(function, partial) else function)
    if not (inspect.isroutine(inner) or inspect.isclass(inner)) and inspect.isfunction(type(inner).__call__):
        own = type(inner).__call__  # a callable object
        inner = own if own.__doc__ else inner
    description, notes = _docstring(inspect.getdoc(inner) or "")
    try:
        every = list(inspect.signature(function).parameters.values())
    except ValueError:
        raise ToolDefinitionError("it has no signature. Wrap it in a function with named parameters") from None
    except NameError as error:  # since Python 3.14, annotations are evaluated only now
        raise ToolDefinitionError(f"a type cannot be read ({error}). Import or define it first") from None
    fixed = function.keywords if isinstance(function, partial) else ()  # the user's choice, not the model's
    named = [p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and p.name not in fixed]
    if not named and not fixed and every:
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
        schema = _schema(kind)
        if "anyOf" not in schema.full and "oneOf" not in schema.full and portable(schema.full)["properties"]:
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
    # The schema goes to the provider, and writing out an iterator or a file would use it up.
    if isinstance(default, Iterator) or (isinstance(default, str) and SECRET_PARAMETER.search(parameter.name)):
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


def _arguments(fields: Json) -> Any:
    return with_config(ConfigDict(extra="forbid"))(cast(Any, TypedDict)("Arguments", fields))


def _schema(kind: Any) -> Schema:
    with _any_typed_dict(), warnings.catch_warnings():
        warnings.simplefilter("ignore", PydanticJsonSchemaWarning)
        adapter = _adapter(kind)
        full = adapter.json_schema()
    for part in full.get("$defs", {}).values():
        if "properties" in part:  # a pydantic model would drop an unknown field that the card had shown
            part.setdefault("additionalProperties", False)

    def convert(text: str) -> Any:
        try:
            value = adapter.validate_json(text)
        except ValidationError as error:
            found = [(str(e["loc"][0]) if e["loc"] else "", e["msg"]) for e in error.errors()[:5]]
            raise InvalidArguments(found) from None
        except Exception as error:  # from the user's own validator or __post_init__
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
        else:  # the keys were converted too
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


def _adapter(kind: Any) -> TypeAdapter[Any]:
    try:
        return TypeAdapter(kind)
    except AttributeError as error:
        if error.name != "__orig_bases__" or not typing.is_typeddict(error.obj):
            raise
        cast(Any, error.obj).__orig_bases__ = (TypedDict,)  # Python 3.11 leaves it off one that inherits
        return _adapter(kind)


@contextmanager
def _any_typed_dict() -> Iterator[None]:
    """On Python 3.11 pydantic refuses `typing.TypedDict`, only because it cannot see inherited config."""
    before = getattr(_generate_schema, "_SUPPORTS_TYPEDDICT", True)
    _generate_schema._SUPPORTS_TYPEDDICT = True
    try:
        yield
    finally:
        _generate_schema._SUPPORTS_TYPEDDICT = before
