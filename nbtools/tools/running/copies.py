"""On a worker: tells whether a call changed its copies of the notebook's variables."""

import hashlib
import sys
from collections.abc import Iterator
from functools import cached_property, lru_cache, partial
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

import cloudpickle

from ..kinds import is_a


class Copies:
    """The values that travelled with a function, as they are before it runs."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self._before = _hashes(function)

    def changed(self) -> list[str]:
        after = _hashes(self._function)
        differing = [key for key in after | self._before if after.get(key) != self._before.get(key)]
        if differing:  # Some objects never pickle the same way twice, and nothing can be said of those.
            again = _hashes(self._function)
            differing = [key for key in differing if after.get(key) == again.get(key)]
        # If a holder is gone or new, so is the variable that led to it, and that is the one to name.
        holders = {holder for holder, _ in after} & {holder for holder, _ in self._before}
        return sorted({name for holder, name in differing if holder in holders} or {name for _, name in differing})


def _hashes(function: Any) -> dict[tuple[int, str], bytes]:
    """By each variable's holder and name, for the function and the notebook's functions and classes that it uses."""
    hashes: dict[tuple[int, str], bytes] = {}
    found = [function]
    seen = set()
    for owner in found:  # The list grows as it is walked.
        if id(owner) not in seen:
            seen.add(id(owner))
            for holder, name, value in _variables(owner):
                if (id(holder), name) not in hashes:
                    hashes[id(holder), name] = _hash(value, found)
    return hashes


def _variables(owner: Any) -> Iterator[tuple[object, str, Any]]:
    if isinstance(owner, FunctionType):
        if _is_copied(owner):
            # cloudpickle gives a copied function only the globals that it names.
            yield from ((owner.__globals__, n, v) for n, v in list(owner.__globals__.items()) if not n.startswith("__"))
            for name, cell in zip(owner.__code__.co_freevars, owner.__closure__ or (), strict=True):
                if cell != type(cell)():  # It is not empty.
                    yield cell, name, cell.cell_contents
            yield owner, "a default value", (owner.__defaults__, owner.__kwdefaults__)
            yield from ((owner, f"{owner.__name__}.{name}", value) for name, value in vars(owner).items())
    elif isinstance(owner, type):
        for name, value in list(vars(owner).items()):
            is_bookkeeping = (name.startswith("_") and name.endswith("_")) or name == "_abc_impl"
            if isinstance(value, FunctionType) or not is_bookkeeping:
                yield owner, f"{owner.__name__}.{name}", value
    elif isinstance(owner, partial):
        yield owner, "a bound value", (owner.func, owner.args)
        yield from ((owner, name, value) for name, value in owner.keywords.items())
    else:
        yield owner, "self", (owner.__func__, owner.__self__) if isinstance(owner, MethodType) else owner


def _is_copied(value: FunctionType | type) -> bool:
    if isinstance(value, type):
        return value.__module__ == "__main__" or "<locals>" in value.__qualname__
    module = sys.modules.get(value.__globals__.get("__name__", ""))
    return value.__globals__ is not getattr(module, "__dict__", None) or "<locals>" in value.__qualname__


def _hash(value: Any, found: list[Any]) -> bytes:
    hashed = hashlib.sha256()
    try:
        _Hasher(SimpleNamespace(write=hashed.update), found).dump(value)
    except Exception:  # It came here in a pickle, so if it has none now, it has changed.
        return b""
    return hashed.digest()


class _Hasher(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles what a value means, and leaves out the caches and the layout that mere reading may change."""

    def __init__(self, file: object, found: list[Any]) -> None:
        super().__init__(file, protocol=4)  # Protocol 5 also records whether an array is writable.
        self._found = found

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FunctionType | type):
            if not _is_copied(value):
                return super().reducer_override(value)
            self._found.append(value)  # Its own variables are hashed under their own names.
            return str, (f"{value.__qualname__} {hash(getattr(value, '__code__', None))}",)
        if is_a(value, "pandas", "DataFrame"):
            columns = [column.array for _, column in value.items()]
            return tuple, ([value.index, value.columns, value.attrs, columns],)
        if is_a(value, "pandas", "Series"):
            return tuple, ([value.index, value.name, value.attrs, value.array],)
        if is_a(value, "pandas", "Categorical"):
            return tuple, ([value.categories, value.ordered, value.codes],)
        if is_a(value, "pandas.arrays", "DatetimeArray", "TimedeltaArray", "PeriodArray"):
            return tuple, ([str(value.dtype), value.asi8],)
        if is_a(value, "pandas.arrays", "IntegerArray", "FloatingArray", "BooleanArray"):
            return tuple, ([str(value.dtype), value.isna(), value.to_numpy(value.dtype.type, na_value=0)],)
        if is_a(value, "pandas.arrays", "NumpyExtensionArray"):
            return tuple, ([str(value.dtype), value.__array__()],)
        if is_a(value, "polars", "Series"):
            return tuple, ([value.to_frame()],)
        if is_a(value, "polars", "DataFrame"):
            return tuple, ([str(value.schema), value.hash_rows().to_list() if value.width else []],)
        kind: type = type(value)
        if cached := _cached_names(kind):
            make, arguments, state, *rest = [*value.__reduce_ex__(4), None, None][:5]
            if isinstance(state, dict):
                state = {name: item for name, item in state.items() if name not in cached}
            return make, arguments, state or None, *rest
        return super().reducer_override(value)


@lru_cache(256)
def _cached_names(kind: type) -> set[str]:
    return {name for base in kind.__mro__ for name, held in vars(base).items() if isinstance(held, cached_property)}
