"""The key of a call as it was written, which is all that version 1 of the journal knows of an operation."""

import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import islice, permutations, product
from pathlib import PurePath
from typing import Any

from .._util.text import digest, dumps
from ..calls import ToolCall
from ..errors import SettingError
from ..tools.kinds import fields_of
from ..tools.tool import Tool
from .bound_values import by_value

MAX_SPELLINGS = 1000
MAX_HASHED = 500_000  # characters, in all the spellings of one call
_LEFT_OUT = object()


def written_key(tool: Tool, call: ToolCall) -> str:
    """The call as it was written. Version 1 of the journal filed operations under this, so it must never change."""
    if callable(tool.once):
        if (key := tool.once(call)) is None:
            raise SettingError(f"The once function of {tool.name} returned None. It must return the call's key.")
        return digest(tool.name, "key", _stable(key))
    schemas = tool.definition["parameters"].get("properties", {}).items()
    defaults = {name: digest(_stable(s["default"])) for name, s in schemas if isinstance(s, dict) and "default" in s}
    given = _stable(call.arguments)
    return digest(tool.name, {name: value for name, value in given.items() if digest(value) != defaults.get(name)})


def _stable(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(name): _stable(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_stable(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_stable, value), key=digest)
    if isinstance(value, date | uuid.UUID | PurePath):
        return str(value)
    if not isinstance(value, str | int | float | None):
        raise SettingError(f"A once key is made of text, numbers, dates and containers, not {type(value).__name__}.")
    return int(value) if isinstance(value, float) and value.is_integer() else value


def respelled_keys(tool: Tool, call: ToolCall, known: set[str]) -> Iterator[str]:
    """The `known` keys that this call would have, had its values been written in another usual way."""
    values = tool.schema.check(call.arguments)
    options = {}
    for name, written in call.arguments.items():
        options[name] = [written, *(other for other in _spellings(values.get(name)) if other != written)]
    for arguments in _objects(options)[: MAX_HASHED // len(dumps(call.arguments))]:
        with suppress(ValueError):  # a guess that does not pass the schema
            key = written_key(tool, replace(call, arguments=arguments))
            if key in known and by_value(tool.schema.check(arguments)) == by_value(values):
                yield key


def _spellings(value: Any) -> list[Any]:
    """Guesses at JSON that gives this value. A hash cannot be read back, so guessing is the only way."""
    from pydantic_core import to_jsonable_python

    if isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) < 30:
        texts = [f"{value.normalize():f}", *(f"{value:.{places}f}" for places in range(1, 5))]
        return [float(value), *dict.fromkeys(text for text in texts if Decimal(text) == value)]
    if isinstance(value, datetime):
        moments = [value, value.astimezone(UTC)] if value.utcoffset() and 1 < value.year < 9999 else [value]
        texts = [moment.isoformat(timespec=unit) for moment in moments for unit in ("auto", "minutes", "milliseconds")]
        return [*texts, *(text.replace("+00:00", "Z") for text in texts if text.endswith("+00:00"))]
    if isinstance(value, uuid.UUID):
        return [str(value), str(value).upper()]
    if isinstance(value, set | frozenset):
        return _lists(permutations(to_jsonable_python(value, fallback=str)))
    if (fields := fields_of(value)) is not None and not isinstance(value, tuple):
        return _objects({name: _field_spellings(value, name, item) for name, item in fields.items()})
    if isinstance(value, list | tuple):
        return _lists(product(*map(_spellings, value)))
    return [to_jsonable_python(value, fallback=str)]


def _field_spellings(owner: Any, name: str, item: Any) -> list[Any]:
    """A field that holds its default may have been left out. One that a factory makes is nearly always empty."""
    declared = getattr(type(owner), "model_fields", None) or getattr(owner, "__dataclass_fields__", {})
    is_default = name in declared and (item == declared[name].default or item in ([], {}))
    return [_LEFT_OUT, *_spellings(item)] if is_default else _spellings(item)


def _objects(options: Mapping[str, list[Any]]) -> list[Any]:
    pairs = (zip(options, choice, strict=True) for choice in _lists(product(*options.values())))
    return [{name: item for name, item in choice if item is not _LEFT_OUT} for choice in pairs]


def _lists(choices: Iterable[Iterable[Any]]) -> list[Any]:
    return [list(choice) for choice in islice(choices, MAX_SPELLINGS)]
