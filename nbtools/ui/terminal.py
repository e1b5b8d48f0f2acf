"""The run as plain text, and its questions at a prompt."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from textwrap import indent

from .._util.text import HIDDEN, dumps, redact, visible
from ..calls import CallRecord, Output, Printed
from ..events import CallFinished, Event, Notice, Replied, Retrying, RunStarted, TextDelta, UsageCounted
from ..messages import Message
from ..tools.running.outputs import unstyled
from ..usage.rows import Total, Usage
from . import labels, plain
from .base import UI, Question
from .prompt import Prompt, describe

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # These could rewrite what the terminal shows.


class Terminal(UI):
    """Prints the `transcript` if one is wanted, and asks if there is a `person`."""

    def __init__(self, person: bool, transcript: bool) -> None:
        if person:
            self.cannot_ask = ""
            self.unattended = False
        self.wants_deltas = self._transcript = transcript
        self._usage: list[Usage] = []
        self._counted: UsageCounted | None = None
        self._streamed = False  # whether the reply's text has been printed as it came
        self._mid_line = False
        self._printing: set[object] = set()  # the calls whose prints have been shown as they came

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._usage:
            self._say(plain.note(labels.footer(Total.of(self._usage), self._counted)))

    def _write(self, text: str) -> None:
        text = _CONTROL.sub(lambda match: visible(match[0]), redact(text, self.secrets).replace("\r\n", "\n"))
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)
        if text:
            self._mid_line = not text.endswith("\n")

    def _say(self, text: str) -> None:
        """Whole lines, after ending the one that was being written."""
        start = "\n" if self._mid_line else ""
        self._write(f"{start}{text}\n" if text else start)

    def handle(self, event: Event) -> None:
        match event:
            case Notice(text):
                self._say(plain.note(text))
            case _ if not self._transcript:
                super().handle(event)
            case RunStarted():
                self._usage += event.usage
                self._say(plain.note(labels.heading(event)))
            case TextDelta(text):
                self._write(text)
                self._streamed = True
            case Replied(message):
                self._reply(message)
            case Retrying():
                withdrawn = " The text above is withdrawn." if self._streamed else ""
                self._say(plain.note(labels.retrying(event) + withdrawn))
                self._streamed = False
            case CallFinished(record):
                printed = "" if record.key in self._printing else plain.as_printed(record.printed)
                self._say(plain.call_line(record))
                for details in (printed, plain.call_outcome(record)):
                    self._say(indent(details.rstrip(), "    "))
            case UsageCounted(usage):
                self._usage.append(usage)
                if labels.measures_window(event):
                    self._counted = event

    def _reply(self, message: Message) -> None:
        self._say("" if self._streamed else message.text)
        self._streamed = False
        self._say(labels.typed_answer(message))
        if ending := labels.ENDINGS.get(message.finish_reason):
            self._say(plain.note(ending))

    def output(self, call: CallRecord, output: Output) -> None:
        if self._transcript and isinstance(output, Printed):
            self._printing.add(call.key)
            self._write(unstyled(output.text).replace("\r\n", "\n").replace("\r", "\n"))

    def wait_for(self, question: Question) -> None:
        if question.answer is None and not self.stopped:
            with self.showing(question):
                self.stopped = not Prompt(question, self.questions, self._say).ask()

    @contextmanager
    def showing(self, question: Question) -> Iterator[None]:
        self._say(describe(question))
        if any(secret in dumps(question.arguments) for secret in self.secrets):
            self._say(f"{HIDDEN} stands for one of your keys, which the tool would get.")
        yield
