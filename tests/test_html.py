"""What is drawn for text from a model or a tool."""

from html import unescape
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbtools import Chat
from nbtools.notebook.transcript import html
from nbtools.notebook.transcript.blocks import Transcript
from nbtools.testing import ScriptedModel

BITS = ["<script>", "<img src=x onerror=y>", "![a](http://127.0.0.1/a)", "[a](javascript:b)", "<http://127.0.0.1>"]
BITS += ["[a](", ")", '"', "`", "```", "\n", "\n\n", "|", "|-|", "$", "\\(", "*", "> ", "- ", "&#60;", "\ud83d", " a "]


@given(st.lists(st.sampled_from(BITS), max_size=30).map("".join))
def test_markdown_never_runs_or_loads_anything(source):
    class Check(HTMLParser):
        def handle_starttag(self, tag, attributes):
            assert tag not in ("script", "img", "iframe", "style", "link", "object")
            for name, value in attributes:
                assert name in ("class", "href", "title", "target", "rel", "style", "start")
                assert not value.startswith("javascript") or name != "href"

    Check().feed(html.markdown(source, {}).encode().decode())


@given(st.lists(st.sampled_from(BITS), max_size=30))
def test_a_growing_answer_is_drawn_as_if_it_came_whole(pieces):
    paragraphs = {}
    for count in range(len(pieces) + 1):
        source, fresh = "".join(pieces[:count]), {}
        assert html.markdown(source, paragraphs) == html.markdown(source, fresh)
        assert paragraphs == fresh or not source.strip()  # nothing piles up


def test_a_finished_paragraph_is_not_parsed_again(monkeypatch):
    parsed, render, transcript = [], html._inline.renderInline, Transcript(everything=True)
    monkeypatch.setattr(html._inline, "renderInline", lambda text: parsed.append(text) or render(text))

    def paint(event):
        transcript.add(event, [])
        for block in transcript.blocks:
            block.html()

    Chat(ScriptedModel("The **first**.\n\nAnd a long second one after it."), on_event=paint).ask("Go")
    assert "<p>The <strong>first</strong>.</p>" in transcript.freeze(None)["text/html"]
    assert len(parsed) == len(set(parsed)) > 2


@pytest.mark.parametrize("source", ["from $3 to $4", "$a_1 * b * c_2$", r"\(x\_1\)", "[total]: 42"])
def test_money_and_maths_stay_as_written(source):
    assert source in unescape(html.markdown(source, {}))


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
    page = html.markdown(source + "\nThe end", {})
    assert "The end" in page and len(page) < 5 * len(source)


def test_an_edit_of_a_long_value_shows_only_the_lines_that_changed():
    before = [n % 200 for n in range(58_000)]
    page = html.changes({"points": before}, {"points": [*before[:30_000], -1, *before[30_001:]]})
    assert '<del class="">  0,</del><ins class="">  -1,</ins></div>' in page and len(page) < 200
