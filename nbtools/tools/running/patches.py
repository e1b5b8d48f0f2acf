"""Replaces an attribute for as long as anyone needs that. Calls overlap, and may end in any order."""

import os
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # A child must not inherit a lock that some other thread holds.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class StandIn:
    """Takes the place of `original`, and passes on to it whatever it does not define itself."""

    def __init__(self, original: Any) -> None:
        self.original = original
        self.users = 0
        self.inherited = False  # The owner got the original from its class.

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "original"), name)


class _Wrapper(StandIn):
    """Stands in for a function or a method."""

    def __init__(self, instead: Callable[..., Any], original: Any) -> None:
        super().__init__(original)
        self._instead = instead

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        return self._instead(self.original, *arguments, **named)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else partial(self, instance)


class Patches:
    """The replacements that one user needs. Each is undone when the last of its users leaves."""

    def __init__(self) -> None:
        self._held: list[tuple[object, str, StandIn]] = []

    def wrap(self, owner: object, name: str, instead: Callable[..., Any]) -> None:
        """Calls of `owner.name` go to `instead`, which gets the original function first."""
        self.replace(owner, name, partial(_Wrapper, instead))

    def replace(self, owner: object, name: str, make: Callable[[Any], StandIn]) -> None:
        """Raises AttributeError if the attribute is read-only."""
        with _lock:
            current = getattr(owner, name)
            if not isinstance(current, StandIn):
                current = make(current)
                current.inherited = hasattr(owner, "__dict__") and name not in vars(owner)
                setattr(owner, name, current)
            current.users += 1
            self._held.append((owner, name, current))

    def __enter__(self) -> "Patches":
        return self

    def __exit__(self, *_: object) -> None:
        with _lock:
            while self._held:
                owner, name, stand_in = self._held.pop()
                stand_in.users -= 1
                # If someone else has replaced it since, the attribute is theirs to restore.
                if stand_in.users or getattr(owner, name) is not stand_in:
                    continue
                if stand_in.inherited and name in vars(owner):
                    delattr(owner, name)
                else:
                    setattr(owner, name, stand_in.original)
