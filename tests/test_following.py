"""The conversation follows the page, and Run All sends what Restart and Run All sends."""

import itertools
import os
import random
import sys
import time
from contextlib import closing
from datetime import UTC, datetime

import pytest
from conftest import need
from kernel import Kernel
from wire import KEY, Raw, calls, error, render

from nbtools import ProviderError
from nbtools.notebook.magics import follower
from nbtools.notebook.magics.kept_code import AlreadyRun

PYTHONS = [sys.executable, *filter(None, os.environ.get("NBTOOLS_TEST_KERNELS", "").split(os.pathsep))]


def top(server):
    return f"%load_ext nbtools\n%model test-model --base-url {server.url}\nchat = %chat"


def answer(request):
    """It depends on all that was sent, and calls the last tool on offer."""
    tools = [held["function"]["name"] for held in request.body.get("tools", ())]
    if tools and request.turns[-1][0] == "user" and tools[-1] != "read_result":
        return calls((tools[-1], {}))
    return f"An answer to {len(request.raw)} bytes."


class Editor:
    """Makes seeded changes to a page, which has `sources()`, `insert`, `set_source`, `move` and `delete`."""

    def __init__(self, seed, server):
        self._random, self._numbers, self._url = random.Random(seed), itertools.count(), server.url

    def cell(self):
        n = next(self._numbers)
        others = [
            f"%ask First {n}\n%ask Second {n}",
            f"%%ask --new\nAside {n}",
            f"%%ask --context\nAbout value_{n + 1} and value_{n + 2}",
            f"chat.ask('From Python {n}');",
            f"value_{n} = [{n}]",
            f"value_{n} = [{n}]",
            f"%%tool --approve auto tool_{n}()\n{n}",
            f"%%tool --approve auto shared()\n'''Version {n}.'''\n{n}",
            f"%chat set system=Rule {n}",
            f"chat.max_tokens = {100 + n}",
            f"%model model-{n} --base-url {self._url}",
            "%chat reset",
            "if chat.standing:\n    %chat undo",
            f"%ask Taken back {n}\n%chat undo",
            f"%ask Long {n}\n%chat compact",
            "%chat load kept.json",
        ]
        return f"%%ask\nPrompt {n}" if self._random.random() < 0.4 else self._random.choice(others)

    def change(self, page):
        """The first cell loads the extension, and stays."""
        for _ in range(self._random.randint(1, 3)):
            size = len(page.sources())
            index, other = self._random.randrange(1, size), self._random.randrange(1, size)
            match self._random.choice(["insert", "insert", "edit", "move", "move", "delete", "markdown"]):
                case "edit":
                    page.set_source(index, self.cell())
                case "move":
                    page.move(index, other)
                case "delete" if size > 4:
                    page.delete(index)
                case "markdown" if size > 4:
                    page.to_markdown(index)
                case _:
                    page.insert(self._random.randint(1, size), self.cell())

    def some_cell(self, page):
        return self._random.randrange(len(page.sources()))


def sent_during(server, action):
    server.requests.clear()
    action()
    return [request.body for request in server.requests]


@pytest.fixture
def answering(server, tmp_path):
    """The server, and a saved chat for `%chat load`."""
    server.default = answer
    chat = server.chat()
    chat.ask("From a file")
    chat.save(tmp_path / "kept.json")
    server.requests.clear()
    return server


