"""Tells what kind of value something is, without importing a library that the user has not."""

import dataclasses
import sys
from collections.abc import Mapping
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
