"""A call's arguments as fields built from its schema, or as one JSON text."""

import re
from collections.abc import Callable
from typing import Any

import ipywidgets as w

from ..._util.text import Json, canonical, count, dumps, parse, pretty, visible
from ...tools.schemas.schema import Problem
from ...ui import labels
from ...ui.base import Question
from ..transcript import html
from .parts import Parts, mark

ABSENT: Any = object()
MAX_ROWS = 200  # A field grows with its text up to this height, and a longer one scrolls.
_LONG_TEXT = re.compile("sql|query|code|script|body|source|statement", re.IGNORECASE)
_FORMATS = {"date": "YYYY-MM-DD", "time": "HH:MM:SS", "date-time": "YYYY-MM-DDTHH:MM:SSZ", "duration": "P1DT2H"}


def rows_for(text: str) -> int:
    """Enough for a narrow window, in a browser that cannot fit a field to its text."""
    return sum(len(line) // 50 + 1 for line in text.split("\n", MAX_ROWS))


def text_area(parts: Parts, label: str, text: str, changed: Callable[[], None]) -> Any:
    rows = rows_for(text)
    css = "nbt-input nbt-long" if rows > MAX_ROWS else "nbt-input"
    return parts.editor(w.Textarea, changed, css, description=label, value=text, rows=min(rows, MAX_ROWS))


def size_note(text: str) -> str:
    if rows_for(text) <= MAX_ROWS:
        return ""
    return f"{count(text.count(chr(10)) + 1, 'line')}, {len(text):,} characters: scroll to see all."


class Field:
    """One argument. Until its editor changes, it gives back the very value that it was given."""

    def __init__(
        self, parts: Parts, name: str, schema: Json, value: Any, required: bool, changed: Callable[[], None]
    ) -> None:
        self.name = name
        self._changed = changed
        schema, nullable = _without_null(schema)
        self._start = schema.get("default") if value is ABSENT else value
        label = re.sub(r"[^\w .-]", "?", visible(name)) or "?"  # A label may be read as HTML or maths.
        self._about: list[str] = [schema.get("description", "")]
        if label != name:
            self._about.append(f"Named {dumps(name)}.")
        self._format = f"Format: {_FORMATS.get(form, form)}." if (form := schema.get("format")) else ""
        kind, traits, self._read = self._editor(schema)
        if kind is w.Textarea:
            self.editor = text_area(parts, label, traits["value"], self._edited)
        else:
            self.editor = parts.editor(kind, self._edited, "nbt-input", description=label, **traits)
        self._initial = self.editor.value
        mode = "left out" if value is ABSENT else "null" if value is None else "set"
        possible = {"set": True, "null": nullable, "left out": not required}
        modes = [name for name, allowed in possible.items() if allowed or name == mode]
        self.mode = None
        if len(modes) > 1:
            traits = {"description": f"Whether {label} is given", "options": modes, "value": mode}
            self.mode = parts.editor(w.Dropdown, self._switched, "nbt-mode", **traits)
        self.hint = parts.make(w.HTML, "nbt-hint")
        self.widgets = [self.editor, *filter(None, [self.mode]), self.hint]
        self.explain([])
        self._dim()

    def _editor(self, schema: Json) -> tuple[Any, Json, Callable[[Any], Any]]:
        """The widget for this value, and how to read it. What no plainer widget can hold exactly is JSON."""
        start = self._start
        kind = schema.get("type")
        choices = [choice for choice in schema.get("enum", ()) if choice is not None]
        written = [canonical(choice) for choice in choices]
        if choices and (start is None or canonical(start) in written):
            plain = all(isinstance(choice, str) and choice.strip() == choice != "" for choice in choices)
            options = [(visible(choice if plain else dumps(choice)), i) for i, choice in enumerate(choices)]
            index = 0 if start is None else written.index(canonical(start))
            return w.Dropdown, {"options": options, "value": index}, choices.__getitem__
        if kind == "boolean" and isinstance(start, bool | None):
            return w.Checkbox, {"value": bool(start), "indent": False}, bool
        if kind is None and isinstance(start, str) and "anyOf" not in schema:
            kind = "string"
        if kind == "string" and isinstance(start, str | None) and visible(text := start or "") == text:
            if len(text) > 32 or "\n" in text or _LONG_TEXT.search(self.name):
                return w.Textarea, {"value": text}, str
            return w.Text, {"value": text}, str
        text = "" if start is None else _as_json(start)
        if kind in ("integer", "number") and len(text) <= 32:
            return w.Text, {"value": text}, _number
        self._about.append("In JSON, since it holds invisible characters." if kind == "string" else "In JSON.")
        return w.Textarea, {"value": text}, parse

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
        notes = [*self._about, self._format, size_note(text)]
        if self._read is str and text != text.strip():
            notes.append("Starts or ends with white space.")
        if problems:
            sentences = [f"{problem.rstrip('.')}." for problem in problems]
            said = html.line("nbt-bad", " ".join([*sentences, self._format]).strip())
        else:
            said = html.line("nbt-dim", " ".join(filter(None, notes)))
        self.hint.value = self._coloured(text) + said
        mark(self.editor, "nbt-invalid", bool(problems))

    def _coloured(self, text: str) -> str:
        """A field cannot hold colours, so the script lays this copy over it for as long as their texts are equal."""
        language = labels.language(self.name, text)
        plain_area = isinstance(self.editor, w.Textarea) and self._read is str and not (self.mode or size_note(text))
        return (
            f'<div aria-hidden="true">{html.code(text, language, "nbt-copy")}</div>' if language and plain_area else ""
        )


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
    """As people type it, which JSON would refuse for `.5`, `5.` or `+5`."""
    written = re.sub(r"^(-?)(?=\.\d)", r"\g<1>0", text.strip().removeprefix("+").replace("−", "-"))
    try:
        return parse(re.sub(r"(?<=\d)\.$", ".0", written))
    except ValueError:
        raise ValueError(f"{text!r} is not a number. Write it like 12 or -0.5") from None


class Form:
    """All of a call's arguments. It holds them, and gives them back, with their keys masked."""

    def __init__(self, parts: Parts, question: Question, changed: Callable[[], None]) -> None:
        self._parts = parts
        self._changed = changed
        self._schema = parts.mask.hide(question.tool.definition["parameters"])
        self._proposed = parts.mask.hide(question.call.arguments)
        self._fields: list[Field] = []
        self._json: Any = None
        self.box = parts.box(*self._fill(parts.mask.hide(question.arguments)), css="nbt-form")

    def _fill(self, arguments: Json) -> list[Any]:
        schemas = self._schema["properties"]
        required = self._schema.get("required", ())
        self._fields = [
            Field(
                self._parts, name, schemas.get(name, {}), arguments.get(name, ABSENT), name in required, self._changed
            )
            for name in dict.fromkeys([*schemas, *arguments])
        ]
        return [widget for field in self._fields for widget in field.widgets]

    @property
    def as_json(self) -> bool:
        return self._json is not None

    def switch(self) -> None:
        """Between fields and JSON, keeping the edits. Not while one of them cannot be read."""
        arguments, problems = self.read()
        if problems:
            return
        if self.as_json:
            self._json = None
            self.box.children = self._fill(arguments)
        else:
            text = _as_json(arguments)
            self._fields = []
            self._untouched = (text, arguments)
            self._json = text_area(self._parts, "arguments", text, self._changed)
            hint = self._parts.make(w.HTML, "nbt-hint", value=html.line("nbt-dim", size_note(text)))
            self.box.children = [self._json, hint]

    def read(self) -> tuple[Json, list[Problem]]:
        if self.as_json and self._json.value == self._untouched[0]:
            return self._untouched[1], []
        if self.as_json:
            try:
                whole = parse(self._json.value)
            except ValueError as error:
                return {}, [("", f"The text is {error}.")]
            return (whole, []) if isinstance(whole, dict) else ({}, [("", "The arguments must be a JSON object.")])
        values = {}
        problems = []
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
