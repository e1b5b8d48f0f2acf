"""Turns any value into text, pictures and PDFs."""

import base64
import codecs
import json
import math
import re
import sys
from collections import UserString
from collections.abc import Iterable, Iterator, Sequence, Set, Sized, ValuesView
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass
from datetime import date, time
from enum import Enum
from typing import Any

from ..._util.text import MAX_NESTING, count, dumps, redact
from ...messages import Media
from ..kinds import is_a, named_parts
from . import figures
from .charts import drawn, is_chart
from .cursors import is_stream, read_stream
from .cutting import cut
from .displays import MAX_VALUES, form_of_object
from .frames import TableText, array_text, is_array_within, share
from .media import as_media, from_pillow, media_type
from .tables import excerpt

LOOKAHEAD = 100_000  # A value is converted this far past the limit, to learn its full size.
_ORDINARY = object()
_SEQUENCES = (Sequence, Set, ValuesView, Iterator)


@dataclass
class Draft:
    """A value as plain JSON, but for its tables, whose room is known only once all of them have been found."""

    plain: Any = None
    tables: int = 0
    unread: list[tuple[int, str]] = field(default_factory=list)  # the sizes and units of what was too long to convert

    def text(self, limit: int, secrets: Sequence[str]) -> str:
        text = _written(self.plain, limit)
        if len(text) > limit and self.tables and not isinstance(self.plain, TableText):
            text = _written(self.plain, share(limit, self.tables))
        text = redact(text, secrets)
        if not self.unread:
            return cut(text, limit)
        size, unit = max(self.unread)
        longest = f"; its longest part has {count(size, unit)}" if size else ""
        return cut(text, limit, f"more than {len(text):,}{longest}")


def _written(plain: Any, table_limit: int) -> str:
    if isinstance(plain, TableText):
        return plain.within(table_limit)
    if isinstance(plain, str):
        return plain
    return json.dumps(plain, ensure_ascii=False, separators=(",", ":"), default=lambda table: table.within(table_limit))


