"""Whether a person can be asked in this kernel, and how."""

import os
import threading
from contextlib import suppress
from typing import Any

from ..front import Front
from .kernel import Pump, request, running_cell
from .publisher import guard
from .still import OUTLIVED, Still, Typed


def in_kernel(shell: Any, transcript: bool) -> Front:
    guard(shell.display_pub)
    parent = request(shell.kernel)
    in_callback = parent.get("header", {}).get("msg_type", "").startswith("comm_")
    allowed = parent.get("content", {}).get("allow_stdin", getattr(shell.kernel, "_allow_stdin", False))
    if not (in_callback or allowed):  # nbconvert, papermill
        return Still(transcript)
    if threading.current_thread() is not threading.main_thread():
        return Still(False, "a run on a worker thread cannot ask. Run it in the cell itself")
    if in_callback:
        return Still(transcript, "a run in a widget's callback cannot ask. Run it in a cell")
    if running_cell(shell) is None:
        return Still(transcript, OUTLIVED)
    if type(shell.display_pub).__name__ == "CapturingDisplayPublisher":
        return Still(transcript, "%%capture would hide the card. Run it in a cell that shows its output")
    if os.environ.get("NBTOOLS_UI", "").strip().lower() != "text":
        from .live import Live

        with suppress(AttributeError):
            return Live(transcript, Pump(shell))
    return Typed(True, transcript)
