"""Tools from real MCP servers, over stdio and streamable HTTP."""

import base64
import io
import json
import shlex
import socket
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from PIL import Image
from support import eventually, run_calls
from wire import KEY, error

from nbtools import ApprovalRequired, Approve, McpServer, NbtoolsError, ToolDefinitionError
from nbtools.testing import call
from nbtools.tools.secrets import secrets_of

SHOP, ODD = ([sys.executable, str(Path(__file__).parent / "servers" / name)] for name in ("shop.py", "odd.py"))


pytestmark = pytest.mark.slow


def ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@contextmanager
def address(transport):
    if transport == "stdio":
        yield SHOP
        return
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = subprocess.Popen([*SHOP, str(listener.fileno())], pass_fds=[listener.fileno()])
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
    try:
        yield url
    finally:
        process.kill()
        process.wait(10)


@pytest.fixture(scope="module", params=["stdio", "http"])
def shop(request):
    with address(request.param) as where, McpServer(where) as server:
        yield server


def test_a_servers_tool_is_checked_edited_and_run_like_any_other(shop):
    edit = Approve({"name": "чай", "count": 2})
    good, bad = run_calls(shop, call("price", name="tea"), call("price", name=1), approver=lambda _: edit)
    assert (good.result, bad.status) == ("чай: 6 ₽", "invalid")
    assert shop.tools[0].description == "The price of an item."


def test_a_parallel_tool_stays_in_this_process_on_an_executor_of_others(shop):
    price = shop.tools[0].with_options(parallel=True)
    with ProcessPoolExecutor(1) as pool:
        records = run_calls([price], call("price", name="tea"), call("price", name="jam"), executor=pool)
    assert [record.result for record in records] == ["tea: 3 ₽", "jam: 3 ₽"]


def test_a_tool_asks_though_its_server_calls_it_harmless(shop):
    with pytest.raises(ApprovalRequired):
        run_calls(shop, call("price", name="tea"), approver=None)


def test_images_and_errors_come_through(shop):
    photo, failed = run_calls(shop, call("photo"), call("fail"))
    assert photo.sent.text == "A shelf\n[image]"
    assert [Image.open(io.BytesIO(base64.b64decode(image.data))).size for image in photo.sent.images] == [(2000, 5)]
    assert failed.sent.is_error and "Out of stock" in failed.sent.text


def test_an_error_keeps_its_picture(shop):
    (failed,) = run_calls(shop, call("click"))
    assert (failed.status, len(failed.sent.images)) == ("error", 1) and "No such button\n[image]" in failed.sent.text


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_a_timeout_and_a_dead_server_give_error_results(transport):
    with address(transport) as where, McpServer(where, timeout=4) as server:
        price = call("price", name="tea")
        records = run_calls(server, call("wait"), price, call("die"), price)
    assert [record.status for record in records] == ["error", "ok", "error", "error"]
    assert "timed out" in records[0].sent.text
    assert all("may have acted" in records[n].sent.text for n in (0, 2))


def test_the_magic_reads_every_page_and_gives_each_tool_a_name_of_its_own(shell):
    shell.run("%%tool\ndef price(): return 'mine'")
    with pytest.warns(UserWarning, match="left out. broken cannot be a tool"):
        shell.push({"command": ODD})
        shell.run("%tools mcp {{command}}")
    tools = shell.run("%chat").tools
    assert [tool.name for tool in tools[:5]] == ["price", "odd_price", "files_read", "odd_files_read", "_3d"]
    assert {tool.approve for tool in tools} == {"ask"}
    reached = [record.result for record in run_calls(tools, *(call(tool.name) for tool in tools))]
    assert reached == ["mine", "price", "files.read", "files/read", "3d", "цена", "вода", *("x" * 70 + c for c in "ab")]


def test_the_magic_takes_a_url_and_options(shell):
    with address("http") as url:
        shell.run(f"%tools mcp --prefix my_ --approve auto {url}")
        assert run_calls(shell.run("%chat").tools, call("my_price", name="tea"), approver=None)[0].result == "tea: 3 ₽"


