"""Replay: answers come from the file, tools run again, and a file approves nothing by itself."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import fixtures
import nbformat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_costs import mocked
from wire import KEY, Server, calls

from nbtools import (
    ApprovalRequired,
    Approve,
    Chat,
    NbtoolsError,
    Reject,
    Respond,
    SettingError,
    StorageError,
    approve_all,
    tool,
)
from nbtools.engine.run import Task

FILE, V1 = Path("run.jsonl"), fixtures.HERE / "v1"
ROME = Approve({"city": "Rome"})


class Notebook:
    """One tool and one question. Each `run` is a new chat, as after a restart."""

    sky = "sunny"  # It stands for the world outside, so it is no part of the tool's object.

    def __init__(self, server):
        self.server, self.ran = server, []
        server.default = lambda sent: sent.results[-1] if sent.results else calls(("weather", {"city": "Paris"}))

    def weather(self, city: str) -> str:
        self.ran.append(city)
        print("printed", self.sky)
        if self.sky == "stormy":
            raise RuntimeError(self.sky)
        return f"{self.sky} in {city}"

    def chat(self, decision=None, review=None, options=None, **settings):
        weather = tool(self.weather, **options or {})
        deciders = {"approver": decision and (lambda _: decision), "reviewer": review and (lambda *_: review)}
        return self.server.chat(**{"tools": [weather], "replay": FILE} | deciders | settings)

    def run(self, *arguments, **settings):
        return self.chat(*arguments, **settings).ask("Weather?")


@pytest.fixture
def book(server, monkeypatch):
    monkeypatch.setattr(Notebook, "sky", "sunny")
    return Notebook(server)


def lines(path=FILE):
    return [json.loads(line) for line in path.read_text("utf-8").split("\n") if line]


def write(entries):
    FILE.write_text("".join(json.dumps(entry) + "\n" for entry in entries))


def test_a_recorded_run_needs_no_key_network_or_money(api, stream):
    first = mocked("openai/gpt-4.1-mini", "Привет\u2028!", api=api, stream=stream, replay=FILE)
    assert first.ask("Hi").cost > 0
    second = mocked("openai/gpt-4.1-mini", api=api, replay=FILE, max_cost=0)
    second.api_key = None
    assert (second.ask("Hi").text, second.messages) == ("Привет\u2028!", first.messages)
    assert second.usage[["input_tokens", "cost", "cost_source"]].values.tolist() == [[100, 0, "replayed"]]
    assert len(second.usage_by(None, all=True)) == 1
    assert "Привет" in FILE.read_text("utf-8")
    second.max_cost = None
    with pytest.raises(SettingError, match="No key for openai"):
        second.ask("Something new")


@pytest.mark.parametrize(
    ("decision", "ran", "outcome"),
    [
        (Approve(), ["Paris"] * 2, ("approved", "ok")),
        (ROME, ["Rome"] * 2, ("edited", "ok")),
        (Reject("No."), [], ("rejected", "rejected")),
        (Respond("foggy"), [], ("responded", "answered")),
    ],
)
def test_decisions_are_replayed_and_tools_really_run_again(book, server, decision, ran, outcome, api):
    first, recorded = book.run(decision, api=api), FILE.read_bytes()
    second = book.run(api=api)
    (record,) = second.calls
    assert (second.text, book.ran, len(server.requests)) == (first.text, ran, 2)
    assert (record.decision, record.status, record.decided_by) == (*outcome, "replay")
    assert FILE.read_bytes() == recorded


def test_a_different_result_goes_live_from_there_and_says_so(book, server, capsys, api):
    book.run(Approve(), api=api)
    Notebook.sky = "rainy"
    reply = book.run(api=api)
    assert (reply.text, [row.cost.source for row in reply.usage]) == ("rainy in Paris", ["replayed", None])
    assert "Going live: a tool's result differs" in capsys.readouterr().err
    assert (book.run(api=api).text, len(server.requests)) == ("rainy in Paris", 3)


@pytest.mark.parametrize(
    "change",
    [
        {"model": "other"},
        {"system": "Be brief."},
        {"max_tokens": 5},
        {"params": {"temperature": 0}},
        {"tool_choice": "required"},
        {"options": {"description": "Other words."}},
    ],
    ids=str,
)
def test_a_request_matches_only_if_all_that_shapes_the_answer_does(book, change):
    book.run(Approve())
    with pytest.raises(StorageError, match="not in the recording"):
        book.run(strict_replay=True, **change)


def test_strict_mode_fails_in_place_of_going_live_and_writes_nothing(book, server):
    with pytest.raises(StorageError, match="strict_replay"):
        book.run(strict_replay=True)
    assert not FILE.exists()
    book.run(Approve())
    Notebook.sky, recorded = "rainy", FILE.read_bytes()
    chat = book.chat(strict_replay=True)
    with pytest.raises(StorageError, match="result differs"):
        chat.ask("Weather?")
    assert (len(server.requests), FILE.read_bytes()) == (2, recorded)
    chat.strict_replay = False
    assert chat.resume().text == "rainy in Paris"


@pytest.mark.parametrize("journal", [True, False, "colleague.db"])
def test_a_replayed_once_call_gives_its_recorded_result(book, journal):
    first = book.run(ROME, options={"once": True})
    second = book.run(Approve(again=True), options={"once": True}, journal=journal)
    assert (second.text, second.calls[0].status, book.ran) == (first.text, "replayed", ["Rome"])


def test_no_policy_runs_a_replayed_once_call_that_has_no_recorded_result(book):
    options = {"once": True, "approve": "auto"}
    book.run(options=options)
    write([entry for entry in lines() if entry.get("type") != "call"])
    with pytest.raises(ApprovalRequired):
        book.run(options=options, journal="colleague.db", trust_replay=True)
    assert book.ran == ["Paris"]


def test_choosing_to_reuse_a_result_is_no_approval_to_run(book):
    for replay in (None, FILE):
        book.run(Approve(), options={"once": True}, replay=replay)
    with pytest.raises(ApprovalRequired):
        book.run()


def test_a_colleagues_file_approves_nothing_until_it_is_trusted(book):
    book.run(ROME, journal="colleague.db")
    for journal in (True, False):
        with pytest.raises(ApprovalRequired):
            book.run(journal=journal)
    assert book.ran == ["Rome"]
    book.run(trust_replay=True)
    with pytest.raises(ApprovalRequired):  # trust does not outlast its setting
        book.run()
    book.run(ROME)
    assert book.run().calls[0].decided_by == "replay"


def test_the_person_is_told_why_a_recorded_approval_does_not_hold(book, monkeypatch):
    from nbtools.ui.base import UI

    class Person(UI):
        cannot_ask = ""

        def show(self, question):
            question.decide(Reject(question.note))

    book.run(Approve(), journal="colleague.db")
    monkeypatch.setattr("nbtools.engine.session.find_ui", lambda _: Person())
    assert "was not given on this machine" in book.run().text


@pytest.mark.parametrize(
    ("decision", "options", "forged"),
    [
        (Approve(), {}, {"arguments": {"city": "Rome"}}),
        (Reject(), {}, {"decision": "approved", "arguments": {"city": "Paris"}}),
        (None, {"approve": "auto"}, {"decision": "approved"}),
        (Approve(), {}, {"decision": "allowed"}),
    ],
)
def test_a_changed_decision_approves_nothing(book, decision, options, forged):
    book.run(decision, options=options)
    write([entry | forged if entry.get("type") == "call" else entry for entry in lines()])
    book.ran.clear()
    with pytest.raises(ApprovalRequired):
        book.run()
    assert not book.ran


def test_an_approval_does_not_pass_to_a_changed_call(book):
    book.run(Approve())
    FILE.write_text(FILE.read_text().replace("Paris", "Rome"))
    with pytest.raises(ApprovalRequired):
        book.run()


@pytest.mark.parametrize("forge", [False, True])
def test_an_approval_lapses_when_the_source_changes(book, forge):
    book.run(Approve())

    def weather(city: str) -> str:
        raise AssertionError

    book.weather = weather
    if forge:
        FILE.write_text(FILE.read_text().replace(lines()[2]["source"], tool(weather).fingerprint))
    with pytest.raises(ApprovalRequired):
        book.run(trust_replay=not forge, strict_replay=True)


@pytest.mark.parametrize("policy", ["deny", lambda call: "deny" if call.arguments["city"] == "Rome" else "ask"])
def test_a_recorded_approval_never_lifts_deny(book, policy):
    book.run(ROME)
    reply = book.run(options={"approve": policy}, trust_replay=True)
    assert (reply.calls[0].status, book.ran) == ("denied", ["Rome"])


def test_a_call_that_nobody_judged_is_asked_about_next_time(book, monkeypatch):
    monkeypatch.setenv("NBTOOLS_UNATTENDED", "reject")
    book.run()
    assert book.run(Approve()).text == "sunny in Paris"


@pytest.mark.parametrize(("sky", "once"), [("sunny", False), ("sunny", True), ("stormy", False)])
@pytest.mark.parametrize("review", [Reject("Private."), Respond("fine")])
def test_what_a_review_held_back_is_in_no_file(book, server, review, once, sky):
    Notebook.sky, options = sky, {"review": True, "once": once}
    for chat in (book.chat(Approve(), review, options), book.chat(options=options)):
        assert chat.ask("Weather?").text == server.last.results[0]
        chat.save("chat.json")
    assert len(server.requests) == 2
    assert [path for path in Path().rglob("*.*") if path.is_file() and sky.encode() in path.read_bytes()] == []


def test_a_recorded_release_holds_only_here_and_for_the_same_result(book):
    options = {"review": True, "approve": "auto"}
    book.run(None, Approve(), options)
    assert book.run(options=options).text == "sunny in Paris"
    with pytest.raises(ApprovalRequired):
        book.run(options=options, journal="colleague.db")
    Notebook.sky = "rainy"
    with pytest.raises(ApprovalRequired):
        book.run(options=options)
    FILE.write_text(FILE.read_text().replace("sunny", "rainy"))
    with pytest.raises(ApprovalRequired):
        book.run(options=options)


def test_the_file_holds_no_key_and_no_endpoint(server):
    server.chat(f"You said {KEY}", replay=FILE).ask(f"My key is {KEY}")
    assert KEY not in FILE.read_text() and "127.0.0.1" not in FILE.read_text()


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.rstrip(),
        lambda text: "\n" + text.replace("\n", "  \n\n"),
        lambda text: text + text,
    ],
    ids=["Windows", "old Mac", "no last newline", "blank lines", "merged"],
)
def test_a_file_that_an_editor_saved_again_still_replays_and_grows(book, server, resave):
    book.run(Approve())
    FILE.write_bytes(resave(FILE.read_text()).encode())
    for _ in range(2):
        chat = book.chat()
        chat.ask("Weather?")
        chat.ask("Sure?")
    assert len(server.requests) == 3


def test_deleting_the_file_records_afresh_even_in_the_middle_of_a_run(book, server):
    book.run(approver=lambda _: FILE.unlink() or Approve())
    chat = book.chat(Approve())
    chat.ask("Weather?")
    assert len(server.requests) == 3  # only the first reply was lost
    FILE.unlink()
    chat.reset()
    chat.ask("Weather?")
    assert len(server.requests) == 5


HEADER = '{"format": "nbtools-replay", "version": 1}\n'


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (b"\nmy notes", "Line 2 .* not valid JSON"),
        (b'{"cells": []}', "not an nbtools-replay file"),
        (HEADER.replace("1", "2").encode(), "newer nbtools"),
        (HEADER.encode() + b'{"type": "reply", oops, "request": "x"}', "Line 2 .* not valid JSON"),
        (HEADER.encode() + b'{"type": "reply",}', "Line 2 .* not valid JSON"),
        (HEADER.encode() + b'{"type": "reply"}\n', "Line 2 .* at request"),
        (HEADER.encode() + b"[" * 100_000, "Line 2"),
        (HEADER.encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_or_newer_file_is_named_and_left_untouched(book, server, content, told):
    FILE.write_bytes(content)
    with pytest.raises(StorageError, match=told):
        book.run()
    assert (FILE.read_bytes(), server.requests) == (content, [])


@pytest.mark.parametrize("path", ["file/run.jsonl", "."])
def test_nothing_is_paid_for_that_cannot_be_recorded(book, server, path):
    Path("file").touch()
    with pytest.raises(StorageError, match="Cannot"):
        book.run(replay=path)
    assert not server.requests


@pytest.fixture
def version_1(server):
    """Makes a chat like the one behind the samples, on copies of them."""

    def chat(**settings):
        for name in ("replay.jsonl", "journal.sqlite"):
            shutil.copyfile(V1 / name, name)
        fixtures.ran.clear()
        return server.chat(**fixtures.SETTINGS | {"journal": "journal.sqlite", "replay": "replay.jsonl"} | settings)

    return chat


def test_version_1_replays_with_its_approvals(version_1):
    reply = version_1(strict_replay=True).ask(fixtures.PROMPT)
    assert (reply.text, fixtures.ran) == ("Холодно. Paid.", ["Москва"])
    assert [record.decision for record in reply.calls] == ["edited", "approved", "rejected", "approved"]


def test_a_version_1_approval_of_a_bound_tool_goes_on_replaying(version_1, server):
    weather, *others = fixtures.SETTINGS["tools"]
    bound = tool(partial(lambda account, city: weather(city), "account 1"), name="weather")
    bound.description, bound.schema, bound.source = weather.description, weather.schema, weather.source
    chat = version_1(tools=[bound, *others])
    assert [chat.fork().ask(fixtures.PROMPT).calls[0].decided_by for _ in range(2)] == ["replay"] * 2
    assert not server.requests


def test_the_version_1_journal_has_its_spending_and_guards_its_operation(version_1, server):
    chat = version_1(replay=None, approver=approve_all)
    assert chat.usage_by("run", all=True)[["cost", "unpriced"]].fillna(-1).values.tolist() == [[0.35, 0], [-1, 1]]
    server.queue(calls(("pay", {"amount": 5.0, "to": "Ann"})))
    assert (chat.ask("Pay").calls[0].status, fixtures.ran) == ("reused", [])
    assert server.last.results[0].endswith("\nreceipt 1")


@pytest.mark.slow
@settings(max_examples=150)
@given(fixtures.damaged(lines(V1 / "replay.jsonl")), st.booleans())
def test_any_damage_raises_only_our_errors_and_approves_nothing_new(version_1, server, entries, trust):
    chat = version_1(replay=FILE, trust_replay=trust, retries=0)
    write(entries)
    FILE.write_text(fixtures.as_from(chat, FILE.read_text()))
    for use in (lambda: chat.ask(fixtures.PROMPT), lambda: chat.ask("More"), chat.resume):
        with suppress(NbtoolsError):
            use()
    server.faults.clear()  # a provider may refuse a damaged reply
    _ = chat.usage, chat.calls, chat.usage_by("tool"), repr(chat)
    Path("chat.json").unlink(missing_ok=True)  # the last example's
    chat.save("chat.json")
    Chat.load("chat.json")
    assert trust or fixtures.ran in ([], ["Москва"])


CELLS = [
    "%load_ext nbtools\n%chat set replay=run.jsonl\n%model openai/gpt-6-luna\nvisited = []",
    '%%tool weather(city: str)\nvisited.append(city)\nf"sunny in {city}"',
    "%%tool wipe()\nvisited.clear()",
    "%%ask --out first\nWeather?",
    "%%ask --out second\nWipe it.",
    "usage = %usage\nprint([first.text, second.text, visited], *set(usage.cost_source), sep='\\n')",
]
DECIDE = """
from nbtools import Approve, Reject
decide = lambda call: Approve({"city": "Москва"}) if call.name == "weather" else Reject("Not today.")
%chat set approver={{decide}}
"""


def execute(cells, **environment):
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells]), "in.ipynb")
    command = [sys.executable, "-m", "nbconvert", "--execute", "--to", "notebook", "--output", "out", "in.ipynb"]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=80)
    assert done.returncode == 0, done.stderr
    return "".join(output.text for output in nbformat.read("out.ipynb", 4).cells[-1].outputs).splitlines()


@pytest.mark.kernel
def test_a_recorded_notebook_passes_nbconvert_with_no_server_key_or_questions(tmp_path, monkeypatch):
    server = Server()
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    for proposed in [("weather", {"city": "Paris"}), ("wipe", {})]:
        server.queue(calls(proposed), lambda sent: sent.results[-1])
    try:
        answers, source = execute([CELLS[0], DECIDE, *CELLS[1:]], OPENAI_API_KEY=KEY)
    finally:
        server.close()
    assert ("sunny in Москва" in answers, "Not today." in answers, source) == (True, True, "estimate")
    assert execute(CELLS) == [answers, "replayed"]


@pytest.mark.parametrize("review", [None, Reject("Private.")])
def test_a_once_call_that_raised_is_not_replayed_but_asked_about(book, review):
    Notebook.sky, options = "stormy", {"once": True, "review": bool(review)}
    book.run(Approve(), review, options)
    assert not review or "stormy" not in FILE.read_text()
    Notebook.sky = "sunny"
    with pytest.raises(ApprovalRequired, match="outcome is unknown"):
        book.run(Approve(), review, options)
    book.run(Approve(again=True), review, options)
    assert book.run(options=options).calls[0].status == "replayed" and book.ran == ["Paris"] * 2


def test_a_replayed_once_call_can_be_run_again_when_calls_are_decided_afresh(book, server):
    book.run(Approve(), options={"once": True})
    chat = book.chat(Approve(again=True), options={"once": True})
    assert chat.submit("Weather?", task=Task(decide_afresh=True)).calls[0].status == "ok"
    assert (book.ran, len(server.requests)) == (["Paris"] * 2, 2)


def test_a_line_that_a_full_disk_cut_anywhere_loses_only_itself(server):
    chat = server.chat("Один", "Два \x01", replay=FILE)
    chat.ask("1"), chat.ask("2")
    *whole, last = FILE.read_bytes().splitlines(keepends=True)
    for size in range(1, len(last) - 1):
        FILE.write_bytes(b"".join(whole) + last[:size])
        assert server.chat(replay=FILE, strict_replay=True).ask("1").text == "Один", size
    for strict in (False, True):  # the file grows past the torn line, and still opens
        chat = server.chat(replay=FILE, strict_replay=strict)
        assert [chat.ask(prompt).text for prompt in "12"] == ["Один", "Done."]


def test_equal_prompts_in_one_chat_have_their_own_replies_and_decisions(book, server):
    def twice(chat):
        return [(chat.reset(), chat.ask("Weather?").calls[0].result)[1] for _ in range(2)]

    decisions = [Approve(), ROME]
    first = twice(book.chat(approver=lambda _: decisions.pop(0)))
    assert first == twice(book.chat(strict_replay=True)) == ["sunny in Paris", "sunny in Rome"]


def test_an_undone_run_is_replayed_as_itself(book, server):
    chat = book.chat(Approve())
    chat.ask("Weather?"), chat.undo(), chat.ask("Weather?")
    assert len(server.requests) == 2


def test_new_chats_do_not_read_the_file_again(server, monkeypatch):
    server.chat(replay=FILE).ask("First")
    monkeypatch.setattr(Path, "read_bytes", None)
    for prompt in ("Second", "First", "Second"):
        server.chat(replay=FILE).ask(prompt)
    assert len(server.requests) == 2


def test_the_version_1_journal_gains_its_new_tables_and_keeps_its_rows(version_1, server):
    chat = version_1(replay=None, approver=approve_all)
    before = chat.usage_by(None, all=True)
    assert chat.usage_by("tool", all=True)["tool"].unique().tolist() == ["(not recorded)"]
    assert Path("journal.sqlite").read_bytes() == (V1 / "journal.sqlite").read_bytes()  # reading changes nothing
    server.queue(calls(("pay", {"amount": 6, "to": "Ann"}), ("pay", {"amount": 5, "to": "Ann"})))
    assert [record.status for record in chat.ask("Pay").calls] == ["ok", "reused"]
    assert chat.usage_by(None, all=True)[: len(before)].equals(before)


def test_version_1_cannot_say_whose_operation_it_was(version_1, server):
    pay = tool(partial(lambda account, to, amount: "new", "account 2"), name="pay", once=True)
    server.queue(calls(("pay", {"amount": 5, "to": "Ann"})))
    with pytest.raises(ApprovalRequired, match="does not say what its tool was bound to"):
        version_1(replay=None, approver=approve_all, tools=[pay]).ask("Pay")


def test_a_fresh_recording_does_not_say_that_it_goes_live(server, capsys):
    chat = server.chat(replay=FILE)
    chat.ask("One"), chat.ask("Two")
    assert "Going live" not in capsys.readouterr().err
    again = server.chat(replay=FILE)
    again.ask("One"), again.ask("Other"), again.ask("More")
    assert capsys.readouterr().err.count("Going live") == 1
    assert again.usage_by("day").requests.tolist() == [2]
