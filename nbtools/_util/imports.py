"""Two of our libraries import, at their start, something slow that we never use."""

import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType, SimpleNamespace
from typing import cast


def import_sparing(library: str, slow: str, function: str) -> None:
    """Import a library, giving it a `slow.function` that loads its module only when it is called."""
    if library not in sys.modules and slow not in sys.modules and find_spec(slow.partition(".")[0]):
        stand_in = SimpleNamespace(**{function: lambda *a, **k: getattr(import_module(slow), function)(*a, **k)})
        sys.modules[slow] = cast(ModuleType, stand_in)
        try:
            import_module(library)
        finally:
            del sys.modules[slow]
