"""The history of a chat, and the one place that decides what of it is sent."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from ..errors import SettingError
from ..messages import Message, Shortening
from .run import Run
from .shortening import shortened


@dataclass(frozen=True)
class _Rewind:
    """A run that took the place of others, with the history before and after it did."""

    run: Run
    before: list[Run]
    after: list[Run]


class Conversation:
    """The runs in order. Only the latest can be unfinished."""

    def __init__(self, runs: Sequence[Run] = (), latest: Run | None = None) -> None:
        self._runs = list(runs)
        self.latest = latest  # the last run that was asked, until the conversation moves on from it
        self._rewind: _Rewind | None = None
        self.call_ids = _call_ids(runs)
        self._head: tuple[Shortening, list[Message]] | None = None

    @property
    def runs(self) -> tuple[Run, ...]:
        return tuple(self._runs)

    @property
    def messages(self) -> list[Message]:
        """All of it, however little is sent."""
        return [message for run in self._runs for message in run.messages]

    @property
    def stopped(self) -> Run | None:
        """The run that `resume` would take up."""
        return self.latest if self.latest and not self.latest.reply else None

    @property
    def shortening(self) -> Shortening | None:
        """The latest one that was made for these very runs. A rewind past it, or a deletion, leaves it behind."""
        numbers = tuple(run.number for run in self._runs)
        made = (run.shortening for run in reversed(self._runs))
        return next((one for one in made if one and numbers[: len(one.runs)] == one.runs), None)

    def sent(self) -> list[Message]:
        """The messages as the model gets them."""
        messages, shortening = self.messages, self.shortening
        if shortening is None:
            return messages
        if self._head is None or self._head[0] is not shortening:  # made once, so that it is encoded once
            self._head = (shortening, shortened(messages, shortening))
        return self._head[1] + messages[shortening.stubs_before :]

    def shorten(self, shortening: Shortening) -> None:
        self._runs[-1].shortening = replace(shortening, runs=tuple(run.number for run in self._runs))

    def begin(self, run: Run, after: Sequence[int] | None = None) -> None:
        """Add a run after those with these numbers, or after all. The others leave, until `undo`."""
        self.move_on()
        held = {earlier.number: earlier for earlier in self._runs}
        kept = self._runs if after is None else [held[number] for number in after if number in held]
        if kept:
            run.gauge = kept[-1].gauge
        if kept != self._runs:
            self._forget_rewind()
            self._rewind = _Rewind(run, self._runs, [*kept, run])
        self._become(kept)
        self._runs.append(run)
        self.call_ids = _call_ids(kept)
        self.latest = run

    def unseen_twin(self, run: Run) -> Run | None:
        """The latest run, if the page lost it and this new one is the same prompt from the same cell."""
        lost = self.latest
        if not (lost and lost.unseen and lost.origin.cell == run.origin.cell):
            return None
        same_cell = lost.origin.source == run.origin.source and lost.origin.execution != run.origin.execution
        return lost if same_cell and lost.settled[0].digest == run.settled[0].digest else None

    def fail(self, run: Run) -> None:
        """A run that got no reply must not cost the runs that it was to replace."""
        if self._rewind and self._rewind.run is run and not run.iteration:
            self._runs = [other for other in self._runs if other is not run]
            self._become(self._rewind.before)

    def rejoin(self, run: Run) -> None:
        """The reverse of `fail`, for a resume."""
        if self._rewind and self._rewind.run is run and run not in self._runs:
            self._become(self._rewind.after)

    def move_on(self) -> None:
        """Give up the latest run, if it is unfinished."""
        if run := self.stopped:
            run.abandon()
            if not run.settled:
                self._runs = [other for other in self._runs if other is not run]
        self.latest = None

    def drop(self, numbers: Sequence[int]) -> None:
        """Take these runs out for good, as when their cells are deleted."""
        if self.latest and self.latest.number in numbers:
            self.move_on()
        gone = [run for run in self._runs if run.number in numbers]
        self._become([run for run in self._runs if run not in gone])
        if rewind := self._rewind:
            before, after = ([r for r in runs if r.number not in numbers] for runs in (rewind.before, rewind.after))
            self._rewind = _Rewind(rewind.run, before, after)
        for run in gone:
            run.let_go()

    def undo(self) -> None:
        """Drop the last run, and bring back any that it replaced."""
        if not self._runs:
            raise SettingError("There is no run to undo.")
        last = self._runs[-1]
        self.move_on()
        if self._rewind and self._rewind.run is last:
            self._become(self._rewind.before)
            self._rewind = None
        else:
            self._become([run for run in self._runs if run is not last])
        last.let_go()

    def clear(self) -> None:
        self.move_on()
        gone, self._runs = self._runs, []
        self._forget_rewind()
        for run in gone:
            run.let_go()

    def fork(self) -> Self:
        runs = [run.fork() for run in self._runs]
        stopped = self.stopped in self._runs
        return type(self)(runs, runs[-1] if stopped else None)

    def _become(self, runs: list[Run]) -> None:
        before, after = set(self._runs), set(runs)
        self._runs = list(runs)
        for run in before ^ after:
            run.mark(included=run in after)

    def _forget_rewind(self) -> None:
        if self._rewind:
            for run in set(self._rewind.before) - set(self._runs):
                run.let_go()
        self._rewind = None


def _call_ids(runs: Sequence[Run]) -> set[str]:
    return {call.id for run in runs for message in run.settled for call in message.calls}
