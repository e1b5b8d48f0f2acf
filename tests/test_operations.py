"""What counts as the same `once` call: the same, clearly different, or nobody can tell."""

import shutil
import sqlite3
import uuid
import weakref
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from functools import partial
from pathlib import Path

import fixtures
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbtools import ApprovalRequired, Approve, Chat, Respond, approve_all, current_call, tool
from nbtools._util.text import digest
from nbtools.approval.bound_values import BoundValues, by_value
from nbtools.testing import ScriptedModel, call


def attempt(function, approver=approve_all, approve="auto", **arguments):
    """The call's status and result in a new chat, or "cannot tell"."""
    once = tool(function, name="act", once=True, approve=approve)
    try:
        (record,) = Chat(ScriptedModel(call("act", **arguments), "Ok"), tools=[once], approver=approver).ask("Go").calls
    except ApprovalRequired as error:
        assert error.calls[0].earlier.doubt
        return "cannot tell"
    return record.status, record.sent.text.rpartition("\n")[2]


def cancel(customer, reason: str = "", token=None):
    return f"cancelled {customer}"


class Customer:
    def __init__(self, name):
        self.name, self.visits = name, 0

    def __str__(self):
        return self.name


class Account:
    def __init__(self, customer):
        self.customer, self.log = customer, []

    def cancel(self):
        self.log.append(current_call().operation_id)
        return f"cancelled {self.customer}"

    __call__ = cancel


def closure(customer):
    return lambda: f"cancelled {customer}"


@pytest.mark.parametrize("bind", [lambda who: partial(cancel, who), lambda who: partial(cancel, customer=who)])
def test_bound_values_are_part_of_the_operation(bind):
    outcomes = [attempt(bind(who)) for who in ("Ann", "Bob", "Ann")]
    assert outcomes == [("ok", "cancelled Ann"), ("ok", "cancelled Bob"), ("reused", "cancelled Ann")]


@pytest.mark.parametrize(
    "bind",
    [lambda who: Account(who).cancel, Account, closure, lambda who: partial(cancel, [who])],
    ids=["method", "callable", "closure", "bound list"],
)
def test_with_another_instance_or_closure_nobody_can_tell(bind):
    ann, bob = bind("Ann"), bind("Bob")
    assert [attempt(ann)[0], attempt(ann)[0], attempt(bob)] == ["ok", "reused", "cannot tell"]
    assert "Bob" in attempt(bob, lambda _: Approve(again=True))[1]
    assert ["Ann" in attempt(ann)[1], "Bob" in attempt(bob)[1]] == [True, True]  # each has its own result now


def test_an_instance_that_was_pointed_at_another_customer_is_not_the_same():
    account = Account("Ann")
    attempt(account.cancel)
    account.customer = "Bob"
    assert attempt(account.cancel) == "cannot tell"
    attempt(account.cancel, lambda _: Approve(again=True))
    assert len(set(account.log)) == 2


def test_a_fork_with_another_customers_tool_does_not_get_the_first_ones_result():
    ann, bob = ([tool(Account(who).cancel, once=True)] for who in ("Ann", "Bob"))
    with pytest.raises(ApprovalRequired):
        (chat := Chat(ScriptedModel(call("cancel"), "Ok"), tools=ann)).ask("Go")
    assert [chat.fork(approver=approve_all).resume().calls[0].status for _ in range(2)] == ["ok", "reused"]
    with pytest.raises(ApprovalRequired, match="another object"):
        chat.fork(approver=approve_all, tools=bob).resume()


def test_a_later_reading_of_the_clock_does_not_make_a_new_operation():
    first, second = (partial(cancel, "Ann", datetime(2027, 1, 1, 9, 0, n, 500)) for n in (1, 2))
    assert [attempt(first)[0], attempt(second)] == ["ok", "cannot tell"]


