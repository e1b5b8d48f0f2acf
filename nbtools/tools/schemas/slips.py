"""Mends a model's slips in a call's arguments, where there is one reading and it loses nothing.

There are two kinds: a value that was sent as its JSON text, and null for something that may only be left out.
"""

import json
import re
from decimal import Decimal
from functools import cache, partial
from typing import Any

from ..._util.text import Json, canonical, parse
from .references import follow, subschemas
from .validator import Validator, property_schemas


class Mender:
    """Mends one call. It changes no value, but makes new ones."""

    def __init__(self, validator: Validator) -> None:
        self._accepts = validator.accepts
        self._follow = cache(partial(follow, validator.root))
        # By the ids of a value and a schema, or a recursive union would take exponential time.
        self._done: dict[tuple[int, int], tuple[Any, Any]] = {}

    def mend(self, value: Any, schema: Any) -> Any:
        """What is valid stays as it is, and so does what cannot be mended."""
        key = (id(value), id(schema))
        if key not in self._done:
            is_slip = isinstance(schema, dict) and not self._accepts(value, schema)
            self._done[key] = value, self._mended(value, schema) if is_slip else value
        return self._done[key][1]

    def _mended(self, value: Any, schema: Json) -> Any:
        if isinstance(value, str):
            return self._from_text(value, schema)
        for part in self._required_too(schema):
            value = self.mend(value, part)
        for keyword in ("anyOf", "oneOf"):
            value = self._by_one_member(value, schema.get(keyword, ()))
        if isinstance(value, dict):
            return self._object(value, schema)
        return self._array(value, schema) if isinstance(value, list) else value

    def _from_text(self, text: str, schema: Json) -> Any:
        if self._takes_text(schema):  # It may have been meant as text, and be wrong in some other way.
            return text
        try:
            value = _read(text)
        except ValueError:
            return text
        value = self.mend(value, schema)
        return value if self._accepts(value, schema) else text

    def _takes_text(self, schema: Any) -> bool:
        """Whether the schema has a place for text, other than a fixed list of words."""
        nodes, seen = [schema], set()
        for node in nodes:  # The list grows as it is walked.
            if isinstance(node, dict) and id(node) not in seen and not node.keys() & {"enum", "const"}:
                seen.add(id(node))
                if "string" in node.get("type", "") or node.keys() & {"pattern", "minLength", "maxLength"}:
                    return True
                nodes += [*self._required_too(node), *subschemas(node, ("anyOf", "oneOf"))]
        return False

    def _required_too(self, schema: Json) -> list[Any]:
        return [*schema.get("allOf", ()), *([self._follow(schema["$ref"])] if "$ref" in schema else [])]

    def _by_one_member(self, value: Any, members: list[Any]) -> Any:
        readings = [(self.mend(value, member), member) for member in members]
        valid = {canonical(reading): reading for reading, member in readings if self._accepts(reading, member)}
        return valid.popitem()[1] if len(valid) == 1 else value

    def _object(self, value: Json, schema: Json) -> Json:
        mended = {}
        for name, item in value.items():
            parts = property_schemas(name, schema) or [schema.get("additionalProperties", True)]
            optional = name in schema.get("properties", ()) and name not in schema.get("required", ())
            if item is None and optional and not self._accepts(None, parts[0]):
                continue
            for part in parts:
                item = self.mend(item, part)
            mended[name] = item
        return mended

    def _array(self, value: list[Any], schema: Json) -> list[Any]:
        slots, rest = schema.get("prefixItems", []), schema.get("items")
        if isinstance(rest, list):  # Older drafts write a tuple so.
            slots, rest = rest, schema.get("additionalItems")
        return [self.mend(item, slots[n] if n < len(slots) else rest) for n, item in enumerate(value)]


def _read(text: str) -> Any:
    """The value that text spells in JSON. Raises ValueError if there is none, or if reading it would lose anything."""
    text = {"True": "true", "False": "false"}.get(text, text)
    if isinstance(parse(text), str):  # That also applies the limits on size and depth.
        raise ValueError("it is text in quotes")
    return json.loads(text, parse_float=_exact, object_pairs_hook=_distinct)


def _exact(text: str) -> float:
    # In much of the world "1.500" is fifteen hundred. As a float, "1e30" is not the integer that it spells.
    if re.fullmatch(r"-?[1-9]\d?\d?\.\d\d0|.*[eE].*", text) or Decimal(text) != Decimal(repr(float(text))):
        raise ValueError(f"{text} has no one exact reading")
    return float(text)


def _distinct(pairs: list[tuple[str, Any]]) -> Json:
    if len(joined := dict(pairs)) < len(pairs):
        raise ValueError("a key comes twice")
    return joined
