"""`executor=`: parallel tools on a Dask cluster, on a process pool and on threads."""

import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from distributed import Client, LocalCluster
from support import run_calls
from wire import KEY, calls

from nbtools import ToolDefinitionError, approve_all, tool
from nbtools.testing import call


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


NOTEBOOK = """import functools, pandas as pd
total, seen, sales = 0, [], pd.DataFrame({"n": [1]})
def _bump():
    global total
    total += 1
def _logged(function):
    return functools.wraps(function)(lambda: function())"""


@pytest.mark.parametrize(
    ("cell", "name"),
    [
        ("f()\nglobal total\ntotal = 1", "total"),
        ("f()\n_bump()", "total"),
        ("f()\nsales['m'] = 1", "sales"),
        ("f()\nsales.loc[0, 'n'] += 1", "sales"),
        ("f()\nseen[:] = [1]", "seen"),
        ("f()\n[seen.append(n) for n in range(2)]", "seen"),
        ("\n@_logged\ndef f():\n    global total\n    total = 1", "total"),
    ],
)
def test_a_tool_that_changes_a_notebook_variable_is_refused_except_on_threads(shell, cell, name):
    tools = define(shell, NOTEBOOK, f"%%tool --parallel {cell}")
    with pytest.raises(ToolDefinitionError, match=f"f changes the notebook variable '{name}'.*Return the value"):
        run(tools, Recording(), call("f"))
    with ThreadPoolExecutor() as threads:
        assert run(tools, threads, call("f"))[0].status == "ok"


def test_a_tool_may_change_its_own_copy(shell, processes):
    cell = "%%tool --parallel f()\nmine = sales.copy()\nmine['m'] = sales.n.add(total + 1)\nint(mine.m[0])"
    assert run(define(shell, NOTEBOOK, cell), processes, call("f"))[0].result == 2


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
