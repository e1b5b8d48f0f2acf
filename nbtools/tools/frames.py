"""Tables and large arrays as compact text. Only the part that is shown is ever formatted."""

import sys
from typing import Any

from .._util.text import count

MAX_ROWS, MAX_COLUMNS = 200, 60


def excerpt(table: Any, rows: int, columns: int) -> Any:
    """The first `columns` columns of a DataFrame or Series, with `rows` rows from its two ends."""
    total = len(table)
    tail = rows // 4 if total > rows else 0
    chosen = table.iloc[[*range(min(rows, total) - tail), *range(total - tail, total)]]
    return chosen.to_frame() if chosen.ndim == 1 else chosen.iloc[:, :columns]


def _left_out(table: Any, part: Any) -> str:
    notes = []
    if (rows := len(table) - len(part)) > 0:
        tail = len(part) // 4
        notes.append(f"{count(rows, 'row')} left out, after the first {len(part) - tail} and before the last {tail}")
    if table.ndim == 2 and (columns := table.shape[1] - part.shape[1]) > 0:
        names = ", ".join(map(str, table.columns[part.shape[1] :][:100]))
        notes.append(f"{count(columns, 'column')} left out: {names}{', …' if columns > 100 else ''}")
    return "; ".join(notes)


def shape(table: Any) -> str:
    rows = count(len(table), "row")
    return f"DataFrame: {rows} × {count(table.shape[1], 'column')}" if table.ndim == 2 else f"Series: {rows}"


def frame_text(table: Any, limit: int) -> str:
    """Shape, dtypes and CSV at full precision, with as many rows as fit."""
    rows = min(len(table), MAX_ROWS)
    while True:
        part = excerpt(table, rows, MAX_COLUMNS)
        dtypes = ", ".join(f"{name}: {dtype}" for name, dtype in part.dtypes.items())
        note = _left_out(table, part)
        unnamed = type(table.index).__name__ == "RangeIndex" and table.index.name is None
        numbered = unnamed and not note and list(part.index) == list(range(rows))
        if hasattr(part.index, "levels"):  # or pandas would format every label of the whole table
            part = part.set_axis(part.index.remove_unused_levels())
        with sys.modules["numpy"].printoptions(floatmode="unique"):  # for arrays inside cells
            csv = part.to_csv(index=not numbered, na_rep="<NA>", lineterminator="\n")
        text = "\n".join(filter(None, [shape(table), f"dtypes: {dtypes}", note and f"[{note}]", csv.rstrip("\n")]))
        if len(text) <= limit or rows <= 1:
            return text
        fitting = rows * limit * 9 // (len(text) * 10)  # a tenth fewer than would fit, as rows differ in length
        rows = max(1, min(rows - 1, fitting))


def array_text(array: Any) -> str:
    if array.ndim > 3:  # NumPy shortens each axis by itself, which leaves too much of many short ones
        return f"array of shape {array.shape}, flattened to an {array_text(array.reshape(-1))}"
    values = sys.modules["numpy"].array2string(array, threshold=1000, edgeitems=5, floatmode="unique")
    return f"array of shape {array.shape}, dtype {array.dtype} (... marks values left out):\n{values}"
