"""Matches regular expressions in bounded time."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

from ..._util.text import shorten

PATTERN_SECONDS = 0.5  # All the patterns that can backtrack share this much time in one check.

_FLAGS = {"a": re.ASCII, "i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.VERBOSE}
_seconds_left: ContextVar[float] = ContextVar("nbtools_pattern_seconds")


@contextmanager
def timed() -> Iterator[None]:
    """One check. A matcher may be used only within one, and raises TimeoutError once its time is up."""
    token = _seconds_left.set(PATTERN_SECONDS)
    try:
        yield
    finally:
        _seconds_left.reset(token)


def expression_of(pattern: str | re.Pattern[str]) -> str:
    """A pattern as text, with the flags that it was compiled with."""
    if isinstance(pattern, str):
        return pattern
    inline = re.match(r"\(\?([a-z]+)\)", pattern.pattern)
    flags = [letter for letter, flag in _FLAGS.items() if pattern.flags & flag and not (inline and letter in inline[1])]
    return f"(?{''.join(flags)}){pattern.pattern}" if flags else pattern.pattern


@cache
def matcher(expression: str) -> Callable[[str], object]:
    """pydantic's engine takes linear time, but knows no look-around or back-reference. `regex` can time out."""
    from pydantic_core import SchemaError, SchemaValidator, core_schema

    try:
        return SchemaValidator(core_schema.str_schema(pattern=expression)).isinstance_python
    except SchemaError:
        import regex

    try:
        return partial(_search_in_time, regex.compile(expression))
    except regex.error as error:
        raise ValueError(str(error)) from None


def _search_in_time(pattern: Any, text: str) -> object:
    left, start = _seconds_left.get(), time.process_time()
    try:
        return pattern.search(text, timeout=max(left, 0))
    except TimeoutError:
        raise TimeoutError(f"{shorten(text, 80)!r} takes too long to check against {pattern.pattern!r}") from None
    finally:
        _seconds_left.set(left - (time.process_time() - start))
