"""Checks a call's arguments against a tool's full JSON schema."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..._util.text import Json, dumps, parse
from ...errors import ToolDefinitionError
from .problems import Problem as Problem
from .quick import surely_valid

if TYPE_CHECKING:
    from .validator import Validator


class InvalidArguments(ValueError):
    """The arguments do not fit the schema, in each of the ways in `problems`."""

    def __init__(self, problems: list[Problem]) -> None:
        super().__init__("; ".join(f"{name}: {text}" if name else text for name, text in problems))
        self.problems = problems


class Schema:
    """What a tool takes. `convert` turns the JSON text of valid arguments into Python values, or refuses them."""

    def __init__(self, full: Json, convert: Callable[[str], Any] = parse) -> None:
        self.full = full
        self._convert = convert

    @classmethod
    def written_by_hand(cls, full: Any) -> Schema:
        from .validator import check_parts

        try:
            full = parse(dumps(full))
            if not isinstance(full, dict) or full.setdefault("type", "object") != "object":
                raise ValueError('its top level must have "type": "object"')
            check_parts(full)
        except ToolDefinitionError:
            raise
        except (TypeError, ValueError, AttributeError, RecursionError) as error:
            raise ToolDefinitionError(f"the schema cannot be used: {error}") from None
        return cls(full)

    def without(self, names: Iterable[str]) -> Schema:
        """The same schema, which also refuses arguments with these names."""
        hidden = set(names)

        def convert(text: str) -> Any:
            values = self._convert(text)
            if found := hidden & values.keys():
                raise InvalidArguments([("", f"{min(found)!r} is not a parameter of this tool")])
            return values

        return Schema(self.full, convert) if hidden else self

    def mend(self, arguments: Json) -> Json:
        """The arguments with each slip put right that has one reading and loses nothing. They are not changed."""
        if surely_valid(arguments, self.full):
            return arguments
        from .slips import Mender

        try:
            with self._validator.checking():
                mended: Json = Mender(self._validator).mend(arguments, self._validator.root)
        except Exception:  # `check` meets the same odd schema or slow pattern, and reports it.
            return arguments
        return mended

    def check(self, arguments: Any) -> Any:
        """The arguments as Python values. They share nothing with `arguments`, so a tool may change them."""
        try:
            text = dumps(arguments)
            arguments = parse(text)
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidArguments([("", f"The arguments must be plain JSON values: {error}")]) from None
        if not surely_valid(arguments, self.full) and (problems := self._validator.problems(arguments)):
            raise InvalidArguments(problems)
        return self._convert(text)

    @cached_property
    def _validator(self) -> Validator:
        from .validator import Validator

        return Validator(self.full)