def test_a_renewed_key_does_not_make_a_new_operation():
    attempt(partial(cancel, "Ann", token="old"))
    assert attempt(partial(cancel, "Ann", token="new")) == "cannot tell"


def test_reuse_must_be_said_where_nobody_can_tell(monkeypatch):
    attempt(closure("Ann"))
    monkeypatch.setenv("NBTOOLS_UNATTENDED", "approve")
    assert attempt(closure("Bob"), approver=None) == "cannot tell"
    assert attempt(closure("Bob"), lambda _: Approve(reuse=True)) == ("reused", "cancelled Ann")


@dataclass
class Address:
    city: str
    country: str = "NO"


@dataclass
class Order:
    item: str
    id: uuid.UUID = field(default_factory=uuid.uuid4)


def pay(amount: Decimal = Decimal(0), to: Address | None = None, at: datetime | None = None, tags: set[str] = ()):
    return "paid"


@pytest.mark.parametrize(
    "forms",
    [
        [{"amount": 10.5}, {"amount": "10.5"}, {"amount": "10.50"}],
        [{}, {"amount": "0.00"}, {"to": None}, {"tags": []}],
        [{"to": {"city": "Oslo"}}, {"to": {"country": "NO", "city": "Oslo"}}],
        [{"at": "2027-01-01T12:00:00Z"}, {"at": "2027-01-01T13:00+01:00"}],
        [{"at": "0001-01-01T00:00+01:00"}, {"at": "0001-01-01T01:00+02:00"}],
        [{"tags": ["a", "b"]}, {"tags": ["b", "a"]}],
    ],
    ids=str,
)
def test_the_values_that_the_function_gets_decide(forms):
    assert [attempt(pay, **form)[0] for form in forms] == ["ok", *["reused"] * (len(forms) - 1)]
    assert attempt(pay, **forms[0] | {"amount": "10.51"})[0] == "ok"


def recorded_by_version_1(**arguments):
    """A journal as 0.1.0 left it after this call."""
    shutil.copyfile(fixtures.HERE / "v1" / "journal.sqlite", "old.sqlite")
    with closing(sqlite3.connect("old.sqlite", isolation_level=None)) as db:
        db.execute("UPDATE operations SET tool = 'act', key = ?", [digest("act", arguments)])


@pytest.mark.parametrize(
    ("then", "now", "status"),
    [
        ({"amount": 1.5}, {"amount": "1.5"}, "reused"),
        ({"amount": "100.00"}, {"amount": 100}, "reused"),
        ({"amount": "1.5"}, {"amount": "1.51"}, "ok"),
        ({"amount": 2, "to": {"city": "Oslo"}}, {"amount": "2.0", "to": {"country": "NO", "city": "Oslo"}}, "reused"),
        ({"to": {"city": "Oslo", "country": "NO"}}, {"to": {"city": "Oslo"}}, "reused"),
        ({"to": {"city": "Oslo"}}, {"to": {"city": "Oslo", "country": "SE"}}, "ok"),
        ({"at": "2027-01-01T12:00:00Z"}, {"at": "2027-01-01T13:00+01:00"}, "reused"),
        ({"at": "2027-01-01T12:00Z"}, {"at": "2027-01-01T12:00:30Z"}, "ok"),
        ({"tags": ["c", "a", "b"]}, {"tags": ["a", "b", "c"]}, "reused"),
    ],
    ids=str,
)
def test_an_operation_of_version_1_counts_in_another_spelling(monkeypatch, then, now, status):
    recorded_by_version_1(**then)
    monkeypatch.setenv("NBTOOLS_JOURNAL", "old.sqlite")
    assert attempt(pay, **now)[0] == status


def test_a_default_that_is_new_each_time_does_not_hide_a_repeat():
    def place(order: Order):
        return "placed"

    assert [attempt(place, order={"item": "tea"}) for _ in range(2)] == [("ok", "placed"), "cannot tell"]


