"""Tables and large arrays as compact text. Only the part that is shown is ever formatted."""

import sys
from collections.abc import Callable
from dataclasses import replace
from datetime import date, time, timedelta
from enum import Enum
from itertools import product
from numbers import Number
from pathlib import PurePath
from typing import Any
from uuid import UUID

from ..._util.text import count
from ..kinds import is_a
from .displays import MAX_VALUES, full_precision, without_addresses
from .tables import MAX_COLUMNS, Excerpt

_SCALARS = (float, int, type(None), date, time, timedelta, Enum, UUID, PurePath, Number)  # The commonest come first.


def share(limit: int, parts: int) -> int:
    """The room for each of several large parts of one text. A quarter is kept for what stands between them."""
    return max(min(limit, 500), limit * 3 // (4 * parts))


class TableText:
    """A table's shape, dtypes and CSV at full precision.

    pandas writes a cell with `str`, which may give a preview or an address. Such a cell goes to `write`, with its room.
    """

    def __init__(self, table: Excerpt, limit: int, write: Callable[[Any, int], str]) -> None:
        frame = table.frame.copy(deep=False)
        self._heading = "dtypes: " + ", ".join(f"{name}: {dtype}" for name, dtype in frame.dtypes.items())
        if frame.columns.name is not None:  # A pivot table has one, and CSV has no place for it.
            self._heading += f"\ncolumns are values of: {frame.columns.name}"
        holds_objects = [dtype.kind == "O" and dtype.name != "category" for dtype in frame.dtypes]
        columns = {n: list(frame.iloc[:, n]) for n, holds in enumerate(holds_objects) if holds}
        places = product(columns.values(), range(len(frame)))
        previews = [(cells, row) for cells, row in places if not _prints_whole(cells[row], limit)]
        for cells, row in previews:
            cells[row] = write(cells[row], share(limit, len(previews)))
        pd = sys.modules["pandas"]  # Without a dtype, it would infer one, and could round a number or reword a time.
        for position, cells in columns.items():
            frame.isetitem(position, pd.Series(cells, frame.index, dtype=object))
        if frame.index.nlevels == 1 and frame.index.dtype == object:
            labels = [label if _prints_whole(label, limit) else write(label, limit) for label in frame.index]
            frame.index = pd.Index(labels, dtype=object, name=frame.index.name, tupleize_cols=False)
        self._table = replace(table, frame=frame)

    def within(self, limit: int) -> str:
        """With as many rows as fit."""
        table = self._table
        while len(text := self._written(table)) > limit and (rows := len(table.frame)) > 1:
            fitting = rows * limit * 9 // (len(text) * 10)  # A tenth fewer than would fit, as rows differ in length.
            table = table.narrowed(max(1, min(rows - 1, fitting)), MAX_COLUMNS)
        return text

    def _written(self, table: Excerpt) -> str:
        frame, note = table.frame, _left_out(table)
        plain_index = table.is_numbered and not note and list(frame.index) == list(range(len(frame)))
        with full_precision():
            csv = frame.to_csv(index=not plain_index, na_rep="<NA>", lineterminator="\n")
        return "\n".join(filter(None, [table.shape, self._heading, note and f"[{note}]", csv.rstrip("\n")]))


def _prints_whole(value: Any, limit: int, depth: int = 12) -> bool:
    """Whether the value's own text is known to hold all of it, and to be of a size that can be sent."""
    if isinstance(value, str):
        return len(value) <= limit
    if isinstance(value, _SCALARS):
        return True
    if type(value) in (list, tuple, dict):
        items = value.items() if isinstance(value, dict) else value
        return depth > 0 and len(items) <= MAX_VALUES and all(_prints_whole(item, limit, depth - 1) for item in items)
    if is_a(value, "numpy", "ndarray"):
        return bool(value.size <= MAX_VALUES and not value.dtype.hasobject)
    is_label = is_a(value, "pandas", "Period", "Interval")
    return is_label or is_a(value, "numpy", "generic") or is_a(value, "pandas.api.typing", "NAType")


def _left_out(table: Excerpt) -> str:
    rows, columns = table.frame.shape
    notes = []
    if table.rows is None:
        notes.append(f"only the first {rows} rows are shown, and the rest were not counted")
    elif table.rows > rows:
        missing = count(table.rows - rows, "row")
        notes.append(f"{missing} left out, after the first {rows - table.tail} and before the last {table.tail}")
    if len(hidden := table.columns[columns:]):
        names = ", ".join(map(str, hidden[:100]))
        notes.append(f"{count(len(hidden), 'column')} left out: {names}{', …' if len(hidden) > 100 else ''}")
    return "; ".join(notes)


def is_array_within(value: Any, limit: int) -> bool:
    """Whether the value is an array that can be sent whole. A quarter of the room is for quotes and brackets."""
    if not is_a(value, "numpy", "ndarray") or not MAX_VALUES < value.size <= limit // 2:
        return False
    return sum(len(str(item)) + 1 for item in value.flat) <= share(limit, 1)


def array_text(array: Any) -> str:
    if array.ndim > 3:  # NumPy shortens each axis by itself, which leaves too much of many short ones
        return f"array of shape {array.shape}, flattened to an {array_text(array.reshape(-1))}"
    values = sys.modules["numpy"].array2string(array, threshold=MAX_VALUES, edgeitems=5, floatmode="unique")
    return (
        f"array of shape {array.shape}, dtype {array.dtype} (... marks values left out):\n{without_addresses(values)}"
    )
