"""`once` tools: an effect never happens twice by itself."""

import asyncio
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from nbtools import ApprovalRequired, Approve, Chat, Reject, SettingError, Tool, approve_all, current_call, tool
from nbtools.testing import ScriptedModel, call

ANN = call("pay", to="Ann", amount=5)


class Bank:
    def __init__(self):
        self.paid, self.ids, self.seen, self.fault = [], [], [], None

    def pay(self, to: str, amount: float, note: str = "") -> str:
        self.paid.append(to)
        self.ids.append(current_call().operation_id)
        if self.fault:
            raise self.fault
        return f"receipt {len(self.paid)}"

    def chat(self, *steps, decision=None, **options):
        """A new chat, as after a restart. With no decision, there is no approver."""

        def approver(proposed):
            self.seen.append(proposed.earlier)
            return decision

        pay = tool(self.pay, **{"once": True, "approve": "auto"} | options)
        model = ScriptedModel(*steps or [ANN], lambda turn: turn.texts[-1])
        return Chat(model, tools=[pay], approver=decision and approver)

    def ask(self, *steps, **options):
        return self.chat(*steps, **options).ask("Pay")


@pytest.fixture
def bank():
    return Bank()


def test_the_intent_is_on_disk_before_the_tool_starts_and_the_result_after():
    def operations() -> list:
        with closing(sqlite3.connect(".nbtools/journal.sqlite")) as db:
            return db.execute("SELECT tool, result IS NOT NULL FROM operations").fetchall()

    reply = Chat(ScriptedModel(call("operations"), "Ok"), tools=[tool(operations, once=True, approve="auto")]).ask("Go")
    assert (reply.calls[0].result, operations()) == ([("operations", 0)], [("operations", 1)])


def test_a_repeat_never_runs_by_itself(bank):
    bank.ask()
    chat = bank.chat()
    chat.grants.add(chat.tools[0])
    with pytest.raises(ApprovalRequired, match="already ran at"):
        chat.ask("Pay")
    assert bank.paid == ["Ann"]


@pytest.mark.parametrize("steps", [[ANN, ANN], [[ANN, ANN]]], ids=["in the next reply", "in the same reply"])
def test_a_plain_approval_reuses_the_result_and_the_model_is_told_from_when(bank, steps):
    reply = bank.ask(*steps, decision=Approve(), parallel=True)
    (earlier,) = bank.seen
    assert (bank.paid, [record.status for record in reply.calls]) == (["Ann"], ["ok", "reused"])
    assert f"earlier result of the same call, from {earlier.started:%Y-%m-%d %H:%M:%S} UTC]\nreceipt 1" in reply.text


def test_unattended_approval_reuses_too(bank, monkeypatch):
    monkeypatch.setenv("NBTOOLS_UNATTENDED", "approve")
    assert [bank.ask(approve="ask").calls[0].status for _ in range(2)] == ["ok", "reused"]


def test_again_repeats_a_finished_call_under_a_new_id(bank):
    bank.ask()
    assert bank.ask(decision=Approve(again=True)).text == "receipt 2"
    assert bank.ask(decision=Approve()).text.endswith("receipt 2")
    assert len(set(bank.ids)) == 2


@pytest.mark.parametrize(
    ("second", "runs"),
    [
        (call("pay", amount=5, to="Ann"), 1),
        (call("pay", to="Ann", amount=5.0), 1),
        (call("pay", to="Ann", amount=5, note=""), 1),
        (call("pay", to="Ann", amount=5.5), 2),
        (call("pay", to="Ann", amount=5, note="rent"), 2),
    ],
)
def test_an_operation_is_its_arguments_however_they_are_written(bank, second, runs):
    bank.ask(ANN, second, decision=Approve())
    assert len(bank.paid) == runs


def test_an_operation_is_its_final_arguments(bank):
    to_bob = Approve({"to": "Bob", "amount": 5})
    bank.ask(decision=to_bob, approve="ask")
    assert bank.ask(decision=to_bob, approve="ask").calls[0].status == "reused"
    assert bank.ask(decision=Approve(again=True)).calls[0].status == "ok"
    assert bank.paid == ["Bob", "Ann"]


