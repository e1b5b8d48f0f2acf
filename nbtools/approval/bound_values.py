"""What a call will really do: the values that its function gets, and all that the function is bound to."""

import dataclasses
import inspect
import re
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
from ..tools.kinds import fields_of, is_a
from ..tools.tool import Tool
from .tokens import release_unused, token_of

_ATOMS = (str, bytes, int, float, Decimal, date, time, timedelta, uuid.UUID, PurePath, Enum, type(None))

MAX_DEPTH, MAX_ITEMS = 6, 20_000  # of all the data that a function holds; beyond these, only sizes count

_ID = re.compile(r"(^|_)(id|no|number|pk)$", re.IGNORECASE)

_origins: dict[str, str] = {}  # for each state that a tool's call left, the state that it began in


def by_value(value: Any) -> Any:
    """Equal values give equal JSON: 2.0 is 2, Decimal("10.50") is 10.5, and a moment is the same in any zone."""
    if isinstance(value, Enum):
        return by_value(value.value)
    if isinstance(value, float | Decimal):
        return _number(Decimal(str(value)))
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, datetime) and value.tzinfo:
        return str(value - datetime.min.replace(tzinfo=UTC))  # unlike a change of zone, this cannot overflow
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


def _is_clock_reading(value: Any) -> bool:
    """Whether it looks like `datetime.now()` or `time.time()`, which come out differently each time a cell runs."""
    if isinstance(value, float):
        return 1e9 < value < 1e10 and not value.is_integer()
    return isinstance(value, datetime) and value.microsecond > 0


