"""Runs in a notebook that show no widgets."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from IPython.display import display

from ...events import Event
from ...ui.base import UI, Question
from ...ui.terminal import Terminal, describe
from ..transcript.blocks import Transcript

OUTLIVED = "the cell that started this run has ended. Await the run in its cell"
NOTHING = {"text/html": "", "text/plain": ""}


class InKernel(UI):
    @property
    def progress_file(self) -> TextIO:
        return sys.stdout  # notebooks colour stderr as a warning


class TextPrompt(InKernel, Terminal):
    """The text prompt. A result under review is taken off the page again, since the notebook would save it."""

    @contextmanager
    def showing(self, question: Question) -> Iterator[None]:
        if question.result is None:
            with super().showing(question):
                yield
            return
        handle = display({"text/plain": describe(question)}, raw=True, display_id=True)
        try:
            yield
        finally:
            handle.update(NOTHING, raw=True)


class StaticView(InKernel):
    """Nobody can be asked, so the transcript is shown once, at the end."""

    def __init__(self, transcript: bool, cannot_ask: str = "") -> None:
        self.transcript = Transcript(everything=transcript)
        if cannot_ask:  # a person is there, though out of reach
            self.cannot_ask, self.unattended = cannot_ask, False

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if record := self.transcript.freeze(error):
            display(record, raw=True)

    def handle(self, event: Event) -> None:
        self.transcript.add(event, self.secrets)
