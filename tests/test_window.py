"""A long conversation goes on inside the model's window."""

import json
import os
import re
from itertools import pairwise

import pytest
from wire import Say, calls, error

from nbtools import Chat, Prices, ProviderError, tool
from nbtools.events import Notice
from nbtools.testing import ScriptedModel, call


class Tables:
    """A tool with large results, and a model that calls it `steps` times and refuses what does not fit."""

    def __init__(self, steps, window=32_000, size=12_000, names_window=True):
        self.steps, self.window, self.size, self.names_window = steps, window, size, names_window
        self.ran, self.refusals, self.summaries, self.sent = [], 0, 0, []
        self.tool = tool(self.table, approve="auto")

    def table(self, n: int) -> str:
        self.ran.append(n)
        return f"table {n}\n" + f"{n},12.5,Oslo\n" * (self.size // 14)

    def __call__(self, request):
        body = request.body
        text = json.dumps([body.get("tools"), body.get("system"), body.get("messages") or body["input"]])
        text = text.replace(', "cache_control": {"type": "ephemeral"}', "")
        if (tokens := len(text) // 4) > self.window:
            self.refusals += 1
            return error(400, "prompt is too long" + f": {tokens} tokens > {self.window} maximum" * self.names_window)
        if "Summarise them" in request.prompts[0]:
            self.summaries += 1
            return Say(f"Tables up to {len(self.ran)} were read.", input=tokens)
        self.sent.append(text)
        if len(self.ran) >= self.steps:
            return Say("Finished.", input=tokens)
        return Say("Next, one more table. " * 3, [("table", {"n": len(self.ran)})], input=tokens)

    @property
    def repeated(self):
        """The part of all input that repeats the start of the request before it."""
        shared = sum(len(os.path.commonprefix(pair)) for pair in pairwise(self.sent))  # noqa: RUF071
        return shared / sum(map(len, self.sent))


def chat_with(server, tables, **settings):
    server.default = tables
    return server.chat(tools=[tables.tool], max_iterations=400, **settings)


@pytest.mark.slow
@pytest.mark.parametrize("names_window", [True, False], ids=["the refusal names the window", "it does not"])
def test_300_iterations_with_large_results_and_bound_thinking_finish(server, api, names_window):
    server.binds_thinking, tables = True, Tables(300, names_window=names_window)
    chat = chat_with(server, tables, model="claude-sonnet-5-6", api=api, system="Be exact.")
    assert chat.ask("Read every table").text == "Finished."
    print(f"{tables.refusals} refusals, {tables.summaries} summaries, {tables.repeated:.0%} repeated")
    assert tables.ran == list(range(300)) and tables.summaries and tables.refusals <= 2 and tables.repeated >= 0.7
    assert all("Read every table" in text and ("Be exact." in text or api == "responses") for text in tables.sent)
    assert all(f"table {n - 1}\\n" in text for n, text in enumerate(tables.sent) if n)
    assert len(chat.messages) == 602 and all(len(record) > 11_000 // 2 for record in chat.calls.result)
    assert (chat.usage.finish_reason == "summary").sum() == tables.summaries


def test_a_known_window_is_never_overflowed_and_the_person_is_told(server):
    tables, events = Tables(12, window=8000, size=6000), []
    chat = chat_with(server, tables, context_tokens=8000, on_event=events.append)
    chat.ask("Go")
    notices = [event.text for event in events if isinstance(event, Notice)]
    assert tables.refusals == 0 and 1 <= len(notices) <= 4 and "old results are left out" in notices[0]


def test_the_model_reads_a_result_again_by_its_id_and_no_tool_runs(server):
    tables = Tables(6, window=8000, size=6000)
    chat = chat_with(server, tables, context_tokens=8000)
    chat.ask("Go")
    id_ = re.search(r'read_result\(id="(.*?)"\)', server.last.results[0])[1]
    server.queue(calls(("read_result", {"id": id_}), ("read_result", {"id": "9.9"})), "Seen.")
    chat.ask("What was in the first?")
    assert server.last.results[-2] == chat.calls.result[0] and "no result with the id" in server.last.results[-1]
    assert tables.ran == list(range(6))


def test_results_that_alone_overflow_the_window_are_read_in_parts(server):
    tables = Tables(8, window=4000, size=19_000)
    server.queue(calls(*[("table", {"n": n}) for n in range(8)]), tables, calls(("read_result", {"id": "2.7"})))
    assert chat_with(server, tables).ask("Go").text == "Finished."
    assert server.last.results[-1].startswith("table 7") and "Go on with start=4000" in server.last.results[-1]


def test_a_prompt_that_cannot_fit_is_an_error_after_one_request(server):
    with pytest.raises(ProviderError, match="too long"):
        chat_with(server, Tables(0, window=100)).ask("word " * 1000)
    assert len(server.requests) == 1


def test_compacting_by_hand_is_counted_saved_and_replayed(server, api):
    def notebook(**settings):
        chat = server.chat(api=api, replay="run.jsonl", prices=Prices(input=1000, output=0), **settings)
        first = [chat.ask(prompt) for prompt in ("One", "Two", "Three")][-1]
        chat.compact()
        chat.ask("Four")
        assert len(first.usage) == 1 and len(chat.messages) == 8
        return chat

    server.queue("1", "2", "3", "They counted to three.")
    chat = notebook()
    assert chat.total.cost == pytest.approx(0.5)
    assert "counted to three" in server.last.prompts[0] and b"Two" not in server.last.raw
    assert notebook(strict_replay=True).conversation.sent() == chat.conversation.sent()
    assert Chat.loads(chat.dumps()).conversation.sent() == chat.conversation.sent() == chat.fork().conversation.sent()


def test_a_rewind_past_a_summary_sends_the_conversation_whole_again():
    chat = Chat(ScriptedModel("1", "2", "3", "4"))
    chat.ask("a"), chat.ask("b"), chat.ask("c"), chat.compact()
    assert chat.ask("d").text == "4" and len(chat.conversation.sent()) == 4
    chat.conversation.drop([1])
    assert chat.conversation.sent() == chat.messages


def test_a_shortened_run_replays_with_no_request(server):
    tables = Tables(12, window=8000, size=6000)
    chat_with(server, tables, replay="run.jsonl").ask("Go")
    sent = len(server.requests)
    assert chat_with(server, tables, replay="run.jsonl", strict_replay=True).ask("Go").text == "Finished."
    assert len(server.requests) == sent


def test_a_script_keeps_its_place_when_its_steps_are_summarised():
    steps = [["Thinking aloud. " * 50, call("f", n=n)] for n in range(30)]
    f = tool(lambda n: n, name="f", approve="auto")
    reply = Chat(ScriptedModel(*steps, "End"), tools=[f], context_tokens=2000, max_iterations=40).ask("Go")
    assert [record.result for record in reply.calls] == list(range(30))
    assert "summary" in [row.finish_reason for row in reply.usage]


def test_a_summary_outlives_a_prompt_that_failed(server):
    chat = server.chat("1", "2", error(400, "No"), "They counted.")
    chat.ask("One"), chat.ask("Two")
    with pytest.raises(ProviderError):
        chat.ask("Three")
    chat.compact(), chat.ask("Four")
    assert "They counted." in server.last.prompts[0] and b"One" not in server.last.raw


def test_a_summary_that_was_cut_off_is_not_trusted(server, capsys):
    chat = server.chat("1", "2", Say("The user", cut=True), max_tokens=5)
    chat.ask("One"), chat.ask("Two"), chat.compact()
    assert "max_tokens" not in server.last.body and "no whole summary" in capsys.readouterr().err
    assert "User: One" in chat.conversation.sent()[0].text
