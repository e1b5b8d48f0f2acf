"""The progress bar of a `map`."""

import time
from typing import TextIO

from tqdm import tqdm

from .._util.text import count, shorten, visible
from ..events import CallFinished, Event, Retrying, UsageCounted
from ..usage.rows import Total


class _Bar(tqdm):  # type: ignore[type-arg]
    """A bar without tqdm's watchdog thread, which would outlive the job."""

    monitor_interval = 0


class MapProgress:
    """Shows the rows done, the cost so far, what has failed, and any wait."""

    def __init__(self, rows: int, done: int, file: TextIO) -> None:
        self._bar = _Bar(total=rows, initial=done, unit="row", mininterval=0.25, miniters=1, file=file)
        self._total = Total()
        self._failed_rows = 0
        self._failed_calls = 0
        self._first_failure = ""
        self._state = ""
        self._state_until = 0.0

    def handle(self, event: Event) -> None:
        match event:
            case UsageCounted(usage):
                self._total.add(usage)
            case CallFinished(call) if call.status in ("error", "invalid"):
                self._failed_calls += 1
                self._first_failure = self._first_failure or f"{call.name}: {call.sent.text if call.sent else ''}"
            case Retrying(reason, wait) if wait and time.monotonic() + wait > self._state_until + 1:
                self.say(f"waiting {wait:.1f} s ({shorten(reason, 40)})", wait)

    def say(self, state: str, seconds: float) -> None:
        self._state, self._state_until = visible(state), time.monotonic() + seconds
        self._describe(refresh=True)

    def row_ended(self, failed: bool) -> None:
        self._failed_rows += failed
        self._describe(refresh=False)
        self._bar.update()

    def _describe(self, refresh: bool) -> None:
        parts = [self._total.money]
        if self._failed_rows:
            parts.append(f"{self._failed_rows:,} failed")
        if self._failed_calls:
            parts.append(f"{count(self._failed_calls, 'tool error')}")
        if time.monotonic() < self._state_until:
            parts.append(self._state)
        self._bar.set_postfix_str(", ".join(parts), refresh=refresh)

    def close(self) -> str:
        """Says what the error column will not."""
        self._state_until = 0
        self._describe(refresh=False)
        self._bar.close()
        if not self._failed_calls:
            return ""
        return (
            f"{count(self._failed_calls, 'tool call')} failed, and the model answered without them. "
            f"chat.calls has them by row. The first was {shorten(self._first_failure, 200)}"
        )
