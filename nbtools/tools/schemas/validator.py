"""The full check of a value against a JSON schema, in bounded time. It is slow to import."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import date, datetime, time
from functools import cache, partial
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from typing import Any, cast

from ..._util.imports import import_sparing
from ..._util.text import Json, shorten
from ...errors import ToolDefinitionError
from .patterns import matcher, timed
from .problems import Problem, explain
from .references import INNER_VALUE, SAME_VALUE, follow, subschemas

import_sparing("jsonschema", "rfc3987_syntax", "is_valid_syntax")

import jsonschema  # noqa: E402
import referencing  # noqa: E402

_TIME = r"\d\d:\d\d(:\d\d(\.\d{1,6}0*)?)?(Z|[+-]\d\d:\d\d)?"  # Python would drop a seventh digit.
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


@dataclass
class _Check:
    """What the keywords share during one check."""

    root: Json
    # What each reference said of each value, by their ids. The value is held too, so that its id is not used again.
    verdicts: dict[tuple[int, int], tuple[Any, list[Json]]] = field(default_factory=dict)


_check: ContextVar[_Check] = ContextVar("nbtools_check")


class Validator:
    """Judges values by a schema, or by a part of it."""

    def __init__(self, full: Json) -> None:
        # With "$schema" left in, a reference to the root would bring back the stock validator.
        self.root = {name: value for name, value in full.items() if name != "$schema"}
        # An empty registry resolves nothing outside the schema, so nothing is ever fetched.
        self._stock = _hardened(_dialect(full))(self.root, format_checker=_FORMATS, registry=referencing.Registry())

    @contextmanager
    def checking(self) -> Iterator[None]:
        token = _check.set(_Check(self.root))
        try:
            with timed():
                yield
        finally:
            _check.reset(token)

    def problems(self, arguments: Any) -> list[Problem]:
        try:
            with self.checking():
                return [explain(error) for error in islice(self._stock.iter_errors(arguments), 5)]
        except TimeoutError as error:
            return [("", str(error))]
        except Exception as error:  # jsonschema itself fails on some odd schemas and numbers.
            return [("", f"The arguments cannot be checked: {shorten(repr(error), 200)}")]

    def accepts(self, value: Any, part: Any) -> bool:
        """For use within `checking`."""
        return _accepts(self._stock, value, part)


def _accepts(validator: Any, value: Any, part: Any) -> bool:
    return next(validator.descend(value, part), None) is None


def _dialect(schema: Json) -> Any:
    dialect = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    return jsonschema.Draft4Validator if dialect is jsonschema.Draft3Validator else dialect


@cache
def _hardened(dialect: Any) -> Any:
    """The stock validator takes exponential time on recursive unions, and wherever it matches a pattern."""
    stock = dialect.VALIDATORS
    ours = {
        "$ref": partial(_reference, stock["$ref"]),
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": partial(_other_properties, stock["additionalProperties"], _declared),
        "unevaluatedProperties": partial(_other_properties, stock["additionalProperties"], _evaluated),
    }
    return cast(Any, jsonschema.validators).extend(dialect, {name: ours[name] for name in ours.keys() & stock})


def _reference(stock: Any, validator: Any, target: str, instance: Any, schema: Json) -> list[Any]:
    verdicts, key = _check.get().verdicts, (id(schema), id(instance))
    if key in verdicts:
        return [jsonschema.ValidationError(**fields) for fields in verdicts[key][1]]
    errors = list(islice(stock(validator, target, instance, schema), 5))
    kept = ("message", "validator", "validator_value", "instance")
    verdicts[key] = instance, [{name: getattr(e, name) for name in kept} | {"path": list(e.path)} for e in errors]
    return errors


def _pattern(validator: Any, expression: str, instance: Any, schema: Json) -> Iterator[Any]:
    if isinstance(instance, str) and not matcher(expression)(instance):
        yield jsonschema.ValidationError(f"{instance!r} does not match {expression!r}")


def _pattern_properties(validator: Any, patterns: Json, instance: Any, schema: Json) -> Iterator[Any]:
    for expression, part in patterns.items() if isinstance(instance, dict) else ():
        for name in filter(matcher(expression), instance):
            yield from validator.descend(instance[name], part, path=name, schema_path=expression)


def _other_properties(stock: Any, known: Any, validator: Any, rule: Any, instance: Any, schema: Json) -> Iterator[Any]:
    """The stock rule gets the names that are `known`, so that it has no pattern to match by itself."""
    if isinstance(instance, dict):
        names = dict.fromkeys(known(validator, instance, schema), True)
        for error in stock(validator, rule, instance, {"properties": names}):
            if rule is False and schema.get("patternProperties"):
                error.message += f". Names may match {' or '.join(map(repr, schema['patternProperties']))}"
            yield error


def _declared(validator: Any, instance: Json, schema: Json) -> set[str]:
    return {name for name in instance if property_schemas(name, schema)}


def property_schemas(name: str, schema: Json) -> list[Any]:
    """The parts of `properties` and `patternProperties` that apply to this name."""
    matched = [part for pattern, part in schema.get("patternProperties", {}).items() if matcher(pattern)(name)]
    return [schema["properties"][name], *matched] if name in schema.get("properties", ()) else matched


def _evaluated(validator: Any, instance: Json, schema: Json) -> set[str]:
    """The names that this schema, or a part that it applies to the same value, has a rule for."""
    names: set[str] = set()
    nodes, seen = [schema], {id(schema)}
    for node in nodes:  # The list grows as it is walked.
        if "additionalProperties" in node or (node is not schema and "unevaluatedProperties" in node):
            return set(instance)
        names |= _declared(validator, instance, node)
        parts: list[Any] = [*subschemas(node, ("allOf", "anyOf", "oneOf", "if"))]
        parts += [part for name, part in node.get("dependentSchemas", {}).items() if name in instance]
        if "if" in node:
            parts.append(node.get("then" if _accepts(validator, instance, node["if"]) else "else"))
        if "$ref" in node:
            parts.append(follow(_check.get().root, node["$ref"]))
        for part in parts:
            if isinstance(part, dict) and id(part) not in seen and _accepts(validator, instance, part):
                seen.add(id(part))
                nodes.append(part)
    return names


def check_parts(root: Json) -> None:
    """Each part is well formed, and each reference leads somewhere, but not straight back to itself."""
    dialect, formats = _dialect(root), jsonschema.FormatChecker(())
    formats.checks("regex", ValueError)(lambda value: not isinstance(value, str) or bool(matcher(value)))
    same_value: dict[int, list[int]] = {}  # For each part, those that it applies to the very same value.
    targets = [root]
    for target in targets:  # This list and `nodes` grow as they are walked.
        if id(target) not in same_value:  # A reference may lead where the meta-schema did not look.
            try:
                dialect.check_schema(target, format_checker=formats)
            except jsonschema.SchemaError as error:
                raise ToolDefinitionError(f"the schema is broken at {error.json_path}: {error.message}") from None
        nodes = [target]
        for node in nodes:
            if not isinstance(node, dict) or id(node) in same_value:
                continue
            if "$dynamicRef" in node or "$recursiveRef" in node:
                raise ValueError('it has a dynamic reference. Use "$ref"')
            referred = [follow(root, node["$ref"])] if "$ref" in node else []
            beside = list(subschemas(node, SAME_VALUE))
            same_value[id(node)] = [id(part) for part in beside + referred]
            nodes += [*beside, *subschemas(node, INNER_VALUE)]
            targets += referred
    try:
        TopologicalSorter(same_value).prepare()
    except CycleError:
        raise ValueError('a "$ref" leads only to itself. Refer to it from a property or from items') from None
