"""`Chat.map`: a conversation for each row of a DataFrame, all on the caller's thread but for their requests."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pandas as pd
from tqdm import tqdm

from .._util.template import Template
from .._util.text import count, shorten, visible
from ..errors import ApprovalRequired, LimitReached, NbtoolsError, SettingError, Stopped, StorageError
from ..events import Notice
from ..messages import Result
from ..tools.results import fields_of, render
from ..usage.rows import Total
from ..usage.tables import column
from .answers import Output
from .context import Context
from .drivers import Blocking
from .loop import converse
from .requester import Requester
from .run import Run

_DTYPES = {str: "string", int: "Int64", float: "Float64", bool: "boolean"}


class _Bar(tqdm):  # type: ignore[type-arg]
    monitor_interval = 0  # tqdm's watchdog thread would outlive the job


class Job:
    def __init__(self, frame: pd.DataFrame, prompt: str, output: Any, concurrency: int) -> None:
        if not isinstance(frame, pd.DataFrame):
            raise SettingError("map takes a DataFrame. For a Series, use series.to_frame().")
        if not isinstance(prompt, str):
            raise SettingError("The prompt must be text, with {{column}} where a row's value goes.")
        if not isinstance(concurrency, int) or not 1 <= concurrency <= 256:
            raise SettingError("concurrency must be a whole number from 1 to 256.")
        self._index, self._width, self._template = frame.index, concurrency, Template(prompt)
        if not self._template.names:
            raise SettingError("The prompt names no column, so each row would get the same one. Add {{column}}.")
        self._cells = {name: _cells(frame, name) for name in self._template.names}
        self.output = None if output is None else Output(output)
        self._fields = self.output.fields if self.output else []
        if clash := {"cost", "error"} & set(self._fields):
            raise SettingError(f"The result has its own {min(clash)} column. Rename that field of the output.")
        self._answers: list[Any] = [None] * len(frame)
        self._totals: list[Total | None] = [None] * len(frame)
        self._errors: list[str | None] = [""] * len(frame)  # empty until the row has ended
        self._total, self._failed, self._started, self._paid = Total(), 0, 0, False
        self._stop: BaseException | None = None

    def run(self, context: Context, requester: Requester, runner: Blocking) -> pd.DataFrame:
        with _Bar(
            total=len(self._index), unit="row", mininterval=0.25, miniters=1, file=context.ui.progress_file
        ) as bar:
            try:
                row = partial(self._row, context, requester, bar)
                if context.settings.max_cost is not None:  # until one row is paid for, no cost can be foreseen
                    runner.run(map(row, self._positions(lambda: self._paid)))
                runner.run(map(row, self._positions(lambda: False)), self._width)
            except (Exception, KeyboardInterrupt) as error:
                self._stop = error
        result = self._frame()
        if self._stop and not isinstance(self._stop, KeyboardInterrupt | Stopped | LimitReached):
            self._stop.partial = result  # type: ignore[attr-defined]
            raise self._stop
        if unanswered := int(result["error"].notna().sum()):
            why = f"{_words(self._stop)}. " if self._stop else ""
            context.emit(Notice(f"{why}No answer for {count(unanswered, 'row')}: see the error column."))
        return result

    def _positions(self, enough: Callable[[], bool]) -> Iterator[int]:
        while self._started < len(self._index) and not (self._stop or enough()):
            self._started += 1
            yield self._started - 1

    async def _row(self, context: Context, requester: Requester, bar: _Bar, position: int) -> None:
        label = f"Row {visible(shorten(str(self._index[position]), 80))}."
        run = Run(context.ledger.new_run(), [], context.settings.tool_choice, output=self.output, label=label)
        try:
            try:
                run.begin(*self._template.fill(lambda name: self._value(name, position)))
            except SettingError as error:
                raise NbtoolsError(error) from None
            reply = await converse(context, requester, run)
            whole = reply.finish_reason == "stop"
            self._answers[position] = reply.value if self.output else reply.text
            self._errors[position] = None if whole else f"The answer ended by {reply.finish_reason}."
        except NbtoolsError as error:
            self._errors[position] = _words(error)
            if isinstance(error, _END_THE_JOB) or error.fatal:
                self._stop = self._stop or error
            if isinstance(error, Stopped):
                raise
        finally:
            run.abandon()
            self._totals[position] = Total.of(run.usage)
            for row in run.usage:
                self._total.add(row)
                self._paid |= row.tariff.basis != "replayed"
        self._failed += self._errors[position] is not None
        failures = f", {self._failed:,} failed" if self._failed else ""
        bar.set_postfix_str(self._total.money + failures, refresh=False)
        bar.update()

    def _value(self, name: str, position: int) -> Result:
        value = self._cells[name][position]
        if pd.isna(value) is True:
            raise SettingError(f"The value of {name!r} is missing.")
        return render(value, sys.maxsize)

    def _frame(self) -> pd.DataFrame:
        columns = {"answer": self._answers}
        if self._fields:
            parts = [answer if isinstance(answer, dict) else _attributes(answer) for answer in self._answers]
            columns = {name: [part.get(name) for part in parts] for name in self._fields}
        result = pd.DataFrame({name: _typed(values) for name, values in columns.items()})
        result["cost"] = column([total.cost if total else 0.0 for total in self._totals], "Float64")
        unfinished = f"Not finished. {_words(self._stop)}"
        result["error"] = column([unfinished if error == "" else error for error in self._errors], "string")
        return result.set_axis(self._index)


_END_THE_JOB = (ApprovalRequired, Stopped, SettingError, StorageError)  # any other row would meet them too


def _cells(frame: pd.DataFrame, name: str) -> Any:
    labels = [str(label) for label in frame.columns]
    found = [i for i, label in enumerate(labels) if label == name]
    found = found or [i for i, label in enumerate(labels) if label.strip() == name]
    if len(found) != 1:
        problem = "names more than one column" if found else "is not a column"
        raise SettingError(f"{name!r} {problem}. The columns are: {shorten(', '.join(labels), 300)}.")
    return frame.iloc[:, found[0]].array


def _attributes(answer: Any) -> dict[str, Any]:
    return {name: getattr(answer, name) for name in fields_of(answer) or ()}


def _typed(values: list[Any]) -> Any:
    kinds = {type(value) for value in values} - {type(None)}
    fits = kinds != {int} or all(abs(value or 0) < 2**63 for value in values)
    return column(values, _DTYPES.get(kinds.pop(), "object") if len(kinds) == 1 and fits else "object")


def _words(error: BaseException | None) -> str:
    if isinstance(error, KeyboardInterrupt | Stopped):
        return "Interrupted" if isinstance(error, KeyboardInterrupt) else "Stopped"
    text = str(error).partition("\n")[0].rstrip(".")  # without the advice to resume, which is for `ask`
    return text if type(error) is NbtoolsError else f"{type(error).__name__}: {text}"
