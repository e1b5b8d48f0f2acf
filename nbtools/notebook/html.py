"""Pieces of HTML. Every text from a model or a tool passes through here, and stays text."""

import difflib
import re
from collections.abc import Sequence
from functools import cache
from html import escape
from importlib.resources import files
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline

from ..messages import Image, Result
from ..text import Json, canonical, pretty, shorten, visible
from ..tools.frames import excerpt, shape

NO_MATHS = "tex2jax_ignore mathjax_ignore"  # or `from $3 to $4` would be typeset
_MATHS = re.compile(
    r"\$\$[^$]{1,2000}\$\$|\$(?![\s\d])[^$\n`]{1,200}(?<!\s)\$(?!\d)|\\\([^`]{1,500}?\\\)|\\\[[^`]{1,500}?\\\]"
)


@cache
def style(live: bool = False) -> str:
    names = ["transcript.css", "card.css"] if live else ["transcript.css"]
    css = "".join(files(__package__).joinpath(name).read_text("utf-8") for name in names)
    return f"<style>{' '.join(re.sub(r'(?s)/[*].*?[*]/', '', css).split())}</style>"


def _maths(state: StateInline, silent: bool) -> bool:
    """Keeps a formula as it was written, where Markdown would eat its backslashes and stars."""
    if not (match := _MATHS.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.push("text", "", 0).content = match[0]
    state.pos = match.end()
    return True


# With no image rule, a Markdown image is only a link, and loads nothing.
_parser = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"]).disable("image")
_parser.inline.ruler.before("escape", "maths", _maths)


def _encodable(source: str) -> str:
    return source if source.isascii() else source.encode(errors="replace").decode()


def markdown(source: str) -> str:
    links = '<a target="_blank" rel="noopener noreferrer" href='
    return tag("div", "nbt-text", _parser.render(_encodable(source)).replace("<a href=", links))


def text(source: str) -> str:
    return escape(visible(source))


def tag(name: str, css: str, inner: str) -> str:
    return f'<{name} class="{css}">{inner}</{name}>'


def line(css: str, source: str) -> str:
    return tag("div", css, text(source)) if source else ""


def pre(source: str, css: str = "") -> str:
    return tag("pre", css, f"<span>{text(source.rstrip(chr(10)))}</span>") if source else ""


def fold(summary: str, inner: str, css: str = "", open: bool = False) -> str:
    return f'<details class="{css}"{" open" * open}><summary>{summary}</summary>{inner}</details>'


def images(pictures: Sequence[Image]) -> str:
    return "".join(f'<img alt="An image from a tool" src="{escape(image.url)}">' for image in pictures)


def result(sent: Result) -> str:
    return pre(sent.text) + images(sent.images)


def table(frame: Any) -> str:
    """Built here, since pandas would round what the model gets in full."""
    part = excerpt(frame, 10, 20)
    index = ", ".join(str(name) for name in part.index.names if name is not None)
    rows = [_cells("th", [index, *part.columns])]
    columns = [part.iloc[:, position].array for position in range(part.shape[1])]
    for position, label in enumerate(part.index):
        if len(part) < len(frame) and position == len(part) - len(part) // 4:
            rows.append(_cells("td", ["…"] * (len(columns) + 1)))
        rows.append(_cells("th", [label]) + _cells("td", [column[position] for column in columns]))
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    size = shape(frame) + ", shown in part" * (part.size < frame.size)
    return tag("div", "nbt-table", f"<table>{body}</table>") + line("nbt-dim", size)


def _cells(name: str, values: Sequence[object]) -> str:
    return "".join(f"<{name}>{text(shorten(str(value), 80))}</{name}>" for value in values)


def changes(before: Json, after: Json) -> str:
    """The lines of each edited argument that differ, before and after."""
    parts = []
    for name in dict.fromkeys([*before, *after]):
        if canonical([name in before, before.get(name)]) != canonical([name in after, after.get(name)]):
            old, new = (_lines(side, name) for side in (before, after))
            diff = list(difflib.unified_diff(old, new, n=0, lineterm=""))[2:]
            rows = "".join(tag("del" if row[0] == "-" else "ins", "", text(row[1:])) for row in diff if row[0] != "@")
            parts.append(tag("div", "nbt-change", f"<b>{text(name)}</b><div>{rows}</div>"))
    return "".join(parts)


def _lines(arguments: Json, name: str) -> list[str]:
    if name not in arguments:
        return ["(left out)"]
    value = arguments[name]
    return (value if isinstance(value, str) and "\n" in value else pretty(value)).split("\n")
