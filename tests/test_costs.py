"""Costs against independently computed figures, and the tables and plot made from them."""

import json
import sys
from datetime import UTC, datetime
from pathlib import Path

import genai_prices
import pandas as pd
import pytest
from genai_prices.data import providers
from IPython.core.error import UsageError
from support import Mock
from wire import KEY, Say, calls

from nbtools import Approve, Chat, NbtoolsError, Prices, SettingError, tool
from nbtools.providers.presets import PRESETS
from nbtools.usage.prices import Tariff

NA = pd.NA
DOLLARS, ROUBLES = Prices(input=1000, output=2000), Prices(input=100_000, output=0, currency=" rub")  # 0.12 and 10


def mocked(model, *replies, api="chat", **settings):
    """A provider's preset, answered in this process."""
    return Mock(*replies).chat(model, api=api, api_key=KEY, **settings)


def priced(chat):
    chat.ask("Hi")
    return chat.usage.loc[0, ["cost", "currency", "cost_source"]].tolist()


@pytest.mark.parametrize(
    ("model", "sent", "cached", "micro_dollars"),
    [
        ("openai/gpt-4.1-mini", 10_000, 0, 10_000 * 0.4 + 500 * 1.6),
        ("openai/gpt-4.1-mini", 10_000, 8_000, 2_000 * 0.4 + 8_000 * 0.1 + 500 * 1.6),
        ("anthropic/claude-sonnet-4-5", 200_000, 0, 200_000 * 3 + 500 * 15),
        ("anthropic/claude-sonnet-4-5", 200_001, 0, 200_001 * 6 + 500 * 22.5),
        ("anthropic/claude-sonnet-4-5", 250_000, 240_000, 10_000 * 6 + 240_000 * 0.6 + 500 * 22.5),
    ],
    ids=["plain", "cached", "top of the first tier", "long context", "long context, mostly cached"],
)
def test_list_prices(model, sent, cached, micro_dollars, api, stream):
    chat = mocked(model, Say("Hi", input=sent, cached=cached, output=500), api=api, stream=stream)
    assert priced(chat) == [pytest.approx(micro_dollars / 1e6), "USD", "list"]
    assert chat.usage.loc[0, ["input_tokens", "cache_read_tokens", "output_tokens"]].tolist() == [sent, cached, 500]


@pytest.mark.parametrize(
    ("prices", "micro_dollars"),
    [
        (None, 100 * 3 + 4_000 * 0.3 + 2_000 * 3.75 + 10 * 15),
        (Prices(input=2, output=8, cache_read=0, cache_write=5), 100 * 2 + 2_000 * 5 + 10 * 8),
        (Prices(input=2, output=8), 6_100 * 2 + 10 * 8),
    ],
)
def test_cache_writes_are_input_and_have_their_own_price(prices, micro_dollars):
    say = Say("Hi", input=4_100, cached=4_000, usage={"cache_creation_input_tokens": 2_000})
    chat = mocked("anthropic/claude-sonnet-4-5", say, api="messages", prices=prices)
    assert priced(chat)[0] == pytest.approx(micro_dollars / 1e6)
    assert chat.usage.loc[0, ["input_tokens", "cache_write_tokens"]].tolist() == [6_100, 2_000]


@pytest.mark.parametrize(
    ("model", "usage", "prices", "expected"),
    [
        ("openrouter/openai/gpt-4.1-mini", {"cost": 0.5}, ROUBLES, [10, "RUB", "user"]),
        ("openrouter/openai/gpt-4.1-mini", {"cost": 0.5}, None, [0.5, "USD", "reported"]),
        ("openrouter/openai/gpt-4.1-mini", {"cost": 0}, None, [0, "USD", "reported"]),
        ("getapi/gpt-4.1-mini", {}, None, [56e-6, "USD", "estimate"]),
        ("getapi/openai/gpt-4.1-mini", {}, None, [56e-6, "USD", "estimate"]),
        ("ollama/gpt-4.1-mini", {}, None, [0, "USD", "local"]),
    ],
)
def test_own_prices_come_first_then_the_reported_cost_then_the_list(model, usage, prices, expected, api):
    assert priced(mocked(model, Say("Hi", usage=usage), api=api, prices=prices)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("model", "sent"), [("openai/unheard-of", 100), ("openai/gpt-4.1-mini", None), ("getapi/gemma-3", 100)]
)
def test_an_unknown_cost_is_missing_and_not_zero(model, sent, api):
    chat = mocked(model, Say("Hi", input=sent), api=api)
    reply = chat.ask("Hi")
    assert chat.usage[["cost", "currency", "cost_source"]].isna().all(axis=None)
    assert chat.usage["input_tokens"].isna().tolist() == [sent is None]
    assert chat.usage_by("run")["cost"].isna().all()
    assert (reply.cost, reply.total.money) == (None, "cost unknown")


