"""Pieces of HTML. Every text from a model or a tool passes through here, and stays text."""

import difflib
import re
from collections.abc import Iterator, Sequence
from functools import cache
from html import escape
from importlib.resources import files

from ..._util.text import Json, pretty, visible
from ...calls import changed
from ...messages import Media, Result

MAX_COLOURED = 50_000  # characters of code, past which colouring would hold up the page


@cache
def asset(path: str) -> str:
    """A style sheet or script of the notebook package, without its block comments and indentation."""
    source = files("nbtools.notebook").joinpath(path).read_text("utf-8")
    return re.sub(r"\s*\n\s*", " ", re.sub(r"(?s)/\*.*?\*/", "", source)).strip()


def style(path: str = "transcript/transcript.css") -> str:
    return f"<style>{asset(path)}</style>"


def text(source: str) -> str:
    return escape(visible(source), quote=False)


def tag(name: str, css: str, inner: str) -> str:
    return f'<{name} class="{css}">{inner}</{name}>' if css else f"<{name}>{inner}</{name}>"


def line(css: str, source: str) -> str:
    return tag("div", css, text(source)) if source else ""


def pre(source: str, css: str = "") -> str:
    return _preformatted(text(source), css) if source else ""


def _preformatted(inner: str, css: str) -> str:
    inner = inner.rstrip("\n")
    # The span keeps a first empty line, which a bare <pre> would swallow.
    return tag("pre", css, tag("span", "", inner) if inner.startswith("\n") else inner)


def code(source: str, language: str, css: str = "") -> str:
    """Source code, coloured if Pygments knows the language."""
    if not language or len(source) > MAX_COLOURED:
        return pre(source, css)
    from pygments import highlight
    from pygments.formatters.html import HtmlFormatter
    from pygments.lexers import get_lexer_by_name
    from pygments.util import ClassNotFound

    try:
        lexer = get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return pre(source, css)
    coloured = highlight(visible(source), lexer, HtmlFormatter(nowrap=True, classprefix="t-"))
    # Spaces, punctuation and plain names have no colour, and their tags would double the size.
    coloured = re.sub(r'<span class="t-[wpn]">([^<]*)</span>', r"\1", coloured)
    return _preformatted(coloured, css)


def fold(summary: str, inner: str, css: str = "", open: bool = False) -> str:
    return f'<details class="{css}"{" open" if open else ""}><summary>{summary}</summary>{inner}</details>'


def images(pictures: Sequence[Media]) -> str:
    return "".join(line("nbt-dim", "A PDF file") if one.is_pdf else image(one.url) for one in pictures)


def image(url: str, width: object = None) -> str:
    size = f' width="{escape(str(width))}"' if width else ""
    return f'<img alt="An image from a tool" src="{escape(url)}"{size}>'


def result(sent: Result) -> str:
    return pre(sent.text) + images(sent.images)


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