class Lab:
    """Tells a shell in this process what JupyterLab would tell a kernel."""

    def __init__(self, shell, monkeypatch):
        self._shell, self._ids, self._clock = shell, map(str, itertools.count()), 0
        self._cells, self._deleted, self._message = [], [], {}
        monkeypatch.setattr(follower, "request", lambda kernel: self._message)
        monkeypatch.setattr("nbtools.notebook.magics.page.NEXT_AT_ONCE", 0)  # A person is slower than this test.

    def open(self, *sources):
        for source in sources:
            self.insert(len(self._cells), source)
        self.restart()
        self.run_all()

    def restart(self):
        self._shell.run_line_magic("unload_ext", "nbtools")
        del self._shell._nbtools
        self._shell.reset()

    def sources(self):
        return [source for _, source in self._cells]

    def insert(self, index, source):
        self._cells.insert(index, (next(self._ids), source))

    def set_source(self, index, source):
        self._cells[index] = (self._cells[index][0], source)

    def move(self, index, to):
        self._cells.insert(to, self._cells.pop(index))

    def delete(self, index):
        self._deleted.append(self._cells.pop(index)[0])

    def cut_and_paste(self, index, to):
        self._deleted.append(self._cells[index][0])
        self.move(index, to)

    def to_markdown(self, index):
        del self._cells[index]  # The kernel is not told.

    def run(self, *indices):
        self._clock += 60
        deleted, self._deleted = self._deleted, []
        for id_, source in (self._cells[index] for index in indices):
            metadata = {"cellId": id_, "deletedCells": deleted, "recordTiming": False}
            self._message = {"header": {"date": datetime.fromtimestamp(self._clock, UTC)}, "metadata": metadata}
            value = self._shell.run(source, cell_id=id_)
        self._message = {}
        return value

    def run_all(self):
        return self.run(*range(len(self._cells)))

    def add(self, source):
        self.insert(len(self._cells), source)
        return self.run(-1)

    def scratch(self, source):
        """In a cell that is deleted afterwards."""
        try:
            return self.add(source)
        finally:
            self.delete(-1)


@pytest.fixture
def lab(shell, monkeypatch):
    return Lab(shell, monkeypatch)


@pytest.fixture
def five(lab, server):
    lab.open(top(server), *(f"%%ask\n{n}" for n in range(1, 6)))
    return lab


def prompts(lab):
    return lab.scratch("[run.prompt for run in chat.conversation.runs]")


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 24))])
def test_run_all_after_any_changes_sends_what_a_new_kernel_sends(lab, answering, seed):
    editor = Editor(seed, answering)
    lab.open(top(answering), *(editor.cell() for _ in range(6)))
    for _ in range(3):
        editor.change(lab)
        lab.run(editor.some_cell(lab))
        editor.change(lab)
        again = sent_during(answering, lab.run_all)
    lab.restart()
    assert again == sent_during(answering, lab.run_all), lab.sources()


def test_running_a_prompt_again_rewinds_and_undo_takes_that_back(five, server):
    five.set_source(2, "%%ask\n2b")
    five.run(2)
    assert server.last.prompts == prompts(five) == ["1", "2b"]
    five.scratch("%chat undo")
    assert prompts(five) == ["1", "2", "3", "4", "5"] and len(five.scratch("%usage")) == 6


def test_a_new_prompt_after_a_rewind_stays_when_the_next_cell_runs(five, server):
    five.run(2)
    five.insert(3, "%ask new")
    five.run(3)
    five.run(4)
    assert server.last.prompts == ["1", "2", "new", "3"]


def test_a_cell_that_was_plain_code_asks_at_the_end_of_the_conversation(five, server):
    five.add("x = 1")
    five.insert(6, "%ask 6")
    five.run(6)
    five.set_source(7, "%ask 7")
    five.run(7)
    assert server.last.prompts == list("1234567")


def test_a_run_that_fails_before_any_reply_loses_nothing_and_can_be_resumed(five, server):
    five.set_source(2, "%%ask\n2b")
    server.queue(error(400, "Bad day"))
    with pytest.raises(ProviderError):
        five.run(2)
    assert prompts(five) == ["1", "2", "3", "4", "5"]
    five.scratch("%chat resume")
    five.run(3)
    assert server.last.prompts == ["1", "2b", "3"]


def test_a_cell_that_is_deleted_or_no_longer_asks_leaves_for_good(five, server):
    five.delete(2)
    five.set_source(2, "x = 3")
    five.run(2)
    assert prompts(five) == ["1", "4", "5"]
    five.run(1)
    five.delete(3)
    five.scratch("%chat undo")
    assert prompts(five) == ["1", "5"]


