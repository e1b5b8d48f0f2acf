"""What a call to a `once` tool will really do, as JSON that is the same in every process where that is possible."""

import dataclasses
import inspect
import uuid
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from pathlib import PurePath
from typing import Any

from .._util.text import SECRET_PARAMETER, Json, digest
from ..tools.results import fields_of
from ..tools.tool import Tool

_ATOMS = (str, bytes, int, float, Decimal, date, time, timedelta, uuid.UUID, PurePath, Enum, type(None))

# Each object is held, so that Python cannot give its id to another.
_tokens: dict[int, tuple[object, str]] = {}


def by_value(value: Any) -> Any:
    """Equal values give equal JSON: 2.0 is 2, Decimal("10.50") is 10.5, and a moment is the same in any zone."""
    if isinstance(value, Enum):
        return by_value(value.value)
    if isinstance(value, float | Decimal):
        return _number(Decimal(str(value)))
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, datetime) and value.tzinfo:
        return str(value.astimezone(UTC))
    if (fields := fields_of(value)) is not None:
        return {str(by_value(name)): by_value(item) for name, item in fields.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(by_value, value), key=digest)
    if isinstance(value, list | tuple | deque):
        return [by_value(item) for item in value]
    return by_value(value.get_secret_value()) if hasattr(value, "get_secret_value") else str(value)


def _number(number: Decimal) -> Any:
    if not number.is_finite() or abs(number.adjusted()) > 400:
        return str(number)
    numerator, denominator = number.as_integer_ratio()
    return numerator if denominator == 1 else {"numerator": numerator, "denominator": denominator}


def _is_constant(value: Any) -> bool:
    """Whether it is plain data that cannot change. Only then does another value prove that a call is another."""
    if isinstance(value, tuple | frozenset):
        return all(map(_is_constant, value))
    if dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen:  # type: ignore[union-attr]
        return not isinstance(value, type) and all(map(_is_constant, (fields_of(value) or {}).values()))
    return isinstance(value, _ATOMS)


def _is_data(value: Any) -> bool:
    fields = fields_of(value)
    if fields is not None or isinstance(value, list | tuple | set | frozenset):
        return all(map(_is_data, value if fields is None else fields.values()))
    return isinstance(value, _ATOMS)


class Binding:
    """What a function gets besides the model's arguments.

    `constants` are bound values that tell one operation from another. `objects` stands for all else that the function
    carries, such as its instance or its closure: if that differs, nobody can tell.
    """

    def __init__(self, function: Any) -> None:
        self._function = function
        self.constants: list[Any] = []
        self.objects: list[Any] = []
        self._seen: set[int] = set()
        self._walk(function)

    def values(self, given: Json) -> Any:
        """The arguments as the function will get them, with its own defaults filled in."""
        return by_value(dict(self._defaults()) | given)

    def _defaults(self) -> Iterator[tuple[str, Any]]:
        fixed = self._function.keywords if isinstance(self._function, partial) else ()
        with suppress(ValueError, NameError, RecursionError):
            for name, parameter in inspect.signature(self._function).parameters.items():
                if name not in fixed and not SECRET_PARAMETER.search(name) and _is_data(parameter.default):
                    yield name, parameter.default

    def _walk(self, value: Any) -> None:
        if _is_constant(value):
            self.objects.append(by_value(value))
            return
        if id(value) in self._seen or inspect.ismodule(value) or inspect.isclass(value):
            return
        self._seen.add(id(value))
        if isinstance(value, Tool):
            self._walk(value.function)
        elif isinstance(value, partial):
            self._bound([*enumerate(value.args), *sorted(value.keywords.items())])
            self._walk(value.func)
        elif inspect.isfunction(value):
            defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
            for held in [*_closure(value), *(default for default in defaults if not _is_data(default))]:
                self._walk(held)
        elif inspect.isroutine(value) and hasattr(value, "__self__"):
            self._walk(value.__self__)
        elif not type(value).__module__.startswith("pydantic.fields"):  # `Field(...)` is new in each process
            self.objects.append(_identity(value))

    def _bound(self, pairs: list[tuple[Any, Any]]) -> None:
        for name, value in pairs:
            # A key that was renewed does not make a payment a new one.
            if _is_constant(value) and not SECRET_PARAMETER.search(str(name)):
                self.constants.append([name, by_value(value)])
            else:
                self._walk(value)


def _closure(function: Any) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not yet assigned
            yield cell.cell_contents


def _identity(value: Any) -> Any:
    """This very object, with the constants that it holds now: `client.customer` may have been changed."""
    token = _tokens.setdefault(id(value), (value, uuid.uuid4().hex))[1]
    slots = {name: getattr(value, name, None) for name in getattr(value, "__slots__", ())}
    state = value if isinstance(value, Mapping) else slots | getattr(value, "__dict__", {})
    return [token, {str(name): by_value(item) for name, item in state.items() if _is_constant(item)}]
