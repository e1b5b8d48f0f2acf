"""The table that `Chat.map` is given, and the one that it gives back."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import Any

import pandas as pd

from .._util.text import digest, shorten
from ..calls import ToolCall
from ..errors import SettingError
from ..messages import Media, Result
from ..tools.kinds import fields_of
from ..tools.results.render import attach, names_media, render
from ..tools.results.tables import as_pandas, column_names
from ..usage.dataframes import column
from .run import Run
from .template import Template

_DTYPES = {str: "string", int: "Int64", float: "Float64", bool: "boolean"}


@dataclass
class Row:
    """What has become of one row."""

    done: bool = False  # it has an answer, or an error that another try would meet again
    answer: Any = None
    calls: list[ToolCall] = field(default_factory=list)  # of a dry run
    error: str | None = None
    cost: float | None = 0.0
    stopped: Run | None = None  # its run so far, if that has paid replies


class Prompts:
    """Each row's prompt."""

    def __init__(self, table: Any, prompt: str) -> None:
        if (columns := column_names(table)) is None or isinstance(table, pd.Series):
            raise SettingError("map takes a DataFrame or another table. For a Series, use series.to_frame().")
        if not isinstance(prompt, str):
            raise SettingError("The prompt must be text, with {{column}} where a row's value goes.")
        self.text, self._template = prompt, Template(prompt)
        if not self._template.names:
            raise SettingError("The prompt names no column, so each row would get the same one. Add {{column}}.")
        chosen = {name: _label(columns, name) for name in self._template.names}
        frame = table if isinstance(table, pd.DataFrame) else as_pandas(table, list(dict.fromkeys(chosen.values())))
        assert frame is not None
        self.index = frame.index
        self.labels = [str(label) for label in frame.index]
        self._cells = {name: list(frame[label].array) for name, label in chosen.items()}
        for name, cells in self._cells.items():
            _refuse_file_names(name, cells)

    def __len__(self) -> int:
        return len(self.index)

    def fill(self, position: int, secrets: Sequence[str]) -> tuple[str, list[Media]]:
        return self._template.fill(lambda name: _value(name, self._cells[name][position], secrets))

    @cached_property
    def fingerprints(self) -> list[str]:
        """Equal for rows with equal prompts."""
        return [digest(*map(_fingerprint, cells)) for cells in zip(*self._cells.values(), strict=True)]


def _label(labels: Sequence[Any], name: str) -> Any:
    found = [label for label in labels if str(label) == name]
    found = found or [label for label in labels if str(label).strip() == name]
    if len(found) != 1:
        problem = "names more than one column" if found else "is not a column"
        raise SettingError(f"{name!r} {problem}. The columns are: {shorten(', '.join(map(str, labels)), 300)}.")
    return found[0]


def _refuse_file_names(name: str, cells: Any) -> None:
    """The model would be paid to judge a file by its name."""
    for cell in cells:
        if isinstance(cell, str) and len(cell) < 1000 and names_media(cell) and os.path.isfile(cell.strip()):
            raise SettingError(
                f"The column {name!r} holds the file name {cell!r} as text, so the model would not see the file. "
                f"To attach the files, make them paths: frame[{name!r}].map(Path). To send only the names: .map(repr)."
            )


def _value(name: str, cell: Any, secrets: Sequence[str]) -> Result:
    if pd.isna(cell) is True:
        raise SettingError(f"The value of {name!r} is missing.")
    if isinstance(cell, PurePath):
        attached = attach(cell, sys.maxsize, secrets)
        return Result(attached.text or f"[attached: {cell.name}]", attached.images)
    return render(cell, sys.maxsize, secrets)


def _fingerprint(cell: Any) -> Any:
    if isinstance(cell, PurePath) and os.path.isfile(cell):
        return [str(cell), os.path.getsize(cell), os.path.getmtime(cell)]
    if isinstance(cell, str | PurePath):
        return str(cell)
    try:
        result = render(cell, sys.maxsize)
    except SettingError as error:
        return str(error)
    return [result.text, *(image.data for image in result.images)] if result.images else result.text


def result_frame(rows: Sequence[Row], index: Any, fields: Sequence[str], dry_run: bool, why: str) -> pd.DataFrame:
    """`why` is the error of a row that did not get to its end."""
    answers = [row.answer for row in rows]
    columns = {"answer": answers}
    if fields:
        parts = [answer if isinstance(answer, dict) else _attributes(answer) for answer in answers]
        columns = {name: [part.get(name) for part in parts] for name in fields}
    result = pd.DataFrame({name: _typed(values) for name, values in columns.items()})
    if dry_run:
        result["calls"] = column([list(row.calls) for row in rows], "object")
    result["cost"] = column([row.cost for row in rows], "Float64")
    result["error"] = column([row.error or (None if row.done else why) for row in rows], "string")
    return result.set_axis(index)


def _attributes(answer: Any) -> dict[str, Any]:
    return {name: getattr(answer, name) for name in fields_of(answer) or ()}


def _typed(values: list[Any]) -> Any:
    kinds = {type(value) for value in values} - {type(None)}
    fits = kinds != {int} or all(abs(value or 0) < 2**63 for value in values)
    return column(values, _DTYPES.get(kinds.pop(), "object") if len(kinds) == 1 and fits else "object")
