"""What is drawn for text from a model or a tool, and how it is laid out over a cell's outputs."""

import re
from html import unescape
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbtools import Chat, approve_all, tool
from nbtools.calls import CallRecord, Displayed
from nbtools.notebook.transcript import html, markdown
from nbtools.notebook.transcript.blocks import Call
from nbtools.notebook.transcript.markdown import Markdown
from nbtools.notebook.transcript.pieces import Piece, piece_of
from nbtools.notebook.transcript.sheet import Sheet
from nbtools.notebook.transcript.steps import Transcript
from nbtools.testing import ScriptedModel, call

BITS = ["<script>", "<img src=x onerror=y>", "![a](http://127.0.0.1/a)", "[a](javascript:b)", "<http://127.0.0.1>"]
BITS += ["[a](", ")", '"', "`", "```", "\n", "\n\n", "|", "|-|", "$", "\\(", "*", "> ", "- ", "&#60;", "\ud83d", " a "]
BITS += ["$$", "\\)", r"\text{<script>}", r"\href{javascript:a}{b}", r"\style{x}{y}", "```html\n", "http://a/"]


def render(source):
    return Markdown().render(source)


def formulas(source):
    """The characters of each formula that was typeset."""
    return [unescape(re.sub("<.*?>", "", inner)) for inner in re.findall("<math.*?>(.*?)</math>", render(source))]


@given(st.lists(st.sampled_from(BITS), max_size=30).map("".join), st.sampled_from(["{}", "$${}$$"]))
def test_markdown_never_runs_or_loads_anything(source, around):
    class Check(HTMLParser):
        def handle_starttag(self, tag, attributes):
            assert tag not in ("script", "img", "iframe", "style", "link", "object")
            for name, value in attributes:
                assert not name.startswith("on") and name != "src"
                assert name != "href" or (tag == "a" and not value.startswith("javascript"))
                assert name != "style" or re.fullmatch(r"display:none|text-align:\w+", value)

    Check().feed(render(around.format(source)).encode().decode())


@pytest.mark.parametrize("tex", [r"\text{<img src=x>}", r"\href{javascript:a}{b}", r"\style{position:fixed}{b}"])
def test_a_formula_holds_no_markup_of_the_models(tex):
    assert not re.search('<img|href="|style="position', render(f"${tex}$"))


@given(st.lists(st.sampled_from(BITS), max_size=30))
def test_a_growing_answer_is_drawn_as_if_it_came_whole(deltas):
    growing = Markdown()
    for count in range(len(deltas) + 1):
        source = "".join(deltas[:count])
        assert growing.render(source) == render(source)


@given(
    st.lists(st.sampled_from([*"*`_ a1я.,:;!()]>\"'\xa0\t—²", "**", " **a** ", "**a b**", "`a`", "`**`"]), max_size=12)
)
def test_everyday_text_is_drawn_exactly_as_the_parser_draws_it(bits):
    source = "".join(bits)
    assert markdown._paragraph(source) == markdown._parsed(source)


def test_a_finished_paragraph_is_not_parsed_again(monkeypatch):
    parsed, parse, transcript = [], markdown._paragraph, Transcript(everything=True)
    monkeypatch.setattr(markdown, "_paragraph", lambda text: parsed.append(text) or parse(text))

    def paint(event):
        transcript.add(event, [])
        transcript.pieces()

    Chat(ScriptedModel("The **first**.\n\nAnd a long second one after it."), on_event=paint).ask("Go")
    assert "<p>The <strong>first</strong>.</p>" in transcript.pieces()[-1].html
    assert len(parsed) == len(set(parsed)) > 2


@pytest.mark.parametrize(
    ("source", "typeset"),
    [
        ("So:\n$$\nx\n=\na\n- b\n$$\nThen", "x=a−b"),
        ("So \\[x\n=\n1\\] then", "x=1"),
        ("> $$\n> x\n> =\n> 1\n> $$", "x=1"),
        ("1. Thus\n   $$\n   x\n   - 1\n   $$", "x−1"),
        ("$2*a*b$", "2*a*b"),
        (r"$1 \in \{1,2\}$", "1∈{1,2}"),
        (r"\(a < 10%\)", "a<10%"),
        (r"$$\begin{aligned}a &= b \\ &- c\end{aligned}$$", "a=b−c"),
        (r"$$a \\ b$$", "ab"),
        (r"From $3 to $4 is $\$1$", "$1"),
    ],
)
def test_maths_is_typeset_with_all_its_signs(source, typeset):
    assert formulas(source) == [typeset]


@pytest.mark.parametrize(
    "source",
    ["from $3 to $4", "$3-$4", "5$ or 6$", "$HOME/$USER", "[total]: 42", r"$\unknown{x}$", r"$\newcommand\a{\a\a}\a$"],
)
def test_money_and_what_cannot_be_typeset_stay_as_written(source):
    assert source in unescape(render(source)) and not formulas(source)


@pytest.mark.parametrize(
    "source",
    [
        "Revenue ($) and cost ($)",
        "In US$, not CA$. Or HK$.",
        "Sales (in $M) and price ($)",
        "$/kg or kg/$",
        "From $$ to $$$",
        "2*3*4 and (a+b)*c*(d)",
        "x**2 + y**2",
    ],
)
def test_currency_signs_and_arithmetic_lose_no_character(source):
    assert f"<p>{source}</p>" in render(source)


def test_emphasis_may_end_within_a_word():
    assert "<strong>10</strong>x, <em>a</em>b and 中<strong>文</strong>字" in render("**10**x, *a*b and 中**文**字")