def test_a_cell_that_was_cut_and_pasted_keeps_its_new_run(five, server):
    five.cut_and_paste(4, 1)
    five.run_all()
    assert server.last.prompts == ["4", "1", "2", "3", "5"]


def test_run_below_follows_what_is_above(five, server):
    five.move(5, 4)
    five.run(3, 4, 5)
    assert server.last.prompts == ["1", "2", "3", "5", "4"]


def test_a_prompt_within_capture_belongs_to_its_cell(lab, server):
    lab.open(top(server), "%ask 1", "%%capture\n%ask 2", "%ask 3")
    lab.run(2)
    assert server.last.prompts == ["1", "2"]


def test_the_top_cells_can_run_by_themselves_and_nothing_is_lost(shell, lab, server):
    lab.open(top(server), "x = 1", f"key = {KEY!r}\n%chat set api_key={{{{key}}}}", "%%tool\ndef f(): 1", "%ask 1")
    lab.scratch("%chat set system=Be brief.")
    before = server.last
    lab.run(0)
    assert len(shell.user_ns["chat"].tools) == 1  # as a widget's callback would find it
    lab.run(0, 1)
    lab.add("%ask 2")
    assert server.last.prompts == ["1", "2"] and server.last.body["tools"] == before.body["tools"]
    assert server.last.body["messages"][0]["content"] == "Be brief." and KEY in server.last.headers["authorization"]


def test_a_renamed_tool_is_replaced_when_it_runs_with_the_top_cell(lab, server):
    lab.open(top(server), "%%tool\ndef old(): 1")
    lab.set_source(1, "%%tool\ndef new(): 1")
    lab.run_all()
    assert list(lab.scratch("%tools").tool) == ["new"]


def test_a_key_does_not_come_back_for_another_endpoint(lab, server):
    lab.open(top(server), f"chat.api_key = {KEY!r}")
    lab.set_source(0, top(server).replace("/v1", "/other"))
    lab.run(0)
    lab.add("%ask Hi")
    assert server.last.path.startswith("/other") and KEY not in str(server.last.headers)


def test_one_cell_by_itself_gets_the_tools_and_settings_as_they_are_now(five, server):
    five.add("%%tool\ndef later(): 1")
    five.run(2)
    assert "tools" in server.last.body


def test_run_all_forgets_a_deleted_cells_tool_but_not_its_ceiling(five, server):
    five.scratch("%%tool\ndef gone(): 1")
    five.scratch("from nbtools import Prices\nchat.max_cost = 5")
    five.set_source(0, top(server) + "\nchat.prices = Prices(input=1, output=1)")
    five.run_all()
    assert five.scratch("chat.tools, chat.max_cost") == ([], 5)


def test_with_replay_a_second_run_all_is_free_and_asks_nothing(lab, server):
    server.default = answer
    setup = "from nbtools import Approve\nchat.approver = lambda call: asked.append(call) or Approve()"
    cells = ["%chat set replay=run.jsonl", "%ask 1", "%%tool look()\n1", "%ask 2", "%ask 2", "%chat set system=Late"]
    lab.open(top(server), "from collections import deque\nasked = deque()", setup, *cells, "%%ask --context\n3")
    assert lab.scratch("len(asked)") == 3
    assert sent_during(server, lab.run_all) == [] and lab.scratch("len(asked)") == 0


def test_context_leaves_out_the_cells_that_are_known_to_be_below(lab, server):
    lab.open(top(server), "above = 1", "%%ask --context\nHi", "below = 2")
    first = server.last.body
    lab.run(2)
    assert server.last.body == first


def test_a_run_that_the_page_lost_is_shown_again_and_stays(five, server):
    five.scratch("chat.conversation.latest.unseen = True")
    assert sent_during(server, lambda: five.run(5)) == [] and prompts(five) == list("12345")


