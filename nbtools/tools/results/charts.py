"""plotly and Altair charts: a picture where a renderer is installed, or else a short description."""

import base64
import io
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from ..._util.text import Json, count, shorten
from ..kinds import is_a
from .tables import describe

PLOTLY = "application/vnd.plotly.v1+json"


def is_chart(value: Any) -> bool:
    return is_a(value, "plotly.basedatatypes", "BaseFigure") or is_a(value, "altair", "TopLevelMixin")


def drawn(chart: Any) -> bytes | str:
    """A PNG or a description of a chart. A dict is a plotly figure, as it is displayed."""
    if is_a(chart, "altair", "TopLevelMixin"):
        return _altair_png(chart) or _description("An Altair chart", _altair_facts(chart))
    figure = chart if isinstance(chart, dict) else chart.to_dict()
    figure = {"data": figure.get("data", []), "layout": figure.get("layout", {})}
    return _plotly_png(figure) or _description("A plotly chart", _plotly_facts(figure))


def _description(kind: str, facts: Iterator[str]) -> str:
    return f"[{kind}, which you cannot see. {shorten('; '.join(facts), 1500) or 'It is empty'}.]"


def _plotly_png(figure: Json) -> bytes | None:
    if find_spec("kaleido"):
        with suppress(Exception):  # It also needs a browser, which may be missing.
            return bytes(import_module("plotly.io").to_image(figure, format="png", validate=False))
    return None


def _plotly_facts(figure: Json) -> Iterator[str]:
    layout = figure["layout"]
    for label, part in [("Title", layout), ("x axis", layout.get("xaxis", {})), ("y axis", layout.get("yaxis", {}))]:
        title = part.get("title")
        if text := title.get("text") if isinstance(title, dict) else title:
            yield f"{label}: {text}"
    for trace in figure["data"]:
        name = f' "{trace["name"]}"' if trace.get("name") else ""
        sizes = [] if "z" in trace else [_length(trace[key]) for key in ("x", "y", "values") if key in trace]
        size = f" of {count(max(sizes), 'value')}" if sizes else ""
        yield f"{trace.get('type', 'scatter')} trace{name}{size}"


def _length(values: Any) -> int:
    if isinstance(values, dict):  # plotly packs an array of numbers as base64, with a dtype such as "f8".
        return len(base64.b64decode(values["bdata"])) // int(values["dtype"][1])
    return len(values)


def _altair_png(chart: Any) -> bytes | None:
    if find_spec("vl_convert"):
        with suppress(Exception):  # Its data may be at an address that cannot be reached.
            buffer = io.BytesIO()
            chart.save(buffer, format="png")
            return buffer.getvalue()
    return None


def _altair_facts(chart: Any) -> Iterator[str]:
    """These come from the chart's attributes, since `to_dict` copies all of the data, and refuses over 5,000 rows."""
    if title := _given(chart, "title"):
        yield f"Title: {_given(title, 'text') or title}"
    if mark := _given(chart, "mark"):
        yield f"{_given(mark, 'type') or mark} marks"
    encoding = _given(chart, "encoding")
    for channel in ("x", "y", "color", "size", "theta", "row", "column"):
        shown = _given(encoding, channel)
        if field := _given(shown, "shorthand") or _given(shown, "field"):
            aggregate = _given(shown, "aggregate")
            yield f"{channel}: {aggregate}({field})" if aggregate else f"{channel}: {field}"
    if data := describe(_given(chart, "data")):
        yield f"data: {data}"
    for name in ("layer", "hconcat", "vconcat", "concat"):
        for part in _given(chart, name) or ():
            yield from _altair_facts(part)
    if inner := _given(chart, "spec"):
        yield from _altair_facts(inner)


def _given(part: Any, name: str) -> Any:
    """A property of a part of an Altair chart, or None if it is not set."""
    altair = sys.modules["altair"]
    if isinstance(part, altair.SchemaBase):
        with suppress(KeyError):
            return None if part[name] is altair.Undefined else part[name]
    return part.get(name) if isinstance(part, dict) else None
