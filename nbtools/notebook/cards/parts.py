"""Makes widgets, and remembers them so that all can be closed."""

import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets as w

from .mask import Mask

_sent: deque[float] = deque(maxlen=1200)
_closed: deque[str] = deque(maxlen=500)


def _is_news(record: logging.LogRecord) -> bool:
    """A page's message can cross the closing of its widget. The warning about that would show in JupyterLab's log."""
    return record.getMessage().removeprefix("No such comm: ") not in _closed


logging.getLogger("Comm").addFilter(_is_news)


def _pace() -> None:
    """Past 3,000 messages in 3 s Jupyter drops a cell's output, and with it the transcript."""
    if len(_sent) == _sent.maxlen:
        time.sleep(max(0, _sent[0] + 3 - time.monotonic()))
    _sent.append(time.monotonic())


def _close(widget: Any) -> None:
    _pace()
    if widget.comm:  # `Widget.close_all` may have closed it.
        _closed.append(widget.model_id)
    widget.close()


class Parts:
    """A set of widgets that are closed together."""

    def __init__(self, parent: "Parts | None" = None, secrets: Sequence[str] = ()) -> None:
        self.mask = Mask(secrets)
        self._widgets: list[Any] = []
        self._parent = parent
        self._looks: dict[type, Any] = {}

    def _look(self, kind: type) -> Any:
        """Looks come from the style sheet, so a run's widgets share the layout and style that each would open."""
        if self._parent:
            return self._parent._look(kind)
        if kind not in self._looks:
            self._looks[kind] = self.adopt(kind())
        return self._looks[kind]

    def make(self, kind: Any, css: str = "", **traits: Any) -> Any:
        for name in ("layout", "style"):
            if trait := getattr(kind, name, None):
                traits[name] = self._look(trait.klass)
        _pace()
        return self.adopt(kind(_dom_classes=css.split(), **traits))

    def adopt(self, widget: Any) -> Any:
        self._widgets.append(widget)
        return widget

    def box(self, *children: Any, css: str = "") -> Any:
        return self.make(w.VBox, css, children=children)

    def button(self, label: str, action: Callable[[], object], css: str = "", tip: str = "") -> Any:
        button = self.make(w.Button, css, description=label, tooltip=tip)
        button.on_click(lambda _: action())
        return button

    def editor(self, kind: Any, changed: Callable[[], object], css: str = "", **traits: Any) -> Any:
        if kind in (w.Text, w.Textarea):
            traits["continuous_update"] = False  # Otherwise a click could overtake the keystrokes before it.
        editor = self.make(kind, css, **traits)

        def on_change(_: object) -> None:
            editor.value = self.mask.hide(editor.value)  # A key may have been pasted in.
            changed()

        editor.observe(on_change, "value")
        return editor

    def discard(self, widget: Any) -> None:
        self._widgets.remove(widget)
        _close(widget)

    def close(self) -> None:
        while self._widgets:
            _close(self._widgets.pop())


def mark(widget: Any, css: str, on: bool) -> None:
    if on != (css in widget._dom_classes):
        (widget.add_class if on else widget.remove_class)(css)
