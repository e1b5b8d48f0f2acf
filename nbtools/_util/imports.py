"""Two of our libraries import, at their start, something slow that we never use. In CPU time:

- jsonschema takes 780 ms in place of 50 beside JupyterLab, which installs rfc3987_syntax and its grammar.
- httpx takes 33 ms in place of 25 where click is installed, and 53 ms with rich too, for its command line.

All the rest of importing nbtools and a first turn takes about 130 ms.
"""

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
