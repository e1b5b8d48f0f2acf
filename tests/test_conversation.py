"""Forks, rewinds, and what belongs to one chat."""

import os
import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from wire import KEY, calls, error

from nbtools import ApprovalRequired, Approve, Chat, Prices, ProviderError, Reject, Respond, approve_all, tool
from nbtools.engine.run import Task
from nbtools.events import TextDelta
from nbtools.testing import ScriptedModel, call

PAGE = Task(on_page=True)


def prompts(chat):
    return "".join(message.text for message in chat.messages if message.role == "user")


def test_a_fork_has_the_conversation_and_the_settings_and_goes_its_own_way(server):
    chat = server.chat(system="Be brief.", prices=Prices(input=1000, output=0))
    chat.ask("a")
    fork = chat.fork(max_tokens=9)
    fork.ask("b"), chat.ask("c")
    assert (prompts(fork), prompts(chat), fork.system, chat.max_tokens) == ("ab", "ac", "Be brief.", None)
    assert (fork.total.cost, chat.total.cost) == (0.1, 0.2)
    fork.tools.append(print), fork.undo(), fork.undo()
    assert (prompts(chat), chat.tools, chat.usage_by(None, all=True)["chat"].nunique()) == ("ac", [], 2)


def test_a_fork_to_another_provider_takes_no_key(server):
    assert server.chat().fork(base_url="http://127.0.0.1:9/v1").api_key is None


def test_each_fork_of_a_stopped_run_decides_its_calls_for_itself():
    chat = Chat(ScriptedModel(call("f"), lambda turn: turn.texts[0]), tools=[tool(lambda: "ran", name="f")])
    with pytest.raises(ApprovalRequired):
        chat.ask("Go")
    yes, no = chat.fork(approver=approve_all), chat.fork(approver=lambda _: Reject())
    assert yes.resume().text == "ran" and no.resume().text.startswith("Rejected")
    assert [one.calls.status.tolist() for one in (chat, yes, no)] == [["pending"], ["ok"], ["rejected"]]


def test_a_grant_belongs_to_its_chat():
    f = tool(lambda: "ran", name="f")
    chat = Chat(ScriptedModel(call("f"), "Ok"), tools=[f])
    chat.grants.add(f)
    assert f in chat.grants and f in chat.side().grants
    for other in (Chat(chat.model, tools=[f]), chat.fork()):
        assert f not in other.grants
        with pytest.raises(ApprovalRequired):
            other.ask("Go")


def test_a_rewind_keeps_its_cost_and_undo_takes_it_back(server):
    chat = server.chat()
    for prompt in "abc":
        chat.ask(prompt)
    chat.submit("B", task=PAGE, after=[1])
    assert (server.last.prompts, len(chat.usage)) == (["a", "B"], 4)
    chat.undo()
    assert prompts(chat) == "abc"


def test_a_rewind_that_gets_no_reply_loses_nothing_and_can_be_resumed(server):
    chat = server.chat("1", "2", error(400, "No"), error(400, "No"))
    chat.ask("a"), chat.ask("b")
    for attempt in (lambda: chat.submit("A", task=PAGE, after=[]), chat.resume):
        with pytest.raises(ProviderError):
            attempt()
        assert prompts(chat) == "ab"
    chat.resume()
    assert prompts(chat) == "A"


def test_an_interrupted_answer_stays_if_a_page_shows_it(server, api):
    def interrupt(event):
        if isinstance(event, TextDelta):
            raise KeyboardInterrupt

    for task, kept in ((Task(), []), (PAGE, ["user", "assistant"])):
        chat = server.chat("A long story", api=api, on_event=interrupt)
        with pytest.raises(KeyboardInterrupt):
            chat.submit("Tell me", task=task)
        chat.on_event = None
        chat.ask("Shorter please")
        assert [role for role, *_ in server.last.turns] == [*kept, "user"]


@given(st.lists(st.sampled_from(["undo", "fail"]) | st.lists(st.booleans(), max_size=5), max_size=10))
def test_the_history_is_always_the_runs_that_were_kept(actions):
    chat = Chat(ScriptedModel(lambda turn: 1 / 0 if turn.prompt == "!" else "Ok", repeat=True), journal=False)
    expected, rewound = [], None
    for letter, action in zip("abcdefghij", actions, strict=False):
        if action == "undo" and expected:
            chat.undo()
            expected = rewound[1] if rewound and rewound[0] == expected[-1] else expected[:-1]
        elif action == "fail" and expected:
            with pytest.raises(ValueError, match="ZeroDivisionError"):
                chat.submit("!", task=PAGE, after=[])
        elif isinstance(action, list):
            kept = [run for run, keep in zip(chat.conversation.runs, action, strict=False) if keep]
            chat.submit(letter, task=PAGE, after=[run.number for run in kept])
            rewound = (letter, expected) if len(kept) < len(expected) else rewound
            expected = [*(run.prompt for run in kept), letter]
        assert prompts(chat) == "".join(expected)


def test_a_known_key_is_hidden_in_prompts_attachments_and_decisions(server):
    decisions = [Reject(f"Use {KEY}"), Respond({"key": KEY}), Approve({"key": KEY})]
    echo = tool(lambda key="": "its-own-secret-token", name="f")
    echo.secrets = ["its-own-secret-token"]
    chat = server.chat(calls(*[("f", {})] * 3), tools=[echo], approver=lambda _: decisions.pop(0), system=KEY)
    chat.ask(f"My key is {KEY}", f"export KEY={KEY}", {"key": KEY})
    sent = server.last.raw.decode() + chat.dumps()
    assert KEY not in sent and "its-own" not in sent and server.last.raw.count(b"[hidden]") == 8


def test_help_explains_every_setting():
    assert re.findall(r"(?m)^ +(\w+): ", Chat.__doc__) == list(Chat().settings)


def test_a_key_that_pandas_cut_short_is_hidden_too(server):
    key = "sk-" + "a1b2c3" * 10
    show = tool(lambda: print(pd.Series({"k": key})), name="show", approve="auto")
    server.chat(calls(("show", {})), tools=[show], api_key=key).ask("Go")
    assert "[hidden]..." in server.last.results[0] and "a1b2" not in server.last.results[0]


def test_a_child_process_of_a_models_code_prints_to_the_model_with_keys_hidden(server, capfd):
    echo = tool(lambda: os.system(f"echo key {KEY}") or None, name="f")
    echo.runs_code = True
    server.chat(calls(("f", {})), tools=[echo], approver=approve_all).ask("Go")
    assert server.last.results == ["key [hidden]"] and KEY not in str(capfd.readouterr())
