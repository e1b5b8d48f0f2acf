"""Many runs against a faulty server, with random decisions and interrupts. NBTOOLS_SOAK sets how many."""

import gc
import itertools
import json
import os
import random
import signal
import sys
import threading
from collections import Counter
from contextlib import closing, suppress
from functools import partial

import pandas as pd
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel import Kernel
from support import Bill, eventually
from wire import APIS, KEY, RESET, Raw, Say, calls, error, render

from nbtools import Approve, LimitReached, NbtoolsError, Prices, Reject, Respond, approve_all, tool

pytestmark = pytest.mark.slow
RUNS = int(os.environ.get("NBTOOLS_SOAK", "150"))


class Weather:
    """A model behind a bad network. It keeps its own books, to check the chat's against."""

    def __init__(self, seed):
        self.random, self.serial = random.Random(seed), 0
        self.reported = 0  # input tokens

    def __call__(self, request):
        dice, self.serial = self.random, self.serial + 1
        fault = dice.choices([None, 429, 500, 401, "reset", "garbage"], [80, 4, 4, 1, 6, 5])[0]
        if isinstance(fault, int):
            return error(fault, f"Trouble with {KEY}", retry_after="0")
        names = dice.choices(["act", "side", "single", "nope"], [6, 3, 1, 1], k=dice.choice([0, 0, 1, 1, 2, 3]))
        proposed = [
            (name, {"n": self.serial * 10 + i if dice.random() < 0.95 else "x"}) for i, name in enumerate(names)
        ]
        say = Say("Some words", proposed, input=dice.randint(1, 999), cut=dice.random() < 0.03)
        chunks = render(say, request.api, True, self.serial).chunks
        if fault is None:
            self.reported += say.input
            return Raw(chunks)
        # Messages reports its input first, and the others last.
        self.reported += say.input * (request.api == "messages")
        broken = {"reset": [RESET], "garbage": [b"data: {oops\n\n"]}[fault]
        return Raw(chunks[: dice.randint(1, len(chunks) - 3)] + broken)


