"""The schema that is sent: no references, and only keywords that every provider takes."""

from contextlib import suppress
from functools import cache, partial
from typing import Any

from ..._util.text import Json, dumps
from .references import follow

DEPTH = 3  # how often a recursive definition is unrolled
MAX_ADDED = 100_000  # how many characters, roughly, references may add

_KEPT = {"type", "description", "required", "enum", "default", "format", "pattern"}
_KEPT |= {"minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"}
_TOLD = ("exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems", "propertyNames", "examples", "enumNames")
_FORMATS = ("date", "date-time", "time", "duration", "email", "uuid")


class _TooLarge(Exception):
    """References have added more than MAX_ADDED."""


def portable(root: Json) -> Json:
    """The simpler form of a full schema."""
    schema = _inlined(root)
    # Providers refuse a choice at the top level, so its options' properties are all offered.
    schema.pop("enum", None)
    offered = {k: v for option in schema.pop("anyOf", ()) for k, v in option.get("properties", {}).items()}
    return schema | {"type": "object", "properties": offered | schema.get("properties", {})}


def _inlined(root: Json) -> Json:
    for reach in (32, 16, 8, 6, 4, 3, 2, 1):  # how many references may nest
        with suppress(_TooLarge, RecursionError):
            return _Inliner(root, reach).inline(root, ())
    return _Inliner(root, 0).inline(root, ())


class _Inliner:
    """Copies a schema with its references written out, as far as `reach` of them nest."""

    def __init__(self, root: Json, reach: int) -> None:
        self.follow = cache(partial(follow, root))
        self.reach = reach
        self.added = 0

    def inline(self, node: Any, path: tuple[str, ...]) -> Json:
        """`path` holds the references that were followed to reach `node`."""
        out = self._gathered(node, path)
        if notes := out.pop("notes", None):
            out["description"] = f"{out.get('description', '')} ({'; '.join(notes)})".lstrip()
        return out

    def _gathered(self, node: Any, path: tuple[str, ...]) -> Json:
        """The notes are still kept apart here, or a description beside a reference would replace them."""
        self._charge(path, 10)
        if not isinstance(node, dict):
            return {}
        out: Json = {}
        for name, value in node.items():
            if name in _KEPT and (name != "format" or value in _FORMATS):
                out[name] = value
            elif name == "const":
                out["enum"] = [value]
            elif name == "properties":
                out[name] = {key: self.inline(child, path) for key, child in value.items()}
            elif name in ("anyOf", "oneOf"):
                out["anyOf"] = [self.inline(option, path) for option in value]
            elif name in ("additionalProperties", "items") and isinstance(value, dict):
                out[name] = self.inline(value, path)
            elif name == "additionalProperties" and "patternProperties" not in node:
                out[name] = value
        self._approximate(node, out, path)
        if path:
            own = [out[name] for name in (*_KEPT, "notes") if name in out]
            self._charge(path, len(dumps([own, list(out), list(node.get("properties", ()))])))
        bases = [self._gathered(base, path) for base in node.get("allOf", ())]
        if "$ref" in node:
            bases.append(self._target(node["$ref"], path))
        for base in bases:
            out = _merge(base, out)
        return _with_items(out)

    def _approximate(self, node: Json, out: Json, path: tuple[str, ...]) -> None:
        """What not every provider takes goes into notes for the description, and a tuple becomes a list."""
        told = {name: node[name] for name in _TOLD if name in node}
        if "propertyNames" in told:
            told["propertyNames"] = self.inline(told["propertyNames"], path)
        notes = [f"{name}: {dumps(value)}" for name, value in told.items()]
        if "format" in node and "format" not in out:
            notes.append(f"format: {node['format']}")
        if isinstance(slots := node.get("prefixItems", node.get("items")), list) and slots:
            slots = [self.inline(slot, path) for slot in slots]
            kinds = list({dumps(slot): slot for slot in slots}.values())
            out["items"] = kinds[0] if len(kinds) == 1 else {"anyOf": kinds}
            if len(kinds) > 1:
                notes.append("in order: " + ", ".join(str(slot.get("type", "any")) for slot in slots))
        if notes:
            out["notes"] = notes

    def _charge(self, path: tuple[str, ...], size: int) -> None:
        self.added += size if path else 0
        if self.added > MAX_ADDED:
            raise _TooLarge

    def _target(self, reference: str, path: tuple[str, ...]) -> Json:
        target = self.follow(reference)
        if path.count(reference) < DEPTH and len(path) < self.reach:
            return self._gathered(target, (*path, reference))
        kind = target.get("type") if isinstance(target, dict) else None
        return _with_items({"type": kind} if kind else {})


def _with_items(schema: Json) -> Json:
    return {**schema, "items": schema.get("items", {})} if "array" in schema.get("type", "") else schema


def _merge(base: Json, own: Json) -> Json:
    merged = base | own
    if "properties" in merged:
        merged["properties"] = base.get("properties", {}) | own.get("properties", {})
    for name in merged.keys() & {"required", "notes"}:
        merged[name] = list(dict.fromkeys([*base.get(name, ()), *own.get(name, ())]))
    return merged