@given(*[st.decimals(-1e9, 1e9, places=3) | st.integers()] * 2)
def test_numbers_are_the_same_just_when_they_are_equal(a, b):
    assert (by_value(a) == by_value(b)) == (a == b) and by_value(a) == by_value(
        a * Decimal("1.00") if abs(a) < 1e9 else a
    )


def send(body: str):
    return f"sent {body}"


def test_a_proposal_that_went_with_an_edit_may_be_a_repeat():
    seen = []
    attempt(send, lambda _: Approve({"body": "Hello Bob"}), "ask", body="Helo Bob")
    assert attempt(send, lambda call: seen.append(call.earlier) or Approve(), body="Helo Bob") == "cannot tell"
    assert seen[0].arguments == {"body": "Hello Bob"} and "ran with an edit" in str(seen[0])


def test_new_wording_from_the_same_prompt_in_the_same_notebook_is_asked_about(shell, monkeypatch):
    def ask(prompt, *bodies):
        model = ScriptedModel([call("send", body=body) for body in bodies], "Sent.")
        shell.push({"chat": Chat(model, tools=[tool(send, once=True, approve="auto")], approver=approve_all)})
        return [record.status for record in shell.run(f"chat.ask({prompt!r})").calls]

    monkeypatch.setenv("JPY_SESSION_NAME", "/books/a.ipynb")
    assert ask("Mail them", "Hi Ann", "Hello Bob") == ["ok", "ok"]
    assert ask("Mail them", "Hi Ann", "Hello Bob") == ["reused", "reused"]
    with pytest.raises(ApprovalRequired, match="same prompt in this notebook") as raised:
        ask("Mail them", "Hello, Bob!")
    assert raised.value.calls[0].earlier.arguments == {"body": "Hello Bob"}
    assert ask("Mail Eve", "Hi Eve") == ["ok"]
    monkeypatch.setenv("JPY_SESSION_NAME", "/books/b.ipynb")
    assert ask("Mail them", "Hello, Bob!") == ["ok"]


def test_a_prompt_that_was_finished_from_a_saved_chat_is_still_that_prompt(shell, monkeypatch):
    monkeypatch.setenv("JPY_SESSION_NAME", "/books/a.ipynb")
    bodies = iter(["Hi Ann", "Hello Ann"])
    model, tools = ScriptedModel(lambda _: call("send", body=next(bodies)), "Sent."), [tool(send, once=True)]
    with pytest.raises(ApprovalRequired):
        (chat := Chat(model, tools=tools)).ask("Mail Ann")
    Chat.loads(chat.dumps(), model, tools=tools, approver=approve_all).resume()
    with pytest.raises(ApprovalRequired, match="same prompt in this notebook"):
        Chat(model, tools=tools, approver=approve_all).ask("Mail Ann")


def test_outside_a_notebook_equal_prompts_may_ask_for_different_things():
    assert [attempt(send, body=body)[0] for body in ("To Ann", "To Bob")] == ["ok", "ok"]


class Cart:
    def __init__(self):
        self.items, self.orders = ["book"], []

    def add(self, item: str):
        self.items.append(item)

    def checkout(self, note: str = ""):
        self.orders.append(list(self.items))
        return f"bought {self.items}"


def test_a_tools_own_changes_leave_it_the_same_and_anyone_elses_do_not():
    cart = Cart()
    assert [attempt(cart.checkout, note=note)[0] for note in "aba"] == ["ok", "ok", "reused"]
    cart.items[0] = "lamp"
    assert attempt(cart.checkout, note="a") == "cannot tell"


class Europe:
    @classmethod
    def close(cls):
        return cls.__name__


class America(Europe):
    pass


def through(channel):
    return lambda: channel("Hi")


@pytest.mark.parametrize("pair", [(Europe.close, America.close), (through(send), through(cancel))])
def test_another_class_or_another_held_function_is_not_the_same(pair):
    assert [attempt(pair[0])[0], attempt(pair[1])] == ["ok", "cannot tell"]


