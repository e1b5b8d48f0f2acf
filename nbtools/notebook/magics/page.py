"""The order of a notebook's cells, as far as a kernel can know it.

A kernel is told a cell's id and which cells were deleted, but never where a cell stands. Run All shows it: the front
end sends all the cells at once, in page order. So cells that were sent together are neighbours, and the cell that
loads the extension is the top of all that matters here.
"""

import re
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, Self

from ...engine.run import Run

# All in seconds.
QUICKER_THAN_A_PERSON = 0.2  # to run one cell, move to a distant one, and run that
ONE_SENDING = 0.5  # between two cells of a Run All that both had to wait their turn
NEXT_AT_ONCE = 1.0  # for a front end that sends each cell when the one before has ended

_LOADS = re.compile(r"^\s*%(re)?load_ext\s+nbtools\b", re.MULTILINE)


class Execution(NamedTuple):
    """A front end's request to run a cell."""

    cell_id: str | None
    source: str
    sent: float | None  # by the front end's clock, which may differ from ours
    deleted: Collection[str]
    from_jupyterlab: bool
    started: float

    @classmethod
    def read(cls, message: dict[str, Any], info: Any) -> Self:
        """From the kernel's message, which is empty in a terminal, and IPython's `ExecutionInfo`."""
        metadata, date = message.get("metadata") or {}, message.get("header", {}).get("date")
        deleted = metadata.get("deletedCells")
        return cls(
            metadata.get("cellId") or getattr(info, "cell_id", None),
            info.raw_cell or "",
            date.timestamp() if isinstance(date, datetime) else None,
            deleted if isinstance(deleted, list) else (),
            from_jupyterlab="recordTiming" in metadata,
            started=time.monotonic(),
        )


@dataclass(eq=False)
class Cell:
    """A cell that has run. Code from a console or a terminal is a new cell each time, with no id."""

    id: str | None
    source: str = ""
    placed: bool = False  # it has run with its neighbours, or asked the model, so its place is more than a guess
    runs: list[Run] = field(default_factory=list)  # those that it added to the conversation when it last ran
    asides: list[Run] = field(default_factory=list)  # those that it asked with --new
    has_asked: bool = False
    error: str = ""  # the short traceback of its last execution


class Page:
    """The cells in order, and the `batch`: the latest ones that ran in one go."""

    def __init__(self) -> None:
        self.cells: list[Cell] = []
        self.batch: list[Cell] = []
        self.from_top = False  # the batch has come through the cell that loads the extension, as Run All does
        self._by_id: dict[str, Cell] = {}
        self._executions: list[Execution] = []  # one for each cell of the batch
        self._ended = 0.0

    @property
    def in_sequence(self) -> bool:
        """Whether the latest cell ran as part of the page, and not as a command about the conversation as it is."""
        return self.from_top or len(self.batch) > 1

    def find(self, cell_id: str | None) -> Cell | None:
        return self._by_id.get(cell_id) if cell_id else None

    def above(self, cell: Cell) -> list[Cell]:
        return self.cells[: self.cells.index(cell)]

    def known_below(self, cell: Cell) -> list[Cell]:
        return [other for other in self.cells[self.cells.index(cell) + 1 :] if other.placed]

    def continues(self, execution: Execution) -> bool:
        """Whether this cell belongs to the batch."""
        cell = self.find(execution.cell_id)
        if not (self.batch and self.batch[-1].id and execution.cell_id) or cell in self.batch:
            return False
        if self._sent_together(execution):
            return True
        below = (other for other in self.cells[self.cells.index(self.batch[-1]) + 1 :] if other.id)
        is_next = cell is not None and cell is next(below, None)
        return self.from_top and is_next and execution.started - self._ended < NEXT_AT_ONCE

    def _sent_together(self, execution: Execution) -> bool:
        first, last = self._executions[0], self._executions[-1]
        if execution.sent is None or first.sent is None or last.sent is None:
            return False
        gap = execution.sent - last.sent
        if execution.from_jupyterlab and gap < QUICKER_THAN_A_PERSON:
            return True
        # Each side of this is a span on one clock, so the two clocks need not agree.
        had_to_wait = execution.sent - first.sent < self._ended - first.started
        return had_to_wait and gap < ONE_SENDING

    def end_batch(self) -> None:
        self.batch, self._executions = [], []
        self.from_top = False

    def delete(self, cell_ids: Collection[str]) -> None:
        """Each request of a batch repeats the list, and a cell that was cut and pasted is on it and yet runs."""
        for cell in map(self.find, cell_ids):
            if cell and cell.id and cell not in self.batch:
                self.cells.remove(self._by_id.pop(cell.id))

    def start(self, execution: Execution) -> Cell:
        """Add the cell to the batch. A new one goes to the end of the page, until more is known."""
        cell = self.find(execution.cell_id)
        if cell is None:
            self.cells.append(cell := Cell(execution.cell_id))
            if cell.id:
                self._by_id[cell.id] = cell
        cell.source = execution.source
        cell.runs, cell.asides = [], []
        cell.error = ""
        self.batch.append(cell)
        self._executions.append(execution)
        self.from_top = self.from_top or self._is_top(cell)
        if self.in_sequence:
            self._gather_batch()
        return cell

    def finish(self) -> None:
        self._ended = time.monotonic()

    def _is_top(self, cell: Cell) -> bool:
        if not (cell.id and _LOADS.search(cell.source)):
            return False
        return not any(other.id and _LOADS.search(other.source) for other in self.above(cell))

    def _gather_batch(self) -> None:
        """Its cells are neighbours, so any that were thought to lie between them must be further down, or gone."""
        batch = set(self.batch)
        start = 0 if self.from_top else next(n for n, cell in enumerate(self.cells) if cell in batch)
        self.cells[start:] = [*self.batch, *(cell for cell in self.cells[start:] if cell not in batch)]
        if len(batch) > 1:
            for cell in self.batch[-2:]:
                cell.placed = True

    def place_after(self, cell: Cell, last: Cell | None) -> None:
        """Put a cell of unknown place where the conversation ends: after `last`, and before any prompt that left."""
        self.cells.remove(cell)
        start = self.cells.index(last) + 1 if last in self.cells else 0
        later = (n for n in range(start, len(self.cells)) if self.cells[n].has_asked)
        self.cells.insert(next(later, len(self.cells)), cell)
        cell.placed = True
