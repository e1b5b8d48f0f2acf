"""Runs in a notebook that show no widgets."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Self, TextIO

from IPython.core.getipython import get_ipython
from IPython.display import display

from ..._util.text import Json, redact
from ...calls import CallRecord, Displayed, Output
from ...events import CallFinished, Event
from ...tools.running.outputs import still_shown
from ...ui.base import UI, Question
from ...ui.prompt import describe
from ...ui.terminal import Terminal
from ..kernel.publisher import capturing_displays
from ..transcript.pieces import displays_of
from ..transcript.sheet import NOTHING, Sheet
from ..transcript.steps import Transcript

OUTLIVED = "the cell that started this run has ended. Await the run in its cell"


def publish(data: Json, metadata: Json, display_id: str | None = None, update: bool = False) -> None:
    """Display from whichever cell is running."""
    display(data, raw=True, metadata=metadata, display_id=display_id, update=update)


class InKernel(UI):
    """What every view in a kernel shares: a tool's displays go to its call for the length of the run."""

    def __enter__(self) -> Self:
        self._cleanup = ExitStack()
        self._cleanup.enter_context(capturing_displays(get_ipython()))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._cleanup:
            super().__exit__(kind, error, traceback)

    @property
    def progress_file(self) -> TextIO:
        return sys.stdout  # Notebooks colour stderr as a warning.


class TextPrompt(InKernel, Terminal):
    """The terminal's transcript and prompt, with what tools display."""

    def handle(self, event: Event) -> None:
        super().handle(event)
        if isinstance(event, CallFinished):
            for output in [*still_shown(event.call.outputs), *displays_of(event.call, self.secrets)]:
                if isinstance(output, Displayed):
                    publish(output.data, output.metadata)

    @contextmanager
    def showing(self, question: Question) -> Iterator[None]:
        """A result under review is taken off the page again, since the notebook would save it."""
        if question.result is None:
            with super().showing(question):
                yield
            return
        handle = display({"text/plain": redact(describe(question), self.secrets)}, raw=True, display_id=True)
        try:
            yield
        finally:
            handle.update(NOTHING, raw=True)


class StaticView(InKernel):
    """Nobody can be asked, so the transcript is shown once, at the end."""

    def __init__(self, transcript: bool, cannot_ask: str = "") -> None:
        self._transcript = Transcript(everything=transcript)
        self._sheet = Sheet(publish, room=2)
        self._tools_displays: set[str] = set()
        if cannot_ask:  # A person is there, though out of reach.
            self.cannot_ask = cannot_ask
            self.unattended = False

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        super().__exit__(kind, error, traceback)
        self._transcript.end(error)
        self._sheet.draw([*self._transcript.pieces(), *self._transcript.footer()], last=True)

    def handle(self, event: Event) -> None:
        self._transcript.add(event, self.secrets)

    def output(self, call: CallRecord, output: Output) -> None:
        self._transcript.output(call, output)
        if isinstance(output, Displayed) and output.id:
            if not output.update:
                self._tools_displays.add(output.id)
            elif output.id not in self._tools_displays:  # The tool updates something that a cell displayed.
                publish(output.data, output.metadata, output.id, update=True)

    def marker(self) -> Callable[[bool], None]:
        return partial(self._sheet.first.mark, publish)
