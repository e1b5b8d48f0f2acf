"""A call's arguments as fields built from its schema, or as one JSON text."""

import re
from collections.abc import Callable
from typing import Any

import ipywidgets as w

from ..._util.text import Json, canonical, count, dumps, parse, pretty, visible
from ...tools.schema import Problem
from ...ui.base import Question
from ..transcript import html
from .parts import Parts, mark

ABSENT: Any = object()
_LONG_TEXT = re.compile("sql|query|code|script|body|source|statement", re.IGNORECASE)


def rows_for(text: str) -> int:
    return max(2, min(14, sum(len(line) // 80 + 1 for line in text.split("\n", 14))))


class Field:
    """One argument. Until its editor changes, it gives back the very value that it was given."""

    def __init__(
        self, parts: Parts, name: str, schema: Json, value: Any, required: bool, changed: Callable[[], None]
    ) -> None:
        self.name, self._changed = name, changed
        schema, nullable = _without_null(schema)
        self._start = schema.get("default") if value is ABSENT else value
        label = re.sub(r"[^\w .-]", "?", visible(name)) or "?"  # a label may be read as HTML or maths
        self._about: list[Any] = [schema.get("description"), label != name and f"Named {dumps(name)}."]
        self._about.append("format" in schema and f"Format: {schema['format']}.")
        kind, traits, self._read = self._editor(schema)
        self.editor = parts.editor(kind, self._edited, "nbt-input", description=label, **traits)
        self._initial = self.editor.value
        mode = "left out" if value is ABSENT else "null" if value is None else "set"
        possible = {"set": True, "null": nullable, "left out": not required}
        modes = [name for name, allowed in possible.items() if allowed or name == mode]
        self.mode = None
        if len(modes) > 1:
            self.mode = parts.editor(w.Dropdown, self._switched, "nbt-mode", options=modes, value=mode)
        self.hint = parts.make(w.HTML, "nbt-hint")
        self.box = parts.box(parts.row(self.editor, *filter(None, [self.mode])), self.hint, css="nbt-field")
        self.explain([])
        self._dim()

    def _editor(self, schema: Json) -> tuple[Any, Json, Callable[[Any], Any]]:
        """The widget for this value, and how to read it. What no plainer widget can hold exactly is JSON."""
        start, kind = self._start, schema.get("type")
        choices = [choice for choice in schema.get("enum", ()) if choice is not None]
        written = [canonical(choice) for choice in choices]
        if choices and (start is None or canonical(start) in written):
            plain = all(isinstance(choice, str) and choice.strip() == choice != "" for choice in choices)
            options = [(visible(choice if plain else dumps(choice)), i) for i, choice in enumerate(choices)]
            index = 0 if start is None else written.index(canonical(start))
            return w.Dropdown, {"options": options, "value": index}, choices.__getitem__
        if kind == "boolean" and isinstance(start, bool | None):
            return w.Checkbox, {"value": bool(start), "indent": False}, bool
        kind = "string" if kind is None and isinstance(start, str) and "anyOf" not in schema else kind  # untyped
        if kind == "string" and isinstance(start, str | None) and visible(text := start or "") == text:
            if len(text) > 32 or "\n" in text or _LONG_TEXT.search(self.name):
                return w.Textarea, {"value": text, "rows": rows_for(text)}, str
            return w.Text, {"value": text}, str
        text = "" if start is None else _as_json(start)
        if kind in ("integer", "number") and len(text) <= 32:
            return w.Text, {"value": text}, _number
        self._about.append("In JSON, since it holds invisible characters." if kind == "string" else "In JSON.")
        return w.Textarea, {"value": text, "rows": rows_for(text)}, parse

    def _edited(self) -> None:
        if self.mode:
            self.mode.value = "set"
        self._changed()

    def _switched(self) -> None:
        self._dim()
        self._changed()

    def _dim(self) -> None:
        mark(self.editor, "nbt-unset", bool(self.mode and self.mode.value != "set"))

    def read(self) -> Any:
        if self.mode and self.mode.value != "set":
            return None if self.mode.value == "null" else ABSENT
        untouched = self.editor.value == self._initial and self._start is not None
        return self._start if untouched else self._read(self.editor.value)

    def explain(self, problems: list[str]) -> None:
        text = self.editor.value if isinstance(self.editor.value, str) else ""
        lines = text.count("\n") + 1
        notes = [f"{count(lines, 'line')}, {len(text):,} characters: scroll to see all."] * (
            lines > 14 or len(text) > 600
        )
        notes += ["Starts or ends with white space."] * (self._read is str and text != text.strip())
        about = " ".join(filter(None, [*self._about, *notes]))
        self.hint.value = html.line("nbt-bad", " ".join(problems)) or html.line("nbt-dim", about)
        mark(self.editor, "nbt-invalid", bool(problems))


def _without_null(schema: Json) -> tuple[Json, bool]:
    """The one thing besides null that a schema allows, if there is just one, and whether it allows null."""
    kinds = schema.get("type")
    options = [{"type": kind} for kind in kinds] if isinstance(kinds, list) else schema.get("anyOf", [schema])
    others = [option for option in options if option.get("type") != "null"]
    return schema | others[0] if len(others) == 1 else schema, len(others) < len(options)


def _as_json(value: Any) -> str:
    compact = dumps(value)
    return visible(pretty(value) if len(compact) < 20_000 else compact)


def _number(text: str) -> Any:
    try:
        return parse(text.strip())
    except ValueError:
        raise ValueError(f"{text!r} is not a number. Write it like 12 or -0.5") from None


class Form:
    def __init__(self, parts: Parts, question: Question, changed: Callable[[], None]) -> None:
        self._parts, self._changed = parts, changed
        self._schema, self._proposed = question.tool.definition["parameters"], question.call.arguments
        self._fields: list[Field] = []
        self._json: Any = None
        self.box = parts.box(*self._fill(self._proposed), css="nbt-form")

    def _fill(self, arguments: Json) -> list[Any]:
        schemas, required = self._schema["properties"], self._schema.get("required", ())
        self._fields = [
            Field(
                self._parts, name, schemas.get(name, {}), arguments.get(name, ABSENT), name in required, self._changed
            )
            for name in dict.fromkeys([*schemas, *arguments])
        ]
        return [field.box for field in self._fields]

    @property
    def as_json(self) -> bool:
        return self._json is not None

    def switch(self) -> None:
        """Between fields and JSON, keeping the edits. Not while one of them cannot be read."""
        arguments, problems = self.read()
        if problems:
            return
        if self.as_json:
            self._json, self.box.children = None, self._fill(arguments)
        else:
            text, self._fields = _as_json(arguments), []
            self._untouched = (text, arguments)
            traits = {"description": "arguments", "value": text, "rows": rows_for(text)}
            self._json = self._parts.editor(w.Textarea, self._changed, "nbt-input", **traits)
            self.box.children = [self._json]

    def read(self) -> tuple[Json, list[Problem]]:
        if self.as_json and self._json.value == self._untouched[0]:
            return self._untouched[1], []
        if self.as_json:
            try:
                whole = parse(self._json.value)
            except ValueError as error:
                return {}, [("", f"The text is {error}.")]
            return (whole, []) if isinstance(whole, dict) else ({}, [("", "The arguments must be a JSON object.")])
        values, problems = {}, []
        for field in self._fields:
            try:
                values[field.name] = field.read()
            except ValueError as error:
                problems.append((field.name, str(error)))
        order = [name for name in dict.fromkeys([*self._proposed, *values]) if values.get(name, ABSENT) is not ABSENT]
        return {name: values[name] for name in order}, problems

    def explain(self, problems: list[Problem]) -> list[str]:
        """Show each problem beside its field, and return those that have none."""
        for field in self._fields:
            field.explain([text for name, text in problems if name == field.name])
        names = {field.name for field in self._fields}
        return [f"{name}: {text}" if name else text for name, text in problems if name not in names]
