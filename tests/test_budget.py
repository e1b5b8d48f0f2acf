"""`max_cost`. At these prices, a thousand tokens cost a dollar."""

import threading

import pandas as pd
import pytest
from support import Bill, output_limit
from wire import RESET, Raw, Say, calls, render

from nbtools import LimitReached, Prices, SettingError, tool

PRICES = Prices(input=1000, output=1000)


@tool(approve="auto")
def fetch(size: int = 1) -> str:
    """Get some text."""
    return "x" * size


def step(size=1, **usage):
    return calls(("fetch", {"size": size}), **usage)


def test_a_run_stops_before_the_request_that_would_pass_the_limit_and_resumes(server, api):
    chat = server.chat(*[step(input=900, output=100)] * 3, tools=[fetch], prices=PRICES, max_cost=2.5, api=api)
    with pytest.raises(LimitReached, match=r"Stopped at \$2.00: the next request, about \$0.92.*\nResume"):
        chat.ask("Go")
    assert (len(server.requests), chat.total.cost) == (2, 2)
    assert chat.resume().text == "Done."
    assert chat.usage[["run", "iteration"]].values.tolist() == [[1, 1], [1, 2], [1, 3], [1, 4]]


def test_each_run_has_its_own_allowance(server):
    chat = server.chat(prices=PRICES, max_cost=0.2)
    assert [chat.ask("Hi").cost for _ in range(3)] == [0.11] * 3


def test_a_large_result_is_foreseen_and_resuming_alone_does_not_send_it(server):
    chat = server.chat(step(16_000), tools=[fetch], prices=PRICES, max_cost=2)
    for attempt in (lambda: chat.ask("Go"), chat.resume):
        with pytest.raises(LimitReached, match="Raise max_cost and resume"):
            attempt()
    assert len(server.requests) == 1
    chat.max_cost = 5
    assert chat.resume().text == "Done."


def test_a_new_run_in_a_long_conversation_is_stopped_before_its_first_request(server):
    chat = server.chat(Say("Read.", input=10_000), prices=PRICES)
    chat.ask("word " * 8_000)
    chat.max_cost = 5
    with pytest.raises(LimitReached, match=r"Stopped at \$0.00"):
        chat.ask("And?")
    assert len(server.requests) == 1
    chat.reset()
    assert chat.ask("And?").text == "Done."


def test_a_reported_cost_counts_in_place_of_the_list_price(server):
    server.default = step(usage={"cost": 0.4})
    chat = server.chat(model="gpt-4.1-mini", tools=[fetch], max_cost=1)
    with pytest.raises(LimitReached):
        chat.ask("Go")
    assert chat.total.cost == 0.8


def test_requests_with_no_counts_still_use_the_allowance_up(server):
    server.default = step(400, input=None)
    with pytest.raises(LimitReached, match=r"and up to \$0\.\d+ for requests with no counts"):
        server.chat(tools=[fetch], prices=PRICES, max_cost=1).ask("Go")
    assert len(server.requests) == 4


def test_with_no_known_price_nothing_is_sent(server):
    with pytest.raises(SettingError, match="the price of test-model is unknown"):
        server.chat(max_cost=1).ask("Hi")
    assert not server.requests


def test_the_magics_set_the_limit_and_resume(shell, server):
    shell.user_ns["prices"] = PRICES
    shell.run(f"%model m --base-url {server.url}\n%chat set prices={{{{prices}}}}\n%chat set max_cost=0")
    with pytest.raises(LimitReached):
        shell.run("%%ask --out reply\nHi")
    assert shell.run("%chat set max_cost=1\n%chat resume\nreply.cost") == 0.11


def test_a_new_run_and_a_resumed_one_know_how_long_the_conversation_really_is(server):
    chat = server.chat(Say("Read.", input=10_000), prices=PRICES)
    chat.ask("Text that is far denser than four bytes a token. " * 40)
    chat.max_cost = 5
    for attempt in (lambda: chat.ask("And?"), chat.resume):
        with pytest.raises(LimitReached, match=r"about \$10.02"):
            attempt()
    chat.reset()
    assert chat.ask("And?").text == "Done."


