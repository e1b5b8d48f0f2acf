"""Pieces of HTML. Every text from a model or a tool passes through here, and stays text."""

import difflib
import re
from collections.abc import Iterator, Sequence
from functools import cache
from html import escape
from importlib.resources import files
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from ..._util.text import MAX_NESTING, Json, pretty, redact, shorten, visible
from ...calls import changed
from ...messages import Media, Result
from ...tools.frames import excerpt, shape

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


# With no image rule, a Markdown image is only a link, and loads nothing. References can multiply a page's size.
_OPTIONS = {"html": False, "breaks": True, "maxNesting": MAX_NESTING}
_layout = MarkdownIt("commonmark", _OPTIONS).enable("table").disable(["inline", "reference"])
_inline = MarkdownIt("commonmark", _OPTIONS).enable("strikethrough").disable("image")
_inline.inline.ruler.before("escape", "maths", _maths)


def markdown(source: str, paragraphs: dict[str, str]) -> str:
    """What would be slow to lay out, or too deep to lay out whole, is shown as it was written.

    `paragraphs` carries each one's HTML to the next call, so that a growing answer parses only what has changed.
    """
    source = source.encode(errors="replace").decode()  # a delta may end in half a surrogate pair
    lines = source.split("\n")
    table_cells = len(lines) * max(row.count("|") for row in lines)  # short rows are filled out
    tokens = _layout.parse(source) if table_cells < 20_000 + len(source) // 2 else []
    if not tokens or max(token.level for token in tokens) >= MAX_NESTING - 1:
        return pre(source)
    earlier = paragraphs.copy()
    paragraphs.clear()
    for token in tokens:
        if token.type == "inline":
            drawn = paragraphs[token.content] = earlier.get(token.content) or _inline.renderInline(token.content)
            token.children = [Token("html_inline", "", 0, content=drawn)]
    page = _layout.renderer.render(tokens, _layout.options, {})
    return tag("div", "nbt-text", page.replace("<a href=", '<a target="_blank" rel="noopener noreferrer" href='))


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


def images(pictures: Sequence[Media]) -> str:
    return "".join(f'<img alt="An image from a tool" src="{escape(image.url)}">' for image in pictures)


def result(sent: Result) -> str:
    return pre(sent.text) + images(sent.images)


def table(frame: Any, secrets: Sequence[str]) -> str:
    """Built here, since pandas would round what the model gets in full."""

    def cells(name: str, values: Sequence[object]) -> str:
        return "".join(f"<{name}>{text(shorten(redact(str(value), secrets), 80))}</{name}>" for value in values)

    part = excerpt(frame, 10, 20)
    index = ", ".join(str(name) for name in part.index.names if name is not None)
    rows = [cells("th", [index, *part.columns])]
    columns = [part.iloc[:, position].array for position in range(part.shape[1])]
    for position, label in enumerate(part.index):
        if len(part) < len(frame) and position == len(part) - len(part) // 4:
            rows.append(cells("td", ["…"] * (len(columns) + 1)))
        rows.append(cells("th", [label]) + cells("td", [column[position] for column in columns]))
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    size = shape(frame) + (", shown in part" if part.size < frame.size else "")
    return tag("div", "nbt-table", f"<table>{body}</table>") + line("nbt-dim", size)


def changes(before: Json, after: Json) -> str:
    """The lines of each edited argument that differ, before and after."""
    parts = []
    for name in changed(before, after):
        pieces = _differences(_lines(before, name), _lines(after, name))
        rows = "".join(tag(kind, "", text("\n".join(lines))) for kind, lines in pieces if lines)
        parts.append(tag("div", "nbt-change", f"<b>{text(name)}</b><div>{rows}</div>"))
    return "".join(parts)


def _differences(old: list[str], new: list[str]) -> Iterator[tuple[str, list[str]]]:
    for _ in ("the same end", "the same start"):
        while old and new and old[-1] == new[-1]:
            del old[-1], new[-1]
        old, new = old[::-1], new[::-1]
    if len(old) * len(new) > 1_000_000:  # difflib would take minutes
        yield from (("del", old), ("ins", new))
        return
    for kind, old_start, old_end, new_start, new_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if kind != "equal":
            yield from (("del", old[old_start:old_end]), ("ins", new[new_start:new_end]))


def _lines(arguments: Json, name: str) -> list[str]:
    if name not in arguments:
        return ["(left out)"]
    value = arguments[name]
    return (value if isinstance(value, str) and "\n" in value else pretty(value)).split("\n")
