"""What a tool prints, displays and plots goes to its own call, and nothing stays patched."""

import asyncio
import logging
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbtools.calls import Cleared, Displayed, Printed, ToolCall
from nbtools.notebook.kernel.publisher import capturing_displays
from nbtools.tools.running.descriptors import MIXED
from nbtools.tools.running.invoke import finish, invoke
from nbtools.tools.running.outputs import GAP, KEPT

CALL = ToolCall("1", "f", {})
KEY = "sk-sk-0123456789"


def patchable():
    return sys.stdout, sys.stderr, dict(vars(sys.stdout)), threading.Thread.start, ThreadPoolExecutor.submit


def in_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join(10)


@pytest.mark.parametrize("private", [False, True])
def test_nothing_stays_patched_even_after_an_interrupt(private):
    def interrupted():
        raise KeyboardInterrupt

    before = patchable()
    assert invoke(lambda: in_thread(lambda: print("a")), CALL, private).printed == "a\n"
    with pytest.raises(KeyboardInterrupt):
        invoke(interrupted, CALL, private)
    assert patchable() == before


def test_calls_on_threads_keep_their_own_output_and_may_end_in_any_order(capsys):
    before, started = patchable(), threading.Semaphore(0)
    gates = {name: threading.Event() for name in "ab"}

    def speak(name):
        started.release()
        gates[name].wait(10)
        print(name)

    with ThreadPoolExecutor(2) as pool:
        futures = {name: pool.submit(invoke, lambda name=name: speak(name), CALL) for name in gates}
        assert started.acquire(timeout=10) and started.acquire(timeout=10)
        for name, gate in gates.items():
            print("mine")
            gate.set()
            assert futures[name].result(10).printed == f"{name}\n"
    assert capsys.readouterr().out == "mine\nmine\n" and patchable() == before


def test_calls_in_tasks_keep_their_own_output_and_their_own_figures():
    import matplotlib.pyplot as plt

    async def speak(name, turns):
        plt.figure(figsize=(turns, 1)).text(0, 0, name)
        for _ in range(turns):
            print(name, end="")
            await asyncio.sleep(0)

    async def both():
        started = [invoke(lambda a=a: speak(*a), CALL, listener=heard.append) for a in [("a", 1), ("b", 3)]]
        return await asyncio.gather(*(finish(outcome, CALL) for outcome in started))

    heard = []
    first, second = asyncio.run(both())
    assert (first.printed, second.printed, len(heard)) == ("a", "bbb", 6)
    assert ["100x100" in o.data["text/plain"] for o in first.outputs[1:] + second.outputs[1:]] == [True, False]


class ReadOnly:
    __slots__ = ["written"]

    def __init__(self):
        self.written = []

    def write(self, text):
        self.written.append(text)

    def flush(self): ...


@pytest.mark.parametrize("read_only", [False, True])
def test_a_logging_handler_that_holds_the_stream_is_caught(monkeypatch, read_only):
    if read_only:
        monkeypatch.setattr(sys, "stdout", ReadOnly())
    stream, logger = sys.stdout, logging.getLogger("held")
    monkeypatch.setattr(logger, "handlers", [logging.StreamHandler(stream)])
    assert invoke(lambda: print("a") or logger.error("b"), CALL).printed == "a\nb\n"
    assert sys.stdout is stream is logger.handlers[0].stream and not getattr(stream, "written", None)


def test_a_job_in_an_older_pool_belongs_to_the_call_that_submits_it(capsys):
    with ThreadPoolExecutor(1) as pool:
        for word in "ab":
            assert invoke(lambda word=word: pool.submit(print, word).result(), CALL, True).printed == f"{word}\n"
        pool.submit(print, "mine").result()
    assert capsys.readouterr().out == "mine\n"


@given(st.lists(st.sampled_from([KEY, "sk-", "s", " ", "\n", "9"])), st.integers(1, 20))
def test_a_key_is_hidden_however_it_is_split(words, step):
    text, heard = "".join(words), []

    def write():
        for start in range(0, len(text), step):
            sys.stdout.write(text[start : start + step])

    outcome = invoke(write, CALL, listener=heard.append, secrets=[KEY])
    assert outcome.printed == "".join(output.text for output in heard) == text.replace(KEY, "[hidden]")


def test_the_listener_hears_at_once_and_may_print(capsys):
    def speak():
        print("a", end="")
        return capsys.readouterr().out

    assert invoke(speak, CALL, listener=lambda output: print("heard", output.text)).value == "heard a\n"
    assert invoke(speak, CALL, True, listener=print).value == ""


def test_endless_output_keeps_its_two_ends():
    printed = invoke(lambda: print("first", *["x" * 10**5] * 50, "y" * 5 * KEPT, "last"), CALL).printed
    assert printed.startswith("first") and printed.endswith("last\n") and GAP.text in printed
    assert len(printed) < 2.5 * KEPT