def test_a_child_gets_only_the_variables_named_and_ends_when_it_is_replaced(shell, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("SHOP_TOKEN", "for the shop")
    monkeypatch.setenv("SHOP_CITY", "Saint Petersburg")
    shell.run(f"%tools mcp --env SHOP_TOKEN,SHOP_CITY python {shlex.quote(SHOP[1])}")
    tools = shell.run("%chat").tools
    about = json.loads(run_calls(tools, call("about"))[0].result)
    assert (about["env"]["SHOP_TOKEN"], about["env"]["SHOP_CITY"]) == ("[hidden]", "Saint Petersburg")
    assert "OPENAI_API_KEY" not in about["env"] and tools[0].secrets == ("for the shop",)
    first = psutil.Process(about["pid"])
    shell.run(f"%tools mcp python {shlex.quote(SHOP[1])}")
    assert [tool.name for tool in shell.run("%chat").tools] == [tool.name for tool in tools]
    eventually(lambda: ended(first))


PARENT = """
import sys, threading
from nbtools import McpServer
tools = {tool.name: tool for tool in McpServer(sys.argv[1:])}
threading.Thread(target=tools["hog"], daemon=True).start()
sys.stdin.read()
"""


@pytest.mark.parametrize("killed", [False, True], ids=["exit", "SIGKILL"])
def test_even_a_busy_child_ends_with_its_parent(killed):
    parent, children = subprocess.Popen([sys.executable, "-c", PARENT, *SHOP], stdin=subprocess.PIPE), []
    try:
        eventually(Path("busy").exists)
        children = psutil.Process(parent.pid).children(recursive=True)
        if killed:
            parent.kill()
        parent.communicate(timeout=30)
        assert children and parent.returncode == (-9 if killed else 0)
        eventually(lambda: all(map(ended, children)))
    finally:
        for process in [parent, *children]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


@pytest.mark.parametrize(
    ("command", "why"),
    [
        ("no-such-command", "no-such-command.*not found"),
        ([sys.executable, "-c", "raise SystemExit('Set SHOP_TOKEN')"], "Set SHOP_TOKEN"),
        ([sys.executable, "-c", "import sys; sys.stdin.read()"], "timed out"),
        ("python 'unclosed", "No closing quotation"),
    ],
)
def test_a_server_that_does_not_start_says_why(command, why):
    with pytest.raises(ToolDefinitionError, match=why):
        McpServer(command, timeout=1 if why == "timed out" else 30)


def test_interrupt_ends_a_server_that_is_still_starting():
    script = "import os, time; open('pid', 'w').write(str(os.getpid())); os.kill(os.getppid(), 2); time.sleep(100)"
    with pytest.raises(KeyboardInterrupt):
        McpServer([sys.executable, "-c", script], timeout=300)
    eventually(lambda: not psutil.pid_exists(int(Path("pid").read_text())))


def test_a_url_that_is_no_mcp_server_is_refused_and_got_the_headers(server):
    seen = []
    server.answer = lambda request: seen.append(request.headers["x-token"]) or error(404, "No such page")
    with pytest.raises(ToolDefinitionError, match=r"Not Found\. Check the URL"):
        McpServer(server.url, headers={"x-token": "mine\n"})
    assert set(seen) == {"mine"}


def test_without_the_sdk_the_hint_is_one_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(NbtoolsError, match=r"\A.*pip install -U mcp\Z"):
        McpServer(SHOP)


def said(text):
    return {"type": "text", "text": text}


def blob(kind, data):
    resource = {"uri": "file:///a", "mimeType": kind, "blob": base64.b64encode(data).decode()}
    return {"type": "resource", "resource": resource}


LINK = {"type": "resource_link", "uri": "file:///boats.csv", "name": "boats", "description": "All of them"}


@pytest.mark.parametrize(
    ("result", "sent"),
    [
        ({"content": [said("Found 2 boats.")], "structuredContent": {"ids": [4, 7]}}, 'Found 2 boats.\n{"ids":[4,7]}'),
        ({"content": [said('{"b": 1, "a": 2}')], "structuredContent": {"a": 2, "b": 1}}, '{"b": 1, "a": 2}'),
        ({"content": [said('{"a": 1}')], "structuredContent": {"a": True}}, '{"a": 1}\n{"a":true}'),
        ({"content": [], "structuredContent": {"a": 1}}, '{"a":1}'),
        ({"content": [], "structuredContent": {"code": 7}, "isError": True}, 'Error: RuntimeError: {"code":7}'),
        ({"content": [LINK]}, "[link: boats | file:///boats.csv | All of them]"),
        ({"content": [blob("text/csv", "я,1".encode()), blob("application/pdf", b"%PDF-1.4")]}, "я,1\n[PDF]"),
        (
            {"content": [said("a"), blob("image/png", b"\x89PNG\r\n")]},
            "a\n[resource not shown: file:///a. The image cannot be read: it is damaged.]",
        ),
    ],
)
def test_nothing_of_an_answer_is_lost_or_sent_twice(shop, result, sent):
    assert run_calls(shop, call("answer", result=result))[0].sent.text == sent


def test_a_list_that_the_sdk_wraps_is_sent_once(shop):
    assert run_calls(shop, call("shelves"))[0].sent.text == "1\n2"


def test_the_servers_instructions_reach_the_model_once(shop, server):
    server.chat(tools=[shop]).ask("Go")
    assert server.last.raw.count(b"Quote prices in roubles.") == 1


def test_loopback_skips_the_proxy_and_a_header_is_hidden(server, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", server.url)
    with address("http") as url, McpServer(url, headers={"Authorization": f"Bearer {KEY}"}) as shop:
        assert shop.tools[0](name=KEY) == "[hidden]: 3 ₽"
    assert server.connections == 0


def test_a_server_that_fails_to_start_cannot_show_its_secret():
    with pytest.raises(ToolDefinitionError, match=r"Bad token \[hidden\]$"):
        McpServer([sys.executable, "-c", "import os; exit('Bad token ' + os.environ['PAT'])"], env={"PAT": "abc12"})


@pytest.mark.parametrize(
    ("words", "env", "headers", "secrets"),
    [
        (["s", "--api-key", "aaaa", "--token=bbbb", "--name", "cccc"], {}, {}, {"aaaa", "bbbb"}),
        (["s"], {"DB_PASS": " aaaa\n", "GIT_AUTHOR": "bbbb", "KEY_FILE": __file__, "TOKEN": ""}, {}, {"aaaa"}),
        (["s"], {"DB": "postgres://u:a%40aa@db/x"}, {}, {"a%40aa", "a@aa", "dTphQGFh"}),
        ([f"https://h.example/s/{'a1' * 12}/mcp?api_key=bbbb&team=cccc"], {}, {}, {"a1" * 12, "bbbb"}),
        (["s"], {}, {"Cookie": "id=aaaa", "Accept": "text/plain"}, {"id=aaaa", "aaaa"}),
    ],
)
def test_secrets_are_told_from_ordinary_settings(words, env, headers, secrets):
    assert set(secrets_of(words, env, headers)) == secrets
