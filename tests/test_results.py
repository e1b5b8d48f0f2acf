"""What a model gets for what a tool returns, and for what a prompt attaches."""

import base64
import csv
import io
import json
import re
import sqlite3
import uuid
from collections import UserString, namedtuple
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from http import HTTPMethod
from pathlib import Path
from types import SimpleNamespace

import attrs
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from IPython import display
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image
from pydantic import BaseModel, Field, RootModel, SecretStr
from support import run_calls
from wire import KEY, calls

from nbtools import SettingError, tool
from nbtools.calls import ToolCall
from nbtools.messages import Result
from nbtools.notebook.kernel.publisher import capturing_displays
from nbtools.testing import call
from nbtools.tools.results.render import attach, render
from nbtools.tools.running.invoke import invoke
from nbtools.tools.running.outcomes import WithOutput, result_of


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
        (UserString("abc"), "abc"),
        ([1, KeyError("Oslo")], "[1,\"KeyError: 'Oslo'\"]"),
        (np.array([(1, 2.5)], [("id", "i4"), ("v", "f8")]), '[{"id":1,"v":2.5}]'),
        (pd.DataFrame({"v": [2.5]}).to_records(), '[{"index":0,"v":2.5}]'),
        (SimpleNamespace(a=pd.Index([1 / 3])), '{"a":[0.3333333333333333]}'),
        (attrs.make_class("Fit", {"a": attrs.field(), "key": attrs.field(repr=False)})([1], "k"), '{"a":[1]}'),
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
    assert text(connection.execute("select 1 as id, 2 as id")) == '[[["id",1],["id",2]]]'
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
        (pd.Series([5, 6], pd.Index([2**62 + 1, None], object)), "4611686018427387905,5\n<NA>,6"),
        (pd.Series([datetime(2024, 2, 29)] * 2, ["a", "a"], object), "a,2024-02-29 00:00:00"),
        (pd.crosstab(["a"], [7], rownames=["k"], colnames=["month"]), "columns are values of: month\nk,7\na,1"),
        (pd.DataFrame({"a": [np.array([1 / 3])]}), "[0.3333333333333333]"),
        (pd.DataFrame({"a": pd.Series([], dtype="int64")}), "DataFrame: 0 rows × 1 column\ndtypes: a: int64\na"),
    ],
)
def test_labels_and_cells_of_any_kind_are_kept(table, sent):
    assert text(table).endswith(sent)


@dataclass
class Fit:
    weights: object
    password: str = field(default="hunter2", repr=False)


def in_a_cell(value):
    return pd.DataFrame({"a": np.fromiter([value], object), "n": 7})


def cell_text(value):
    *_, (cell, neighbour) = csv.reader(io.StringIO(text(in_a_cell(value))))
    assert neighbour == "7"
    return cell


NUMBERS = list(range(1500))


