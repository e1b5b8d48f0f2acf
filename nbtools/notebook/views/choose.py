"""Whether a person can be asked in this kernel, and how."""

import os
import threading
from contextlib import suppress
from typing import Any

from ...ui.base import UI
from ..kernel.pump import Pump, request, running_cell
from .static import OUTLIVED, StaticView, TextPrompt


def in_kernel(shell: Any, transcript: bool) -> UI:
    """The view for a run that starts now. Without a `transcript` it shows only notices and questions."""
    parent = request(shell.kernel)
    in_callback = parent.get("header", {}).get("msg_type", "").startswith("comm_")
    allowed = parent.get("content", {}).get("allow_stdin", getattr(shell.kernel, "_allow_stdin", False))
    if not (in_callback or allowed):  # nbconvert, papermill
        return StaticView(transcript)
    if threading.current_thread() is not threading.main_thread():
        return StaticView(False, "a run on a worker thread cannot ask. Run it in the cell itself")
    if in_callback:
        return StaticView(transcript, "a run in a widget's callback cannot ask. Run it in a cell")
    if running_cell(shell) is None:
        return StaticView(transcript, OUTLIVED)
    if type(shell.display_pub).__name__ == "CapturingDisplayPublisher":
        return StaticView(transcript, "%%capture would hide the card. Run it in a cell that shows its output")
    if os.environ.get("NBTOOLS_UI", "").strip().lower() != "text":
        from .live import LiveView

        with suppress(AttributeError):
            return LiveView(transcript, Pump(shell))
    return TextPrompt(True, transcript)