class Renderer:
    """Turns values into text. Their pictures and PDFs collect in `media`, and numbered labels take their place."""

    _lookahead = LOOKAHEAD

    def __init__(self, secrets: Sequence[str], max_media: int = sys.maxsize) -> None:
        self.media: list[Media] = []
        self._secrets = secrets
        self._max_media = max_media
        self._labels: dict[Any, str] = {}  # by figure
        self._within: list[int] = []  # the ids of the values that are being converted, outermost first
        self._limit = 0
        self._room = 0  # how many more characters could be sent, at most
        self._draft = Draft()
        self._array_limit = MAX_VALUES  # An array of more values is sent as its shape and ends.

    def text(self, value: Any, limit: int) -> str:
        return (value if isinstance(value, Draft) else self.draft(value, limit)).text(limit, self._secrets)

    def draft(self, value: Any, limit: int) -> Draft:
        self._limit = self._room = limit
        self._draft = Draft()
        self._array_limit = limit if is_array_within(value, limit) else MAX_VALUES
        self._draft.plain = self._plain(value)
        return self._draft

    def _plain(self, value: Any) -> Any:
        if value.__class__ not in (str, int):
            if id(value) in self._within:
                return self._plain("[contains itself]")
            self._within.append(id(value))
            value = self._convert(value)
            self._within.pop()
        if isinstance(value, str):
            value = redact(value, self._secrets)  # This comes first, so that no more is counted than is sent.
        self._room -= len(value) if isinstance(value, str) and value else 1
        return value

    def _convert(self, value: Any) -> Any:
        if is_a(value, "numpy", "datetime64", "timedelta64", "longdouble"):
            return str(value)
        if is_a(value, "numpy", "generic") and not value.dtype.names:
            value = float(str(value)) if is_a(value, "numpy", "floating") else value.item()
        if isinstance(value, Enum):
            return self._convert(value.value)
        if value is None or isinstance(value, str | int):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else dumps(value)  # It goes as text, since JSON has no NaN.
        if isinstance(value, date | time):
            return value.isoformat()
        if len(self._within) > MAX_NESTING:
            return "[nested too deeply]"
        if type(value) not in (dict, list, tuple) and (special := self._special(value)) is not _ORDINARY:
            return special
        if (parts := named_parts(value)) is not None:
            pairs = [[_written(self._plain(key), 0), self._plain(item)] for key, item in self._some(parts)]
            joined = dict(pairs)
            return joined if len(joined) == len(pairs) else pairs  # Keys may repeat, as 1 and "1" do in JSON.
        if isinstance(value, set | frozenset):  # The order must be the same in every process, for a replay to match.
            value = sorted(value, key=str)
        if hasattr(type(value), "tolist") and getattr(value, "ndim", None) == 0:  # A tensor's items are tensors too.
            return self._convert(value.tolist())
        if isinstance(value, _SEQUENCES) or (isinstance(value, Iterable) and hasattr(type(value), "tolist")):
            return [self._plain(item) for item in self._some(value)]
        return self._convert(form_of_object(value))

    def _special(self, value: Any) -> Any:
        """Pictures, bytes, tables, arrays and models. `_ORDINARY` for anything else."""
        if is_chart(value):
            return self._convert(drawn(value))
        if is_a(value, "IPython.core.display", "Image") and isinstance(value.data, bytes):
            value = value.data
        value = read_stream(value)
        if isinstance(value, str | UserString) or is_a(value, "sqlalchemy.engine", "URL"):  # Its text has no password.
            return str(value)
        if isinstance(value, bytes | bytearray):
            return self._label(value) if media_type(value) else self._bytes(value)
        if is_a(value, "PIL.Image", "Image"):
            return self._label(value)
        if (figure := figures.figure_of(value)) is not None:
            if figure not in self._labels:  # Several lines or axes of one figure are one picture.
                self._labels[figure] = self._label(figure)
                figures.close(figure)
            return self._labels[figure]
        if (table := excerpt(value)) is not None:
            self._draft.tables += 1
            self._room -= min(100 + table.frame.size, 500)
            return TableText(table, self._limit, self._cell)
        if is_a(value, "pyarrow", "Scalar"):
            return self._convert(value.as_py())
        if is_a(value, "numpy", "ndarray"):
            if value.size > self._array_limit:
                return array_text(value)
            if is_a(value, "numpy", "matrix") or is_a(value, "numpy.ma", "MaskedArray"):  # These iterate oddly.
                return self._convert(value.tolist())
            if value.ndim == 0:
                return self._convert(value[()])
        if is_a(value, "pydantic.main", "BaseModel"):
            return self._convert(value.model_dump())  # That honours exclusions and secrets, and need not be a dict.
        return _ORDINARY

    def _cell(self, value: Any, limit: int) -> str:
        inner = _Onlooker(self._secrets)
        inner._within = self._within
        return inner.text(value, limit)

    def _some(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            if self._room <= -self._lookahead:
                size = 0
                with suppress(OverflowError):
                    size = len(items) if isinstance(items, Sized) else 0
                self._draft.unread.append((size, "item"))
                return
            yield item

    def _label(self, picture: Any) -> str:
        """Keep bytes, a Pillow image or a figure, and give the label that stands for it in the text."""
        if self._room <= 0 or len(self.media) >= self._max_media:
            return "[image left out]"
        if is_a(picture, "PIL.Image", "Image"):
            media: Media | None = from_pillow(picture)
        else:
            media = as_media(picture if isinstance(picture, bytes | bytearray) else figures.as_png(picture))
        assert media
        self.media.append(media)
        number = sum(kept.is_pdf == media.is_pdf for kept in self.media)
        return f"[{'PDF' if media.is_pdf else 'image'} {number}]"

    def _bytes(self, data: bytes | bytearray) -> str:
        start = data[: 4 * (self._limit + self._lookahead)]
        if len(start) < len(data):
            self._draft.unread.append((len(data), "byte"))
        try:
            return codecs.getincrementaldecoder("utf-8")().decode(start, final=len(start) == len(data))
        except UnicodeDecodeError:
            return f"{len(data):,} bytes, in base64: {base64.b64encode(start).decode()}"


class _Onlooker(Renderer):
    """For what is only in a table's cell, or on display. It uses up no iterator, and sends or closes no figure."""

    _lookahead = 0  # A table may have thousands of long cells.

    def _special(self, value: Any) -> Any:
        if isinstance(value, Iterator) or is_stream(value):
            return f"[An object of type {type(value).__name__}, which was not read]"
        if is_chart(value) or figures.figure_of(value) is not None:
            return self._label(value)
        if is_dataclass(value) and not isinstance(value, type):  # What its repr keeps off the page stays out.
            return self._convert({part.name: getattr(value, part.name) for part in fields(value) if part.repr})
        if is_a(value, "pydantic.main", "BaseModel"):
            return self._convert(dict(value.__repr_args__()))
        return super()._special(value)

    def _label(self, picture: Any) -> str:
        return "[image left out]"


def behind_display(value: Any, secrets: Sequence[str]) -> Any:
    """What a model gets in place of a display's own text, or None if that text will do.

    It is taken at once, since the tool may go on to change the value.
    """
    try:
        if is_chart(value):
            return value
        if (table := excerpt(value)) is not None:
            return table
        is_array = hasattr(type(value), "tolist") and getattr(value, "ndim", 0) > 0
        is_container = isinstance(value, list | tuple | Set) or named_parts(value) is not None
        has_own_form = any(re.fullmatch("_repr_[a-z]+_", name) for name in dir(type(value)))
        if is_array or (is_container and not has_own_form):
            return _Onlooker(secrets).draft(value, LOOKAHEAD)
    except Exception as error:  # A lazy frame's query can fail, and that must not break the tool's `display`.
        return f"[A {type(value).__name__} that cannot be read: {error}]"
    return None
