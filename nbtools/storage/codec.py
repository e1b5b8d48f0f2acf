"""Our dataclasses to JSON and back, for the three stored formats."""

import dataclasses
import json
from datetime import datetime
from functools import cache
from typing import Any, TypeVar, cast

from ..errors import StorageError

T = TypeVar("T")


def _plain(value: Any) -> Any:
    """Fields that hold their default are left out, to keep files readable."""
    if isinstance(value, datetime):
        return value.isoformat()
    pairs = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
    return {f.name: held for f, held in pairs if type(held) is not type(f.default) or held != f.default}


def dump(value: Any, indent: int | None = None) -> str:
    text = json.dumps(value, default=_plain, ensure_ascii=False, indent=indent)
    return text.encode(errors="backslashreplace").decode()  # half a surrogate pair becomes its JSON escape


@cache
def _adapter(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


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
    return built


def check_header(header: Any, name: str, version: int, where: str) -> None:
    if not isinstance(header, dict) or header.get("format") != name or type(header.get("version")) is not int:
        raise StorageError(f"{where} is not an {name} file.")
    if header["version"] > version:
        raise StorageError(f"{where} has version {header['version']}, from a newer nbtools. Upgrade to read it.")
