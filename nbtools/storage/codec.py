"""Our dataclasses to JSON and back, for the three stored formats."""

import dataclasses
import json
from collections.abc import Iterable
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from .._util.text import dumps, parse, redact
from ..errors import StorageError

T = TypeVar("T")
# Fields that hold a provider's or a tool's own JSON, where any number is in range.
_ANY_JSON = ("native", "proposed", "arguments", "result", "tool_choice", "outputs")


def _plain(value: Any) -> Any:
    """Fields that hold their default are left out, to keep files readable."""
    if isinstance(value, datetime):
        return value.isoformat()
    changed = {}
    for name, default in _defaults(value.__class__):
        held = getattr(value, name)
        if type(held) is not type(default) or held != default:  # types too, since 0 == 0.0
            changed[name] = held
    return changed


@cache
def _defaults(kind: Any) -> list[tuple[str, Any]]:
    return [(field.name, field.default) for field in dataclasses.fields(kind)]


_encode = json.JSONEncoder(default=_plain, ensure_ascii=False).encode


def dump(value: Any, secrets: Iterable[str] = ()) -> str:
    text = _encode(value)
    text = redact(text, (dumps(secret)[1:-1] for secret in secrets))  # as they stand inside a JSON string
    return text.encode(errors="backslashreplace").decode()  # half a surrogate pair becomes its JSON escape


def is_plain_json(value: Any) -> bool:
    """Whether a value can be written as JSON, within the limits for reading it back."""
    try:
        parse(dumps(value))
    except (TypeError, ValueError, RecursionError):
        return False
    return True


@cache
def _adapter(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def bytes_of(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise StorageError(f"Cannot read {path}: {error.strerror}.") from None


def decode(data: bytes, path: Path) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise StorageError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None


def read(text: str, where: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise StorageError(f"{where} is damaged: it is not valid JSON ({error}).") from None


def build(kind: type[T], data: Any, where: str) -> T:
    from pydantic import ValidationError

    try:
        built: T = _adapter(cast(Any, kind)).validate_python(data)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the top level"
        raise StorageError(f"{where} is damaged at {place}: {first['msg']}.") from None
    if name := _absurd(built):
        raise StorageError(f"{where} is damaged: a value of {name} is out of range.")
    return built


def _absurd(value: Any, name: str = "") -> str:
    """The name of a field whose count, price or time no table could hold, if there is one."""
    if isinstance(value, int | float):
        return "" if 0 <= value < 2**55 else name
    if isinstance(value, datetime):
        return "" if value.tzinfo and 1970 < value.year < 2200 else name
    if isinstance(value, list | tuple | dict):
        parts = [(item, name) for item in (value.values() if isinstance(value, dict) else value)]
    else:
        parts = [(getattr(value, n), n) for n in getattr(value, "__dataclass_fields__", ()) if n not in _ANY_JSON]
    return next(filter(None, (_absurd(*part) for part in parts)), "")


def check_header(header: Any, name: str, version: int, where: str) -> None:
    if not isinstance(header, dict) or header.get("format") != name or type(header.get("version")) is not int:
        raise StorageError(f"{where} is not an {name} file.")
    if header["version"] > version:
        raise StorageError(f"{where} has version {header['version']}, from a newer nbtools. Upgrade to read it.")