def test_the_invariants_hold_through_faults_decisions_and_interrupts(server, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("random.uniform", lambda *_: 0.01)  # shortens the backoff
    dice, model, allowed, ran, failures = random.Random(7), Weather(7), set(), [], []
    server.default = model

    def act(n: int):
        ran.append(n)
        if (luck := random.Random(n).random()) < 0.04 and threading.current_thread() is threading.main_thread():
            signal.raise_signal(signal.SIGINT)
        return 1 / 0 if luck > 0.9 else f"{n} {KEY}"

    def approver(call):
        n = call.arguments["n"]
        decision = dice.choices([Approve(), Approve({"n": -n}), Reject(), Respond(1), None], [10, 3, 3, 2, 1])[0]
        if decision is None:
            raise KeyboardInterrupt
        if isinstance(decision, Approve):
            allowed.add((decision.arguments or call.arguments)["n"])
        return decision

    def on_event(event):
        # Not in mid-stream, where the count of what the server got across would be in doubt.
        if "Delta" not in type(event).__name__ and dice.random() < 0.01:
            raise KeyboardInterrupt

    tools = [act, tool(act, name="side", parallel=True), tool(act, name="single", once=True)]
    chat = server.chat(tools=tools, approver=approver, on_event=on_event, max_iterations=4)

    def runs(count):
        for number in range(count):
            chat.api = dice.choice(APIS)
            if dice.random() < 0.2:
                chat.reset()
            step = lambda: chat.ask(f"Prompt {number}")  # noqa: B023, E731
            while step:
                try:
                    step, _ = None, step()
                except (NbtoolsError, KeyboardInterrupt) as failure:
                    failures.append(repr(failure) + str(failure))
                    step = chat.resume if dice.random() < 0.5 else None
                assert all(len(m.results) == len(m.calls) for m in chat.messages if m.role == "tool")

    def resources():
        gc.collect()
        return threading.active_count(), psutil.Process().num_fds()

    threads, files = resources()
    runs(RUNS)
    chat.reset()
    chat.save("chat.json")
    assert ran and set(ran) <= allowed and max(Counter(ran).values()) == 1
    assert not chat.calls.status.isin(["pending", "running"]).any()
    assert {"ok", "error", "rejected", "answered", "invalid", "interrupted", "skipped"} <= set(chat.calls.status)
    assert len(chat.usage) == len(server.requests)
    assert chat.usage.input_tokens.sum() == chat.usage_by(None, all=True).input_tokens.sum() == model.reported
    stored = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert KEY not in str([stored, failures, capsys.readouterr(), [request.raw for request in server.requests]])
    # What may remain is one open connection: its two sockets, and the server's thread for it.
    eventually(lambda: resources()[0] <= threads + 1 and resources()[1] <= files + 2)


PRICES = Prices(input=3, output=15)


class Meter(Bill):
    """The same network, before a provider that bills what it accepts. Replies are of any length."""

    def __init__(self, seed):
        super().__init__(PRICES)
        self.seed, self.tries = seed, Counter()

    def __call__(self, request):
        with self._lock:  # the dice depend on the request alone, so the order of threads changes nothing
            self.tries[key := str([content for *_, content in request.turns])] += 1
            dice = random.Random(f"{self.seed} {key} {self.tries[key]}")
        fault = dice.choices([None, 429, 503, 402, "reset"], [88, 3, 3, 1, 5])[0]
        if isinstance(fault, int):
            return error(fault, "Trouble", retry_after="0")
        names = dice.choices(["act", "single"], [3, 1], k=0 if len(request.results) > 2 else dice.choice([0, 0, 1, 2]))
        wanted = dice.choices([8, 60, 400, 5000], [60, 30, 8, 2])[0]
        say = self.charge(request, wanted, [(name, {"n": dice.getrandbits(48)}) for name in names])
        say.text = "word" * say.output
        chunks = render(say, request.api, True, len(request.turns)).chunks
        closing_events = {"chat": 3, "messages": 2, "responses": 1}[request.api]  # these hold the counts
        return Raw([b"".join(chunks[:-closing_events]), RESET] if fault else [b"".join(chunks)])


def test_the_bill_stays_under_the_ceiling_and_effects_equal_approvals(server, monkeypatch):
    monkeypatch.setattr("random.uniform", lambda *_: 0.001)
    monkeypatch.setattr("wire._pieces", lambda text: [text])
    endings = Counter()
    for seed in range(RUNS):
        dice, approved, effects = random.Random(seed), [], []
        server.default = meter = Meter(seed)
        server.requests.clear()

        def approver(call, dice=dice, approved=approved):
            if (luck := dice.random()) < 0.03:
                raise KeyboardInterrupt
            if luck < 0.2 or call.earlier:
                return Reject()
            approved.append(call.arguments["n"])
            return Approve()

        act = tool(partial(lambda effects, n: effects.append(n), effects), name="act")
        limit, replay = dice.choice([0.002, 0.01, 0.05, 0.5]), dice.choice([None, f"{seed}.jsonl"])
        settings = {"tools": [act, tool(act, name="single", once=True)], "prices": PRICES, "api": dice.choice(APIS)}
        chat = server.chat(approver=approver, max_cost=limit, replay=replay, **settings)
        table = pd.DataFrame({"text": dice.choices("abcd", k=dice.randint(1, 8))})
        job = partial(chat.map, table, f"{seed} {{{{text}}}}", concurrency=dice.choice([1, 3, 8]))
        step = job if (mapped := dice.random() < 0.5) else partial(chat.ask, f"Prompt {seed}")
        for _ in range(4):
            before, result = meter.total, None
            try:
                result = step()
            except (NbtoolsError, KeyboardInterrupt) as failure:
                endings[type(failure)] += 1
            assert meter.total - before <= limit + meter.input_error, seed
            assert len(chat.usage) == len(server.requests) >= meter.requests, seed
            assert chat.total.unpriced or chat.total.cost == pytest.approx(meter.total), seed
            assert effects == approved and len(set(effects)) == len(effects), seed
            if result is not None:
                break
            step = job if mapped else chat.resume
        if replay and result is not None and (not mapped or result.error.isna().all()):
            endings["replayed"] += 1
            free = server.chat(replay=replay, strict_replay=True, max_cost=0, **settings)
            if mapped:
                assert free.map(table, f"{seed} {{{{text}}}}").answer.equals(result.answer), seed
            else:
                assert free.ask(f"Prompt {seed}").text == result.text, seed
            assert len(chat.usage) == len(server.requests) and set(effects) == set(approved), seed
    assert endings[LimitReached] and endings[KeyboardInterrupt] and endings["replayed"]


@pytest.mark.kernel
def test_a_kernel_keeps_no_widgets_or_threads_from_its_runs(server, tmp_path):
    dice, server.default = (
        random.Random(3),
        lambda request: "Done." if request.results else calls(*[("f", {"n": 1})] * 2),
    )
    with closing(Kernel(tmp_path)) as kernel:
        kernel.run(f"%load_ext nbtools\n%model m --base-url {server.url}\nimport threading, ipywidgets")
        kernel.run("%%tool\ndef f(n: int): return n")
        counts = []
        for _ in range(RUNS // 10):
            cell = kernel.start("%%ask --new\nGo")
            kernel.wait_for("Approve", 1)
            if (action := dice.choice(["Approve all", "Stop", "Reject", "Interrupt"])) == "Interrupt":
                kernel.interrupt()
            for index in range({"Reject": 2, "Interrupt": 0}.get(action, 1)):
                kernel.click(action, 1 - index if action == "Reject" else 0)
            kernel.finish(cell)
            ours = "[t for t in threading.enumerate() if t.name.startswith('nbtools-')]"
            counts.append(kernel.value(f"len(ipywidgets.widgets.widget._instances), len({ours})"))
        assert set(counts) == {(0, 0)} and not kernel.widgets


DECISIONS = st.sampled_from(["approve", "edit", "bad edit", "forbidden edit", "reject", "respond", "interrupt"])
PROPOSALS = st.sampled_from(["ask", "auto", "deny", "unknown", "broken"])


@given(st.lists(st.lists(st.tuples(PROPOSALS, DECISIONS), min_size=1, max_size=4), max_size=3), st.sampled_from(APIS))
def test_exactly_the_allowed_calls_run_in_order_and_each_call_gets_one_result(server, replies, api):
    plan, ran = dict(enumerate((pair for reply in replies for pair in reply), 1)), []
    interrupts = {n for n, (_, decision) in plan.items() if decision == "interrupt"}

    def approver(call):
        if (n := call.arguments["n"]) in interrupts:
            interrupts.remove(n)
            raise KeyboardInterrupt
        edits = {"edit": {"n": -n}, "bad edit": {"n": "x"}, "forbidden edit": {"n": 0}}
        return {"reject": Reject(), "respond": Respond("x")}.get(plan[n][1]) or Approve(edits.get(plan[n][1]))

    def policy(call):
        return plan.get(abs(call.arguments["n"]), ["deny"])[0]

    def f(n: int):
        ran.append(n)

    numbers = iter(plan)
    for reply in replies:
        wired = [("g" if kind == "unknown" else "f", json.dumps({"n": next(numbers)})) for kind, _ in reply]
        server.queue(
            calls(
                *[
                    (name, text[: -1 if kind == "broken" else None])
                    for (name, text), (kind, _) in zip(wired, reply, strict=True)
                ]
            )
        )
    chat = server.chat(tools=[tool(f, approve=policy)], approver=approver, api=api, journal=False)
    step, reply = partial(chat.ask, "Go"), None
    while reply is None:
        with suppress(KeyboardInterrupt):
            reply = step()
        step = chat.resume
    signs = {"approve": 1, "interrupt": 1, "edit": -1}
    wanted = [n if kind == "auto" else n * signs.get(how, 0) * (kind == "ask") for n, (kind, how) in plan.items()]
    assert ran == [n for n in wanted if n]
    assert len(server.last.results) == len(reply.calls) == len(plan)


def test_an_interrupt_at_any_line_leaves_the_chat_whole(server, capsys):
    """A real Ctrl-C can land between any two lines, so each line of a run takes its turn."""
    server.default = lambda request: "Done." if request.results else calls(("f", {"n": 1}), ("f", {"n": 2}))
    ran = []
    f = tool(lambda n: ran.append(n), name="f")

    def interrupted_at(target):
        chat, lines = server.chat(tools=[f], approver=approve_all, journal=False), itertools.count()

        def trace(frame, event, _):
            if event == "line" and next(lines) == target:
                signal.raise_signal(signal.SIGINT)
            return trace if frame.f_globals.get("__name__", "").startswith("nbtools") else None

        ran.clear()
        sys.settrace(trace)
        try:
            chat.ask("Go")
        except KeyboardInterrupt:
            return chat
        finally:
            sys.settrace(None)

    interrupted_at(None)
    for target in itertools.count(0, max(1, 2000 // RUNS)):
        if (chat := interrupted_at(target)) is None:
            break
        if "can resume" in repr(chat):
            chat.resume()
        assert ran in ([], [1], [2], [1, 2]), target
        told = [result.text for message in chat.messages for result in message.results]
        assert not [n for n in ran if told[n - 1].startswith("Not run")], target
        assert len(chat.calls) == len(told), target
        chat.ask("Again")
        print(target)
        assert capsys.readouterr().out == f"{target}\n"  # no tool is left holding the output
    assert target > 500
