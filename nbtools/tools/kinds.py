"""Tells what kind of value something is, without importing a library that the user has not."""

import dataclasses
import sys
from collections.abc import Collection, Mapping
from types import SimpleNamespace
from typing import Any


def is_a(value: object, module: str, *names: str) -> bool:
    """Like `isinstance`, for classes of a module that may not be loaded."""
    loaded = sys.modules.get(module)
    return loaded is not None and any(isinstance(value, getattr(loaded, name, ())) for name in names)


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """The named parts of a mapping, dataclass, model, row or named tuple. None for anything else."""
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if is_a(value, "pydantic.main", "BaseModel") or is_a(value, "sqlite3", "Row"):
        return dict(value)
    return value._asdict() if isinstance(value, tuple) and hasattr(value, "_asdict") else None


def named_parts(value: Any) -> Collection[tuple[Any, Any]] | None:
    """Like `fields_of`, for more kinds of record, and in pairs, since a row of a join may have one name twice."""
    if is_a(value, "sqlite3", "Row"):
        return list(zip(value.keys(), value, strict=True))
    if is_a(value, "sqlalchemy.engine", "Row"):
        return list(zip(value._fields, value, strict=True))
    if is_a(value, "numpy", "void"):
        return list(zip(value.dtype.names, value, strict=True))
    if isinstance(value, SimpleNamespace):
        return vars(value).items()
    if attributes := getattr(type(value), "__attrs_attrs__", None):
        return [(attribute.name, getattr(value, attribute.name)) for attribute in attributes if attribute.repr is True]
    return None if (fields := fields_of(value)) is None else fields.items()
