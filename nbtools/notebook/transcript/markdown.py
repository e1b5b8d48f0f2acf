"""A model's Markdown as HTML that runs nothing and loads nothing."""

import re
from collections.abc import Callable
from html import escape

from markdown_it import MarkdownIt
from markdown_it.common.utils import escapeHtml
from markdown_it.rules_inline import StateInline, emphasis
from markdown_it.token import Token

from ..._util.text import MAX_NESTING
from . import html
from .maths import typeset

_BLOCK_MATHS = r"\$\$(?P<dollars>(?:[^$`\\]|\\[\s\S]){1,4000}?)\$\$(?!\$)|\\\[(?P<brackets>[^`]{1,4000}?)\\\]"
# Pandoc's rule, which leaves "$3 to $4" as money. Punctuation at either end does so for "price ($) and tax ($)".
_DOLLAR_MATHS = r"\$(?![\s),;:/]|\.\s)(?P<dollar>(?:[^$\n`\\]|\\.){1,300})(?<![\s(/])\$(?!\w)"
_MATHS = re.compile(rf"{_BLOCK_MATHS}|{_DOLLAR_MATHS}|\\\((?P<parentheses>[^`]{{1,500}}?)\\\)")
_OPERATOR = re.compile(r"(?<=[\w)\]%])\*\*?[\w(]", re.ASCII)
_CODE_OR_MATHS = re.compile(rf"(?P<fence>```|~~~)[\s\S]*?(?:(?P=fence)|\Z)|`[^`\n]*`|{_BLOCK_MATHS}")
_ADDRESS = re.compile(r"https?://(?:[^\s<>()\"]|\([^\s<>()]*\))*(?:[\w/=]|\([^\s<>()]*\))")
# Plain words, with code and bold that can be read in only one way.
_WORDS = r"[^\n\\`*_~\[<&$]++"
_EVERYDAY = re.compile(rf"(?:{_WORDS}|`(?! )[^`\n]++`(?!`)|(?<![^ ])\*\*\b{_WORDS}\b\*\*(?![^ .,:;]))*+")
_SPAN = re.compile(r"`(?P<code>.+?)`|\*\*(?P<strong>.+?)\*\*")


def _maths(state: StateInline, silent: bool) -> bool:
    if not (match := _MATHS.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        form = str(match.lastgroup)
        state.push("html_inline", "", 0).content = typeset(match[0], match[form], form in ("dollars", "brackets"))
    state.pos = match.end()
    return True


def _operator(state: StateInline, silent: bool) -> bool:
    """Stars between two terms start no emphasis, or `2*3*4` would read as 234."""
    first = len(state.delimiters)
    if not (_OPERATOR.match(state.src, state.pos) and emphasis.tokenize(state, silent)):
        return False
    for delimiter in state.delimiters[first:]:
        delimiter.open = False
    return True


def _on_one_line(match: re.Match[str]) -> str:
    """Markdown would read a formula's line of `=` as a heading's underline, and its `-` as a bullet."""
    is_maths = match.lastgroup in ("dollars", "brackets") and "\n\n" not in match[str(match.lastgroup)].strip()
    return re.sub(r"\n(?:> )*", " ", match[0]) if is_maths else match[0]


# With no image rule, a Markdown image is only a link, and loads nothing. References can multiply a page's size.
_OPTIONS = {"html": False, "breaks": True, "maxNesting": MAX_NESTING}
_layout = MarkdownIt("commonmark", _OPTIONS).enable("table").disable(["inline", "reference"])
_inline = MarkdownIt("commonmark", _OPTIONS).enable("strikethrough").disable("image")
_inline.inline.ruler.before("escape", "maths", _maths)
_inline.inline.ruler.before("emphasis", "operator", _operator)


def _paragraph(source: str) -> str:
    """One run of inline text. Most of them need no parser, which takes ten times as long."""
    if "://" in source or not _EVERYDAY.fullmatch(source):
        return _parsed(source)
    return _SPAN.sub(lambda span: html.tag(str(span.lastgroup), "", span[1] or span[2]), escapeHtml(source))


def _parsed(source: str) -> str:
    """Any inline text, with its bare addresses as links."""
    tokens = _inline.parseInline(source)
    in_link = False
    for token in tokens[0].children or ():
        if token.type in ("link_open", "link_close"):
            in_link = token.type == "link_open"
        elif token.type == "text" and not in_link and "://" in token.content:
            token.type = "html_inline"
            token.content = _linked(token.content)
    return str(_inline.renderer.render(tokens, _inline.options, {}))


def _linked(text: str) -> str:
    words = map(escape, _ADDRESS.split(text))
    links = [f'<a href="{address}">{address}</a>' for address in map(escape, _ADDRESS.findall(text))]
    return "".join(before + link for before, link in zip(words, [*links, ""], strict=True))


class Markdown:
    """Renders a text that grows, working again only on the paragraphs and code blocks that have changed."""

    def __init__(self) -> None:
        self._drawn: dict[tuple[str, ...], str] = {}

    def render(self, source: str) -> str:
        """What would be slow to lay out, or too deep to lay out whole, is shown as it was written."""
        source = source.encode(errors="replace").decode()  # A delta may end in half a surrogate pair.
        lines = source.split("\n")
        table_cells = len(lines) * max(row.count("|") for row in lines)  # Short rows are filled out.
        if table_cells > 20_000 + len(source) // 2:
            return html.pre(source)
        has_formula = "$$" in source or "\\[" in source
        tokens = _layout.parse(_CODE_OR_MATHS.sub(_on_one_line, source) if has_formula else source)
        if not tokens or max(token.level for token in tokens) >= MAX_NESTING - 1:
            return html.pre(source)
        earlier = self._drawn
        self._drawn = {}

        def remembered(draw: Callable[..., str], *arguments: str) -> str:
            self._drawn[arguments] = earlier.get(arguments) or draw(*arguments)
            return self._drawn[arguments]

        for token in tokens:
            if token.type == "inline":
                token.children = [Token("html_inline", "", 0, content=remembered(_paragraph, token.content))]
            elif token.type == "fence":
                token.type = "html_block"
                token.content = remembered(html.code, token.content, token.info.strip().partition(" ")[0])
        page = _layout.renderer.render(tokens, _layout.options, {})
        page = page.replace("<a href=", '<a target="_blank" rel="noopener noreferrer" href=')
        return html.tag("div", "nbt-text", page)