class Line:
    ids, down = [], True

    def __init__(self, customer):
        self.customer = customer

    def cancel(self):
        Line.ids.append(current_call().operation_id)
        if Line.down:
            raise TimeoutError
        return f"cancelled {self.customer}"


def test_an_unfinished_calls_idempotency_key_passes_only_to_a_tool_with_the_same_data(monkeypatch):
    again = lambda _: Approve(again=True)  # noqa: E731
    attempt(Line("Ann").cancel)
    monkeypatch.setattr(Line, "down", False)
    assert [attempt(Line(who).cancel, again)[1] for who in ("Bob", "Ann")] == ["cancelled Bob", "cancelled Ann"]
    assert Line.ids[0] == Line.ids[2] != Line.ids[1]


def replayed(function, approver=None, prompt="Go", once=False, **settings):
    act = tool(function, name="act", once=once)
    chat = Chat(ScriptedModel(call("act"), "Ok"), tools=[act], replay="r.jsonl", approver=approver, **settings)
    return chat.ask(prompt).calls[0]


BINDINGS = {
    "partial": lambda who: partial(cancel, who),
    "closure": closure,
    "method": lambda who: Account(who).cancel,
    "bound dict": lambda who: partial(cancel, {"name": who}),
    "inner object": lambda who: Account(Customer(who)).cancel,
}


@pytest.mark.parametrize("decision", [Approve(again=True), Respond("By hand")])
@pytest.mark.parametrize("once", [True, False])
@pytest.mark.parametrize("bind", BINDINGS.values(), ids=BINDINGS)
def test_a_replay_file_gives_one_customer_neither_anothers_result_nor_their_approval(bind, once, decision):
    replayed(bind("Ann"), lambda _: decision, once=once)
    with pytest.raises(ApprovalRequired):
        replayed(bind("Bob"), once=once)
    replayed(bind("Bob"), lambda _: Approve(again=True), once=once)
    recorded = Path("r.jsonl").read_bytes()
    ann, bob = (replayed(bind(who), once=once) for who in ("Ann", "Bob"))
    assert (ann.decided_by, bob.decided_by, "Bob" in ann.result, "Bob" in bob.result) == ("replay",) * 2 + (False, True)
    assert Path("r.jsonl").read_bytes() == recorded


def test_a_recorded_approval_lapses_when_its_object_is_pointed_at_another_customer():
    account = Account("Ann")
    replayed(account.cancel, approve_all)
    account.customer = "Bob"
    with pytest.raises(ApprovalRequired, match="held other data"):
        replayed(account.cancel)
    assert replayed(account.cancel, trust_replay=True).decided_by == "replay"
    assert replayed(Account("Ann").cancel).decided_by == "replay"


class Shop:
    def __init__(self, second):
        self.opened = datetime(2027, 1, 1, 9, 0, second, 500), 1_800_000_000.5 + second
        self.owner, self.log = Customer("Ann"), []

    def send(self):
        self.log.append(str(uuid.uuid4()))

    def look(self):
        self.log.append(str(uuid.uuid4()))


def test_running_all_again_replays_though_an_object_keeps_a_log_a_count_and_the_time():
    def run_all(shop, approver=None):
        shop.owner.visits += 1
        steps = [(shop.send, "Send", True), (shop.look, "Look", False), (shop.look, "Look again", False)]
        return {replayed(method, approver, prompt, once).decided_by for method, prompt, once in steps}

    run_all(shop := Shop(1), approve_all)
    assert run_all(shop) == run_all(Shop(2)) == {"replay"}


class Config:
    def __getattr__(self, name):
        return {"region": "eu"}[name]


