"""The default local model, for real. The first of these tests downloads it, unless it is in the user's cache."""

import sqlite3
import time
from contextlib import closing
from importlib.util import find_spec

import pandas as pd
import pytest
from conftest import need
from kernel import Kernel
from pydantic import BaseModel

from nbtools import Approve, Chat, Reject, tool
from nbtools.providers.local.local_model import PACKAGES

pytestmark = pytest.mark.model
CELSIUS = {"Paris": 14, "Oslo": 3}


@pytest.fixture(autouse=True)
def installed():
    need(all(map(find_spec, PACKAGES)), "the extra `local` is not installed")


@pytest.fixture
def weather():
    """A chat with one tool, and the cities that it has really been asked about."""
    asked = []

    def get_weather(city: str) -> str:
        """Get the current weather in a city."""
        asked.append(city)
        return f"{CELSIUS[city]} degrees in {city}"

    return Chat("local", tools=[get_weather], approver=lambda call: Approve()), asked


def test_it_makes_two_calls_in_one_reply(weather):
    chat, asked = weather
    reply = chat.ask("What is the weather in Paris and in Oslo?")
    assert asked == ["Paris", "Oslo"] and list(chat.usage.tool_calls) == [2, 0]
    assert "14" in reply.text and "3" in reply.text
    assert chat.usage.cost.sum() == 0 and chat.usage.input_tokens[1] > chat.usage.input_tokens[0] > 100


def test_it_hears_of_a_rejection(weather):
    chat, asked = weather
    chat.approver = lambda call: Reject("The weather service is closed for maintenance.")
    reply = chat.ask("What is the weather in Paris?")
    assert not asked and set(chat.calls.decision) == {"rejected"}
    assert "maintenance" in reply.text


def test_it_answers_an_sql_question_from_a_real_table():
    with closing(sqlite3.connect(":memory:")) as db:
        sales = {"city": ["Paris", "Oslo", "Paris", "Oslo"], "revenue": [120, 45, 311, 27]}
        pd.DataFrame(sales).to_sql("sales", db, index=False)

        @tool(approve="auto")
        def run_sql(sql: str) -> list:
            """Run an SQLite query. The table sales has the columns city and revenue."""
            return db.execute(sql).fetchall()

        reply = Chat("local", tools=[run_sql]).ask("Query the sales table for total revenue by city.")
    assert "431" in reply.text and "72" in reply.text


def test_it_gives_a_typed_answer():
    class Person(BaseModel):
        name: str
        age: int

    reply = Chat("local").ask("Maria is 34 years old. Give her name and age.", output=Person)
    assert reply.value == Person(name="Maria", age=34)


def test_a_prompt_gets_the_same_reply_whatever_came_before_it_or_runs_beside_it():
    start = "Some context about boats and harbours. " * 4
    chat = Chat("local", max_tokens=24)
    first = chat.ask(f"{start}Tell me a story.").text
    wishes = pd.DataFrame({"wish": ["a joke", "a story", "a story"]})
    joke, *stories = Chat("local", max_tokens=24).map(wishes, start + "Tell me {{wish}}.", concurrency=8).answer
    assert stories == [first, first] and joke != first


@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
def test_in_a_kernel_it_prints_nothing_and_interrupt_stops_it_working(tmp_path, capfd, stream):
    def cpu_in(seconds):
        before = kernel.value("time.process_time()")
        time.sleep(seconds)
        return kernel.value("time.process_time()") - before

    Chat("local", max_tokens=1).ask("Hi")  # so that the kernel has nothing to download
    capfd.readouterr()
    with closing(Kernel(tmp_path)) as kernel:
        kernel.run(f"import time, nbtools; chat = nbtools.Chat('local', max_tokens=2, stream={stream})")
        assert kernel.run("chat.ask('Hi');").printed == ""
        kernel.run("chat.set(max_tokens=7000, params={'ignore_eos': True})")  # that would take minutes
        endless = kernel.start("chat.ask('Count for ever.')")
        time.sleep(1)
        kernel.interrupt()
        assert kernel.finish(endless).reply["ename"] == "KeyboardInterrupt" and endless.printed == ""
        assert any(cpu_in(0.5) < 0.05 for _ in range(20))
        assert kernel.value("chat.set(max_tokens=2, params={}) or bool(chat.ask('Hi').text)")
    assert "llama" not in "".join(capfd.readouterr())


def test_a_long_run_finishes_in_a_small_window():
    pages = []

    @tool(approve="auto")
    def read_page(n: int) -> str:
        """Read one page of the log."""
        pages.append(n)
        rest = f"The code is not on this page. Call read_page with n={n + 1} now."
        return "The ship left the harbour at dawn. " * 25 + rest if n < 8 else "The secret code is 4711."

    chat = Chat("local", tools=[read_page], context_tokens=1536, max_tokens=60, params={"cache_prompt": True})
    reply = chat.ask(
        "Find the secret code in the log. Start with page 1, and keep calling read_page until you find it."
    )
    assert (
        pages[:8] == list(range(1, 9)) and reply.finish_reason == "stop" and "4711" in chat.messages[-2].results[0].text
    )
    assert sum(message.tokens for message in chat.messages) > 1536 > chat.usage.input_tokens.max()
