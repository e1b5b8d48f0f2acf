"""Names for objects. Unlike an id, a token passes to no other object, in this process or the next."""

import sys
import uuid
import weakref

# Both go by the object's id. A list, a dict or a connection takes no weak reference, so it has to be held.
_weak: dict[int, tuple[weakref.ref[object], str]] = {}
_held: dict[int, tuple[object, str]] = {}


def token_of(value: object) -> str:
    key = id(value)
    if known := _weak.get(key) or _held.get(key):
        return known[1]
    token = uuid.uuid4().hex
    try:
        _weak[key] = (weakref.ref(value, lambda _: _weak.pop(key, None)), token)
    except TypeError:
        _held[key] = (value, token)
    return token


def release_unused() -> None:
    """Let go of each object that nothing else holds, since it cannot be met again."""
    alone = _references(([], ""))
    for key, entry in list(_held.items()):
        if _references(entry) <= alone:
            _held.pop(key, None)


def _references(entry: tuple[object, str]) -> int:
    return sys.getrefcount(entry[0])
