"""Where a chat finds itself: in a script, in a terminal, or in IPython."""

import os
import sys
from collections.abc import Callable
from typing import Any

from ..ui.base import UI
from ..ui.terminal import Terminal
from .run import Origin


class Host:
    """A plain Python process. `notebook/` has the subclass for IPython."""

    def ui(self, transcript: bool) -> UI:
        asked_for = os.environ.get("NBTOOLS_UI", "").strip().lower() == "text"
        return Terminal(self.has_keyboard, transcript) if self.has_keyboard or asked_for else UI()

    def origin(self) -> Origin:
        return Origin()

    @property
    def has_keyboard(self) -> bool:
        return bool(sys.stdin and not sys.stdin.closed and sys.stdin.isatty())


in_ipython: Callable[[Any], Host] = lambda shell: Host()  # noqa: E731
"""The package's `__init__` sets this, since the engine may not import what stands above it."""


def find_host() -> Host:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return in_ipython(shell) if shell else Host()


def find_ui(transcript: bool) -> UI:
    """Widgets in a kernel, text in a terminal, or nobody."""
    return find_host().ui(transcript)
