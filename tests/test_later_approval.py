"""Approval that comes later, in another process."""

import asyncio
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from wire import calls, render

from nbtools import ApprovalRequired, Approve, Chat, Reject, Respond, SettingError, Stopped, approve_all, tool
from nbtools.testing import ScriptedModel, call

paid = []


@tool(once=True, approve=lambda call: "deny" if call.arguments["amount"] > 100 else "ask")
def refund(amount: int):
    paid.append(amount)
    return f"Refunded {amount}"


@tool(approve="auto")
def wipe():
    paid.append("wiped")


@pytest.fixture(autouse=True)
def nothing_paid():
    paid.clear()


def waiting(*amounts):
    """The text of a chat that waits, its calls, and a way to load it."""
    model = ScriptedModel([call("refund", amount=amount) for amount in amounts], lambda turn: " | ".join(turn.texts))
    chat = Chat(model, tools=[refund])
    with pytest.raises(ApprovalRequired) as raised:
        chat.ask("Refund")
    text = chat.dumps()
    return raised.value.calls, lambda: Chat.loads(text, model, tools=[refund])


def test_the_error_holds_the_calls_that_wait_and_each_gets_its_decision():
    (first, second, third), load = waiting(5, "many", 500, 6, 7)
    assert (first.name, first.arguments) == ("refund", {"amount": 5})
    decisions = {first.id: Approve({"amount": 4}), second.id: Reject("No"), third.id: Respond("By hand")}
    reply = load().resume(decisions=decisions)
    assert [record.status for record in reply.calls] == ["ok", "invalid", "denied", "rejected", "answered"]
    assert paid == [4] and reply.calls[0].decided_by == "resume"


@pytest.mark.parametrize(("amount", "status"), [("x", "invalid"), (101, "denied")])
def test_a_decision_goes_through_the_schema_and_the_policy(amount, status):
    (one,), load = waiting(5)
    reply = asyncio.run(load().resume_async(decisions={one.id: Approve({"amount": amount})}))
    assert (reply.calls[0].status, paid) == (status, [])


@pytest.mark.parametrize(
    ("wrong", "told"), [({"nope": Approve()}, "No call with the id 'nope'"), ({1: True}, "No call")]
)
def test_an_unknown_id_is_an_error_before_anything_runs(wrong, told):
    (one,), load = waiting(5)
    chat = load()
    with pytest.raises(SettingError, match=told):
        chat.resume(decisions={one.id: Approve()} | wrong)
    with pytest.raises(SettingError, match="A decision is"):
        chat.resume(decisions={one.id: True})
    with pytest.raises(ApprovalRequired):
        chat.resume()
    assert not paid


def test_undecided_calls_go_on_waiting_and_the_order_holds():
    (first, second, third), load = waiting(1, 2, 3)
    chat = load()
    with pytest.raises(ApprovalRequired) as raised:
        chat.resume(decisions={first.id: Approve(), third.id: Approve()})
    assert (raised.value.calls, paid) == ([second], [1])
    chat.resume(decisions={second.id: Approve()})
    assert paid == [1, 2, 3]


@pytest.mark.parametrize("decision", [Approve(), Approve(again=True), Approve({"amount": 4}, again=True)])
def test_resuming_the_same_text_twice_does_not_repeat_a_once_call(decision):
    (one,), load = waiting(5)
    statuses = [load().resume(decisions={one.id: decision}).calls[0].status for _ in range(2)]
    assert (statuses, len(paid)) == (["ok", "reused"], 1)


def test_a_decision_does_not_fit_a_later_call_that_the_server_gave_the_same_id(server):
    server.default = lambda request: render_with_one_id(len(request.results))
    chat = server.chat(tools=[refund], stream=False)
    with pytest.raises(ApprovalRequired) as first:
        chat.ask("Refund")
    old = {first.value.calls[0].id: Approve()}
    with pytest.raises(ApprovalRequired) as second:
        chat.resume(decisions=old)
    loaded = Chat.loads(chat.dumps(), ScriptedModel("", "", "Done"), tools=[refund])
    with pytest.raises(SettingError, match="No call with the id"):
        loaded.resume(decisions=old)
    loaded.resume(decisions={second.value.calls[0].id: Approve()})
    assert paid == [1, 2]


