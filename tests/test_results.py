"""What a model gets for what a tool returns, and for what a prompt attaches."""

import base64
import io
import json
import sqlite3
from collections import namedtuple
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from http import HTTPMethod

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image
from pydantic import BaseModel, Field, RootModel, SecretStr
from support import run_calls
from wire import KEY, calls

from nbtools import SettingError, tool
from nbtools.testing import call


def run(function, **settings):
    return run_calls([tool(function, name="f", approve="auto")], call("f"), **settings)[0]


def text(value, **settings):
    return run(lambda: value, **settings).sent.text


@dataclass
class Sale:
    day: date
    total: Decimal


class Login(BaseModel):
    password: SecretStr
    token: str = Field("never sent", exclude=True)


@pytest.mark.parametrize(
    ("value", "sent"),
    [
        ("Москва\r\n", "Москва\r\n"),
        ({"город": [1, None, True]}, '{"город":[1,null,true]}'),
        ("", '""'),
        (0, "0"),
        (None, "Done. The tool returned nothing."),
        ([0.1 + 0.2, 2**70, float("nan"), -np.inf], '[0.30000000000000004,1180591620717411303424,"NaN","-Infinity"]'),
        ([np.int64(2**62 + 1), np.float32(0.1), np.bool_(True), np.array(2)], "[4611686018427387905,0.1,true,2]"),
        (np.array([[1.5, np.nan]]), '[[1.5,"NaN"]]'),
        (np.ma.array([1, 2], mask=[False, True]), "[1,null]"),
        (np.array([[1, 2]]).view(np.matrix), "[[1,2]]"),
        (np.array(["2024-02-29"], "datetime64[ns]"), '["2024-02-29T00:00:00.000000000"]'),
        ([datetime(2024, 2, 29, 10), timedelta(hours=1)], '["2024-02-29T10:00:00","1:00:00"]'),
        ([pd.NaT, pd.NA, pd.Index(["a"])], '["NaT","<NA>",["a"]]'),
        (Sale(date(2024, 2, 29), Decimal("0.10")), '{"day":"2024-02-29","total":"0.10"}'),
        (namedtuple("Pair", "a b")(1, {3, 2}), '{"a":1,"b":[2,3]}'),
        (Login(password="hunter2"), '{"password":"**********"}'),
        (RootModel[list[str]](["RU", "FR"]), '["RU","FR"]'),
        (RootModel[int](7), "7"),
        (HTTPMethod.GET, "GET"),
        ("Я".encode(), "Я"),
        (b"\xff\x00", "2 bytes, in base64: /wA="),
        ({(1, "a"): 1, date(2024, 2, 29): 2}, '{"[1,\\"a\\"]":1,"2024-02-29":2}'),
        ({1: "number", "1": "text"}, '[["1","number"],["1","text"]]'),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_is_sent_exactly(value, sent):
    assert text(value) == sent


def test_a_cursor_is_read_within_the_call():
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    assert text(connection.execute("select 1 as n")) == '[{"n":1}]'
    connection.close()


def test_a_value_that_contains_itself_is_sent():
    shared = [1]
    ring = {"a": shared, "b": shared}
    ring["left"] = ring["right"] = ring
    sent = json.loads(text(ring))
    assert sent == {"a": [1], "b": [1], "left": "[contains itself]", "right": "[contains itself]"}


def test_a_value_that_cannot_be_written_is_an_error_that_says_the_tool_ran():
    class Broken:
        def __str__(self):
            raise OSError("closed")

    assert text(Broken()) == "The tool ran, but its result cannot be sent: closed"


def test_a_frame_has_its_shape_dtypes_and_full_precision():
    frame = pd.DataFrame({"x": [0.1 + 0.2, np.nan, 1e-20], "n": pd.array([2**62 + 1, None, 0], "Int64")})
    frame["страна"] = pd.array(["NA", None, "a,\nb"], "string")
    assert text(frame) == (
        "DataFrame: 3 rows × 3 columns\ndtypes: x: float64, n: Int64, страна: string\nx,n,страна\n"
        '0.30000000000000004,4611686018427387905,NA\n<NA>,<NA>,<NA>\n1e-20,0,"a,\nb"'
    )


GROUPS = pd.MultiIndex.from_tuples([("a", 1), ("a", 2)], names=["k", "n"])


@pytest.mark.parametrize(
    ("table", "sent"),
    [
        (pd.Series([5, 6], GROUPS, name="v"), "Series: 2 rows\ndtypes: v: int64\nk,n,v\na,1,5\na,2,6"),
        (pd.DataFrame([[5, 6]], columns=GROUPS), "a,a\n1,2\n5,6"),
        (pd.DataFrame([[1, 1.5]], columns=["a", "a"]), "dtypes: a: int64, a: float64\na,a\n1,1.5"),
        (pd.DataFrame({"a": [5, 6]}).iloc[1:], ",a\n1,6"),
        (pd.DataFrame({"a": [np.array([1 / 3])]}), "[0.3333333333333333]"),
        (pd.DataFrame({"a": pd.Series([], dtype="int64")}), "DataFrame: 0 rows × 1 column\ndtypes: a: int64\na"),
    ],
)
def test_labels_and_cells_of_any_kind_are_kept(table, sent):
    assert text(table).endswith(sent)


def test_a_million_rows_are_never_formatted_and_what_is_left_out_is_announced():
    formatted = []

    class Cell:
        def __str__(self):
            formatted.append(self)
            return "cell"

    frame = pd.DataFrame({"a": np.full(10**6, Cell())})
    record = run(lambda: frame)
    lines = record.sent.text.splitlines()
    assert lines[0] == "DataFrame: 1,000,000 rows × 1 column"
    assert lines[2] == "[999,800 rows left out, after the first 150 and before the last 50]"
    assert lines[153:155] == ["149,cell", "999950,cell"]
    assert record.result is frame and len(formatted) < 2000


def test_a_frame_gives_up_whole_rows_and_columns_to_fit():
    sent = text(pd.DataFrame(np.full((100, 62), 1 / 3)), max_result_chars=6000)
    assert "rows left out" in sent and "2 columns left out: 60, 61]" in sent
    assert len(sent) <= 6000 and sent.endswith("0.3333333333333333")


@pytest.mark.parametrize("shape", [(10**6,), (4,) * 10])
def test_a_large_array_says_that_values_are_left_out(shape):
    sent = text(np.full(shape, 1 / 3))
    assert len(sent) < 500 and f"shape {shape}" in sent and "left out" in sent and "0.3333333333333333" in sent


@pytest.mark.parametrize(
    "value",
    ["я" * 101, ("я" * 500).encode(), range(10**12), [""] * 500, ["x" * 10**7] * 10**5, dict.fromkeys(range(500))],
    ids=lambda value: type(value).__name__,
)
def test_a_long_result_is_cut_with_a_notice_and_stays_whole_in_the_reply(value):
    record = run(lambda: value, max_result_chars=100)
    assert record.sent.text[100:] == "\n[Cut: only the first 100 characters are shown (max_result_chars).]"
    assert record.result is value


def test_the_key_is_hidden_even_where_the_cut_falls(server):
    leak = tool(lambda: [KEY] * 50, name="f", approve="auto")
    server.chat(calls(("f", {})), tools=[leak], max_result_chars=100).ask("Go")
    assert "sk-" not in server.last.results[0] and "[Cut" in server.last.results[0]


@pytest.mark.parametrize(("value", "sent"), [(None, "Привет"), (5, "5")])
def test_printed_output_is_sent_only_in_place_of_nothing(value, sent):
    record = run(lambda: print("Привет") or value)
    assert (record.sent.text, record.printed) == (sent, "Привет\n")


def picture(kind):
    buffer = io.BytesIO()
    Image.new("RGB", (3, 2)).save(buffer, kind)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda: Figure((1, 1)).subplots().figure, "png"),
        (lambda: Figure((1, 1)).subplots(2), "png"),
        (lambda: {"chart": Figure((1, 1)).subplots().plot([1, 2])}, "png"),
        (lambda: Image.new("CMYK", (3, 2)), "png"),
        *((lambda kind=kind: picture(kind), kind) for kind in ("png", "jpeg", "gif", "webp")),
    ],
)
def test_a_figure_or_an_image_becomes_one_image(make, kind):
    sent = run(make).sent
    [image] = sent.images
    assert "[image 1]" in sent.text and image.media_type == f"image/{kind}"
    assert Image.open(io.BytesIO(base64.b64decode(image.data))).format.lower() == kind


def test_an_image_past_the_limit_is_an_error():
    assert "over the limit of 3.75 MB" in text(picture("png") + bytes(4_000_000))


def test_images_and_attachments_reach_the_model(server, api, tmp_path):
    (tmp_path / "фото.jpg").write_bytes(picture("jpeg"))
    chat = server.chat(calls(("f", {})), tools=[tool(lambda: picture("png"), name="f", approve="auto")], api=api)
    chat.ask("Look", pd.DataFrame({"a": [1]}), "фото.jpg")
    assert server.requests[0].prompts == ["Look\n\nDataFrame: 1 row × 1 column\ndtypes: a: int64\na\n1"]
    assert [server.last.raw.count(base64.b64encode(picture(kind))) for kind in ("jpeg", "png")] == [1, 1]


@pytest.mark.parametrize(("name", "why"), [("missing.png", "No such file"), ("notes.png", "not a PNG")])
def test_a_bad_attachment_is_refused_before_anything_is_sent(server, tmp_path, name, why):
    (tmp_path / "notes.png").write_text("text")
    with pytest.raises(SettingError, match=why):
        server.chat().ask("Look", tmp_path / name)
    assert not server.requests