SONNET = Prices(input=3, output=15)


def rows(number):
    return pd.DataFrame({"n": range(number)})


def test_a_long_reply_is_cut_at_the_limit_and_is_no_answer(server, api, stream):
    server.default = bill = Bill(SONNET, lambda request: 64_000)
    chat = server.chat(prices=SONNET, max_cost=0.01, api=api, stream=stream, replay="run.jsonl")
    with pytest.raises(LimitReached, match=r"the reply was cut off.*\nRaise max_cost"):
        chat.ask("Write a book")
    assert bill.total == pytest.approx(chat.total.cost) and 0.009 < bill.total <= 0.01 + bill.input_error
    assert [message.role for message in chat.messages] == ["user"]
    chat.set(max_cost=1, max_tokens=64_000)
    assert chat.resume().finish_reason == "stop"


def test_a_reply_that_ends_at_the_users_own_limit_is_still_an_answer(server, api):
    server.default = Bill(SONNET, lambda request: 1000)
    assert server.chat(prices=SONNET, max_cost=1, max_tokens=50, api=api).ask("Go").finish_reason == "length"


def test_a_map_of_long_replies_stays_under_the_limit(server, api):
    server.default = bill = Bill(SONNET, lambda request: 20 if request.prompts == ["0"] else 2000)
    with pytest.raises(LimitReached) as raised:
        server.chat(prices=SONNET, max_cost=0.10, api=api).map(rows(200), "{{n}}", concurrency=64)
    assert bill.total <= 0.10 + bill.input_error and raised.value.partial.answer.count() >= 2


def test_what_a_broken_stream_brought_is_charged_to_the_limit(server):
    streamed = []

    def breaks(request):
        streamed.append(min(8000, output_limit(request)))
        chunks = render(Say("abc " * streamed[-1], input=10, output=1), "messages", True).chunks
        return Raw([b"".join(chunks[:-3]), RESET])

    server.default = breaks
    chat = server.chat(prices=SONNET, max_cost=0.05, api="messages", retries=50)
    with pytest.raises(LimitReached):
        chat.ask("Go")
    assert sum(streamed) * 15e-6 <= 0.05 and chat.total.unpriced == len(streamed)


def test_a_map_that_fits_its_budget_finishes_concurrently_despite_one_long_reply(server):
    together, most = threading.Barrier(4, timeout=20), []

    def length(request):
        if 1 <= (row := int(request.prompts[0])) <= 4:
            most.append(together.wait())
        return 4000 if row == 106 else 55

    server.default = bill = Bill(SONNET, length)
    result = server.chat(prices=SONNET, max_cost=0.80).map(rows(500), "{{n}}", concurrency=64)
    assert result.error.isna().all() and len(most) == 4
    assert 0.5 < result.cost.sum() == pytest.approx(bill.total) and bill.total < 0.56


def test_a_map_whose_first_reply_misleads_still_fits(server):
    server.default = bill = Bill(SONNET, lambda request: 5 if request.prompts == ["0"] else 2000)
    result = server.chat(prices=SONNET, max_cost=2.05).map(rows(64), "{{n}}", concurrency=64)
    assert result.error.isna().all() and 1.89 < bill.total < 2.05


def test_a_request_that_timed_out_may_have_cost_its_whole_share(server, stream):
    over = threading.Event()
    server.default = Raw([lambda: over.wait(20)])
    with pytest.raises(LimitReached, match="for requests with no counts"):
        server.chat(prices=SONNET, max_cost=0.10, timeout=0.05, stream=stream).ask("Go")
    over.set()
    assert len(server.requests) <= 1


def test_several_choices_share_the_limit(server):
    server.chat(prices=SONNET, max_cost=0.01, params={"n": 4}).ask("Go")
    assert 0.009 < 4 * output_limit(server.last) * 15e-6 <= 0.01
