"""Checks a call's arguments against a tool's full JSON schema."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from datetime import date, datetime, time
from functools import cache
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from typing import Any, cast

from .._util.imports import import_sparing
from .._util.text import Json, dumps, parse, shorten
from ..errors import ToolDefinitionError

import_sparing("jsonschema", "rfc3987_syntax", "is_valid_syntax")  # beside JupyterLab, that takes over a second

import jsonschema  # noqa: E402
import referencing.exceptions  # noqa: E402
import referencing.jsonschema  # noqa: E402

Problem = tuple[str, str]
"""The argument at fault ("" for the call as a whole), and what is wrong with it."""

_TIME = r"\d\d:\d\d(:\d\d(\.\d{1,6}0*)?)?(Z|[+-]\d\d:\d\d)?"  # Python would drop a seventh digit
_DATE = r"\d{4}-\d\d-\d\d"

# Keywords that hold subschemas: for the same value, for values inside it, and those that hold them by name.
_SAME_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies")
_INNER_VALUE = (
    *("properties", "patternProperties", "additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "$defs", "definitions"),
)
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies")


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
        # An empty registry resolves nothing outside the schema, so nothing is ever fetched. With "$schema" left
        # in, a reference to the root would bring back the stock validator.
        root = {name: value for name, value in full.items() if name != "$schema"}
        self._validator = _hardened(_dialect(full))(root, format_checker=_FORMATS, registry=referencing.Registry())

    @classmethod
    def written_by_hand(cls, full: Any) -> "Schema":
        try:
            full = parse(dumps(full))
            if not isinstance(full, dict) or full.setdefault("type", "object") != "object":
                raise ValueError('its top level must have "type": "object"')
            _check_parts(full)
        except jsonschema.SchemaError as error:
            raise ToolDefinitionError(f"the schema is broken at {error.json_path}: {error.message}") from None
        except (TypeError, ValueError, AttributeError, RecursionError) as error:
            raise ToolDefinitionError(f"the schema cannot be used: {error}") from None
        return cls(full)

    def without(self, names: Iterable[str]) -> "Schema":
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
        return arguments

    def check(self, arguments: Any) -> Any:
        """The arguments as Python values. They share nothing with `arguments`, so a tool may change them."""
        try:
            text = dumps(arguments)
            arguments = parse(text)
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidArguments([("", f"The arguments must be plain JSON values: {error}")]) from None
        token = _verdicts.set({})
        try:
            problems = [_problem(error) for error in islice(self._validator.iter_errors(arguments), 5)]
        except Exception as error:  # an odd schema or number, on which jsonschema itself fails
            problems = [("", f"The arguments cannot be checked: {shorten(repr(error), 200)}")]
        finally:
            _verdicts.reset(token)
        if problems:
            raise InvalidArguments(problems)
        return self._convert(text)


def _dialect(schema: Json) -> Any:
    dialect = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    return jsonschema.Draft4Validator if dialect is jsonschema.Draft3Validator else dialect


# Within one check: what each reference said of each value, by their ids.
_verdicts: ContextVar[dict[tuple[int, int], list[Any]]] = ContextVar("nbtools_verdicts")


@cache
def _hardened(dialect: Any) -> Any:
    """The stock validator takes exponential time on recursive unions, and on some patterns."""

    def reference(validator: Any, target: str, instance: Any, schema: Json) -> list[Any]:
        verdicts, key = _verdicts.get(), (id(schema), id(instance))
        if key in verdicts:
            return [jsonschema.ValidationError(message, path=path) for message, path in verdicts[key]]
        errors = list(islice(dialect.VALIDATORS["$ref"](validator, target, instance, schema), 5))
        verdicts[key] = [(error.message, list(error.path)) for error in errors]
        return errors

    def pattern(validator: Any, expression: str, instance: Any, schema: Json) -> Iterator[Any]:
        if isinstance(instance, str) and not _matcher(expression)(instance):
            yield jsonschema.ValidationError(f"{instance!r} does not match {expression!r}")

    return cast(Any, jsonschema.validators).extend(dialect, {"$ref": reference, "pattern": pattern})


@cache
def _matcher(expression: str) -> Callable[[str], object]:
    """pydantic's engine takes linear time and knows \\p{L}. Only Python's knows look-arounds."""
    from pydantic_core import SchemaError, SchemaValidator, core_schema

    try:
        return SchemaValidator(core_schema.str_schema(pattern=expression)).isinstance_python
    except SchemaError:
        return re.compile(expression).search


def _problem(error: Any) -> Problem:
    best = jsonschema.exceptions.best_match([error])
    name, *inner = list(best.absolute_path) or [""]
    text = best.message
    if best.context:
        options = [option.message.rpartition(" is not ")[2] for option in best.context]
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


def _subschemas(node: Json, keywords: Iterable[str]) -> Iterator[Json]:
    for name in keywords:
        held = node.get(name)
        if name in _BY_NAME and isinstance(held, dict):
            held = list(held.values())
        children = held if isinstance(held, list) else [held]
        yield from (child for child in children if isinstance(child, dict))


def _check_parts(root: Json) -> None:
    """Each part is well formed, and each reference leads somewhere, but not straight back to itself."""
    dialect, formats = _dialect(root), jsonschema.FormatChecker(())
    formats.checks("regex", re.error)(lambda value: not isinstance(value, str) or bool(_matcher(value)))
    same_value: dict[int, list[int]] = {}  # for each part, those that it applies to the very same value
    targets = [root]
    for target in targets:  # this list and `nodes` grow as they are walked
        if id(target) not in same_value:  # a reference may lead where the meta-schema did not look
            dialect.check_schema(target, format_checker=formats)
        nodes = [target]
        for node in nodes:
            if not isinstance(node, dict) or id(node) in same_value:
                continue
            if "$dynamicRef" in node or "$recursiveRef" in node:
                raise ValueError('it has a dynamic reference. Use "$ref"')
            referred = [follow(root, node["$ref"])] if "$ref" in node else []
            beside = list(_subschemas(node, _SAME_VALUE))
            same_value[id(node)] = [id(part) for part in beside + referred]
            nodes += [*beside, *_subschemas(node, _INNER_VALUE)]
            targets += referred
    try:
        TopologicalSorter(same_value).prepare()
    except CycleError:
        raise ValueError('a "$ref" leads only to itself. Refer to it from a property or from items') from None
