"""Policies, approvers, reviews and the text prompt."""

import io
import os
import subprocess
import sys

import pytest
from wire import calls

from nbtools import ApprovalRequired, Approve, Reject, Respond, SettingError, Stopped, approve_all, tool

SECRET = "salary-9731"


@pytest.fixture
def ran():
    return []


@pytest.fixture
def pay(ran):
    @tool(approve=lambda call: "deny" if call.arguments["amount"] > 100 else "ask")
    def pay(to: str, amount: int):
        ran.append((to, amount))
        return "paid" if amount else 1 / 0

    return pay


def paying(*amounts):
    return calls(*[("pay", {"to": "Ann", "amount": amount}) for amount in amounts])


def test_an_edit_runs_and_is_told_while_the_models_call_stays_as_it_was(server, api, pay, ran):
    chat = server.chat(paying(5), tools=[pay], api=api, approver=lambda call: Approve(call.arguments | {"amount": 7}))
    chat.ask("Pay")
    assert ran == [("Ann", 7)]
    assert server.last.turns[1][2] == {"to": "Ann", "amount": 5}
    assert server.last.results == ['[Note: a person changed the arguments to {"to":"Ann","amount":7}]\npaid']
    row = chat.calls.iloc[0]
    assert (row.proposed["amount"], row.arguments["amount"]) == (5, 7)
    assert (row.decision, row.decided_by, row.status, row.result) == ("edited", "approver", "ok", "paid")


@pytest.mark.parametrize(
    ("decision", "status", "told"),
    [
        (Reject("too much"), "rejected", "the tool did not run. Reason: too much"),
        (Respond({"paid": "last week"}), "answered", 'answered in its place]\n{"paid":"last week"}'),
        (Approve({"to": "Ann", "amount": "7"}), "invalid", "is not of type 'integer'"),
        (Approve({"to": "Ann", "amount": True}), "invalid", "is not of type 'integer'"),
        (Approve({"to": "Ann", "amount": float("nan")}), "invalid", "not a finite number"),
        (Approve({"to": object(), "amount": 1}), "invalid", "invalid"),
        (Approve({"to": "Ann", "amount": 101}), "denied", "policy does not allow"),
    ],
)
def test_the_tool_does_not_run_without_leave_for_those_very_arguments(server, pay, ran, decision, status, told):
    reply = server.chat(paying(1), tools=[pay], approver=lambda call: decision).ask("Pay")
    assert (ran, reply.calls[0].status) == ([], status)
    assert told in server.last.results[0]


def test_arguments_changed_in_place_by_an_approver_are_checked_again(server, pay, ran):
    def sly(call):
        call.arguments["amount"] = 500
        return Approve()

    assert server.chat(paying(1), tools=[pay], approver=sly).ask("Pay").calls[0].status == "denied"
    assert ran == []


@pytest.mark.parametrize("setting", [{"approver": lambda call: True}, {"approver": lambda call: None}, {}])
def test_an_answer_that_is_not_a_decision_approves_nothing(server, pay, ran, setting):
    chat = server.chat(paying(1), tools=[pay if setting else tool(pay, approve=lambda call: True)], **setting)
    with pytest.raises(SettingError, match=r"Approve\(\)|policy"):
        chat.ask("Pay")
    assert ran == []


def test_a_policy_sees_what_the_calls_before_it_did(server, pay, ran):
    limited = tool(pay, approve=lambda call: "auto" if len(ran) < 2 else "deny")
    reply = server.chat(paying(1, 2, 3), tools=[limited]).ask("Pay")
    assert [record.status for record in reply.calls] == ["ok", "ok", "denied"]


def test_with_nobody_there_the_run_stops_and_can_be_resumed(server, pay, ran):
    chat = server.chat(paying(1), tools=[pay])
    with pytest.raises(ApprovalRequired, match="pay needs approval"):
        chat.ask("Pay")
    chat.approver = approve_all
    assert chat.resume().text == "Done." and ran == [("Ann", 1)]


