"""Sends what a running tool displays or clears to its own call, and not to the cell."""

import base64
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from ...calls import Displayed
from ...tools.results.figures import figure_of
from ...tools.results.renderer import behind_display
from ...tools.running.capture import active_capture, extra_patches
from ...tools.running.outputs import DisplayedValue
from ...tools.running.patches import Patches

clears = 0  # How often something other than a tool has cleared output during a run, perhaps with a card in it.

# `display` formats a value and then publishes the bundle. Only the first step sees the value itself.
_formatted: ContextVar[tuple[object, Any]] = ContextVar("nbtools_formatted", default=(None, None))


@contextmanager
def capturing_displays(shell: Any) -> Iterator[None]:
    """For the length of a run, in a kernel or a terminal. Runs may overlap, and end in any order."""
    patch = partial(_patch, shell)
    with Patches() as patches:
        patch(patches)
        extra_patches.append(patch)  # Each call holds the patches too, since one on a thread can outlive its run.
        try:
            yield
        finally:
            extra_patches.remove(patch)


def _patch(shell: Any, patches: Patches) -> None:
    patches.wrap(shell.display_pub, "publish", _publish)
    patches.wrap(shell.display_pub, "clear_output", _clear)
    patches.wrap(shell.display_formatter, "format", _format)


def _format(original: Callable[..., Any], /, obj: Any, *arguments: Any, **named: Any) -> Any:
    data, metadata = original(obj, *arguments, **named)
    if active_capture():
        _formatted.set((data, obj))
    return data, metadata


def _publish(original: Callable[..., None], /, data: Any, metadata: Any = None, *more: Any, **named: Any) -> None:
    if (capture := active_capture()) is None:
        original(data, metadata, *more, **named)
        return
    formatted, value = _formatted.get()
    _formatted.set((None, None))
    value = value if formatted is data else None
    if (figure := figure_of(value)) is value is not None:
        capture.figures.displayed(figure)
    bundle = {kind: base64.b64encode(form).decode() if isinstance(form, bytes) else form for kind, form in data.items()}
    display_id = (named.get("transient") or {}).get("display_id")
    update = named.get("update", False)
    if (whole := behind_display(value, capture.secrets)) is None:
        capture.log.display(Displayed(bundle, metadata or {}, display_id, update))
    else:
        capture.log.display(DisplayedValue(bundle, metadata or {}, display_id, update, whole))


def _clear(original: Callable[..., None], /, wait: bool = False) -> None:
    global clears
    if capture := active_capture():
        capture.log.clear(wait)
    else:
        clears += 1
        original(wait)
