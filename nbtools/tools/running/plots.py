"""The matplotlib figures that a call opens."""

import base64
import sys
from collections.abc import Iterator
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from ...calls import Displayed
from ..kinds import fields_of, is_a
from ..results.figures import as_png, close, figure_of, pyplot
from .outputs import OutputLog

_owners: WeakKeyDictionary[Any, object] = WeakKeyDictionary()  # For each figure, a token of the call that opened it.


class Figures:
    """The pyplot figures of one call. They become its displays, and are closed as they are in a cell."""

    def __init__(self, log: OutputLog) -> None:
        self._log = log
        self._token = object()
        self._displayed: WeakSet[Any] = WeakSet()
        # If the tool itself imports pyplot, nothing notes who opens a figure, but none can be older than the call.
        self._unnoted = None if pyplot() else self._token

    def opened(self, figure: Any) -> None:
        _owners[figure] = self._token

    def displayed(self, figure: Any) -> None:
        self._displayed.add(figure)

    def show(self) -> bool:
        """In place of `plt.show()`. Returns whether the figures have windows, which are still to be shown."""
        own = self._own()
        figures = own or _open_figures()[-1:]  # The tool may have drawn on a figure that was open before.
        for figure in figures:
            if own or figure not in _owners:
                self._display(figure)
        if any(figure.canvas.required_interactive_framework for figure in figures):
            return True
        for figure in own:
            close(figure)
        return False

    def finish(self, value: Any) -> None:
        """Display the figures that are left open, but for those that the call returns or has displayed."""
        if own := self._own():
            returned = list(_figures_in(value, depth=4))
            for figure in own:
                if figure not in returned and figure not in self._displayed:
                    self._display(figure)
                close(figure)

    def _own(self) -> list[Any]:
        own = [figure for figure in _open_figures() if _owners.get(figure, self._unnoted) is self._token]
        return sorted(own, key=lambda figure: figure.number)

    def _display(self, figure: Any) -> None:
        self.displayed(figure)
        if len(figure.get_children()) <= 1:  # It has only its background.
            return
        try:
            png = base64.b64encode(as_png(figure)).decode()
        except Exception as error:
            self._log.print(f"A figure could not be drawn: {type(error).__name__}: {error}\n")
        else:
            self._log.display(Displayed({"image/png": png, "text/plain": repr(figure)}))


def _open_figures() -> list[Any]:
    """The current one comes last. pyplot's own way to get a figure by its number would make that one current."""
    registry = getattr(sys.modules.get("matplotlib._pylab_helpers"), "Gcf", None)
    return [manager.canvas.figure for manager in registry.get_all_fig_managers()] if registry else []


def _figures_in(value: Any, depth: int) -> Iterator[Any]:
    if (figure := figure_of(value)) is not None:
        yield figure
    elif depth:
        if (fields := fields_of(value)) is not None:
            value = list(islice(fields.values(), 100))
        elif is_a(value, "numpy", "ndarray") and value.dtype == object:
            value = list(value.flat[:100])
        for item in value[:100] if isinstance(value, list | tuple) else ():
            yield from _figures_in(item, depth - 1)