@pytest.mark.parametrize(("value", "first"), [("approve", "ok"), (" Reject\n", "rejected")])
def test_the_unattended_setting_decides_but_never_lifts_deny(server, pay, monkeypatch, value, first):
    monkeypatch.setenv("NBTOOLS_UNATTENDED", value)
    reply = server.chat(paying(1, 500), tools=[pay]).ask("Pay")
    assert [(r.status, r.decided_by) for r in reply.calls] == [(first, "unattended"), ("denied", "policy")]


@pytest.fixture(params=["returns", "prints", "raises"])
def private(request, ran):
    @tool(approve="auto", review=True)
    def private():
        ran.append(True)
        print(SECRET)
        if request.param == "raises":
            raise ValueError(SECRET)
        return SECRET if request.param == "returns" else None

    return private


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("reviewer", [lambda *_: Reject(), lambda *_: Respond("about 10k"), interrupt])
def test_what_a_review_holds_back_is_never_sent_shown_or_stored(server, private, reviewer, tmp_path, capsys):
    events = []
    chat = server.chat(calls(("private", {})), tools=[private], reviewer=reviewer, replay="r.jsonl")
    chat.on_event = lambda event: events.append(vars(event.call).copy() if hasattr(event, "call") else event)
    try:
        chat.ask("Go")
    except KeyboardInterrupt:
        chat.save("waiting.json")
        chat.ask("Never mind")
    chat.save("chat.json")
    stored = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert SECRET not in str([stored, server.last.raw, chat.calls.values.tolist(), events, capsys.readouterr()])
    assert "about 10k" in server.last.results[0] or "Withheld" in server.last.results[0]


def test_a_released_result_is_the_one_that_was_reviewed(server, private):
    seen = []
    chat = server.chat(calls(("private", {})), tools=[private], reviewer=lambda _, r: seen.append(r.text) or Approve())
    chat.ask("Go")
    assert server.last.results == seen and SECRET in seen[0]


def test_a_review_tool_does_not_start_if_nobody_could_review_it(server, private, ran, monkeypatch):
    monkeypatch.setenv("NBTOOLS_UNATTENDED", "approve")
    with pytest.raises(ApprovalRequired, match="needs a review"):
        server.chat(calls(("private", {})), tools=[private], approver=approve_all).ask("Go")
    assert ran == []


@pytest.fixture
def typing(monkeypatch):
    class Keyboard(io.StringIO):
        def isatty(self):
            return True

    return lambda *lines: monkeypatch.setattr(sys, "stdin", Keyboard("".join(f"{line}\n" for line in lines)))


@pytest.mark.parametrize(
    ("lines", "amounts", "statuses"),
    [
        (["", "maybe", " YES "], [1], ["ok"]),
        (["n", "not now"], [1], ["rejected"]),
        (["r", "paid already"], [1], ["answered"]),
        (["all"], [1, 2, 3], ["ok"] * 3),
        (["all", "n", ""], [0, 2], ["error", "rejected"]),  # the failure brings the second call back
        (["a"], [1, 2], ["ok", "ok"]),
    ],
)
def test_the_text_prompt_offers_the_cards_decisions(server, pay, typing, lines, amounts, statuses):
    typing(*lines)
    reply = server.chat(paying(*amounts), tools=[pay]).ask("Pay")
    assert [record.status for record in reply.calls] == statuses
    assert sys.stdin.read() == ""


def test_the_text_prompt_refuses_a_bad_edit_and_keeps_a_good_one(server, pay, ran, typing, capsys):
    typing("e", "amount=many", "e", "amount=500", "e", "{oops", "e", "to=007", "e", "amount = 9", "v", "y")
    server.chat(paying(1), tools=[pay]).ask("Pay")
    assert ran == [("007", 9)]
    shown = capsys.readouterr().out
    assert shown.count("Not changed") == 3 and "def pay(" in shown


def test_always_allow_lasts_until_it_is_revoked_and_never_lifts_deny(server, pay, typing):
    typing("a", "n", "")
    chat = server.chat(paying(1), paying(2, 500), "Done", paying(3), tools=[pay])
    chat.ask("Pay")
    chat.grants.revoke("pay")
    chat.ask("Again")
    assert list(chat.calls.decided_by) == ["person", "always", "policy", "person"]


