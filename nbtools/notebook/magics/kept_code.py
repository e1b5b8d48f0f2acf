"""`%chat code`: a cell with the code that a prompt ran, and the guard that keeps the two from both running it."""

import ast
from typing import Any
from weakref import WeakKeyDictionary

from IPython.core.error import InputRejected, UsageError

from ..._util.text import count
from ...engine.run import Run
from ...errors import NbtoolsError
from .follower import Follower
from .page import Cell
from .python_tool import Python

_MARK = "# Kept from the prompt: "
_NO_CODE = "The last run ran no code successfully. %tools python lets the model run code."


class AlreadyRun(NbtoolsError, InputRejected):
    """A kept cell's prompt has run other code for the same job, and only the user knows which is wanted."""


class KeptCode:
    """Makes kept cells. As one of IPython's AST transformers, it also sees each cell just before it runs."""

    def __init__(self, shell: Any, follower: Follower, python: Python) -> None:
        self._shell = shell
        self._follower = follower
        self._python = python
        self._made: set[str] = set()
        self._held_back_for: WeakKeyDictionary[Cell, list[Run]] = WeakKeyDictionary()

    def keep(self, run: Run | None) -> None:
        follower = self._follower
        if run is None or not (code := self._code_of(run)):
            if not follower.in_sequence:
                raise UsageError(_NO_CODE)
            print(_NO_CODE)  # Deleting the prompt must not break Run All.
            return
        on_page = any(_lines(cell.source) == _lines(code) for cell in follower.page.cells)
        if follower.in_sequence and (on_page or code in self._made):
            print("This code is already in a cell. To get another, run this cell by itself.")
            return
        notes = ["The prompt runs this code too. To go on without the model, delete the prompt and `%chat code`."]
        if failed := self._python.failures([call.record for call in run.calls]):
            notes.append(f"Left out: {count(failed, 'call')} that failed. Add anything that was defined there.")
        self._made.add(code)
        self._shell.set_next_input("\n".join([self._heading(run), *(f"# {note}" for note in notes), code]))
        print(*notes, sep="\n")

    def visit(self, module: ast.Module) -> ast.Module:
        """Hold a kept cell back if its prompt has run code since the cell was last run."""
        cell = self._follower.cell
        if cell is None or _MARK not in cell.source:
            return module
        headings = {line.rstrip() for line in cell.source.splitlines() if line.startswith(_MARK)}
        codes = {run: code for run in self._follower.asked_above(cell) if (code := self._code_of(run))}
        same = [run for run, code in codes.items() if _lines(code) == _lines(cell.source)]
        runs = same or [run for run in codes if self._heading(run) in headings]
        if not (headings and runs) or runs == self._held_back_for.get(cell):
            return module
        self._held_back_for[cell] = runs
        anyway = "run this cell again" if cell.id else "take out its first comment"
        if not same:
            raise AlreadyRun(
                "This cell did not run, since its prompt has already run other code for the same job. "
                f"Delete the prompt or this cell, and choose Run All. To run both, {anyway}."
            )
        print(f"Skipped, since its prompt has already run this code. To repeat it, {anyway}.")
        return ast.Module([], [])

    def _code_of(self, run: Run) -> str:
        return self._python.code_of([call.record for call in run.calls])

    def _heading(self, run: Run) -> str:
        return _MARK + " ".join(self._follower.chat.hide(run.title).split())


def _lines(code: str) -> list[str]:
    """Without comments and blank lines."""
    return [line.rstrip() for line in code.splitlines() if line.strip() and not line.lstrip().startswith("#")]
