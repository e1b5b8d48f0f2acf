"""Times what the peers lack, in a real kernel: python in_kernel.py [workload ...]"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent))

from kernel import Kernel  # noqa: E402

SETUP = """
%load_ext nbtools
import gc, time, tracemalloc, numpy as np, pandas as pd, nbtools.engine.session
from nbtools import Chat, tool
from nbtools.ui.base import UI
from nbtools.testing import ScriptedModel, call
marks = []

def lookup(query: str, limit: int):
    marks.append((time.time(), time.process_time()))
    return "RESULT:".ljust(1024, "x")

def new(model, approve="auto", count=10):
    tools = [tool(lookup, name=f"tool_{i}", approve=approve) for i in range(count)]
    return Chat(model, base_url=URL, tools=tools, max_iterations=500)

def timed(work, times=5):
    samples = []
    for _ in range(times):
        gc.collect()
        start = time.perf_counter()
        work()
        samples.append(time.perf_counter() - start)
    return sorted(samples)[times // 2]

def peak(work):
    tracemalloc.start()
    work()
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return most

def unseen(work):
    find, nbtools.engine.session.find_ui = nbtools.engine.session.find_ui, lambda transcript: UI()
    try:
        return work()
    finally:
        nbtools.engine.session.find_ui = find

new("loop-2").ask("Warm up").cost
"""


def measure(kernel, expression):
    kernel.run(f"value = {expression}")
    return kernel.value("value")


def traffic(kernel, code):
    """The messages that a cell sends to the page."""
    kernel.messages.clear()
    kernel.run(code)
    return [m for m in kernel.messages if m["msg_type"].startswith(("comm_", "display", "update_", "stream"))]


def size(messages):
    return sum(len(json.dumps(message["content"])) for message in messages)


def load(_):
    def first_cell(code):
        with tempfile.TemporaryDirectory() as folder, closing(Kernel(Path(folder))) as fresh:
            fresh.run(f"import time\nstart = time.perf_counter()\n{code}\ntook = time.perf_counter() - start")
            return fresh.value("took")

    pairs = [(first_cell("%load_ext nbtools"), first_cell("import openai")) for _ in range(5)]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    return f"%load_ext {ours * 1e3:.0f} ms, import openai {theirs * 1e3:.0f} ms: {ours / theirs:.2f}"


def click(kernel):
    process, lines = psutil.Process(kernel.value("__import__('os').getpid()")), []
    for code in ("new('loop-21', 'ask').ask('Go')", "await new('loop-21', 'ask').ask_async('Go')"):
        cell, clicks, idle = kernel.start(f"marks.clear()\n{code}"), [], 0
        for step in range(21):
            kernel.until(lambda step=step: kernel.find(description="query", value=f"item {step}"))
            kernel.wait_for("Approve")
            kernel.pause(0.3)
            if step == 10:
                idle = process.cpu_percent(10)
            clicks.append(time.time())
            kernel.click("Approve")
        kernel.finish(cell)
        delays = [started - clicked for (started, _), clicked in zip(kernel.value("marks"), clicks, strict=True)]
        lines.append(f"{statistics.median(delays) * 1e3:.1f} ms to the tool's start, {idle:.1f}% CPU while waiting")
    return f"{lines[0]}; with await: {lines[1]}"


def answer(kernel):
    lines = []
    for model in ("text-20000", "prose-20000"):
        ask = f"timed(lambda: new({model!r}).ask('Go'))"
        seen, unseen = measure(kernel, ask), measure(kernel, f"unseen(lambda: {ask})")
        sent = traffic(kernel, f"new({model!r}).ask('Go');")
        updates = [m for m in sent if m["msg_type"] == "update_display_data"]
        lines.append(
            f"{model}: {seen * 1e3:.0f} ms, {seen / unseen:.2f} times no view, {len(updates) / seen:.0f} updates "
            f"and {len(sent) / seen:.0f} messages a second, {size(sent) / 1e3:.0f} KB"
        )
    return "; ".join(lines)


def iterations(kernel):
    ratios = []
    for _ in range(5):
        kernel.run("marks.clear()\nnew('loop-200').ask('Go');")
        cpu = [mark[1] for mark in kernel.value("marks")]
        ratios.append((cpu[-1] - cpu[-21]) / (cpu[20] - cpu[0]))
    # Slow enough that every iteration is painted.
    slow = "c = new('loop-{}')\nc.on_event = lambda e: hasattr(e, 'usage') and time.sleep(0.13)\nc.ask('Go');"
    half, whole = (size(traffic(kernel, slow.format(steps))) for steps in (100, 200))
    sizes = f"{half / 1e3:.0f} KB for 100, {whole / 1e3:.0f} KB for 200"
    return f"last 20 / first 20: {statistics.median(ratios):.2f}; {sizes}"


def frame(kernel):
    kernel.run("""
def returning(rows):
    frame = pd.DataFrame({"x": np.random.rand(rows), "n": np.arange(rows), "s": np.arange(rows).astype(str)})
    table = tool(lambda: frame, name="table", approve="auto")
    return timed(lambda: Chat(ScriptedModel(call("table"), "Done"), tools=[table]).ask("Go"), 9)
""")
    small, large = measure(kernel, "returning(1000), returning(1_000_000)")
    return f"a million rows {large * 1e3:.0f} ms, a thousand {small * 1e3:.0f} ms: {large / small:.2f}"


def growth(kernel):
    kernel.run("""
from dataclasses import replace

def usage(rows):
    chat = new("loop-1")
    unseen(lambda: chat.ask("Go"))
    row = replace(chat._memory.ledger.usage[0], model="gpt-4.1-mini")
    def work():
        chat._memory.ledger.usage = [replace(row, tokens=replace(row.tokens, input=n)) for n in range(rows)]
        assert chat.usage.cost.notna().all()
    return work

def tools(count):
    return lambda: new("loop-5", count=count).ask("Go")

def rows(count):
    return lambda: new("text-3", count=1).map(pd.DataFrame({"x": range(count)}), "{{x}}")
""")
    lines = []
    for name, full in (("usage", 100_000), ("tools", 500), ("rows", 10_000)):
        small, large = (measure(kernel, f"timed({name}({n}), 3)") for n in (full // 10, full))
        little, much = (measure(kernel, f"peak({name}({n}))") for n in (full // 10, full))
        lines.append(
            f"{full:,} {name}: {large:.2f} s, {large / small:.1f} times the time, {much / little:.1f} the memory"
        )
    return "; ".join(lines)


WORKLOADS = {work.__name__: work for work in (load, click, answer, iterations, frame, growth)}

if __name__ == "__main__":
    server = subprocess.Popen([sys.executable, HERE / "server.py"], stdout=subprocess.PIPE)
    try:
        with tempfile.TemporaryDirectory() as home, closing(Kernel(Path(home), wait=600, transport="tcp")) as running:
            running.run(f"URL = 'http://127.0.0.1:{int(server.stdout.readline())}/v1'" + SETUP)
            for chosen in sys.argv[1:] or WORKLOADS:
                print(f"{chosen:11}{WORKLOADS[chosen](running)}", flush=True)
    finally:
        server.terminate()