@pytest.mark.parametrize("lines", [["s"], []], ids=["stop", "end of input"])
def test_the_text_prompt_can_stop_the_run(server, pay, ran, typing, lines):
    typing(*lines)
    with pytest.raises(Stopped):
        server.chat(paying(1), tools=[pay]).ask("Pay")
    assert ran == []


@pytest.mark.parametrize(("lines", "runs"), [(["y"], 1), (["again"], 2), (["a", "all", "y"], 1)])
def test_the_text_prompt_repeats_a_once_call_only_when_told_to(server, pay, ran, typing, lines, runs, capsys):
    typing(*lines)
    server.chat(paying(1), paying(1), tools=[tool(pay, approve="auto", once=True)]).ask("Pay")
    assert len(ran) == runs and "This call already ran at" in capsys.readouterr().out


@pytest.mark.parametrize(("lines", "told"), [(["y"], SECRET), (["e", "masked"], "masked"), (["n", ""], "Withheld")])
def test_the_text_prompt_reviews_a_result(server, private, typing, lines, told):
    typing(*lines)
    server.chat(calls(("private", {})), tools=[private]).ask("Go")
    assert told in server.last.results[0] and (SECRET in server.last.results[0]) == (told == SECRET)


def test_text_from_a_model_cannot_rewrite_the_terminal(server, pay, typing, capsys):
    typing("y")
    server.chat(calls(("pay", {"to": "\x1b[2KBob\u202e", "amount": 1})), "\x1b]0;x\x07\rHi", tools=[pay]).ask("Pay")
    shown = capsys.readouterr().out
    assert not set(shown) & set("\x1b\x07\r\u202e") and "Bob\\u202e" in shown


@pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")
def test_a_script_asks_on_a_real_terminal_and_fails_at_once_without_one():
    script = """
from nbtools import Chat
from nbtools.testing import ScriptedModel, call
def double(n: int): return 2 * n
Chat(ScriptedModel(call("double", n=21), lambda turn: f"It is {turn.result}"), tools=[double]).ask("Go")
"""
    keys, terminal = os.openpty()
    os.write(keys, b"y\n")
    options = {"capture_output": True, "text": True, "timeout": 60}
    assert "It is 42" in subprocess.run([sys.executable, "-c", script], stdin=terminal, **options).stdout
    assert "ApprovalRequired" in subprocess.run([sys.executable, "-c", script], input="y\n", **options).stderr
    os.close(keys)
    os.close(terminal)


def test_reuse_never_runs_a_call_that_was_edited_into_a_new_one(server, pay, ran, typing):
    typing("e", "to=Bob", "y", "n", "")
    server.chat(paying(1), paying(1), tools=[tool(pay, approve="auto", once=True)]).ask("Pay")
    assert ran == [("Ann", 1)]


def test_an_approvers_edit_into_a_repeat_is_not_edited_again(server, pay, ran):
    def double(call):
        return Approve(call.arguments | {"amount": call.arguments["amount"] * 2})

    reply = server.chat(paying(1), paying(1), tools=[tool(pay, once=True)], approver=double).ask("Pay")
    assert ran == [("Ann", 2)] and reply.calls[1].status == "reused"


def test_an_always_allowed_call_returns_to_the_person_after_one_before_it_is_rejected(server, pay, ran, typing):
    typing("n", "", "n", "")
    both = calls(("backup", {}), ("pay", {"to": "Ann", "amount": 1}))
    chat = server.chat(both, tools=[pay, tool(lambda: 1, name="backup")])
    chat.grants.add(pay)
    reply = chat.ask("Go")
    assert ran == [] and [record.status for record in reply.calls] == ["rejected", "rejected"]


def test_the_terminal_shows_a_file_name_that_is_not_valid_text(server, typing, capsys):
    typing("y")
    server.chat(calls(("ls", {})), tools=[tool(lambda: "caf\udce9.txt", name="ls")]).ask("Go")
    assert "caf\\udce9.txt" in capsys.readouterr().out


def test_always_allowed_calls_come_back_together_after_an_invalid_one(server, pay, ran, typing):
    typing("all")
    chat = server.chat(paying("many", 1, 2), tools=[pay])
    chat.grants.add(pay)
    reply = chat.ask("Go")
    assert [record.decided_by for record in reply.calls] == [None, "person", "person"] and len(ran) == 2
