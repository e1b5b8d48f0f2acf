"""Turns any value into text, pictures and PDFs."""

import base64
import codecs
import math
import sys
from collections.abc import Iterable, Iterator, Sequence, Set, Sized, ValuesView
from contextlib import suppress
from datetime import date, time
from enum import Enum
from typing import Any

from ..._util.text import MAX_NESTING, as_text, count, dumps, redact
from ...messages import Media
from ..kinds import fields_of, is_a
from . import figures
from .charts import drawn, is_chart
from .cursors import read_stream
from .cutting import cut
from .displays import form_of_object
from .frames import array_text, frame_text
from .media import as_media, from_pillow, media_type
from .tables import excerpt

LOOKAHEAD = 100_000  # A value is converted this far past the limit, to learn its full size.
_ORDINARY = object()
_SEQUENCES = (Sequence, Set, ValuesView, Iterator)


class Renderer:
    """Turns values into text. Their pictures and PDFs collect in `media`, and numbered labels take their place."""

    def __init__(self, secrets: Sequence[str], max_media: int = sys.maxsize) -> None:
        self.media: list[Media] = []
        self._secrets = secrets
        self._max_media = max_media
        self._labels: dict[Any, str] = {}  # by figure
        self._within: list[int] = []  # the ids of the values that are being converted, outermost first
        self._limit = 0
        self._room = 0  # how many more characters could be sent, at most
        self._unread: list[tuple[int, str]] = []  # the sizes of what was too long to convert, with their units

    def text(self, value: Any, limit: int) -> str:
        self._limit = self._room = limit
        self._unread = []
        text = redact(as_text(self._plain(value)), self._secrets)
        if not self._unread:
            return cut(text, limit)
        size, unit = max(self._unread)
        longest = f"; its longest part has {count(size, unit)}" if size else ""
        return cut(text, limit, f"more than {len(text):,}{longest}")

    def _plain(self, value: Any) -> Any:
        """The value as plain JSON."""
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
        if is_a(value, "numpy", "generic"):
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
        if (fields := fields_of(value)) is not None:
            pairs = [[as_text(self._plain(key)), self._plain(item)] for key, item in self._some(fields.items())]
            joined = dict(pairs)
            return joined if len(joined) == len(pairs) else pairs  # 1 and "1" are one key in JSON.
        if isinstance(value, set | frozenset):  # The order must be the same in every process, for a replay to match.
            value = sorted(value, key=str)
        if hasattr(value, "tolist") and getattr(value, "ndim", None) == 0:  # A tensor's items are tensors too.
            return self._convert(value.tolist())
        if isinstance(value, _SEQUENCES) or (isinstance(value, Iterable) and hasattr(value, "tolist")):
            return [self._plain(item) for item in self._some(value)]
        return self._convert(form_of_object(value))

    def _special(self, value: Any) -> Any:
        """Pictures, bytes, tables, arrays and models. `_ORDINARY` for anything else."""
        if is_chart(value):
            return self._convert(drawn(value))
        if is_a(value, "IPython.core.display", "Image") and isinstance(value.data, bytes):
            value = value.data
        value = read_stream(value)
        if isinstance(value, str):
            return value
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
            return frame_text(table, self._limit)
        if is_a(value, "pyarrow", "Scalar"):
            return self._convert(value.as_py())
        if is_a(value, "numpy", "ndarray"):
            if value.size > 1000:
                return array_text(value)
            if type(value) is not sys.modules["numpy"].ndarray:  # A matrix or a masked array does not iterate plainly.
                return self._convert(value.tolist())
            if value.ndim == 0:
                return self._convert(value[()])
        if is_a(value, "pydantic.main", "BaseModel"):
            return self._convert(value.model_dump())  # That honours exclusions and secrets, and need not be a dict.
        return _ORDINARY

    def _some(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            if self._room <= -LOOKAHEAD:
                size = 0
                with suppress(OverflowError):
                    size = len(items) if isinstance(items, Sized) else 0
                self._unread.append((size, "item"))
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
        start = data[: 4 * (self._limit + LOOKAHEAD)]
        if len(start) < len(data):
            self._unread.append((len(data), "byte"))
        try:
            return codecs.getincrementaldecoder("utf-8")().decode(start, final=len(start) == len(data))
        except UnicodeDecodeError:
            return f"{len(data):,} bytes, in base64: {base64.b64encode(start).decode()}"
