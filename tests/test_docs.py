"""The manual's examples run, and its links and lists match the product."""

import re
from typing import get_args

import pytest
from anthropic.types import Model
from conftest import ROOT
from openai.types import ChatModel

from nbtools import events
from nbtools.providers.presets import EXAMPLE_MODEL
from nbtools.settings import NAMES

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    """A block that needs a key or a server is fenced as `py`."""
    return re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text("utf-8"))


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_the_examples_run(shell, page):
    for example in examples(page):
        shell.run(example)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (name or page.name)
        assert target.exists(), name
        if anchor:
            headings = re.findall("(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_setting_and_event_is_described():
    page = (ROOT / "docs/python.md").read_text("utf-8")
    names = [*NAMES, *(kind.__name__ for kind in events.Event.__args__)]
    assert [name for name in names if f"`{name}`" not in page] == []


def test_the_examples_name_current_models_and_the_code_holds_its_example_once():
    sources = "".join(path.read_text("utf-8") for path in (ROOT / "nbtools").rglob("*.py"))
    manual = "".join(path.read_text("utf-8") for path in [*PAGES, *(ROOT / "notebooks").glob("*.ipynb")])
    named = set(re.findall(r"\b(?:openai|anthropic)/((?:gpt|claude)-[\w.-]*\w)", sources + manual))
    assert named and named <= {*get_args(ChatModel), *get_args(get_args(Model)[0])}
    assert not named & {"gpt-4.1-mini", "claude-sonnet-4-5"} and sources.count(EXAMPLE_MODEL) == 1