def test_a_part_that_is_not_named_is_0_only_if_its_whole_is_known(server, api):
    chat = server.chat("Counted", Say("Not counted", input=None), api=api)
    chat.ask("Hi")
    chat.ask("Hi")
    assert chat.usage["reasoning_tokens"].tolist() == chat.usage["cache_write_tokens"].tolist() == [0, NA]


@pytest.mark.parametrize("counts", [(0, 0, 0, 0), (900, 300, 200, 70), (200_000, 0, 9, 5), (900_000, 800_000, 7, 5)])
def test_every_listed_model_of_the_presets_costs_what_the_price_list_says(counts):
    names = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
    usage, now = genai_prices.Usage(**dict(zip(names, counts, strict=True))), datetime.now(UTC)
    lists = {preset.price_list for preset in PRESETS.values()}
    models = [(p.id, m.id) for p in providers if p.id in lists for m in p.models if m.is_match(m.id)]
    assert len(models) > 100
    for provider, model in models:
        wanted = genai_prices.calc_price(usage, model, provider_id=provider, genai_request_timestamp=now).total_price
        assert Tariff("list", provider).listed(model, now, *counts) == pytest.approx(float(wanted)), model


@pytest.mark.parametrize("fields", [{"input": -1}, {"output": "2"}, {"cache_read": float("nan")}, {"currency": None}])
def test_a_price_that_makes_no_sense_is_refused(fields):
    with pytest.raises(SettingError, match="must be a"):
        Prices(**{"input": 1, "output": 2} | fields)


@tool(approve="auto")
def fetch(size: int) -> str:
    """Get some text."""
    return "x" * size


@tool
def unused() -> None:
    """Never called."""


@pytest.mark.parametrize(
    "table",
    [
        lambda chat: chat.usage,
        lambda chat: chat.calls,
        *(lambda chat, by=by: chat.usage_by(by) for by in ("run", "model", "tool")),
        *(lambda chat, by=by: chat.usage_by(by, all=True) for by in (None, "run", "model")),
    ],
)
def test_a_table_has_the_same_dtypes_when_it_is_empty(server, table):
    chat = server.chat(calls(("fetch", {"size": 1})), tools=[fetch], prices=DOLLARS)
    empty = table(chat)
    chat.ask("Hi")
    assert empty.empty
    assert empty.dtypes.to_dict() == table(chat).dtypes.to_dict()


def test_usage_has_the_promised_columns():
    assert " ".join(Chat().usage) == (
        "run iteration cost currency started provider model input_tokens cache_read_tokens cache_write_tokens "
        "output_tokens reasoning_tokens cost_source latency_s first_token_s tool_calls finish_reason row"
    )


@pytest.fixture
def mixed(server):
    """A run in dollars with one request uncounted, and a run in roubles."""
    chat = server.chat(calls(("fetch", {"size": 1}), cached=60), Say("Hi", input=None), tools=[fetch], prices=DOLLARS)
    assert chat.ask("One").cost is None
    chat.prices = ROUBLES
    assert chat.ask("Two").cost == 10
    return chat


def test_a_total_says_what_it_leaves_out_and_keeps_currencies_apart(mixed):
    assert str(mixed.total) == (
        "3 iterations · 200 tokens in, 20 out (leaves out 1 request with no counts) · "
        "$0.1200 + 10.00 RUB (your prices, leaves out 1 request of unknown cost)"
    )
    sums = [[2, 0.12, "USD", 1, 1], [1, 10, "RUB", 0, 0]]
    for by in ("run", "model"):
        assert mixed.usage_by(by)[["requests", "cost", "currency", "unpriced", "uncounted"]].values.tolist() == sums


def test_two_currencies_have_no_single_cost(server):
    chat = server.chat(prices=DOLLARS)
    chat.ask("One")
    chat.prices = ROUBLES
    chat.ask("Two")
    assert (chat.total.cost, chat.total.amounts) == (None, {"USD": 0.12, "RUB": 10})


def test_a_tiny_cost_is_not_shown_as_nothing(server):
    assert server.chat(prices=Prices(input=0.002, output=0)).ask("Hi").total.money == "$0.000000200 (your prices)"


