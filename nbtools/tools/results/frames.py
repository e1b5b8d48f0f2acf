"""Tables and large arrays as compact text. Only the part that is shown is ever formatted."""

import sys
from typing import Any

from ..._util.text import count
from .tables import MAX_COLUMNS, Excerpt


def frame_text(table: Excerpt, limit: int) -> str:
    """Shape, dtypes and CSV at full precision, with as many rows as fit."""
    while len(text := _csv(table)) > limit and (rows := len(table.frame)) > 1:
        fitting = rows * limit * 9 // (len(text) * 10)  # A tenth fewer than would fit, as rows differ in length.
        table = table.narrowed(max(1, min(rows - 1, fitting)), MAX_COLUMNS)
    return text


def _csv(table: Excerpt) -> str:
    frame, note = table.frame, _left_out(table)
    dtypes = ", ".join(f"{name}: {dtype}" for name, dtype in frame.dtypes.items())
    plain_index = table.is_numbered and not note and list(frame.index) == list(range(len(frame)))
    with sys.modules["numpy"].printoptions(floatmode="unique"):  # This is for arrays inside cells.
        csv = frame.to_csv(index=not plain_index, na_rep="<NA>", lineterminator="\n")
    return "\n".join(filter(None, [table.shape, f"dtypes: {dtypes}", note and f"[{note}]", csv.rstrip("\n")]))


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


def array_text(array: Any) -> str:
    if array.ndim > 3:  # NumPy shortens each axis by itself, which leaves too much of many short ones
        return f"array of shape {array.shape}, flattened to an {array_text(array.reshape(-1))}"
    values = sys.modules["numpy"].array2string(array, threshold=1000, edgeitems=5, floatmode="unique")
    return f"array of shape {array.shape}, dtype {array.dtype} (... marks values left out):\n{values}"