@pytest.mark.parametrize(
    ("value", "whole"),
    [
        (np.array(NUMBERS), NUMBERS),
        (np.array([NUMBERS[:750]] * 2), [NUMBERS[:750]] * 2),
        (pd.Index(NUMBERS), NUMBERS),
        (pd.Categorical(NUMBERS), NUMBERS),
        ({"s": pd.Series([1 / 3])}, {"s": "Series: 1 row\ndtypes: 0: float64\n0\n0.3333333333333333"}),
        (Fit(pd.Index(NUMBERS)), {"weights": NUMBERS}),
        ({"b", "c", "a"}, ["a", "b", "c"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_cell_holds_its_value_and_not_a_preview(value, whole):
    assert json.loads(cell_text(value)) == whole


def test_what_a_cell_cannot_hold_is_announced():
    frame = pd.DataFrame({"x": np.arange(100) / 3, "note": "long " * 20})
    assert cell_text(frame) == text(frame)
    assert cell_text(np.ones(10**6)).startswith("array of shape (1000000,), dtype float64 (... marks values left out)")
    assert cell_text("word " * 10_000).endswith("of 50,000.]")
    assert cell_text([0] * 10**6).endswith("its longest part has 1,000,000 items.]")
    assert cell_text(Image.new("L", (1, 1))) == "[image left out]"


def test_a_cell_whose_own_text_is_whole_keeps_it():
    for value in ([1, "a", None], {"a": (date(2024, 2, 29),)}, np.True_, Enum("Side", "LEFT").LEFT, Path("a")):
        assert cell_text(value) == str(value)
    with np.printoptions(threshold=2, precision=1):
        assert cell_text(np.arange(9) / 4) == "[0.   0.25 0.5  0.75 1.   1.25 1.5  1.75 2.  ]"


def test_a_table_or_an_array_never_gives_an_address():
    for value in (in_a_cell([object()]), pd.Series([1], [object()]), np.full(10**5, object())):
        assert "0x" not in text(value)


def test_sending_a_table_changes_nothing_in_it():
    frame = in_a_cell(iter([1, 2]))
    assert "which was not read" in text(frame) and list(frame.a[0]) == [1, 2]
    ring = []
    ring.append(in_a_cell(ring))
    assert "[contains itself]" in text(ring)


def test_an_array_that_fits_is_sent_whole():
    assert json.loads(text(np.array(NUMBERS))) == NUMBERS


def test_cells_that_print_whole_are_written_as_pandas_writes_them():
    frame = pd.DataFrame({"day": pd.Categorical(pd.to_datetime(["2024-02-29"])), "ids": [[uuid.UUID(int=5)]]})
    assert text(frame).endswith(frame.to_csv(index=False, lineterminator="\n").strip())


def test_several_tables_share_the_room():
    frame = pd.DataFrame({"x": np.arange(200) / 3})
    sent = json.loads(text({"a": frame, "b": frame, "c": frame, "total": 5}, max_result_chars=3000))
    assert sent["total"] == 5 and sent["a"] == sent["c"] and "rows left out" in sent["c"]


@pytest.mark.parametrize(
    ("inner", "is_preview"),
    [
        (np.ones(2000), True),
        (pd.Series(range(100)), True),
        (pd.DataFrame({"note": ["long " * 20]}), True),
        (np.array([1 / 3]), False),
        ("Wait... done", False),
        ("Well ... I think so", False),
        ("Title\n\n  It went on... and on", False),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_preview_inside_an_objects_own_text_is_called_one(inner, is_preview):
    class Holder:
        def __repr__(self):
            return f"Holder({inner})"

    sent = text(Holder())
    assert sent.startswith("[This looks like a preview") == is_preview and "0.33333333]" not in sent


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
    shown, notice = record.sent.text.split("\n")
    assert 90 < len(shown) <= 100
    assert notice.startswith(f"[Cut: only the first {len(shown)} characters are shown (max_result_chars), of ")
    assert record.result is value


def test_the_key_is_hidden_even_where_the_cut_falls(server):
    leak = tool(lambda: [KEY] * 50, name="f", approve="auto")
    server.chat(calls(("f", {})), tools=[leak], max_result_chars=100).ask("Go")
    assert "sk-" not in server.last.results[0] and "[Cut" in server.last.results[0]


@pytest.mark.parametrize(("value", "sent"), [(None, "Привет"), (5, "5")])
def test_printed_output_is_sent_only_in_place_of_nothing(value, sent):
    record = run(lambda: print("Привет") or value)
    assert (record.sent.text, record.printed) == (sent, "Привет\n")


def test_a_progress_bar_does_not_crowd_out_what_is_printed_after_it():
    def train():
        for step in range(1, 501):
            print(f"\r\x1b[32mstep {step}\x1b[0m", end="")
        print("\r\nloss 0.25\r")

    assert run(train, max_result_chars=100).sent.text == "step 500\nloss 0.25"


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


def opened(media):
    return Image.open(io.BytesIO(base64.b64decode(media.data)))


def test_a_tall_figure_is_scaled_down():
    figure = Figure((1, 100))
    figure.add_artist(Rectangle((0, 0), 1, 1))
    assert opened(run(lambda: figure).sent.images[0]).height == 2000


@pytest.mark.parametrize("form", [Path, Path.read_bytes, Image.open])
def test_a_large_photo_stays_an_upright_jpeg(tmp_path, form):
    exif = Image.Exif()
    exif[274] = 6  # The camera was on its side.
    Image.new("RGB", (2400, 120), "red").save(tmp_path / "photo.jpg", exif=exif)
    value = form(tmp_path / "photo.jpg")
    [sent] = attach(value, 100).images
    assert (sent.media_type, opened(sent).size) == ("image/jpeg", (100, 2000))
    assert getattr(value, "size", (2400, 120)) == (2400, 120)


@pytest.mark.slow
def test_a_picture_too_heavy_for_png_becomes_a_jpeg_within_the_limit():
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (2000, 2000, 3), "uint8"))
    [sent] = run(lambda: noise).sent.images
    assert sent.media_type == "image/jpeg" and len(sent.data) <= 5_000_000


@pytest.mark.parametrize("length", [8, 45])
def test_a_damaged_picture_is_an_error_and_is_not_sent(length):
    sent = run(lambda: picture("png")[:length]).sent
    assert sent.is_error and "The image cannot be read" in sent.text and not sent.images


def test_a_pdf_is_attached_from_bytes_or_a_path_up_to_a_limit(tmp_path):
    pdf = picture("pdf")
    (tmp_path / "a.pdf").write_bytes(pdf)
    sent = run(lambda: {"report": pdf, "cover": picture("png")}).sent
    assert sent.text == '{"report":"[PDF 1]","cover":"[image 1]"}' and base64.b64decode(sent.images[0].data) == pdf
    assert attach(tmp_path / "a.pdf", 100).images == attach(" a.pdf\n", 100).images == sent.images[:1]
    assert "over the limit of 10 MB" in text(pdf + bytes(10**7))


@pytest.mark.parametrize(
    "value", [f"key {KEY}", {"key": KEY}, pd.DataFrame({"key": [KEY]})], ids=lambda value: type(value).__name__
)
def test_a_key_in_an_attachment_is_hidden(value):
    sent = attach(value, 1000, [KEY]).text
    assert KEY not in sent and "[hidden]" in sent


@given(st.lists(st.integers() | st.floats(allow_nan=False, allow_infinity=False), min_size=2), st.integers(1, 80))
def test_no_number_is_ever_cut(numbers, limit):
    for whole in (json.dumps(numbers), " and ".join(map(str, numbers)), " ".join(map(str, numbers))):
        shown = render(whole, limit).text.partition("\n[Cut")[0]
        found = re.findall(r"-?\d[\d.e+-]*|-", shown)
        assert found == [str(number) for number in numbers[: len(found)]]


@pytest.mark.parametrize("number", ["1,234,567.89", "1 234 567,89", "2024-02-29"])
def test_a_number_in_groups_is_not_cut(number):
    assert render(f"Total: {number} in all", 14).text.startswith("Total: \n[Cut")


def test_json_is_cut_between_values_and_its_full_size_is_given():
    rows = [{"id": 987654321, "note": 'a, "b"]'}] * 50
    whole = json.dumps(rows, separators=(",", ":"))
    for limit in range(100, 140):
        shown, notice = render(rows, limit).text.split("\n")
        assert shown.endswith(("987654321,", '\\"]"}', "},")) and notice.endswith(f"of {len(whole):,}.]")
    assert "its longest part has 1,000,000,000 items" in text({"rows": range(10**9)})
    assert len(text({"body": "word " * 100}, max_result_chars=100).split("\n")[0]) == 100


class Formula:
    def _repr_latex_(self):
        return "$x^2$"

    def _repr_png_(self):
        return picture("png")


class Drawing:
    def _repr_markdown_(self):
        raise NotImplementedError

    def _repr_mimebundle_(self, include, exclude):
        return {"image/png": base64.b64encode(picture("png")).decode()}, {}


class Grid:
    shape = (100,)

    def __repr__(self):
        return "Grid([1, ..., 100])"


@pytest.mark.parametrize(
    ("value", "sent"),
    [
        (display.Markdown("**Total**"), "**Total**"),
        (Formula(), "$x^2$"),
        (Drawing(), "[image 1]"),
        (display.JSON({"a": 1}), '{"a":1}'),
        (display.HTML("<style>p{}</style><p>A &amp; B<table><tr><td>1<td>2</table>"), "A & B\n1\t2"),
        ([object()], '["[An object of type object, which has no form as text]"]'),
        (Grid(), "[This looks like a preview, which leaves values out.]\nGrid([1, ..., 100])"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_object_gives_its_best_form_and_never_an_address(value, sent):
    assert text(value) == sent


def test_an_object_whose_getattr_raises_gives_its_text():
    class Config:
        def __getattr__(self, name):
            raise KeyError(name)

        def __str__(self):
            return "region: eu"

    assert text(Config()) == "region: eu"


def shown(shell, function, limit=20_000):
    with capturing_displays(shell):
        return result_of(invoke(function, ToolCall("1", "f", {})), limit, [KEY])


def test_a_tool_that_returns_nothing_gives_what_a_person_would_see(shell):
    import matplotlib.pyplot as plt

    frame = pd.DataFrame({"x": np.arange(100) / 3})
    whole = text(frame)

    def analyse():
        print("gone")
        display.clear_output()
        print("start")
        progress = display.display("0%", display_id=True)
        display.display(frame)
        frame.loc[0, "x"] = 5
        plt.figure(figsize=(1, 1)).text(0, 0, "a")
        plt.show()
        progress.update(display.Markdown("done"))

    result = shown(shell, analyse)
    assert result.text == f"start\ndone\n{whole}\n[image 1]" and len(result.images) == 1
    assert shown(shell, lambda: analyse() or 5) == Result("5")


def test_a_displayed_array_or_container_gives_the_value_that_it_had_then(shell):
    array, rows, frame = np.array(NUMBERS), iter([1]), pd.DataFrame({"x": np.arange(100) / 3})

    def show():
        display.display(array, {"frame": frame, "key": KEY}, Fit([rows]))
        array[0] = 5

    first, second, third = map(json.loads, shown(shell, show).text.split("\n"))
    assert first == NUMBERS and second == {"frame": text(frame), "key": "[hidden]"}
    assert list(third) == ["weights"] and list(rows) == [1]


def test_long_output_cannot_crowd_out_the_last_value_or_the_error(shell):
    result = shown(shell, lambda: print("word " * 1000) or WithOutput(error=f"KeyError: {KEY}"), 200)
    assert result.is_error and result.text.endswith("of 5,000.]\nKeyError: [hidden]") and len(result.text) < 300
    result = shown(shell, lambda: print("word " * 1000) or WithOutput([10] * 1000), 200)
    assert result.text.endswith("of 3,001.]") and result.text.count("[Cut") == 2
    assert shown(shell, lambda: print("a") or WithOutput([0])) == Result("a\n[0]")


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


def test_a_buffer_gives_all_that_was_written_to_it():
    picture, report = io.BytesIO(), io.StringIO()
    Image.new("RGB", (4, 4)).save(picture, "png")
    report.write("a,b\n1,2")
    assert (text(report), text({"csv": report})) == ("a,b\n1,2", '{"csv":"a,b\\n1,2"}')
    assert len(run(lambda: picture).sent.images) == len(attach(picture, 100).images) == 1


def test_a_tensor_gives_its_values():
    class Tensor:
        """As in PyTorch and JAX, each item is a tensor, and one with no axis cannot be iterated."""

        def __init__(self, array):
            self.array = np.asarray(array)
            self.ndim = self.array.ndim

        def __iter__(self):
            return map(Tensor, self.array)

        def tolist(self):
            return self.array.tolist()

    assert (text(Tensor([[1.5, 2.25]])), text(Tensor(3))) == ("[[1.5,2.25]]", "3")


def sent_picture(image):
    return Image.open(io.BytesIO(base64.b64decode(render(image, 100).images[0].data)))


@pytest.mark.parametrize(("dtype", "top"), [("uint16", 60_000), ("int32", 4000), ("float32", 1), ("float32", 255)])
def test_a_deep_image_keeps_its_shades(dtype, top):
    image = Image.fromarray(np.array([[0, top / 2, top]]).astype(dtype))
    assert np.asarray(sent_picture(image)).tolist() == [pytest.approx([0, 127, 255], abs=1)]


def test_a_thin_strip_is_not_scaled_to_nothing():
    assert sent_picture(Image.new("L", (9000, 1))).size == (2000, 1)