def test_again_does_not_cover_a_repeat_that_the_approver_was_not_shown(bank):
    bank.ask()
    chat = bank.chat(call("pay", to="Bob", amount=5), approve="ask")
    chat.approver = lambda proposed: Reject() if proposed.earlier else Approve(ANN.arguments, again=True)
    assert (chat.ask("Pay").calls[0].status, bank.paid) == ("rejected", ["Ann"])


@pytest.mark.parametrize(
    "key", [lambda c: c.arguments["to"], lambda c: (c.arguments["to"], datetime(2026, 1, 1, tzinfo=UTC).date())]
)
def test_a_key_function_says_what_counts_as_the_same(bank, key):
    bank.ask(ANN, call("pay", to="Ann", amount=9), call("pay", to="Bob", amount=5), decision=Approve(), once=key)
    assert bank.paid == ["Ann", "Bob"]


def test_a_set_is_the_same_key_in_any_order(bank):
    for numbers in ([0, 8], [8, 0]):  # these collide, so each set keeps its own order
        bank.ask(decision=Approve(), once=lambda _, numbers=numbers: set(numbers))
    assert bank.paid == ["Ann"]


@pytest.mark.parametrize("key", [None, object(), ["Ann", object()]])
def test_a_key_that_would_differ_after_a_restart_is_refused(bank, key):
    with pytest.raises(SettingError, match="once"):
        bank.ask(once=lambda _: key)
    assert not bank.paid


@pytest.mark.parametrize("parameters", [{"type": "object"}, {"type": "object", "properties": {"to": True}}])
def test_a_loose_schema_will_do(parameters):
    paid = []
    pay = Tool.from_schema({"name": "pay", "parameters": parameters}, lambda to: paid.append(to), once=True)
    Chat(ScriptedModel(*[call("pay", to="Ann")] * 2, "Ok"), tools=[pay], approver=approve_all).ask("Pay")
    assert paid == ["Ann"]


def test_the_approver_learns_whether_the_source_has_changed(bank):
    bank.ask()
    bank.ask(decision=Reject())
    bank.pay = Tool(lambda to, amount: "new", name="pay")
    bank.ask(decision=Reject())
    assert [earlier.source_changed for earlier in bank.seen] == [False, True]


@pytest.mark.parametrize("fault", [TimeoutError(), KeyboardInterrupt()], ids=["exception", "interrupt"])
def test_an_unknown_outcome_needs_a_person_and_a_retry_keeps_its_id(bank, fault):
    bank.fault = fault
    try:
        bank.ask()
    except KeyboardInterrupt:
        assert isinstance(fault, KeyboardInterrupt)
    bank.fault, chat = None, bank.chat(decision=Approve())
    with pytest.raises(ApprovalRequired, match="outcome is unknown"):
        chat.ask("Pay")
    assert len(bank.paid) == 1
    chat.approver = lambda _: Approve(again=True)
    assert chat.resume().text == "receipt 2"
    assert bank.ids[0] == bank.ids[1] is not None


def test_a_rejected_or_denied_call_is_no_operation(bank):
    bank.ask(decision=Reject(), approve="ask")
    bank.ask(approve="deny")
    assert bank.ask().text == "receipt 1"
    assert bank.ask(decision=Approve(again=True), approve="deny").calls[0].status == "denied"


def test_a_call_made_elsewhere_while_the_approver_thinks_is_asked_about_again(bank):
    def slow(proposed):
        if not proposed.earlier:
            bank.ask()
        return Approve(again=not proposed.earlier)

    chat = bank.chat(approve="ask")
    chat.approver = slow
    assert (chat.ask("Pay").calls[0].status, bank.paid) == ("reused", ["Ann"])


def test_an_async_tool_runs_once_and_has_its_id():
    ids = []

    @tool(once=True)
    async def send() -> None:
        await asyncio.sleep(0)
        ids.append(current_call().operation_id)

    asyncio.run(Chat(ScriptedModel(*[call("send")] * 2, "Ok"), tools=[send], approver=approve_all).ask_async("Go"))
    assert len(ids) == 1 and ids[0]


