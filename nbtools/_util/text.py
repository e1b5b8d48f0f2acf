"""JSON and text, as the whole package reads and writes them."""

import hashlib
import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

Json = dict[str, Any]

MAX_ARGUMENTS = 4_000_000  # characters in one call's arguments
MAX_NESTING = 64

dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def pretty(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)


def as_text(value: Any) -> str:
    """Text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else dumps(value)


def encode(value: Any) -> bytes:
    return dumps(value).encode(errors="replace")


def digest(*values: Any) -> str:
    """A hash that ignores key order. Journals and replay files hold these, so it must never change."""
    return hashlib.sha256(canonical(values).encode()).hexdigest()


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


_strict = json.JSONDecoder(parse_float=_finite, parse_constant=_finite).decode


def parse(text: str) -> Any:
    """Read JSON from a model or a person, or raise a ValueError that says what is wrong."""
    if len(text) > MAX_ARGUMENTS:
        raise ValueError(f"longer than the limit of {MAX_ARGUMENTS:,} characters")
    too_deep = ValueError(f"nested deeper than the limit of {MAX_NESTING} levels")
    try:
        value = _strict(text)
    except RecursionError:
        raise too_deep from None
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON: {error}") from None
    level = [value]  # level by level, so that depth cannot overflow the stack
    for _ in range(MAX_NESTING + 1):
        nested = [item for item in level if isinstance(item, dict | list)]
        if not nested:
            return value
        level = [child for item in nested for child in (item.values() if isinstance(item, dict) else item)]
    raise too_deep


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def first_words(text: str) -> str:
    return shorten(" ".join(text[:500].split()), 50)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


HIDDEN = "[hidden]"
_SECRET_WORDS = "api_?key|token|secret|password"
SECRET_PARAMETER = re.compile(_SECRET_WORDS, re.IGNORECASE)
# These further words are ordinary in Python (`key`, `author`, `signal`), but not in a header or a URL's query.
SECRET_HEADER = re.compile(f"{_SECRET_WORDS}|key|auth|cookie|sig", re.IGNORECASE)


KEY_START = 12  # this many characters of a key, before an ellipsis, are taken to be that key


def redact(text: str, secrets: Iterable[str]) -> str:
    """Hide each secret, and also what is left of one that a preview, such as pandas', cut short."""
    for secret in secrets:
        if (start := secret[:KEY_START]) in text:
            text = re.sub(re.escape(start) + r"[\w+/=-]{0,400}+(?=\.\.\.|…)", HIDDEN, text.replace(secret, HIDDEN))
    return text


def hide(value: Any, secrets: Sequence[str]) -> Any:
    """A copy of a JSON value, with the secrets hidden."""
    return map_text(value, lambda text: redact(text, secrets))


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of a JSON value, with this change made to all its text, names too."""
    if isinstance(value, dict):
        return {map_text(key, change): map_text(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


_NOT_PLAIN = re.compile(r"[^\n\t -~]")
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")


def _reveal(match: re.Match[str]) -> str:
    char = match[0]
    unseen = unicodedata.category(char)[0] in "CZ" or _BLANK.match(char)
    return json.dumps(char)[1:-1] if unseen else char


def visible(text: str) -> str:
    """Write invisible and direction-changing characters as JSON escapes. JSON keeps its meaning."""
    if text.replace("\n", "").replace("\t", "").isprintable() and not _BLANK.search(text):
        return text
    return _NOT_PLAIN.sub(_reveal, text)