def test_a_run_that_the_page_lost_is_asked_anew_after_the_cells_above(lab, server):
    server.default = answer
    lab.open(top(server), "fines = [5, 7]", "%%tool --approve auto total()\nsum(fines)", "%%ask --out r\nTotal?")
    lab.scratch("chat.conversation.latest.unseen = True")
    lab.set_source(1, "fines = [500, 700]")
    lab.run_all()
    assert lab.scratch("r.calls[0].result") == 1200


def test_a_lost_run_is_still_shown_again_after_the_cells_below_it_have_run(lab, server):
    lab.open(top(server), "%ask 1", "chat.conversation.latest.unseen = True", "x = 1")
    assert sent_during(server, lambda: lab.run(1)) == []


@pytest.fixture(params=["%%ask", "%%ask --new"])
def kept(request, shell, lab, server):
    """A page whose cell 2 is a prompt that converts `fines`, and whose cell 4 was kept from it."""
    convert = calls(("python", {"code": "fines = [f / 100 for f in fines]"}))
    server.default = lambda request: convert if request.turns[-1][0] == "user" else "Done."
    setup = "\nimport nbtools\nchat.approver = nbtools.approve_all\n%tools python"
    lab.open(top(server) + setup, "fines = [500, 700]", f"{request.param}\nConvert cents", "%chat code")
    lab.insert(4, shell.rl_next_input)
    lab.insert(5, "sum(fines)")
    return lab


def test_a_prompt_and_its_kept_cell_run_the_code_once_between_them(shell, kept, capsys):
    assert kept.run_all() == kept.run_all() == 12 and "Skipped" in capsys.readouterr().out
    kept.restart()
    assert [kept.run(index) for index in range(6)][-1] == 12
    kept.restart()
    assert [shell.run(source) for source in kept.sources()][-1] == 12  # as nbconvert runs it, with no ids


@pytest.mark.parametrize("remove", [Lab.delete, Lab.to_markdown])
def test_a_kept_cell_runs_when_asked_twice_or_without_its_prompt(kept, remove):
    assert kept.run(4, 5) == 12 and kept.run(4, 5) == pytest.approx(0.12)
    remove(kept, 2)
    assert kept.run_all() == 12
    plain = {}
    exec(kept.sources()[1] + "\n" + kept.sources()[3], plain)
    assert plain["fines"] == [5, 7]


def test_a_kept_cell_stops_if_its_prompt_ran_other_code(kept):
    kept.set_source(4, kept.sources()[4].replace("/ 100", "// 100"))
    with pytest.raises(AlreadyRun, match="Delete the prompt"):
        kept.run_all()
    assert kept.run(5) == 12


def test_a_resume_cell_that_is_left_does_not_stop_run_all(lab, server, capsys):
    lab.open(top(server), "%ask 1", "%chat resume", "%ask 2")
    assert server.last.prompts == ["1", "2"] and "no stopped run" in capsys.readouterr().out


def test_the_next_cell_says_that_a_cut_prompt_has_left(five, server, capsys):
    five.cut_and_paste(1, 2)
    five.run(3)
    assert server.last.prompts == ["2", "3"] and "deleted or cut: '1'" in capsys.readouterr().out


def test_run_below_does_not_get_the_setup_of_lower_cells_and_loses_none(lab, server):
    upper = f"%chat set system=Upper\nchat.api_key = {KEY!r}"
    lower = f"%chat set system=Lower\n%model other --base-url {server.url}/other\nchat.max_tokens = 99"
    tools = ["%%tool shared()\n'Lower.'\n2", "%%tool late()\n3", "%tools remove early"]
    above = [top(server), upper, "%%tool early()\n0", "%%tool shared()\n'Upper.'\n1"]
    lab.open(*above, "x = 1", "%ask 1", lower, *tools, "%ask 2")
    first, second = server.requests
    lab.run(0, 1)  # a Run All that stopped
    lab.run(*range(4, 11))
    assert [sent.body for sent in server.requests[2:]] == [first.body, second.body]
    assert KEY in server.requests[2].headers["authorization"] and KEY not in str(server.last.headers)
    for _ in range(2):
        assert sent_during(server, lambda: lab.run(4, 5)) == [first.body]
        assert sent_during(server, lambda: lab.run(10)) == [second.body] and KEY not in str(server.last.headers)


