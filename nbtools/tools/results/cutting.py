"""Shortens text without changing what the rest of it says."""

import re

CUT = "[Cut: only the first"

_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*(["{\[]|(-?\d[\d.eE+-]*|true|false|null)\s*,))')
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.?)*+"?|[,\[\]{}]', re.DOTALL)
_PLAIN_NUMBER = re.compile(r"[-+−]?\.?\d++(?:\.\d++)?(?:[eE][-+]?\d++)?")
# This also takes in "1,234,567.89", "1 234,5", dates and times.
_GROUPED_NUMBER = re.compile(r"[-+−]?\.?\d++(?:(?:[-.,:/_' \u00a0\u202f]|[eE][-+]?)\d++)*+")


def cut(text: str, limit: int, size: str = "") -> str:
    """At most `limit` characters, and a notice. `size` is that of the whole, if `text` is already only its start."""
    if len(text) <= limit and not size:
        return text
    end = cut_point(text, limit)
    size = size or f"{len(text):,}"
    return f"{text[:end]}\n{CUT} {end:,} characters are shown (max_result_chars), of {size}.]"


def cut_point(text: str, limit: int) -> int:
    """Where to end: between two values of JSON if that loses little, and never inside a number."""
    if len(text) <= limit:
        return len(text)
    if _JSON_START.match(text):
        marks = (token.end() for token in _JSON_TOKEN.finditer(text, 0, limit) if token[0] in ",]}")
        if (end := max(marks, default=0)) > limit // 2:
            return end
    start = _start_of_number(_GROUPED_NUMBER, text, limit)
    # One that long is a row of separate numbers.
    return start if limit - start < 40 else _start_of_number(_PLAIN_NUMBER, text, limit)


def _start_of_number(number: re.Pattern[str], text: str, position: int) -> int:
    """The start of the number that a cut at `position` would split, or else `position`."""
    spans = (match.span() for match in number.finditer(text, 0, position + 4))
    return next((start for start, end in spans if start < position < end), position)
