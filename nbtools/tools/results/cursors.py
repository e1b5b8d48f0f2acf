"""Values that can be read only once, or that were written to and must be read from their start."""

import io
from typing import Any

from ..kinds import is_a

STREAM_ROWS = 1_000_000


def read_stream(value: Any) -> Any:
    """A DuckDB cursor or an Arrow reader becomes a table, and a buffer all that it holds. All else is returned."""
    if isinstance(value, io.BytesIO | io.StringIO):
        return value.getvalue()
    if not is_stream(value):
        return value
    from .readers import fetch

    table = fetch(value, STREAM_ROWS + 1)
    if len(table) > STREAM_ROWS:
        raise ValueError(f"The table has more than the limit of {STREAM_ROWS:,} rows. Select fewer.")
    return table


def is_stream(value: Any) -> bool:
    return is_cursor(value) or is_a(value, "pyarrow", "RecordBatchReader")


def is_cursor(value: Any) -> bool:
    return is_a(value, "duckdb", "DuckDBPyConnection") and value.description is not None
