"""Tables and charts of other libraries reach the model as those of pandas and matplotlib do."""

from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from nbtools.calls import ToolCall
from nbtools.notebook.kernel.publisher import capturing_displays
from nbtools.tools.results import charts, readers, tables
from nbtools.tools.running.invoke import invoke
from nbtools.tools.running.outcomes import result_of


def sent(function, limit=20_000):
    return result_of(invoke(function, ToolCall("1", "f", {})), limit, ())


def sales(rows):
    columns = {
        "amount": [1234567.891 + n / 3 for n in range(rows)],
        "город": [f"{n} " + "long, " * 12 for n in range(rows)],
        "id": pd.array([None, *range(2**62, 2**62 + rows - 1)], "Int64"),
        "day": [date(2024, 2, 29)] * rows,
        "at": [datetime(2024, 2, 29, 10)] * rows,
        "price": [Decimal("0.10")] * rows,
        "paid": [True] * rows,
    }
    return pd.DataFrame(columns)


def cursor(frame):
    connection = duckdb.connect()
    connection.register("sales", pa.table(frame))
    return connection.execute("select * from sales")


FORMS = {
    "polars": pl.from_pandas,
    "lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": pa.table,
    "batch": pa.record_batch,
    "reader": lambda frame: pa.table(frame).to_reader(7),
    "relation": lambda frame: duckdb.from_arrow(pa.table(frame)),
    "cursor": cursor,
    "styler": lambda frame: frame.style.format(precision=1),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("rows", [30, 500])
def test_any_table_gives_the_same_text_as_pandas(form, rows):
    frame = sales(rows)
    assert sent(lambda: FORMS[form](frame)) == sent(lambda: frame)


@pytest.mark.parametrize("form", FORMS)
def test_map_reads_only_the_columns_that_it_names(form):
    frame = sales(3)
    assert tables.column_names(FORMS[form](frame)) == list(frame.columns)
    pd.testing.assert_frame_equal(tables.as_pandas(FORMS[form](frame), ["id", "город", "x"]), frame[["город", "id"]])
    assert tables.as_pandas(FORMS[form](frame), []).shape == (3, 0)


@pytest.mark.parametrize(
    ("table", "ending"),
    [
        (lambda: pl.Series("n", [1, None]), "Series: 2 rows\ndtypes: n: Int64\nn\n1\n<NA>"),
        (lambda: pa.array([1.5]), "Series: 1 row\ndtypes: 0: float64\n0\n1.5"),
        (lambda: pl.DataFrame({"*": [[1, 2]], "s": [{"a": 1}]}), "*,s\n\"[1, 2]\",{'a': 1}"),
        (lambda: pl.DataFrame({"a": [list(range(1500))]}), ",".join(map(str, range(1500))) + ']"'),
        (lambda: pd.Series([[2**62 + 1, None]], dtype=pd.ArrowDtype(pa.list_(pa.int64()))), '7905, None]"'),
        (lambda: pl.DataFrame({"t": [1]}).cast(pl.Datetime("ns")), "1970-01-01 00:00:00.000000001"),
        (lambda: pa.table({"t": [datetime(2024, 1, 1, tzinfo=UTC)]}), "2024-01-01 00:00:00+00:00"),
        (lambda: pl.DataFrame({"a": []}, {"a": pl.Int64}), "0 rows × 1 column\ndtypes: a: int64\na"),
        (lambda: duckdb.sql("select 1 as a where false"), "0 rows × 1 column\ndtypes: a: int32\na"),
        (lambda: duckdb.sql("select 1 as id, 2 as id"), "id,id\n1,2"),
        (lambda: duckdb.sql("select * from range(3) t(n) order by n desc"), "n\n2\n1\n0"),
        (lambda: pd.DataFrame({"a": [1], "pay": [2]}).style.hide(["pay"], axis=1), "a: int64\na\n1"),
    ],
)
def test_awkward_tables(table, ending):
    assert sent(table).text.endswith(ending)


def test_duckdb_stays_exact_without_pyarrow(monkeypatch):
    monkeypatch.setattr(readers, "find_spec", lambda name: None)
    query = "select * from (values (4611686018427387905, 0.10), (null, 1)) t(n, price)"
    for run in (duckdb.sql, duckdb.connect().execute):
        assert sent(lambda run=run: run(query)).text.endswith("n,price\n4611686018427387905,0.10\n<NA>,1.00")


def test_a_huge_lazy_frame_is_never_collected():
    endless = duckdb.sql("select * from range(1000000000000000) t(n)")
    lines = sent(lambda: endless).text.splitlines()
    assert lines[0] == "DataFrame: more than 10,000 rows × 1 column" and lines[-1] == "199,199"
    assert "only the first 200 rows" in lines[2]
    assert tables.describe(endless) == "duckdb DuckDBPyRelation, rows not counted × 1 column (n: BIGINT)"


def test_a_description_has_no_values_and_runs_no_query():
    failing = pl.LazyFrame({"a": ["secret"]}).cast(pl.Int64)
    assert tables.describe(failing) == "polars LazyFrame, rows not counted × 1 column (a: Int64)"
    assert tables.describe(pd.DataFrame({"a": [7]})) == "pandas DataFrame, 1 row × 1 column (a: int64)"
    assert tables.describe([1]) is tables.as_pandas(pl.col("a"), []) is None
    assert sent(lambda: failing).is_error


def plotly_chart():
    import plotly.express as px

    return px.bar(pd.DataFrame({"day": [1, 2, 3], "sold": [4.5, 5, 6]}), x="day", y="sold", title="Sales")


def altair_chart():
    import altair as alt

    base = alt.Chart(pd.DataFrame({"day": range(6000), "sold": 1}), title="Sales")
    return base.mark_line().encode(x="day", y="sum(sold)")


@pytest.mark.slow
def test_a_chart_with_no_renderer_is_described_whether_returned_or_displayed(shell, monkeypatch):
    from IPython.display import display

    monkeypatch.setattr(charts, "find_spec", lambda name: None)
    plotly = sent(plotly_chart).text
    assert plotly.endswith("cannot see. Title: Sales; x axis: day; y axis: sold; bar trace of 3 values.]")
    assert "Title: Sales; line marks; x: day; y: sum(sold); data: pandas DataFrame, 6,000" in sent(altair_chart).text
    small = altair_chart().properties(data=pd.DataFrame({"day": [1], "sold": [1]}))
    assert "line marks" in sent(lambda: small + small.mark_point()).text
    with capturing_displays(shell):
        assert sent(lambda: plotly_chart().show("plotly_mimetype")).text == plotly
        assert sent(lambda: display(small)) == sent(lambda: small)


@pytest.mark.slow
def test_a_chart_with_a_renderer_is_a_picture():
    result = sent(altair_chart)
    assert (result.text, result.images[0].media_type) == ("[image 1]", "image/png")


def test_displaying_a_cursor_does_not_use_it_up(shell):
    from IPython.display import display

    rows = duckdb.connect().execute("select 7 as n")
    with capturing_displays(shell):
        assert sent(lambda: display(rows) or rows).text.endswith("n\n7")


def test_a_lazy_frames_column_name_is_not_taken_for_a_pattern():
    import polars

    frame = tables.excerpt(polars.LazyFrame({"*": [1], "^a$": [2], "a": [3]})).frame
    assert frame.to_dict("list") == {"*": [1], "^a$": [2], "a": [3]}