def test_displays_updates_and_clears_are_kept_in_order_and_stay_out_of_the_cell(shell, capsys):
    from IPython.display import Markdown, clear_output, display

    def show():
        print("a")
        display(Markdown(KEY), display_id="d").update({"text/plain": "b"}, raw=True)
        clear_output(wait=True)
        print("c")
        clear_output(wait=True)

    with capturing_displays(shell):
        outputs = invoke(show, CALL, secrets=[KEY]).outputs
        display("mine")
    assert outputs[0] == Printed("a\n") and (outputs[1].data["text/markdown"], outputs[1].id) == ("[hidden]", "d")
    assert outputs[2:] == (Displayed({"text/plain": "b"}, {}, "d", True), Cleared(), Printed("c\n"))
    assert capsys.readouterr().out == "'mine'\n"
    assert not {"publish", "clear_output"} & vars(shell.display_pub).keys()


def test_a_key_that_a_preview_cuts_short_is_hidden_too(shell):
    import pandas as pd
    from IPython.display import display

    key = KEY * 8
    with capturing_displays(shell):
        [shown] = invoke(lambda: display(pd.DataFrame({"key": [key]})), CALL, secrets=[key]).outputs
    assert "0123" not in str(shown.data) and "[hidden]..." in shown.data["text/html"]


def test_figures_that_are_shown_or_left_open_are_displays_and_others_are_left_alone():
    import matplotlib.pyplot as plt

    def draw():
        plt.figure(figsize=(1, 1)).text(0, 0, "shown")
        plt.show()
        print("between")
        plt.figure(figsize=(1, 1)).text(0, 0, "left open")
        return {"chart": plt.figure().text(0, 0, "returned")}

    mine = plt.figure()
    assert [type(output) for output in invoke(draw, CALL).outputs] == [Displayed, Printed, Displayed]
    assert plt.get_fignums() == [mine.number]
    plt.close(mine)


def test_a_private_calls_children_are_caught_in_order(capfd):
    def speak():
        print("a")
        os.system("echo b; echo c >&2")
        print("d")
        subprocess.run(["echo", "é"], check=True)

    assert invoke(speak, CALL, True).printed == "a\nb\nc\nd\né\n"
    os.system("echo mine")
    assert capfd.readouterr() == ("mine\n", "")


def test_what_a_private_call_leaves_running_stays_withheld(capfd):
    before, go = patchable(), threading.Event()
    thread = threading.Thread(target=lambda: go.wait(10) and print("late"))
    child = invoke(lambda: thread.start() or subprocess.Popen(["cat"], stdin=subprocess.PIPE), CALL, True).value
    go.set()
    thread.join(10)
    child.communicate(b"late", timeout=10)
    assert capfd.readouterr() == ("", "") and child.returncode == 0 and patchable() == before


def test_overlapping_private_calls_never_get_each_others_child_output():
    outer = invoke(lambda: invoke(lambda: os.system("echo inner"), CALL, True), CALL, True)
    assert outer.printed == outer.value.printed == MIXED


def test_the_terminal_is_still_written_to_while_a_private_call_runs(capfd, monkeypatch):
    from nbtools.tools.running.invoke import outside_any_call

    def ask():
        with outside_any_call():
            print("Approve?", flush=True)

    with open(1, "w", closefd=False) as terminal:
        monkeypatch.setattr(sys, "stdout", terminal)
        assert invoke(ask, CALL, True).printed == ""
        monkeypatch.undo()
    assert capfd.readouterr().out == "Approve?\n"


IN_KERNEL = """
import multiprocessing, os, threading
from nbtools.calls import ToolCall
from nbtools.notebook.kernel.publisher import capturing_displays
from nbtools.tools.running.invoke import invoke

def speak():
    import matplotlib.pyplot as plt
    os.system("echo child")
    for worker in threading.Thread, multiprocessing.get_context("fork").Process:
        started = worker(target=print, args=["worker"])
        started.start()
        started.join()
    plt.plot([1, 2])
    plt.show()
    display(plt.plot([2, 1])[0].figure)
    plt.figure().gca()

with capturing_displays(get_ipython()):
    outcomes = [invoke(speak, ToolCall("1", "f", {}), True) for _ in range(2)]
"""


@pytest.mark.kernel
def test_a_private_call_leaves_nothing_in_a_real_kernels_cell(tmp_path, monkeypatch):
    from kernel import Kernel

    monkeypatch.delenv("PYTEST_CURRENT_TEST")  # With it, a kernel does not show what child processes print.
    monkeypatch.delenv("MPLBACKEND", raising=False)
    kernel = Kernel(tmp_path)
    try:
        cell = kernel.run(IN_KERNEL)
        after = kernel.start("os.system('echo mine');")
        kernel.until(lambda: "mine" in after.printed + cell.printed)
        assert not cell.outputs and cell.printed + after.printed == "mine\n"
        seen = kernel.value("[(o.printed, ['image/png' in d.data for d in o.outputs[1:]]) for o in outcomes]")
        assert seen == [("child\nworker\nworker\n", [True] * 3)] * 2
    finally:
        kernel.close()
