"""TeX as MathML, which browsers typeset by themselves with nothing to load."""

import re
from functools import lru_cache
from html import escape, unescape
from xml.etree.ElementTree import Element

from . import html

# The converter also passes on links, styles and colours, which a model's text may not set.
_TAGS = re.compile(
    "math|m(row|i|n|o|text|space|frac|sqrt|root|style|sub|sup|subsup|under|over|underover|table|tr|td|enclose|phantom)"
)
_ATTRIBUTES = re.compile(
    "display|displaystyle|scriptlevel|stretchy|fence|form|accent|movablelimits|mathvariant|linethickness|"
    "minsize|maxsize|lspace|rspace|width|columnalign|notation"
)
_MACRO = re.compile(r"\\(\w*command|\w*environment|\w?def|let|DeclareMathOperator)\b")  # These can expand without end.


@lru_cache(maxsize=512)
def typeset(written: str, tex: str, block: bool) -> str:
    """The formula, or its text as `written` if any part of it would be lost.

    An untrusted notebook loses both MathML and our style sheet, so the written form is there too, to show instead.
    """
    try:
        mathml = _write(_convert(tex, block))
    except Exception:  # The converter raises a dozen unrelated kinds.
        return html.tag("code", "", html.text(written))
    hidden = f'<span class="nbt-maths" style="display:none">{mathml}</span>'
    return hidden + html.tag("span", "nbt-tex", html.text(written))


def _convert(tex: str, block: bool) -> Element:
    from latex2mathml.converter import convert_to_element

    if _MACRO.search(tex):
        raise ValueError("a macro")
    tex = re.sub(r"(?<!\\)%", r"\\%", tex)  # Models mean a percentage, and TeX would drop the rest as a comment.
    tex = re.sub(r"(\\(?:begin|end))\{(aligned|gather(ed|\*)?)\}", r"\1{align*}", tex)
    if r"\\" in tex and r"\begin" not in tex:  # Browsers break a formula's lines only in a table.
        tex = rf"\begin{{align*}}{tex}\end{{align*}}"
    return convert_to_element(tex, display="block" if block else "inline")


def _write(element: Element) -> str:
    content = unescape(element.text or "")
    if element.tag == "mtext":
        content = re.sub(r"\\([%$&#_])", r"\1", content)
    if re.match(r"\\\w", content) or element.get("linebreak"):
        raise ValueError("a command that the converter or the browser does not know")
    name = element.tag if _TAGS.fullmatch(element.tag) else "mrow"
    attributes = "".join(f' {key}="{escape(value)}"' for key, value in element.items() if _ATTRIBUTES.fullmatch(key))
    return f"<{name}{attributes}>{escape(content)}{''.join(map(_write, element))}</{name}>"