@pytest.mark.parametrize("once", [False, True])
@pytest.mark.parametrize("make", [Config, lambda: Chat(ScriptedModel("Yes"))], ids=["__getattr__", "chat"])
def test_a_tool_that_holds_settings_or_a_chat_replays(make, once):
    def act(helper):
        return "done"

    replayed(partial(act, make()), approve_all, once=once)
    assert replayed(partial(act, make()), once=once).decided_by == "replay"
    replayed(partial(act, [make()]), lambda _: Approve(again=True), once=once)
    assert replayed(partial(act, [make()]), once=once).decided_by == "replay"


def test_a_change_that_another_tool_made_is_not_a_tools_own():
    cart = Cart()
    attempt(cart.checkout)
    assert attempt(cart.add, item="lamp")[0] == "ok"
    assert attempt(cart.checkout) == "cannot tell"


def test_an_approver_that_always_prefers_reuse_still_runs_a_new_call():
    reuse = lambda _: Approve(reuse=True)  # noqa: E731
    assert [attempt(closure(who), reuse, "ask")[0] for who in ("Ann", "Bob")] == ["ok", "reused"]


def test_a_prompt_cell_is_the_same_after_a_mended_comma_or_with_new_data(shell):
    shell.push({"script": ScriptedModel(lambda turn: call("send", body=turn.prompt), "Sent."), "send": send, "n": 1})
    shell.run("%model {{script}}\n%tools add send --once --approve auto")
    shell.run("%%ask\nRemind Ann of {{n}}", cell_id="ask")
    shell.user_ns["n"] = 2
    with pytest.raises(ApprovalRequired, match="same prompt in this notebook"):
        shell.run("%%ask --out reply\nremind Ann, of {{n}}.", cell_id="ask")
    shell.run("%%ask\nRemind Bob of {{n}}", cell_id="ask")


HELPERS = """
import functools, json, pandas as pd
from nbtools import tool

def remind(names):
    return [mail(name) for name in names]

@functools.cache
def remind_all():
    remind(["Ann"])

class Desk:
    def close(self):
        self.tell()

    def tell(self):
        remind_all()

    def tidy(self):
        return json.dumps(pd.DataFrame({"a": [1]}).to_dict())

desk, alias, handlers = Desk(), functools.partial(mail, "Ann"), {"late": remind}
elsewhere = tool(lambda: 1, name="elsewhere", once=True)
"""


@pytest.mark.parametrize(
    ("code", "asked"),
    [
        ("mail('Ann')", 2),
        ("remind(['Ann'])", 2),
        ("desk.close()", 2),
        ("Desk().close()", 2),
        ("alias()", 2),
        ("handlers['late'](['Ann'])", 2),
        ("elsewhere()", 2),
        ("email = 1", 1),
        ("desk.tidy()", 1),
    ],
)
def test_replay_does_not_approve_code_that_calls_a_once_tool(shell, code, asked):
    seen = []
    shell.push({"script": ScriptedModel(call("python", code=code), "Ok"), "yes": lambda c: seen.append(c) or Approve()})
    shell.run("%model {{script}}\n%tools python\n%chat set replay=r.jsonl\n%chat set approver={{yes}}")
    shell.run("def mail(to: str):\n    return len(to)\n%tools add mail --once")
    shell.run(HELPERS)
    for _ in range(2):
        shell.run("%%ask\nGo", cell_id="ask")
    assert (len(seen), set(shell.run("%calls").status)) == (asked, {"ok"})


def test_only_so_much_of_a_large_or_endless_object_is_read():
    read = []

    class Counted(dict):
        def items(self):
            read.append(len(self))
            return super().items()

    cart = Cart()
    cart.history = [Counted.fromkeys(range(1000))] * 1000
    cart.history.append(cart.history)
    BoundValues(cart.checkout)
    assert 0 < sum(read) <= 20_000


def test_data_that_a_tool_was_bound_to_is_not_kept_for_ever():
    customer = Customer("Ann")
    gone = weakref.ref(customer)
    BoundValues(partial(cancel, {"customer": customer}))
    del customer
    BoundValues(cancel)
    assert gone() is None
