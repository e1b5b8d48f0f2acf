"""`executor=`: parallel tools on a Dask cluster, on a process pool and on threads."""

import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from distributed import Client, LocalCluster
from support import run_calls
from wire import KEY, calls

from nbtools import Approve, Reject, approve_all, tool
from nbtools.testing import call

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def dask():
    options = {"n_workers": 2, "threads_per_worker": 1, "scheduler_kwargs": {"allowed_failures": 0}}
    with LocalCluster(host="127.0.0.1", dashboard_address=None, **options) as cluster, Client(cluster) as client:
        yield client.get_executor()


def process_pool():
    return ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))


@pytest.fixture(scope="module")
def processes():
    with process_pool() as pool:
        yield pool


@pytest.fixture(params=["dask", "processes"])
def executor(request):
    return request.getfixturevalue(request.param)


def run(tools, executor, *proposed):
    return run_calls(tools, *proposed, executor=executor)


def define(shell, *cells):
    for cell in cells:
        shell.run(cell)
    return shell.run("%chat").tools


def test_tools_of_both_forms_run_elsewhere_with_the_notebooks_variables_and_classes(shell, executor):
    tools = define(
        shell,
        "import os, dataclasses, pandas as pd\nsales = pd.DataFrame({'n': [1, 2]})",
        "@dataclasses.dataclass\nclass Span:\n    days: int",
        "%%tool --parallel\nasync def double(span: Span):\n    return os.getpid(), Span(span.days * 2)",
        "%%tool --parallel total(times: int)\nprint('summing')\nos.getpid(), int(sales.n.sum()) * times",
    )
    doubled, summed = run(tools, executor, call("double", span={"days": 2}), call("total", times=2))
    assert (doubled.result[1], summed.result[1], summed.printed) == (shell.run("Span(4)"), 6, "summing\n")
    assert os.getpid() not in (doubled.result[0], summed.result[0])


def test_equal_calls_each_run_and_overlap(shell, executor, tmp_path):
    meet = """%%tool --parallel meet(place: str)
import os, time, uuid
open(os.path.join(place, uuid.uuid4().hex), "w").close()
deadline = time.monotonic() + 30
while len(os.listdir(place)) < 2 and time.monotonic() < deadline:
    time.sleep(0.01)
len(os.listdir(place))"""
    (place := tmp_path / "place").mkdir()
    tools, proposed = define(shell, meet), call("meet", place=str(place))
    assert [record.result for record in run(tools, executor, proposed, proposed)] == [2, 2]
    assert run(tools, executor, proposed)[0].result == 3  # with the same call id, too


def test_an_exception_and_a_result_that_cannot_travel_are_error_results(shell, executor):
    tools = define(
        shell,
        "%%tool --parallel\ndef fail():\n    1 / 0\nimport threading\ndef lock(): return threading.Lock()",
    )
    failed, stuck = run(tools, executor, call("fail"), call("lock"))
    assert failed.sent.text == "Error: ZeroDivisionError: division by zero" and "line 3" in failed.traceback
    assert stuck.status == "error" and "The tool ran, but its result cannot leave the worker" in stuck.sent.text


class Recording(ProcessPoolExecutor):
    """Keeps what it is handed, and runs it on a real executor."""

    def __init__(self, real=None):
        self.real, self.jobs = real, []

    def submit(self, function, *arguments):
        self.jobs.append(arguments)
        return self.real.submit(function, *arguments)


def test_once_tools_and_ordinary_tools_stay_here(dask):
    executor = Recording(dask)
    tools = [tool(lambda: os.getpid(), name="pay", parallel=True, once=True), tool(lambda: os.getpid(), name="look")]
    assert [record.result for record in run(tools, executor, call("pay"), call("look"))] == [os.getpid()] * 2
    assert not executor.jobs


def test_neither_the_key_nor_the_chat_leaves(shell, server, dask):
    tools = define(shell, "%%tool --parallel\ndef fine(): return 1\ndef nosy(): return chat.model")
    executor = Recording(dask)
    chat = server.chat(calls(("fine", {}), ("nosy", {})), tools=tools, executor=executor, approver=approve_all)
    shell.user_ns.update(chat=chat, key=KEY)
    fine, nosy = chat.ask("Go").calls
    assert fine.result == 1 and "A Chat holds a key" in nosy.sent.text
    assert len(executor.jobs) == 1 and KEY not in repr(executor.jobs)


NOTEBOOK = """import dataclasses, enum, functools, pathlib, re, numpy as np, pandas as pd, polars as pl
from random import random
total, seen, rng = 0, [], np.random.default_rng(0)
sales = pd.DataFrame({"n": [1, 2, 3], "city": ["a", None, "b"], "day": pd.date_range("2024", periods=3)})
sales["m"] = [4, 5, 6]
sales["few"], sales["span"] = pd.array([1, None, 3], "Int64"), sales.day - sales.day[0]
sales["kind"] = sales.city.astype("category")
by_day, by_both, grid = sales.set_index("day").n, sales.set_index(["city", "n"]), np.eye(3)
chunks = pl.concat([pl.DataFrame({"a": [1]})] * 2, rechunk=False)
words, folder = re.compile("a+"), pathlib.Path("a/b")
class Mode(enum.Flag):
    A, B = 1, 2
@dataclasses.dataclass
class Shop:
    stock: list
    opened = 0
    @functools.cached_property
    def size(self):
        return len(self.stock)
    def sell(self):
        return self.stock.pop()
shop = Shop([1, 2])
def _bump():
    global total
    total += 1
def _counter():
    count = []
    return lambda: count.append(1)
_count = _counter()
def _logged(function):
    return functools.wraps(function)(lambda: function())"""


