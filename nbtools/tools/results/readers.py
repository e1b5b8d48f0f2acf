"""One reader for each kind of table. Each gives its names, its dtypes, whole columns or an excerpt."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from ..._util.text import count
from ..kinds import is_a

LAZY_ROWS = 10_000  # A lazy frame is read this far to find its end. Even counting its rows could take hours.

_LIBRARIES = {"polars", "pyarrow", "narwhals", "dask", "ibis", "pyspark", "sqlframe", "modin", "cudf", "daft"}


@dataclass(frozen=True)
class Excerpt:
    """Some rows and columns of a table, as a small pandas DataFrame that shares nothing with it."""

    frame: Any
    rows: int | None  # How many the whole table has. None for a lazy one of more than LAZY_ROWS.
    columns: Sequence[Any]  # The names of all of the table's columns.
    tail: int = 0  # How many of the frame's rows come from the table's end.
    is_series: bool = False
    is_numbered: bool = True  # The table's index is only a range with no name.

    @property
    def shape(self) -> str:
        rows = f"more than {LAZY_ROWS:,} rows" if self.rows is None else count(self.rows, "row")
        return f"Series: {rows}" if self.is_series else f"DataFrame: {rows} × {count(len(self.columns), 'column')}"

    def narrowed(self, rows: int, columns: int) -> "Excerpt":
        if self.rows is None or rows >= len(self.frame):
            return replace(self, frame=self.frame.iloc[:rows, :columns])
        positions, tail = _ends(len(self.frame), rows)
        return replace(self, frame=self.frame.iloc[positions, :columns], tail=tail)


def fetch(source: Any, rows: int | None) -> Any:
    """At least this many rows of a DuckDB result or an Arrow reader. DuckDB's own DataFrame rounds decimals."""
    if not find_spec("pyarrow"):
        names = [name for name, *_ in source.description]
        records = source.fetchall() if rows is None else source.fetchmany(rows)
        return _frame([_series([record[n] for record in records]) for n in range(len(names))], names, len(records))
    pyarrow = import_module("pyarrow")
    if not is_a(source, "pyarrow", "RecordBatchReader"):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Arrow output on a DB-API result")  # It advises against cursors.
            source = (getattr(source, "to_arrow_reader", None) or source.fetch_record_batch)(100_000)
    batches, read = [], 0
    for batch in source:
        batches.append(batch)
        read += len(batch)
        if rows is not None and read >= rows:
            break
    return pyarrow.Table.from_batches(batches, source.schema)


def _ends(total: int, rows: int) -> tuple[list[int], int]:
    """The positions of the rows to show, and how many of them are at the end."""
    tail = rows // 4 if total > rows else 0
    return [*range(min(rows, total) - tail), *range(total - tail, total)], tail


class _Pandas:
    """A pandas DataFrame or Series."""

    def __init__(self, table: Any) -> None:
        self.is_series = table.ndim == 1
        self.frame = table.to_frame() if self.is_series else table
        self.names = self.frame.columns
        self.rows = len(table)

    def dtypes(self) -> Iterable[Any]:
        return list(self.frame.dtypes)

    def select(self, positions: list[int]) -> Any:
        return self.frame.iloc[:, positions]

    def excerpt(self, rows: int, columns: int) -> Excerpt:
        positions, tail = _ends(self.rows, rows)
        index = self.frame.index
        part = self.frame.iloc[positions].iloc[:, :columns]
        if hasattr(index, "levels"):  # Otherwise pandas would format every label of the whole table.
            part = part.set_axis(part.index.remove_unused_levels())
        is_numbered = type(index).__name__ == "RangeIndex" and index.name is None
        return Excerpt(part, self.rows, self.names, tail, self.is_series, is_numbered)


class _Eager:
    """A table of another library that is in memory, through narwhals."""

    def __init__(self, frame: Any, names: list[str] | None = None, is_series: bool = False) -> None:
        self.frame = frame
        self.names = frame.columns if names is None else names
        self.is_series = is_series
        self.rows = len(frame)

    def dtypes(self) -> Iterable[Any]:
        return list(self.frame.schema.values())

    def select(self, positions: list[int], rows: list[int] | None = None) -> Any:
        keys = self.frame.columns
        columns = [self.frame.get_column(keys[position]) for position in positions]
        if rows is not None:
            columns = [column[rows] for column in columns]
        names = [self.names[position] for position in positions]
        return _frame([_converted(column) for column in columns], names, self.rows if rows is None else len(rows))

    def excerpt(self, rows: int, columns: int) -> Excerpt:
        positions, tail = _ends(self.rows, rows)
        part = self.select(list(range(len(self.names)))[:columns], positions).set_axis(positions)
        return Excerpt(part, self.rows, self.names, tail, self.is_series)


