"""Makes widgets, and remembers them so that all can be closed."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any

import ipywidgets as w

_sent: deque[float] = deque(maxlen=1200)


def _pace() -> None:
    """Past 3,000 messages in 3 s Jupyter drops a cell's output, and with it the frozen transcript."""
    if len(_sent) == _sent.maxlen:
        time.sleep(max(0, _sent[0] + 3 - time.monotonic()))
    _sent.append(time.monotonic())


class Parts:
    def __init__(self) -> None:
        self.widgets: list[Any] = []
        self._shared: dict[type, Any] = {}

    def make(self, kind: Any, css: str = "", **traits: Any) -> Any:
        """Looks come from the style sheet, so widgets share the layout and style that each would otherwise open."""
        for name in ("layout", "style"):
            if trait := getattr(kind, name, None):
                traits[name] = self._shared[trait.klass] = self._shared.get(trait.klass) or trait.klass()
        _pace()
        self.widgets.append(widget := kind(_dom_classes=css.split(), **traits))
        return widget

    def box(self, *children: Any, css: str = "") -> Any:
        return self.make(w.VBox, css, children=children)

    def row(self, *children: Any, css: str = "") -> Any:
        return self.make(w.HBox, f"nbt-row {css}", children=children)

    def button(self, label: str, action: Callable[[], object], css: str = "", tip: str = "") -> Any:
        button = self.make(w.Button, css, description=label, tooltip=tip)
        button.on_click(lambda _: action())
        return button

    def editor(self, kind: Any, changed: Callable[[], object], css: str = "", **traits: Any) -> Any:
        if kind in (w.Text, w.Textarea):
            traits["continuous_update"] = False  # or a click could overtake the keystrokes before it
        editor = self.make(kind, css, **traits)
        editor.observe(lambda _: changed(), "value")
        return editor

    def close(self) -> None:
        for widget in [*self.widgets, *self._shared.values()]:
            _pace()
            widget.close()


def mark(widget: Any, css: str, on: bool) -> None:
    if on != (css in widget._dom_classes):
        (widget.add_class if on else widget.remove_class)(css)