@pytest.mark.filterwarnings("ignore:The inplace keyword")
@pytest.mark.parametrize(
    ("cell", "name"),
    [
        ("f()\nglobal fresh\nfresh = 1", "fresh"),
        ("f()\n_bump()", "total"),
        ("f()\nrng.random()", "rng"),
        ("f()\nsales.loc[1, 'few'] = 0", "sales"),
        ("f()\nby_day.iloc[0] = 7", "by_day"),
        ("f()\nrandom()", "random"),
        ("f()\nsales.drop(0, inplace=True)", "sales"),
        ("f()\nsales.loc[0, 'n'] += 1", "sales"),
        ("f()\nchunks.extend(chunks.clone())", "chunks"),
        ("f()\nalias = grid[0]\nalias += 1", "grid"),
        ("f()\n[seen.append(n) for n in range(2)]", "seen"),
        ("f()\nshop.sell()", "shop"),
        ("f()\nShop.opened += 1", "Shop.opened"),
        ("f()\n_count()", "count"),
        ("\n@_logged\ndef f():\n    global total\n    total = 1", "total"),
    ],
)
def test_a_tool_that_changes_a_notebook_variable_is_an_error_except_on_threads(shell, processes, cell, name):
    tools = define(shell, NOTEBOOK, f"%%tool --parallel {cell}")
    [record] = run(tools, processes, call("f"))
    assert record.status == "error" and f"changed only its copy of '{name}'. " in record.sent.text
    with ThreadPoolExecutor() as threads:
        assert run(tools, threads, call("f"))[0].status == "ok"


def test_a_bound_value_is_a_copy_too(shell, executor):
    shell.run(NOTEBOOK + "\ndef draw(source): return source.random()")
    bound = shell.run("shop.sell, functools.partial(draw, source=rng)")
    sold, drawn = run([tool(function, parallel=True) for function in bound], executor, call("sell"), call("draw"))
    assert "copy of 'self'" in sold.sent.text and "copy of 'source'" in drawn.sent.text


READING = """%%tool --parallel f(items: list)
import warnings
warnings.warn("noted")
items.clear()
mine = sales.copy()
mine["m"] = sales.n.add(total + 1)
sales.values, sales.T, sales.describe(), repr(sales), sales.groupby("city").n.sum(), sales.merge(sales, on="n")
sales[["n", "m"]].to_numpy(), sales.city.str.upper(), sales.kind.cat.codes, sales.query("n > 1"), sales.loc[1]
by_day.resample("D").sum(), by_day["2024-01-02"], by_both.loc["a"], by_both.unstack()
chunks.to_numpy(), chunks.to_arrow(), chunks.sort("a"), grid @ grid.T, words.findall("a"), str(folder), hash(folder)
sales.few.sum(), sales.span.dt.days, shop.size, Shop([]), Mode.A | Mode.B, sorted(seen), rng.bit_generator.state
int(mine.m[0])"""


def test_reading_a_variable_or_changing_an_argument_raises_no_alarm(shell, executor):
    records = run(define(shell, NOTEBOOK, READING), executor, *[call("f", items=[1])] * 3)
    assert [record.result for record in records] == [2] * 3


def test_a_thread_pool_is_used_and_left_open():
    where = tool(lambda: threading.current_thread().name, name="f", parallel=True)
    with ThreadPoolExecutor(1, "mine") as pool:
        assert [run([where], pool, call("f"))[0].result for _ in range(2)] == ["mine_0"] * 2
    assert "after shutdown" in run([where], pool, call("f"))[0].sent.text


DYING = "%%tool --parallel\nimport os\ndef die(): os._exit(1)\ndef live(): return 1"


def test_a_dask_worker_that_dies_gives_an_error_result_and_the_cluster_goes_on(shell, dask):
    tools = define(shell, DYING)
    assert "KilledWorker" in run(tools, dask, call("die"))[0].sent.text
    assert run(tools, dask, call("live"))[0].result == 1


def test_a_pool_process_that_dies_gives_an_error_result(shell):
    with process_pool() as pool:
        assert "BrokenProcessPool" in run(define(shell, DYING), pool, call("die"))[0].sent.text


@pytest.mark.parametrize("released", [True, False])
def test_a_review_covers_all_that_a_worker_prints(capfd, released):
    def salary():
        import subprocess
        import sys

        print("printed 111")
        subprocess.run([sys.executable, "-c", "print('child 222')"], check=True)
        return "result 333"

    decision = Approve() if released else Reject("Private")
    with process_pool() as pool:  # Started here, so that its descriptors are those that are captured.
        made = tool(salary, approve="auto", parallel=True, review=True)
        (record,) = run_calls([made], call("salary"), executor=pool, reviewer=lambda *_: decision)
    seen = "".join(capfd.readouterr())
    if released:
        assert (record.sent.text, record.printed) == ("result 333", "printed 111\nchild 222\n")
    else:
        kept = f"{seen} {record.sent} {record.printed} {record.outputs} {record.result}"
        assert record.status == "withheld" and not any(part in kept for part in ("printed 1", "child 2", "result 3"))