def render_with_one_id(done):
    return render(calls(("refund", {"amount": done + 1})), "chat", stream=False)


def stop(*_):
    raise Stopped


def test_a_waiting_review_is_never_stored_and_returns_in_its_own_chat():
    salary = tool(lambda: paid.append(1) or "private 9731", name="salary", approve="auto", review=True)
    model = ScriptedModel(call("salary"), lambda turn: turn.texts[0])
    chat = Chat(model, tools=[salary], reviewer=stop)
    with pytest.raises(Stopped):
        chat.ask("Go")
    assert "9731" not in chat.dumps()
    assert Chat.loads(chat.dumps(), model, tools=[salary], reviewer=approve_all).resume().text.startswith("Withheld")
    chat.reviewer = approve_all
    assert (chat.resume().text, paid) == ("private 9731", [1])


def test_only_the_part_of_a_result_that_was_released_is_stored():
    log = tool(lambda: ["line"] * 10_000 + ["unseen"], name="log", approve="auto", review=True)
    chat = Chat(ScriptedModel(call("log"), "Ok"), tools=[log], reviewer=approve_all, max_result_chars=200)
    assert chat.ask("Go").calls[0].result[-1] == "unseen"
    assert "unseen" not in chat.dumps() and len(chat.dumps()) < 4000


@dataclass
class Outcome:
    refunded: int


def test_a_loaded_run_keeps_its_tools_and_asks_for_its_type():
    model = ScriptedModel(call("refund", amount=5), call("wipe"), call("final_answer", refunded=5))
    chat = Chat(model, tools=[wipe])
    with pytest.raises(ApprovalRequired):
        chat.ask("Refund", tools=[refund], output=Outcome, tool_choice="refund")
    text = chat.dumps()
    assert json.loads(text)["runs"][0]["tool_choice"] == "refund"
    with pytest.raises(SettingError, match="asked with the tool refund"):
        Chat.loads(text, model, tools=[wipe]).resume(output=Outcome)
    loaded = Chat.loads(text, model, tools=[wipe, refund], approver=approve_all)
    with pytest.raises(SettingError, match="Give Outcome again"):
        loaded.resume()
    assert (loaded.resume(output=Outcome).value, paid) == (Outcome(5), [5])


SERVICE = """
import sys
from pathlib import Path
from nbtools import ApprovalRequired, Approve, Chat, tool
from nbtools.testing import ScriptedModel, call

class Bank:
    def refund(self, amount: int):
        print("paid", amount)

model, tools = ScriptedModel(call("refund", amount=5), "Done"), [tool(Bank().refund, once=True)]
if sys.argv[1:]:
    reply = Chat.loads(Path("row").read_text(), model, tools=tools).resume(decisions={sys.argv[1]: Approve()})
    print(reply.calls[0].status)
else:
    try:
        (chat := Chat(model, tools=tools)).ask("Refund")
    except ApprovalRequired as error:
        Path("row").write_text(chat.dumps())
        print(error.calls[0].id)
"""


@pytest.mark.slow
def test_other_processes_take_the_decision_up_and_pay_once():
    def run(*arguments):
        return subprocess.check_output([sys.executable, "service.py", *arguments], text=True, timeout=60, input="")

    Path("service.py").write_text(SERVICE)
    id_ = run().strip()
    assert [run(id_), run(id_)] == ["paid 5\nok\n", "reused\n"]


def test_a_second_resume_with_another_edit_does_not_pay_again():
    (one,), load = waiting(5)
    load().resume(decisions={one.id: Approve()})
    reply = load().resume(decisions={one.id: Approve({"amount": 4})})
    assert paid == [5] and 'earlier result of a call with {"amount":5}' in reply.text