class BoundValues:
    """What a function gets besides the model's arguments, at this moment.

    `constants` are values fixed by `partial`, and tell one operation from another. The rest is what the function
    carries, such as its instance or its closure. That a call adds to a log there does not make it another tool, so
    each hash stands for the state before the changes that it overlooks.
    """

    def __init__(self, function: Any) -> None:
        self._function = function
        self._name = ""  # of the function itself, inside any wrappers
        self.constants: list[Any] = []
        self._captured: list[Any] = []  # the constants in its closure, and the names of the functions and classes there
        self._holders: list[str] = []  # a token for each object that it holds
        self._volatile: list[str] = []  # what would differ after a restart: inner objects, secrets and clock readings
        self._data: list[Any] = []
        self._seen: set[int] = set()
        self._room = MAX_ITEMS
        self._states: list[tuple[str, str]] = []  # for each hash, the state now and the state that it began in
        release_unused()
        self._walk(function, held=False)

        data = digest(self.constants, self._captured, self._data)
        # These very objects and their data, overlooking what this function's own calls changed.
        self.identity_hash = self._origin(digest(self._holders, self._volatile, data), self._name)
        # The same for the data alone, which can be equal in another process.
        self.own_data_hash = self._origin(data, self._name)
        # The data, overlooking what any tool's calls changed, since a replay does not run all of them again.
        self.data_hash = digest(self.constants, self._origin(digest(self._captured, self._data), changed_by=None))

    def _origin(self, state: str, changed_by: str | None) -> str:
        now = digest(self._holders, state, changed_by)
        origin = _origins.get(now, state)
        self._states.append((now, origin))
        return origin

    @property
    def is_bound(self) -> bool:
        return bool(self.constants or self._holders or self._captured)

    @property
    def constants_hash(self) -> str:
        """A hash of what it was made with, which leaves out all data that can change."""
        return digest(self.constants, self._captured) if self.constants or self._captured else ""

    def accept_changes(self) -> None:
        """After the function's call: what has changed since is that call's doing."""
        if self._holders or self._captured:
            for (_, origin), (now, _) in zip(self._states, BoundValues(self._function)._states, strict=True):
                _origins.setdefault(now, origin)

    def values(self, given: Json) -> Any:
        """The arguments as the function will get them, with its own defaults filled in."""
        return by_value(dict(self._defaults()) | given)

    def _defaults(self) -> Iterator[tuple[str, Any]]:
        fixed = self._function.keywords if isinstance(self._function, partial) else ()
        with suppress(ValueError, NameError, RecursionError):
            for name, parameter in inspect.signature(self._function).parameters.items():
                if name not in fixed and not SECRET_PARAMETER.search(name) and _is_data(parameter.default):
                    yield name, parameter.default

    def _walk(self, value: Any, held: bool = True) -> None:
        if _is_constant(value):
            self._captured.append(self._contents(value))
            return
        if id(value) in self._seen or type(value).__module__ == "pydantic.fields":  # `Field(...)` is only a default
            return
        self._seen.add(id(value))
        if isinstance(value, Tool):
            self._walk(value.function, held)
        elif isinstance(value, partial):
            self._walk_partial([*enumerate(value.args), *sorted(value.keywords.items())])
            self._walk(value.func, held)
        elif inspect.ismodule(value) or inspect.isclass(value):
            self._captured.append(value.__name__)
        elif inspect.isfunction(value):
            if held:
                self._captured += [value.__qualname__, *value.__code__.co_names]
            else:
                self._name = value.__qualname__
            defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
            for inner in [*closure_of(value), *(default for default in defaults if not _is_data(default))]:
                self._walk(inner, held=inner is not getattr(value, "__wrapped__", None))
        elif inspect.isroutine(value) and hasattr(value, "__self__"):
            self._name = self._name if held else value.__name__
            self._walk(value.__self__)
        else:
            self._holders.append(token_of(value))
            is_container = isinstance(value, Mapping | list | tuple | set | deque)
            self._data += [type(value).__name__, self._contents(value if is_container else _attributes(value))]

    def _walk_partial(self, pairs: list[tuple[Any, Any]]) -> None:
        for name, value in pairs:
            # A key that was renewed, or a later `now()`, does not prove that a payment is a new one.
            if SECRET_PARAMETER.search(str(name)) or _is_clock_reading(value):
                self._contents({name: value})
            elif _is_constant(value):
                self.constants.append([name, by_value(value)])
            else:
                self._walk(value)

    def _contents(self, value: Any, depth: int = 0) -> Any:
        """The plain data in a value. What is volatile in it is noted apart."""
        if _is_clock_reading(value):
            self._volatile.append(str(value))
            return None
        if isinstance(value, _ATOMS):
            return by_value(value)
        items = value if isinstance(value, list | tuple | set | frozenset | deque) else fields_of(value)
        if items is None:
            self._volatile.append(token_of(value))
            return self._contents(_labels(value), min(depth, MAX_DEPTH)) or None
        if depth > MAX_DEPTH or len(items) > self._room:
            return len(items)
        self._room -= len(items)
        if not isinstance(items, Mapping):
            contents = [self._contents(item, depth + 1) for item in list(items)]
            return sorted(contents, key=digest) if isinstance(items, set | frozenset) else contents
        named = {str(name): self._contents(item, depth + 1) for name, item in list(items.items())}
        self._volatile += [digest(named.pop(name)) for name in list(named) if SECRET_PARAMETER.search(name)]
        return {name: item for name, item in named.items() if item is not None}


def _attributes(value: object) -> Json:
    if is_a(value, "nbtools.chat", "Chat"):  # Only its settings count, since its history is full of random ids.
        return dict(fields_of(value) or {})
    stored = {}
    for name in ("__dict__", *getattr(type(value), "__slots__", ())):
        with suppress(AttributeError):  # The object's own `__getattr__` could raise anything, or answer to any name.
            stored[name] = object.__getattribute__(value, name)
    own = stored.pop("__dict__", {})
    return stored | dict(own)


def _labels(value: object) -> Json:
    """What tells an object inside another from the rest of its kind: its public text and ids, but not its counters."""
    attributes = {} if callable(value) or inspect.ismodule(value) else _attributes(value)
    return {
        name: item
        for name, item in attributes.items()
        if not name.startswith("_") and isinstance(item, _ATOMS if _ID.search(name) else (str, uuid.UUID, PurePath))
    }


def closure_of(function: Any) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not yet assigned
            yield cell.cell_contents
