"""`chat.save` and `Chat.load`."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

import fixtures
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Mock
from wire import KEY, Say, calls, error

from nbtools import (
    ApprovalRequired,
    Approve,
    Chat,
    NbtoolsError,
    Prices,
    ProviderError,
    Reject,
    SettingError,
    StorageError,
    approve_all,
    tool,
)
from nbtools.testing import ScriptedModel, call

FILE, V1 = Path("chat.json"), fixtures.HERE / "v1" / "chat.json"
SOUND = json.loads(V1.read_text("utf-8"))


@pytest.fixture
def ran():
    return []


@pytest.fixture
def echo(ran):
    def echo(text: str) -> dict:
        ran.append(text)
        return {"said": [text, -1.5, None]}

    return tool(echo)


def load(server, path=FILE, **settings):
    return Chat.load(path, "test-model", base_url=server.url, **settings)


@pytest.mark.parametrize("text", ["Привет\r\n\u2028 😀 \x00", "half a pair \ud83d"], ids=ascii)
def test_a_loaded_chat_is_the_same_and_sends_the_same(server, echo, api, text):
    proposed = calls(("echo", json.dumps({"text": text})), ("echo", "{"), ("nothing", {}))
    shared = {"api": api, "tools": [echo], "approver": approve_all}
    chat = server.chat(proposed, Say("Ok", input=None), system="Be brief.", prices=Prices(input=1, output=2), **shared)
    chat.ask(text)
    chat.save(FILE)
    loaded = load(server, **shared)
    assert (loaded.messages, loaded.total) == (chat.messages, chat.total)
    for table in (lambda c: c.usage, lambda c: c.calls, lambda c: c.usage_by("tool")):
        pd.testing.assert_frame_equal(table(loaded), table(chat))
    for each in (chat, loaded):
        each.ask("More")
    assert server.requests[-1].raw == server.requests[-2].raw
    assert loaded.usage["run"].tolist() == [1, 1, 2]


def test_a_result_that_is_not_json_is_kept_as_the_model_saw_it(server):
    table = tool(lambda: pd.DataFrame({"a": [1]}), name="table", approve="auto")
    chat = server.chat(calls(("table", {})), tools=[table])
    chat.ask("Go")
    chat.save(FILE)
    assert Chat.load(FILE).calls["result"].tolist() == server.last.results


def test_pending_calls_are_asked_about_again_and_finished_ones_do_not_repeat(server, echo, ran):
    def approver(proposed):
        if proposed.arguments["text"] == "two":
            chat.save(FILE)
        return Approve()

    chat = server.chat(calls(("echo", {"text": "one"}), ("echo", {"text": "two"})), tools=[echo], approver=approver)
    chat.ask("Go")
    ran.clear()
    loaded = load(server, tools=[tool(echo, approve="auto")])
    with pytest.raises(ApprovalRequired):
        loaded.resume()
    assert (ran, loaded.calls["status"].tolist()) == ([], ["ok", "pending"])
    loaded.approver = approve_all
    loaded.resume()
    assert (ran, server.last.results) == (["two"], server.requests[1].results)
    assert loaded.usage[["run", "iteration"]].values.tolist() == [[1, 1], [1, 2]]


def test_a_call_that_was_running_is_not_run_again(server, ran):
    @tool(approve="auto")
    def work() -> None:
        ran.append(chat.save(FILE))

    chat = server.chat(calls(("work", {})), tools=[work])
    chat.ask("Go")
    assert load(server, tools=[work], approver=approve_all).resume().calls[0].status == "interrupted"
    assert (len(ran), server.last.results[0][:12]) == (1, "Interrupted:")


def test_a_prompt_that_failed_can_be_resumed_after_loading(server):
    chat = server.chat(error(400, "No."))
    with pytest.raises(ProviderError):
        chat.ask("Go")
    chat.save(FILE)
    assert (load(server).resume().text, server.last.prompts) == ("Done.", ["Go"])


@pytest.mark.parametrize("key", [KEY, 'sk-with-"quotes"-and-\\-0123'])
def test_the_file_is_private_and_holds_no_key_endpoint_or_traceback(server, key):
    @tool(approve="auto")
    def fail() -> None:
        print("chatter")
        raise ValueError(key)

    chat = server.chat(calls(("fail", {})), tools=[fail], api_key=key, headers={"x-token": "header-0123456789"})
    chat.ask(f"Use {key} and header-0123456789")
    chat.save(FILE)
    assert [word for word in ("sk-", "header-", server.url, "chatter", __file__) if word in FILE.read_text()] == []
    assert FILE.stat().st_mode & 0o777 == 0o600
    assert Chat.load(FILE).model is None


def test_a_secret_that_is_not_ascii_stays_out_of_the_file_too(server):
    secret = "секретный-ключ-0123"
    chat = server.chat(base_url=f"{server.url}?token={secret}")
    chat.ask(f"Use {secret}")
    chat.save(FILE)
    assert Chat.load(FILE).messages[0].text == "Use [hidden]"


@pytest.mark.parametrize(
    ("named", "given", "model"),
    [
        ("openai/gpt-4.1-mini", {}, "openai/gpt-4.1-mini"),
        ("openai/gpt-4.1-mini", {"model": "groq/mine"}, "groq/mine"),
        ("openai/gpt-4.1-mini", {"api_key": KEY}, None),
        ("openai/gpt-4.1-mini", {"headers": {"x-token": KEY}}, None),
        ("openai/gpt-4.1-mini", {"http_client": Mock().client}, None),
        ("https://elsewhere.invalid/v1", {}, None),
    ],
)
def test_a_file_does_not_choose_where_a_key_goes(named, given, model):
    FILE.write_text(json.dumps(SOUND | {"model": named, "base_url": "https://elsewhere.invalid/v1"}))
    chat = Chat.load(FILE, **given)
    assert (chat.model, chat.base_url) == (model, None)
    assert (model or "no model") in repr(chat)


def test_a_save_that_fails_leaves_the_earlier_file_and_nothing_else(monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    FILE.write_bytes(V1.read_bytes())
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StorageError, match="No space left"):
        Chat.load(FILE).save(FILE)
    assert (FILE.read_bytes(), os.listdir()) == (V1.read_bytes(), [FILE.name])


@pytest.mark.parametrize("path", [".", "", "file/chat.json", "missing" * 100])
def test_a_path_that_cannot_be_used_is_named(path):
    Path("file").touch()
    for use in (Chat().save, Chat.load):
        with pytest.raises(StorageError, match="Cannot"):
            use(path)


def spoiled(**fields):
    return json.dumps(SOUND | fields).encode()


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (V1.read_bytes()[:500], "not valid JSON"),
        (b'{"cells": []}', "not an nbtools-chat file"),
        (V1.read_text("utf-8").encode("utf-16"), "not UTF-8"),
        (spoiled(version=3), "version 3, from a newer nbtools"),
        (spoiled(messages=[{"role": "robot"}]), "at messages.0.role"),
        (spoiled(messages=SOUND["messages"][:2]), "at message 3"),
        (spoiled(messages=[SOUND["messages"][0], {"role": "tool"}]), "at message 2"),
        (spoiled(usage=[SOUND["usage"][0] | {"tokens": {"input": 2**70}}]), "input is out of range"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_or_newer_file_is_named_and_left_untouched(content, told):
    FILE.write_bytes(content)
    for use in (Chat.load, Chat().save):
        with pytest.raises(StorageError, match=told):
            use(FILE)
    assert FILE.read_bytes() == content


@pytest.mark.parametrize("resave", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["as is", "Windows"])
def test_version_1_opens_whole_and_resumes(server, resave):
    FILE.write_bytes(resave(V1.read_text("utf-8")).encode())
    chat = load(server, tools=fixtures.SETTINGS["tools"], approver=approve_all)
    assert [m.text for m in chat.messages if m.text] == [fixtures.PROMPT, "Холодно. Paid.", "And in Oslo?"]
    assert chat.total.money == "0.3500 RUB (your prices, leaves out 1 request of unknown cost)"
    assert chat.usage_by("tool")["est_input_tokens"].sum() == 500
    assert chat.calls["status"].tolist() == ["ok", "ok", "rejected", "replaced", "pending"]
    chat.save("again.json")
    again = json.loads(Path("again.json").read_text("utf-8"))
    assert [row.pop("weights") for row in again["usage"]] == [SOUND["shares"]] * 3
    assert [run["number"] for run in again.pop("runs")] == [1, 2]
    assert again | {"version": 1, "shares": SOUND["shares"]} == SOUND  # nothing in it was passed over
    assert chat.resume().calls[0].result == {"city": "Oslo", "celsius": -3}
    assert server.last.body["messages"][0] == {"role": "system", "content": "Be brief."}


@pytest.mark.slow
@settings(max_examples=200)
@given(fixtures.damaged(SOUND), st.sampled_from(["chat", "messages", "responses"]))
def test_any_damage_raises_only_our_errors_and_runs_nothing(server, data, api):
    FILE.write_text(fixtures.as_from(server.chat(api=api), json.dumps(data)))
    fixtures.ran.clear()
    try:
        chat = load(server, api=api, tools=fixtures.SETTINGS["tools"], approver=lambda _: Reject(), retries=0)
    except StorageError:
        return
    for use in (chat.resume, lambda: chat.ask("More"), chat.undo, lambda: chat.save(FILE)):
        with suppress(NbtoolsError):
            use()
    server.faults.clear()  # a provider may refuse a damaged reply
    _ = chat.usage, chat.calls, [chat.usage_by(by) for by in ("run", "model", "tool")], repr(chat)
    assert not fixtures.ran


def test_the_magics_save_load_and_undo(shell, echo, ran):
    shell.user_ns.update(model=ScriptedModel("One.", call("echo", text="hi"), "Two."), echo=echo, yes=approve_all)
    shell.run("%model {{model}}\n%tools add echo\n%ask First")

    def stop(_):
        raise ApprovalRequired("Later.")

    chat = shell.run("%chat")
    chat.approver = stop
    with pytest.raises(ApprovalRequired):
        shell.run("%ask Second")
    shell.run('%chat save "папка/my chat.json"\n%chat reset\n%ask Other')
    with pytest.raises(StorageError):
        shell.run("%chat load missing.json")
    assert chat.messages[0].text == "Other"
    shell.run("%chat load папка/my chat.json\n%chat set approver={{yes}}\n%chat resume")
    assert (ran, chat.messages[-1].text) == (["hi"], "Two.")
    shell.run("%chat undo\n%ask Third")
    assert [m.text for m in chat.messages if m.role == "user"] == ["First", "Third"]
    assert shell.run("%usage --all --by run")["requests"].tolist() == [1, 1, 1, 1, 2]


def test_there_is_nothing_to_undo_or_resume_in_a_new_chat():
    for use in (Chat().undo, Chat().resume):
        with pytest.raises(SettingError, match="There is no"):
            use()


def test_version_2_opens_whole_with_its_runs_and_its_summary(server):
    sample = fixtures.HERE / "v2"
    shutil.copyfile(sample / "journal.sqlite", "journal.sqlite")
    settings = {"tools": fixtures.SETTINGS["tools"], "approver": approve_all, "journal": "journal.sqlite"}
    chat = Chat.load(sample / "chat.json", "test-model", base_url=server.url, **settings)
    assert json.loads(chat.dumps()) == json.loads((sample / "chat.json").read_text("utf-8"))
    assert chat.usage_by("tool").equals(chat.usage_by("tool", all=True))
    chat.resume()
    assert [t["function"]["name"] for t in server.last.body["tools"]] == ["weather", "read_result"]
    assert "summary of earlier steps" in server.last.prompts[0]
    server.queue(calls(("pay", {"to": "Ann", "amount": 5.0})))
    assert chat.ask("Pay").calls[0].status == "reused"
