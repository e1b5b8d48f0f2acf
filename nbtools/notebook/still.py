"""A run in a notebook that shows no widgets."""

import sys
from typing import TextIO

from IPython.display import display

from ..events import Event
from ..front import Front
from .transcript import Transcript

OUTLIVED = "the cell that started this run has ended. Await the run in its cell"


class Still(Front):
    """Nobody can be asked, so the transcript is shown once, at the end."""

    def __init__(self, transcript: bool, cannot_ask: str = "") -> None:
        self.transcript = Transcript(everything=transcript)
        if cannot_ask:  # a person is there, though out of reach
            self.cannot_ask, self.unattended = cannot_ask, False

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if record := self.transcript.freeze(error):
            display(record, raw=True)

    @property
    def progress_file(self) -> TextIO:
        return sys.stdout  # notebooks colour stderr as a warning

    def show(self, event: Event) -> None:
        self.transcript.add(event)