@pytest.mark.parametrize("bundle", [{"text/latex": r"\begin{align}a\end{align}"}, {"text/html": ["<b>", "a</b>"]}])
def test_a_display_that_we_cannot_draw_as_jupyter_would_is_left_to_the_front_end(bundle):
    assert piece_of(Displayed(bundle, {})).bundle == bundle


def test_a_step_that_cannot_be_drawn_says_so():
    step = Call(CallRecord(1, 1, "id", "plot", {}), [])
    step.take(Displayed({"image/png": ""}, {"image/png": "not a mapping"}))
    assert "This step cannot be shown" in step.pieces()[0].html


def test_code_is_coloured_and_keeps_its_dollars_and_lines():
    page = render("```sql\nSELECT $$a\nb$$\n```\n```nosuch\n<i>\n```")
    assert '<span class="t-k">SELECT</span>' in page and "&lt;i&gt;" in page
    assert "SELECT $$a\nb$$" in re.sub("<.*?>", "", page)


def test_a_bare_address_is_a_link_without_the_punctuation_round_it():
    page = render("See (http://a.test/b_(c)), http://a.test/d?e=1&f. `http://code` [x http://in](http://a.test/g)")
    assert re.findall('href="(.*?)"', page) == ["http://a.test/b_(c)", "http://a.test/d?e=1&amp;f", "http://a.test/g"]


@pytest.mark.parametrize(
    "source",
    [
        ("|a" * 250 + "\n" + "|-" * 250 + "\n" + "a\n" * 250 + "\n") * 20,
        "[a]: http://127.0.0.1/" + "x" * 10_000 + "\n\n" + "[a] " * 5000,
        "".join("  " * depth + "- item\n" for depth in range(10)),
        "".join("  " * depth + "- item\n" for depth in range(100)),
    ],
    ids=["padded tables", "references", "a deep list", "a deeper one"],
)
def test_markdown_neither_swells_nor_loses_its_end(source):
    page = render(source + "\nThe end")
    assert "The end" in page and len(page) < 5 * len(source)


def test_an_edit_of_a_long_value_shows_only_the_lines_that_changed():
    before = [n % 200 for n in range(58_000)]
    page = html.changes({"points": before}, {"points": [*before[:30_000], -1, *before[30_001:]]})
    assert "<del>  0,</del><ins>  -1,</ins></div>" in page and len(page) < 200


def test_a_long_traceback_is_folded_above_its_error():
    def dig(depth: int):
        return [dig(depth - 1) for _ in "a"] if depth else {}["the key"]

    transcript = Transcript(everything=True)
    script = ScriptedModel(call("dig", depth=6), "Done")
    Chat(script, tools=[tool(dig, approve="auto")], on_event=lambda event: transcript.add(event, [])).ask("Go")
    assert "KeyError: 'the key'" in unescape(transcript.pieces()[1].html.rpartition("</details>")[2])


class Cell:
    """The outputs of a cell, as a front end keeps them."""

    def __init__(self):
        self.outputs, self.sent = {}, []

    def publish(self, data, metadata, display_id, update):
        assert update == (display_id in self.outputs)
        self.outputs[display_id] = data
        self.sent.append(data)

    @property
    def lines(self):
        return "\n".join(output["text/plain"] for output in self.outputs.values()).split()


@given(st.lists(st.booleans(), max_size=120), st.sampled_from([1, 5, 40]))
def test_any_run_keeps_its_order_and_its_card_among_the_outputs_that_jupyterlab_draws(charts, room):
    cell, pieces = Cell(), [Piece("head", "head")]
    sheet = Sheet(cell.publish, room)
    for number, is_chart in enumerate(charts):
        pieces.append(Piece(bundle={"text/plain": f"c{number}"}) if is_chart else Piece("step", f"s{number}"))
        sheet.draw(pieces, [Piece(bundle={"text/plain": "card"})])
        assert cell.lines[-1] == "card" and len(cell.outputs) <= 42
    sheet.draw([*pieces, Piece("answer", "answer")], last=True)
    assert any("answer" in output["text/plain"] for output in list(cell.outputs.values())[:42])
    for kind, wanted in (("c", True), ("s", False)):
        expected = [f"{kind}{number}" for number, is_chart in enumerate(charts) if is_chart is wanted]
        assert [line for line in cell.lines if line.startswith(kind)] == expected


def test_a_long_run_sends_each_step_only_a_few_times_and_leaves_no_blank_output():
    cell, pieces = Cell(), []
    sheet = Sheet(cell.publish)
    for number in range(400):
        pieces.append(Piece("step", str(number)))
        sheet.draw(pieces)
    sheet.draw(pieces, last=True)
    assert sum(len(data["text/plain"].split()) for data in cell.sent) < 3 * 400
    assert all(output["text/plain"] for output in cell.outputs.values())


@pytest.mark.slow
def test_a_returned_chart_or_table_is_shown_as_jupyter_would_unless_it_was_reviewed(shell):
    import altair
    import polars

    def chart():
        return altair.Chart(altair.Data(values=[{"a": 1}])).mark_bar()

    def table():
        return polars.DataFrame({"<b>": ["<script>"]})

    transcript = Transcript(everything=True)
    tools = [tool(chart), tool(table), tool(table, name="private", review=True)]
    script = ScriptedModel([call("chart"), call("table"), call("private")], "Done")
    chat = Chat(script, tools=tools, approver=approve_all, reviewer=approve_all)
    chat.on_event = lambda event: transcript.add(event, [])
    chat.ask("Go")
    _, _, drawn, public, private, _ = transcript.pieces()
    assert "vegaEmbed" in drawn.bundle["text/html"]
    assert "<table" in public.html and "<script" not in public.html and "<table" not in private.html
