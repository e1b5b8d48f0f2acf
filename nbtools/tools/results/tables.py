"""Reads any table as pandas: polars, Arrow, DuckDB, Stylers and lazy frames. Only what is asked for is read."""

from collections.abc import Iterable
from typing import Any

from ..._util.text import count
from ..kinds import is_a
from .cursors import is_cursor, read_stream
from .readers import Excerpt as Excerpt
from .readers import table_of

MAX_ROWS = 200  # A model is shown at most this many rows and columns.
MAX_COLUMNS = 60


def excerpt(value: Any, rows: int = MAX_ROWS, columns: int = MAX_COLUMNS) -> Excerpt | None:
    """The first `columns` columns, with `rows` rows from the two ends. None if the value is no table."""
    if isinstance(value, Excerpt):
        return value.narrowed(rows, columns)
    table = table_of(value)  # A cursor does not count, since looking at it would use it up.
    return table.excerpt(rows, columns) if table else None


def as_pandas(value: Any, columns: Iterable[Any]) -> Any:
    """All the rows of those of these columns that the table has, as a DataFrame. None if the value is no table."""
    if (table := table_of(read_stream(value))) is None:
        return None
    wanted = set(columns)
    return table.select([position for position, name in enumerate(table.names) if name in wanted])


def column_names(value: Any) -> list[Any] | None:
    if is_cursor(value):
        return [name for name, *_ in value.description]
    if is_a(value, "pyarrow", "RecordBatchReader"):
        return list(value.schema.names)
    return list(table.names) if (table := table_of(value)) else None


def describe(value: Any) -> str | None:
    """A table's type, shape and columns. It gives no values and runs no query. None if the value is no table."""
    if (table := table_of(value)) is None:
        return None
    library = type(value).__module__.partition(".")[0].lstrip("_")
    rows = "rows not counted" if table.rows is None else count(table.rows, "row")
    names = table.names
    columns = [f"{name}: {dtype}" for name, dtype in zip(names[:200], table.dtypes(), strict=False)]
    if len(names) > len(columns):
        columns.append("…")
    return f"{library} {type(value).__name__}, {rows} × {count(len(names), 'column')} ({', '.join(columns)})"
