"""From what a tool returns, or a prompt attaches, to the text and images that a model gets."""

import base64
import codecs
import dataclasses
import io
import math
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set, ValuesView
from datetime import date, time
from enum import Enum
from itertools import takewhile
from pathlib import Path
from typing import Any

from .._util.text import MAX_NESTING, as_text, dumps, redact
from ..errors import SettingError
from ..messages import Media, Result
from .frames import array_text, frame_text

MAX_IMAGE = 5_000_000  # bytes, once encoded; the lowest limit among providers
CUT = "[Cut: only the first"
_SEQUENCES = (Sequence, Set, ValuesView, Iterator)
_SIGNATURES = {"png": rb"\x89PNG\r\n", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8[79]a", "webp": rb"(?s)RIFF.{4}WEBP"}


def is_a(value: object, module: str, *names: str) -> bool:
    """isinstance, without importing a library that the user has not."""
    return any(isinstance(value, getattr(sys.modules.get(module), name, ())) for name in names)


def render(value: Any, limit: int, secrets: Sequence[str] = ()) -> Result:
    if not isinstance(value, Result):
        images: list[Media] = []
        data = _Plain(images, limit, secrets).of(value)
        value = Result(as_text(data), tuple(images))
    return Result(cut(redact(value.text, secrets), limit), value.images, value.is_error)


def cut(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[:limit]}\n{CUT} {limit:,} characters are shown (max_result_chars).]"


def attach(value: Any, limit: int) -> Result:
    """Like `render`, but a path is an image to read, and text is never cut."""
    image_name = isinstance(value, str) and value.strip().lower().endswith((".png", ".jpg", ".jpeg", ".gif", ".webp"))
    if not (image_name or isinstance(value, Path) or (isinstance(value, str) and os.path.isfile(value))):
        return Result(value) if isinstance(value, str) else render(value, limit)
    try:
        image = as_image(Path(str(value).strip()).expanduser().read_bytes())
    except OSError as error:
        raise SettingError(f"Cannot attach {value}: {error.strerror}.") from None
    if image is None:
        raise SettingError(
            f"Cannot attach {value}: it is not a PNG, JPEG, GIF or WebP image. Attach its text or table."
        )
    return Result("", (image,))


class _Plain:
    """Turns a value into plain JSON, and stops once there is more than could be sent."""

    def __init__(self, images: list[Media], limit: int, secrets: Sequence[str]) -> None:
        self.images, self.limit, self.secrets = images, limit, secrets
        self.room = limit  # how many more characters could be sent, at most
        self.figures: dict[int, str] = {}  # labels, by the figure's id
        self.within: list[int] = []  # the values that are being converted, outermost first

    def of(self, value: Any) -> Any:
        if value.__class__ not in (str, int):
            if id(value) in self.within:
                return self.of("[contains itself]")
            self.within.append(id(value))
            value = self._convert(value)
            self.within.pop()
        if isinstance(value, str):
            value = redact(value, self.secrets)  # first, so that `room` counts no more than is sent
        self.room -= len(value) if isinstance(value, str) and value else 1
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
            return value if math.isfinite(value) else dumps(value)  # as text, since JSON has no NaN
        if isinstance(value, date | time):
            return value.isoformat()
        if len(self.within) > MAX_NESTING:
            return "[nested too deeply]"
        if (picture := self._picture(value)) is not None:
            return picture
        if is_a(value, "pandas", "DataFrame", "Series"):
            return frame_text(value, self.limit)
        if is_a(value, "numpy", "ndarray"):
            if value.size > 1000:
                return array_text(value)
            if type(value) is not sys.modules["numpy"].ndarray:  # a matrix or a masked array does not iterate plainly
                return self._convert(value.tolist())
            if value.ndim == 0:
                return self._convert(value[()])
        if isinstance(value, bytes | bytearray):
            return _bytes(bytes(value[: 4 * self.limit + 8]), len(value))
        if is_a(value, "pydantic.main", "BaseModel"):
            return self._convert(value.model_dump())  # which honours exclusions and secrets, and need not be a dict
        if (fields := fields_of(value)) is not None:
            pairs = [[as_text(self.of(key)), self.of(item)] for key, item in self._some(fields.items())]
            joined = dict(pairs)
            return joined if len(joined) == len(pairs) else pairs  # 1 and "1" are one key in JSON
        if isinstance(value, set | frozenset):  # in the same order in every process, so that a replay matches
            value = sorted(value, key=str)
        array_like = isinstance(value, Iterable) and hasattr(value, "tolist")
        if array_like or isinstance(value, _SEQUENCES):
            return [self.of(item) for item in self._some(value)]
        return str(value)

    def _some(self, items: Iterable[Any]) -> Iterator[Any]:
        return takewhile(lambda _: self.room > 0, items)

    def _picture(self, value: Any) -> str | None:
        """If the value is a picture, keep it and give the label that stands for it in the text."""
        figure = None
        if is_a(value, "matplotlib.figure", "Figure"):
            figure = value
        elif is_a(value, "matplotlib.artist", "Artist") or type(value).__module__.startswith("seaborn.axisgrid"):
            figure = value.figure
        if id(figure) in self.figures:  # several lines or axes of one figure
            return self.figures[id(figure)]
        buffer = io.BytesIO()
        if figure is not None:
            figure.savefig(buffer, format="png", dpi=100, bbox_inches="tight")
            if pyplot := sys.modules.get("matplotlib.pyplot"):
                pyplot.close(figure)  # or the notebook would draw it a second time, and before any review
        elif is_a(value, "PIL.Image", "Image"):
            (value if value.mode in ("RGB", "L") else value.convert("RGBA")).save(buffer, format="png")
        elif is_a(value, "IPython.core.display", "Image") and isinstance(value.data, bytes):
            buffer.write(value.data)
        elif isinstance(value, bytes):
            buffer.write(value)
        if (image := as_image(buffer.getvalue())) is None:
            return None
        self.images.append(image)
        label = f"[image {len(self.images)}]"
        if figure is not None:
            self.figures[id(figure)] = label
        return label


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if is_a(value, "pydantic.main", "BaseModel") or is_a(value, "sqlite3", "Row"):
        return dict(value)
    return value._asdict() if isinstance(value, tuple) and hasattr(value, "_asdict") else None


def _bytes(start: bytes, size: int) -> str:
    try:
        return codecs.getincrementaldecoder("utf-8")().decode(start, final=len(start) == size)
    except UnicodeDecodeError:
        return f"{size:,} bytes, in base64: {base64.b64encode(start).decode()}"


def as_image(data: bytes) -> Media | None:
    """None unless the bytes are in a format that providers take."""
    kind = next((kind for kind, start in _SIGNATURES.items() if data and re.match(start, data)), None)
    if kind is None:
        return None
    if len(data) * 4 / 3 > MAX_IMAGE:
        raise SettingError(f"The image is over the limit of {MAX_IMAGE * 3 / 4e6} MB. Make it smaller.")
    return Media(f"image/{kind}", base64.b64encode(data).decode())