class _Lazy:
    """A query that has not run, through narwhals."""

    rows = None

    def __init__(self, frame: Any) -> None:
        self.frame = frame
        self.names = frame.collect_schema().names()

    def dtypes(self) -> Iterable[Any]:
        return list(self.frame.collect_schema().values())

    def collect(self, positions: list[int], rows: int | None) -> Any:
        import narwhals

        query = self.frame
        if positions != list(range(len(self.names))):  # polars takes a name such as "*" for a pattern.
            query = query.select(narwhals.nth(*positions))
        return table_of((query if rows is None else query.head(rows)).collect())

    def select(self, positions: list[int]) -> Any:
        # Even with no column to read, the rows must be counted.
        return self.collect(positions or [0], None).select(list(range(len(positions))))

    def excerpt(self, rows: int, columns: int) -> Excerpt:
        start = self.collect(list(range(len(self.names)))[:columns], LAZY_ROWS + 1)
        if start.rows <= LAZY_ROWS:
            whole: Excerpt = start.excerpt(rows, columns)
            return replace(whole, columns=self.names)
        first = start.excerpt(rows * 2, columns).frame.iloc[:rows]
        return Excerpt(first, None, self.names)


class _Relation(_Lazy):
    """A DuckDB query. A join often gives two columns one name, which narwhals refuses."""

    def __init__(self, relation: Any) -> None:
        self.frame = relation
        self.names = relation.columns

    def dtypes(self) -> Iterable[Any]:
        return list(self.frame.types)

    def collect(self, positions: list[int], rows: int | None) -> Any:
        query = self.frame.project(", ".join(f"#{position + 1}" for position in positions))
        table: Any = table_of(fetch(query if rows is None else query.limit(rows), None))
        table.names = [self.names[position] for position in positions]
        if isinstance(table, _Pandas):
            table.frame.columns = table.names
        return table


def table_of(value: Any) -> _Pandas | _Eager | _Lazy | None:
    """The reader for a value, or None if it is no table."""
    if is_a(value, "pandas.io.formats.style", "Styler"):
        return _Pandas(_unhidden(value))
    if is_a(value, "pandas", "DataFrame", "Series"):
        return _Pandas(value)
    if is_a(value, "duckdb", "DuckDBPyRelation"):
        return _Relation(value)
    if not any(str(kind.__module__).partition(".")[0] in _LIBRARIES for kind in type(value).__mro__):
        return None
    import narwhals

    if is_a(value, "pyarrow", "Table", "RecordBatch", "Array", "ChunkedArray"):
        pyarrow = import_module("pyarrow")
        is_series = not hasattr(value, "columns")
        columns = [value] if is_series else value.columns
        numbered = pyarrow.table(columns, [str(n) for n in range(len(columns))])  # Arrow allows a name twice.
        return _Eager(narwhals.from_native(numbered), ["0"] if is_series else value.schema.names, is_series)
    frame = narwhals.from_native(value, pass_through=True, allow_series=True)
    if isinstance(frame, narwhals.Series):
        return _Eager(frame.alias(str(frame.name or 0)).to_frame(), is_series=True)
    if isinstance(frame, narwhals.DataFrame):
        return _Eager(frame)
    return _Lazy(frame) if isinstance(frame, narwhals.LazyFrame) else None


def _unhidden(styler: Any) -> Any:
    """A Styler's table, without the rows and columns that it hides."""
    table = styler.data
    for axis, hidden in enumerate([set(styler.hidden_rows), set(styler.hidden_columns)]):
        if hidden:
            table = table.take([n for n in range(table.shape[axis]) if n not in hidden], axis=axis)
    return table


def _frame(columns: list[Any], names: list[Any], rows: int) -> Any:
    import pandas as pd

    return pd.DataFrame(dict(enumerate(columns)), index=range(rows)).set_axis(names, axis="columns")


def _converted(column: Any) -> Any:
    """A column as a pandas Series. The libraries' own ways need pyarrow, and round integers that have a null."""
    import narwhals
    import pandas as pd

    dtype = column.dtype
    if dtype in (narwhals.Datetime, narwhals.Duration):  # Python's own types would drop nanoseconds.
        series = pd.Series(column.to_numpy())
        zone = getattr(dtype, "time_zone", None)
        return series.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else series
    values = column.to_list()
    if dtype in (narwhals.Float32, narwhals.Float64):
        return pd.Series(values, dtype=str(dtype).lower())
    if dtype.is_integer() and "128" not in str(dtype):
        return pd.Series(values, dtype=str(dtype) if None in values else str(dtype).lower())
    series = _series(values)
    return series.astype("category") if dtype in (narwhals.Categorical, narwhals.Enum) else series


def _series(values: list[Any]) -> Any:
    import pandas as pd

    has_integers = any(isinstance(value, int) for value in values)
    return pd.Series(values, dtype=object if has_integers and None in values else None)
