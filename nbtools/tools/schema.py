"""Checks a call's arguments against a tool's full JSON schema."""

import importlib.util
import re
import sys
from collections.abc import Callable, Iterator
from datetime import date, datetime, time
from itertools import islice
from types import ModuleType, SimpleNamespace
from typing import Any, cast

from ..errors import ToolDefinitionError
from ..text import Json, dumps, parse, shorten


def _import_jsonschema() -> None:
    """Beside JupyterLab, jsonschema spends over a second on a grammar for IRIs. Put that off until it is used."""
    name = "rfc3987_syntax"
    if name not in sys.modules and importlib.util.find_spec(name):
        later = SimpleNamespace(is_valid_syntax=lambda *a: importlib.import_module(name).is_valid_syntax(*a))
        sys.modules[name] = cast(ModuleType, later)
        try:
            importlib.import_module("jsonschema")
        finally:
            del sys.modules[name]


_import_jsonschema()

import jsonschema  # noqa: E402
import referencing.exceptions  # noqa: E402
import referencing.jsonschema  # noqa: E402

Problem = tuple[str, str]
"""The argument at fault ("" for the call as a whole), and what is wrong with it."""

_TIME = r"\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)?"
_DATE = r"\d{4}-\d\d-\d\d"


def _formats() -> jsonschema.FormatChecker:
    """The same checks in every environment. Unlike RFC 3339, a time needs no zone, as in Python."""
    checker = jsonschema.FormatChecker(["email", "ipv4", "ipv6", "regex", "uuid"])

    def add(name: str, pattern: str, read: Callable[[str], object]) -> None:
        @checker.checks(name, ValueError)
        def check(value: Any) -> bool:
            if not isinstance(value, str):
                return True
            return bool(re.fullmatch(pattern, value, re.ASCII)) and read(value) is not None

    add("date", _DATE, date.fromisoformat)
    add("time", _TIME, time.fromisoformat)
    add("date-time", f"{_DATE}[T ]{_TIME}", datetime.fromisoformat)
    add("duration", r"-?P(?=.*\d)(\d+[YMWD])*(T(\d+(\.\d+)?[HMS])+)?", str)
    add("uri", r"[A-Za-z][\w+.-]*:\S+", str)
    return checker


_FORMATS = _formats()


class InvalidArguments(ValueError):
    def __init__(self, problems: list[Problem]) -> None:
        super().__init__("; ".join(f"{name}: {text}" if name else text for name, text in problems))
        self.problems = problems


class Schema:
    """`convert` turns the JSON text of valid arguments into Python values, or raises InvalidArguments."""

    def __init__(self, full: Json, convert: Callable[[str], Any] = parse) -> None:
        self.full, self._convert = full, convert
        # An empty registry resolves nothing outside the schema, so nothing is ever fetched.
        self._validator = _dialect(full)(full, format_checker=_FORMATS, registry=referencing.Registry())

    @classmethod
    def written_by_hand(cls, full: Any) -> "Schema":
        try:
            full = parse(dumps(full))
            if not isinstance(full, dict) or full.setdefault("type", "object") != "object":
                raise ValueError('its top level must have "type": "object"')
            _dialect(full).check_schema(full)
            for node in _nodes(full):
                _refuse_loop(full, node, ())
        except jsonschema.SchemaError as error:
            raise ToolDefinitionError(f"the schema is broken at {error.json_path}: {error.message}") from None
        except (TypeError, ValueError, RecursionError) as error:
            raise ToolDefinitionError(f"the schema cannot be used: {error}") from None
        return cls(full)

    def check(self, arguments: Any) -> Any:
        """The arguments as Python values. They share nothing with `arguments`, so a tool may change them."""
        try:
            text = dumps(arguments)
            arguments = parse(text)
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidArguments([("", f"The arguments must be plain JSON values: {error}")]) from None
        if problems := [_problem(error) for error in islice(self._validator.iter_errors(arguments), 5)]:
            raise InvalidArguments(problems)
        return self._convert(text)


def _dialect(schema: Json) -> Any:
    return jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)


def _problem(error: Any) -> Problem:
    best = jsonschema.exceptions.best_match([error])
    name, *inner = list(best.absolute_path) or [""]
    text = best.message
    if best.context and (options := [option.message.rpartition(" is not ")[2] for option in best.context]):
        text = f"{best.instance!r} is not {' or '.join(dict.fromkeys(options))}"
    if len(text) > 300:  # the value comes first, and the complaint last
        text = f"{shorten(text, 80)} {text[-200:]}"
    return str(name), f"at {'.'.join(map(str, inner))}: {text}" if inner else text


def follow(root: Json, reference: str) -> Any:
    """The part of a schema that a `$ref` names."""
    if not reference.startswith("#"):
        raise ValueError(f'$ref "{reference}" points outside it. Copy that part in under "$defs"')
    resource = referencing.jsonschema.DRAFT202012.create_resource(root)
    try:
        return referencing.Registry().resolver_with_root(resource).lookup(reference).contents
    except referencing.exceptions.Unresolvable:
        raise ValueError(f'$ref "{reference}" names nothing in it. Add that part under "$defs"') from None


def _nodes(node: Any) -> Iterator[Json]:
    if isinstance(node, dict):
        yield node
        for name, child in node.items():
            if name in ("properties", "$defs", "definitions") and isinstance(child, dict):
                child = list(child.values())
            if name not in ("enum", "const", "default", "examples"):
                yield from _nodes(child)
    elif isinstance(node, list):
        for child in node:
            yield from _nodes(child)


def _refuse_loop(root: Json, node: Any, seen: tuple[str, ...]) -> None:
    """Each reference must lead somewhere, and not straight back to itself, where checking would never end."""
    if not isinstance(node, dict):
        return
    for reference in (node.get("$ref"), node.get("$dynamicRef")):
        if isinstance(reference, str):
            if reference in seen:
                raise ValueError(f'$ref "{reference}" leads only to itself')
            _refuse_loop(root, follow(root, reference), (*seen, reference))
    for name in ("allOf", "anyOf", "oneOf") if seen else ():
        for option in node.get(name, ()):
            _refuse_loop(root, option, seen)