def test_by_tool_charges_a_result_to_every_later_request(server):
    sizes = [60, 1060, 1060]
    replies = calls(("fetch", {"size": 4000}), input=sizes[0]), Say("Hi", input=sizes[1]), Say("Hi", input=sizes[2])
    chat = server.chat(*replies, tools=[fetch, unused])
    chat.ask("One")
    chat.ask("Two")
    table = chat.usage_by("tool").set_index("tool")
    assert table.index.tolist() == ["fetch", "unused", "(prompts and answers)"]
    assert table.loc["fetch", "est_results_tokens"] == pytest.approx(2000, rel=0.05)
    assert table.loc["unused", "est_input_tokens"] == table.loc["unused", "est_definition_tokens"] > 0
    assert (table["est_input_tokens"].sum(), table["est_share"].sum()) == (sum(sizes), pytest.approx(1))


def test_by_tool_says_when_it_leaves_requests_out(mixed):
    assert set(mixed.usage_by("tool")["uncounted"]) == {1}


def test_undo_drops_the_run_and_keeps_its_cost(server):
    chat = server.chat(prices=DOLLARS)
    for prompt in ("One", "Two"):
        chat.ask(prompt)
    chat.undo()
    chat.ask("Three")
    assert server.last.prompts == ["One", "Three"]
    assert (chat.usage["run"].tolist(), chat.total.cost) == ([1, 2, 3], pytest.approx(0.36))


def test_the_plot_stacks_tokens_and_draws_a_line_for_each_currency(mixed):
    figure = mixed.plot_usage()
    tokens, *costs = figure.axes
    heights = {bars.get_label(): [bar.get_height() for bar in bars] for bars in tokens.containers}
    assert heights == {"cached input": [60, 0, 0], "fresh input": [40, 0, 100], "output": [10, 0, 10]}
    assert [axes.lines[0].get_ydata().tolist() for axes in costs] == [[0.12, 0.12, 0.12], [0, 0, 10]]
    assert "leaves out 1 request" in tokens.get_title("left")
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_an_empty_plot_can_be_drawn():
    assert Chat().plot_usage()._repr_png_().startswith(b"\x89PNG")


def test_a_plot_without_matplotlib_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(NbtoolsError, match="pip install matplotlib"):
        Chat().plot_usage()


def test_many_rows_add_up(server):
    chat = server.chat(prices=DOLLARS)
    chat.ask("Hi")
    chat.save("chat.json")
    data = json.loads(Path("chat.json").read_text())
    data["usage"] = [data["usage"][0] | {"run": n // 2 + 1} for n in range(5_000)]
    Path("chat.json").write_text(json.dumps(data))
    chat = Chat.load("chat.json")
    assert (len(chat.usage), len(chat.usage_by("run"))) == (5_000, 2_500)
    assert chat.usage_by("model").loc[0, "cost"] == pytest.approx(600)
    assert chat.plot_usage().axes[1].lines[0].get_ydata()[-1] == pytest.approx(600)


def test_the_magic_gives_each_form(shell, server):
    server.chat(prices=ROUBLES).ask("In an earlier kernel")
    shell.user_ns["mine"] = DOLLARS
    shell.run(f"%model test-model --base-url {server.url}\n%chat set prices={{{{mine}}}}\n%ask One\n%ask Two")
    assert shell.run("%usage")["cost"].tolist() == [0.12, 0.12]
    assert shell.run("%usage --by model")["cost"].tolist() == [0.24]
    assert shell.run("%usage --by tool")["est_input_tokens"].tolist() == [200]
    assert shell.run("%usage --all --by run")[["run", "cost"]].values.tolist() == [[1, 10], [1, 0.12], [2, 0.12]]
    assert len(shell.run("%usage --all --plot").axes[0].containers[0]) == 3
    with pytest.raises(UsageError, match="week"):
        shell.run("%usage --by week")


def test_the_table_of_calls_hides_a_key_that_the_tool_still_gets(server):
    got = []
    server.queue(calls(("log_in", {"words": ["none"]})))
    log_in = tool(lambda words: got.extend(words), name="log_in")
    chat = server.chat(tools=[log_in], approver=lambda call: Approve({"words": [f"Bearer {KEY}"]}))
    chat.ask("Log in")
    assert got == [f"Bearer {KEY}"]
    assert list(chat.calls.loc[0, ["proposed", "arguments"]]) == [{"words": ["none"]}, {"words": ["Bearer [hidden]"]}]