@pytest.mark.parametrize("parallel", [True, False])
def test_decisions_that_come_one_at_a_time_each_take_effect(parallel):
    tools = [tool(lambda n: paid.append(n), name="f", parallel=parallel)]
    model = ScriptedModel([call("f", n=n) for n in range(3)], "Done")
    chat = Chat(model, tools=tools)
    with pytest.raises(ApprovalRequired) as raised:
        chat.ask("Go")
    first, second, third = (one.id for one in raised.value.calls)
    for decisions, left in (({third: Reject()}, [first, second]), ({first: Approve()}, [second])):
        chat = Chat.loads(chat.dumps(), model, tools=tools)
        with pytest.raises(ApprovalRequired) as raised:
            chat.resume(decisions=decisions)
        assert [one.id for one in raised.value.calls] == left
    Chat.loads(chat.dumps(), model, tools=tools).resume(decisions={second: Approve()})
    assert paid == [0, 1]


def test_a_second_resume_does_not_send_a_later_mail_again_in_other_words():
    wordings = iter(["Refunded.", "Here is your receipt.", "We refunded you."])
    mail = tool(lambda body: paid.append(body), name="mail", once=True, approve="auto")
    write = lambda _: call("mail", body=next(wordings))  # noqa: E731
    model, tools = (
        ScriptedModel(call("refund", amount=5), write, call("refund", amount=6), write, "Done"),
        [refund, mail],
    )

    def resume(chat):
        decisions = {chat.calls.call_id.iloc[-1]: Approve()}
        Chat.loads(chat.dumps(), model, tools=tools).resume(decisions=decisions)

    with pytest.raises(ApprovalRequired):
        (chat := Chat(model, tools=tools)).ask("Refund")
    with pytest.raises(ApprovalRequired):
        (first := Chat.loads(chat.dumps(), model, tools=tools)).resume(decisions={"call_0_0": Approve()})
    resume(first)  # going on from a newer text repeats nothing
    with pytest.raises(ApprovalRequired, match="another copy of this conversation"):
        resume(chat)
    assert paid == [5, "Refunded.", 6, "Here is your receipt."]


def test_a_decision_that_is_delivered_twice_does_not_start_an_unfinished_call_again():
    def crash():
        paid.append(1)
        raise KeyboardInterrupt

    model, tools = ScriptedModel(call("crash"), "Done"), [tool(crash, once=True)]
    with pytest.raises(ApprovalRequired):
        (chat := Chat(model, tools=tools)).ask("Go")
    again = Approve(again=True)
    for decision, ending in [(Approve(), KeyboardInterrupt), (again, KeyboardInterrupt), (again, ApprovalRequired)]:
        with pytest.raises(ending):
            Chat.loads(chat.dumps(), model, tools=tools).resume(decisions={"call_0_0": decision})
    assert paid == [1, 1]
    with pytest.raises(KeyboardInterrupt):
        Chat.loads(chat.dumps(), model, tools=tools, approver=lambda _: again).resume()


def test_what_a_later_review_withheld_is_not_stored_with_an_earlier_result():
    seen = []
    note = tool(lambda word: seen.append(word.upper()) or seen, name="note", approve="auto", review=True)
    model = ScriptedModel(call("note", word="open"), call("note", word="private"), "Ok")
    chat = Chat(model, tools=[note], reviewer=lambda _, result: Reject() if "PRIVATE" in result.text else Approve())
    chat.ask("Go")
    assert "OPEN" in chat.dumps() and "PRIVATE" not in chat.dumps()
    seen.pop()
    assert Chat.loads(chat.dumps()).calls.result[0] == ["OPEN"]


def test_a_rejection_that_comes_after_the_call_ran_says_so(capsys):
    (one,), load = waiting(5)
    for decision in (Approve(), Reject()):
        load().resume(decisions={one.id: decision})
    assert "refund does not run this time. This call already ran at" in capsys.readouterr().err
