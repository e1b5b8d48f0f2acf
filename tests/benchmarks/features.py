"""Times features at their usual size and at ten times that, in Python and as magics: python features.py [NAME ...]

Each figure is CPU time, the least of three tries. The model is a script, so the time is all our own.
"""

import contextlib
import io
import sys
import tempfile
import time

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

SETUP = """
%load_ext nbtools
import pandas as pd, polars as pl
from nbtools import *
from nbtools.testing import ScriptedModel, call

def table(n: int): return "1,2.5,Oslo\\n" * 1000
table = tool(table, approve="auto")
script = ScriptedModel(call("table", n=1), "Done.", repeat=True)
yes = ScriptedModel("Yes.", repeat=True)
prices = Prices(input=1, output=1)
chat = %chat
chat.set(model=script, tools=[table], prices=prices, max_iterations=10_000)

def talk(runs):
    for n in range(runs):
        chat.ask(f"Prompt {n}")

def steps(name, arguments):
    return ScriptedModel(*[call(name, **one) for one in arguments], "Done.")
"""
ROWS = "frame = pd.DataFrame({'text': range(N)})"
FEATURES = {  # name: (usual size N, what comes first (which may list more `cells`), what is timed)
    "replay, a new chat for each prompt": (50, "", "for n in range(N): Chat(yes, replay='r.jsonl').ask(f'Prompt {n}')"),
    "map under max_cost": (200, ROWS, "Chat(yes, prices=prices, max_cost=100).map(frame, '{{text}}')"),
    "map, dry run": (200, ROWS, "chat.map(frame, '{{text}}', dry_run=True)"),
    "a run that is shortened": (
        30,
        "",
        "chat.fork(model=steps('table', [{'n': 1}] * N), context_tokens=32_000).ask('Go')",
    ),
    "once calls": (
        10,
        "once = tool(lambda n: n, name='f', once=True, approve='auto')",
        "chat.fork(model=steps('f', [{'n': n} for n in range(N)]), tools=[once]).ask('Go')",
    ),
    "fork": (20, "talk(N)", "chat.fork()"),
    "dumps and loads": (20, "talk(N)", "Chat.loads(chat.dumps())"),
    "compact": (20, "talk(N)", "chat.compact()"),
    "%chat compact": (20, "talk(N)", "%chat compact"),
    "usage_by cell, all": (20, "talk(N)", "chat.usage_by('cell', all=True, since='7d')"),
    "%usage --by tool --all": (20, "talk(N)", "%usage --by tool --all"),
    "a polars result": (
        100_000,
        "frame = pl.DataFrame({'x': range(N)}); f = tool(lambda: frame, name='f', approve='auto')",
        "chat.fork(model=steps('f', [{}]), tools=[f]).ask('Go')",
    ),
    "%tools python": (
        10,
        "%tools python\nchat.set(model=steps('python', [{'code': 'print(1); 2'}] * N), approver=approve_all)",
        "%%ask\nGo",
    ),
    "%%ask --context": (
        50,
        "cells = [f'v{n} = pd.DataFrame(dict(a=[1]))' for n in range(N)]",
        "%%ask --context\nGo",
    ),
    "%tools export": (
        5,
        "cells = [f'%%tool f{n}(a: int)\\npd.Series([a])' for n in range(N)]",
        "%tools export exported.py",
    ),
}


def seconds(size, before, timed):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}), user_ns={"N": size})
        for cell in (SETUP, before):
            shell.run_cell(cell, store_history=True).raise_error()
        for cell in shell.user_ns.get("cells", ()):
            shell.run_cell(cell, store_history=True).raise_error()
        start = time.process_time()
        shell.run_cell(timed, store_history=True).raise_error()
        elapsed = time.process_time() - start
        InteractiveShell.clear_instance()
        return elapsed


if __name__ == "__main__":
    for name, (size, *cells) in FEATURES.items():
        if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                usual, large = (min(seconds(n, *cells) for _ in range(3)) for n in (size, 10 * size))
            print(
                f"{name:36} {size:7,}: {usual * 1000:6.1f} ms, at 10x: {large * 1000:7.1f} ms   {large / usual:4.1f}x"
            )