def test_a_tool_that_is_renamed_in_run_below_is_replaced(lab, server):
    lab.open(top(server), "x = 1", "%%tool\ndef old(): 1", "%%tool\ndef other(): 1")
    lab.set_source(2, "%%tool\ndef new(): 1")
    lab.run(1, 2)
    assert sorted(lab.scratch("%tools").tool) == ["new", "other"]


def test_bare_chat_in_a_run_all_shows_only_what_is_above(lab, server, capsys):
    lab.open(top(server), "%ask Above", "%chat", "%ask Below")
    capsys.readouterr()
    lab.run(0, 1, 2)
    shown = capsys.readouterr().out.partition("<Chat")[2]
    assert "follows 1 run" in shown and "Above" in shown and "Below" not in shown


@pytest.mark.kernel
@pytest.mark.parametrize("python", PYTHONS)
def test_in_a_kernel_an_interrupted_prompt_stays_and_cells_sent_one_by_one_follow_too(server, tmp_path, python):
    cells = [
        top(server),
        "%ask One",
        "%%tool\ndef later(): 1",
        "%%ask --context\nTwo",
        "%%capture\n%ask Three",
        "%chat",
    ]
    with closing(Kernel(tmp_path, python)) as kernel:

        def one_by_one():
            for n, source in enumerate(cells):
                kernel.run(source, cell_id=str(n))

        assert sent_during(server, one_by_one) == sent_during(server, one_by_one)
        kernel.run("%ask One again", cell_id="1")
        assert server.last.prompts == ["One again"]

        start = render("A very long answer", "chat", True).chunks[:2]
        server.queue(Raw([*start, lambda: time.sleep(3)]))
        running = kernel.start("%ask Tell me all", cell_id="long")
        kernel.until(lambda: "A very" in running.html)
        kernel.interrupt()
        assert "%chat resume" in kernel.finish(running).text
        kernel.run("%ask Shorter please", cell_id="short")
        assert server.last.prompts == ["One again", "Tell me all", "Shorter please"]

        kernel.run("import nbtools\nchat.approver = nbtools.approve_all\n%tools python")
        server.queue(calls(("python", {"code": "import asyncio\nprint(await asyncio.sleep(0, 1))\n{}[2]"})))
        kernel.run("%ask Run it\n%tools export tools.py")
        assert server.last.results == ["1\nLine 3: {}[2]\nKeyError: 2"]
        assert "def later(): 1" in (tmp_path / "tools.py").read_text()


@pytest.mark.browser
@pytest.mark.timeout(400)
def test_in_jupyterlab_run_all_after_any_changes_sends_what_a_new_kernel_sends(answering, tmp_path):
    from browser import CHROMIUM, jupyter

    need(CHROMIUM, "Chromium is not installed")

    def in_a_new_kernel(sources):
        with closing(Kernel(tmp_path)) as kernel:
            for source in sources:
                kernel.run(source)

    with jupyter(tmp_path) as running:
        for seed in (1, 2):
            editor = Editor(seed, answering)
            with running.open([top(answering), *(editor.cell() for _ in range(7))]) as notebook:
                (notebook.path.parent / "kept.json").write_bytes((tmp_path / "kept.json").read_bytes())

                def to_markdown(index, notebook=notebook):
                    notebook.select(index)
                    notebook.command("notebook:change-cell-to-markdown")

                def run_all(notebook=notebook):
                    notebook.run_all()
                    notebook.finished()

                notebook.to_markdown = to_markdown
                run_all()
                for _ in range(4):
                    editor.change(notebook)
                    again = sent_during(answering, run_all)
                    code = [cell.source for cell in notebook.save().cells if cell.cell_type == "code"]
                    assert again and again == sent_during(answering, lambda code=code: in_a_new_kernel(code)), code
