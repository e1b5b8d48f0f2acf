"""`max_cost`. At these prices, a thousand tokens cost a dollar."""

import pytest
from wire import Say, calls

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
    with pytest.raises(LimitReached, match=r"Stopped at \$2.00: the next request, about \$1.00.*\nResume"):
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


@pytest.mark.parametrize("longest", [10, 300, 5_000])
def test_the_overshoot_is_part_of_one_request(server, longest):
    replies = [step(input=100, output=10)] * 3 + [step(input=100, output=longest)] * 10
    chat = server.chat(*replies, tools=[fetch], prices=PRICES, max_cost=0.6)
    with pytest.raises(LimitReached):
        chat.ask("Go")
    assert chat.usage["cost"][:-1].sum() < 0.6
    assert chat.total.cost <= 0.6 + (longest - 10) / 1000


def test_a_reported_cost_counts_in_place_of_the_list_price(server):
    server.default = step(usage={"cost": 0.4})
    chat = server.chat(model="gpt-4.1-mini", tools=[fetch], max_cost=1)
    with pytest.raises(LimitReached):
        chat.ask("Go")
    assert chat.total.cost == 0.8


def test_requests_with_no_counts_still_use_the_allowance_up(server):
    server.default = step(400, input=None)
    with pytest.raises(LimitReached, match="max_cost"):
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
        with pytest.raises(LimitReached, match=r"about \$10.00"):
            attempt()
    chat.reset()
    assert chat.ask("And?").text == "Done."
