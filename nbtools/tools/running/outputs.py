"""What one call has printed and displayed: in order, with secrets hidden, and bounded in memory."""

import re
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from ..._util.text import hide, redact
from ...calls import Cleared, Displayed, Output, Printed

KEPT = 1_000_000  # About this many characters are kept from each end of a call's output.
GAP = Printed("\n[Output is left out here, as there was too much to keep.]\n")

_STYLING = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


@dataclass(frozen=True)
class DisplayedValue(Displayed):
    """A display whose MIME bundle is only a preview, with the `value` that a model gets in its place."""

    value: Any = field(default=None, repr=False, compare=False)


class OutputLog:
    """Keeps the start and the end of a call's output, and passes all of it to a listener. Any thread may add to it."""

    def __init__(self, listener: Callable[[Output], None] | None, secrets: Sequence[str]) -> None:
        self._listener = listener
        self._secrets = secrets
        self._lock = threading.RLock()
        self._undecided = ""  # Printed text that may turn out to be the start of a secret.
        self._clear_next = False
        self._head: list[Output] = []
        self._tail: deque[Output] = deque()
        self._head_size = self._tail_size = 0
        self._has_gap = False

    def print(self, text: str) -> None:
        with self._lock:
            text = redact(self._undecided + text, self._secrets)
            end = _start_of_secret(text, self._secrets)
            self._undecided = text[end:]
            for start in range(0, end, KEPT // 4):  # In pieces, so that one huge write is bounded too.
                self._add(Printed(text[start : min(end, start + KEPT // 4)]))

    def display(self, shown: Displayed) -> None:
        with self._lock:
            self._flush()
            self._add(hidden(shown, self._secrets))

    def clear(self, wait: bool) -> None:
        """With `wait`, the output is cleared only when more comes, as in Jupyter."""
        with self._lock:
            self._flush()
            self._clear_next = wait
            if not wait:
                self._add(Cleared())

    def close(self) -> tuple[Output, ...]:
        """All that was kept, with neighbouring prints joined."""
        with self._lock:
            self._flush()
            return tuple(_joined([*self._head, *([GAP] if self._has_gap else []), *self._tail]))

    def _flush(self) -> None:
        if text := self._undecided:
            self._undecided = ""
            self._add(Printed(text))

    def _add(self, output: Output) -> None:
        if self._clear_next:
            self._clear_next = False
            self._add(Cleared())
        if self._head_size < KEPT:
            self._head.append(output)
            self._head_size += _size(output)
        else:
            self._tail.append(output)
            self._tail_size += _size(output)
            while self._tail_size > KEPT and len(self._tail) > 1:
                self._tail_size -= _size(self._tail.popleft())
                self._has_gap = True
        if self._listener:
            self._listener(output)


def hidden(output: Output, secrets: Sequence[str]) -> Output:
    """The same output, with the secrets hidden."""
    if isinstance(output, Displayed):
        return replace(output, data=hide(output.data, secrets), metadata=hide(output.metadata, secrets))
    return Printed(redact(output.text, secrets)) if isinstance(output, Printed) else output


def _start_of_secret(text: str, secrets: Sequence[str]) -> int:
    """Where the text's end begins to spell a secret, or its length if it does not."""
    earliest = len(text)
    for secret in filter(None, secrets):
        start = text.find(secret[0], max(0, len(text) - len(secret)))
        while start >= 0 and not secret.startswith(text[start:]):
            start = text.find(secret[0], start + 1)
        if start >= 0:
            earliest = min(earliest, start)
    return earliest


def _size(output: Output) -> int:
    """A display counts for far less than its length, or a dozen figures would use up the room."""
    if isinstance(output, Displayed):
        return 1000 + sum(len(str(form)) for form in output.data.values()) // 32
    return 4 + (len(output.text) if isinstance(output, Printed) else 0)


def still_shown(outputs: Iterable[Output]) -> list[Printed | Displayed]:
    """What is left after each clear and each update, with neighbouring prints joined."""
    shown: list[Printed | Displayed] = []
    for output in _joined(outputs):
        if isinstance(output, Cleared):
            shown = []
        elif isinstance(output, Displayed) and output.update:
            shown = [output if isinstance(old, Displayed) and old.id == output.id else old for old in shown]
        elif isinstance(output, Printed) and shown and isinstance(shown[-1], Printed):  # An update lay between.
            shown[-1] = Printed(shown[-1].text + output.text)
        else:
            shown.append(output)
    return shown


def _joined(outputs: Iterable[Output]) -> Iterator[Output]:
    for is_text, group in groupby(outputs, lambda output: isinstance(output, Printed)):
        if is_text:
            yield Printed(printed_text(list(group)))
        else:
            yield from group


def printed_text(outputs: Sequence[Output]) -> str:
    return "".join(output.text for output in outputs if isinstance(output, Printed))


def unstyled(text: str) -> str:
    return _STYLING.sub("", text)


def as_seen(text: str) -> str:
    """Printed text without its colours, and with only the last state of each line that a progress bar wrote over."""
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in unstyled(text).split("\n"))