def test_running_the_cells_again_does_not_send_again(shell):
    shell.user_ns.update(model=ScriptedModel(call("send", to="Ann"), "Sent."), sent=[], yes=approve_all)
    shell.run("%model {{model}}\n%chat set approver={{yes}}")
    for _ in range(2):
        shell.run("%%tool --once --approve auto send(to: str)\nsent.append(to)", cell_id="tool")
        shell.run("%%ask\nSend it", cell_id="ask")
    assert (shell.user_ns["sent"], shell.run("%calls")["status"].tolist()) == (["Ann"], ["ok", "reused"])


# Children are forked from a fresh process with no threads, which has already imported everything.
FORKING = """
import os, random, signal, sqlite3, sys, traceback
from collections import Counter
from pathlib import Path
from nbtools import ApprovalRequired, Chat, approve_all, tool
from nbtools.testing import ScriptedModel, call

@tool(once=True, approve="auto")
def pay() -> str:
    with open("effects", "a") as effects:
        effects.write("x")
    return "paid"

def ask(on_event=None):
    try:
        chat = Chat(ScriptedModel(call("pay"), "Ok"), tools=[pay], approver=approve_all, on_event=on_event)
        return chat.ask("Pay").calls[0].status
    except ApprovalRequired:
        return "unknown"

def enter(name):
    os.mkdir(folder := home / str(name))
    os.chdir(folder)
    Path("effects").touch()

def fork(job):
    if pid := os.fork():
        return pid
    try:
        signal.alarm(60)
        job()
        os._exit(0)
    finally:
        traceback.print_exc()
        os._exit(1)

def wait(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

home = Path.cwd()
enter("warm")
ask(), ask()
"""

KILLS = """
def traced(fatal):
    lines = []

    def trace(frame, event, _):
        if frame.f_globals["__name__"].startswith("nbtools.") or frame.f_code is pay.function.__code__:
            if len(lines) == fatal:
                os.kill(os.getpid(), signal.SIGKILL)
            lines.append(frame.f_code.co_name)
            return trace

    def on_event(event):
        if type(event).__name__ in ("CallProposed", "CallFinished"):
            sys.settrace(trace if event.call.status == "pending" else None)

    ask(on_event)
    return lines

enter("count")
lines = traced(None)
# Every line of ours from the call's proposal to its end, wherever that code lives.
inside = [n for n, name in enumerate(lines) if name == "pay"]
others = [n for n in range(len(lines)) if n not in inside]
assert len(inside) >= 3 and len(others) >= 300, (len(inside), len(others))
near = [n for n in others if inside[0] - 10 < n < inside[-1] + 10 or n > len(lines) - 4]
points = inside + near + random.Random(5).sample([n for n in others if n not in near], 100 - len(inside + near))
outcomes = Counter()
for point in points:
    enter(point)
    assert wait(fork(lambda: traced(point))) == -signal.SIGKILL
    before = Path("effects").read_text()
    outcomes[before, ask(), Path("effects").read_text()] += 1
    assert sqlite3.connect(".nbtools/journal.sqlite").execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert Path(".nbtools/.gitignore").read_text() == "*\\n"
assert outcomes.total() == 100
print(sorted(outcomes))
"""

RACES = """
def racer():
    os.close(go)
    os.read(ready, 1)
    Path(f"{os.getpid()}.status").write_text(ask())

for race in range(10):
    enter(race)
    ready, go = os.pipe()
    racers = [fork(racer) for _ in range(4)]
    os.close(go)
    assert [wait(pid) for pid in racers] == [0] * 4
    statuses = Counter(path.read_text() for path in Path().glob("*.status"))
    print(Path("effects").read_text(), statuses["ok"], statuses["reused"] + statuses["unknown"])
"""

forks = pytest.mark.skipif(sys.platform != "linux", reason="forks a process that has loaded many libraries")


def run(script):
    Path("script.py").write_text(FORKING + script)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=300, input="")
    assert done.returncode == 0, done.stderr
    return done.stdout


@forks
@pytest.mark.slow
def test_a_process_killed_at_100_points_never_repeats_the_effect():
    before_the_intent, finished = ("", "ok", "x"), ("x", "reused", "x")
    in_the_middle = [("", "unknown", ""), ("x", "unknown", "x")]
    assert run(KILLS).strip() == str(sorted([before_the_intent, finished, *in_the_middle]))


@forks
@pytest.mark.slow
def test_four_processes_that_race_run_it_once():
    assert run(RACES).splitlines() == ["x 1 3"] * 10
