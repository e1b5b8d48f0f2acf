"""The package as a newcomer gets it. These download packages, so they run only under .ci/run, or when asked for."""

import json
import os
import re
import secrets
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx
import pytest
from browser import Notebook, attach
from conftest import ROOT
from playwright.sync_api import expect
from support import eventually

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not os.environ.get("NBTOOLS_TEST_EVERYTHING"), reason="set NBTOOLS_TEST_EVERYTHING=1"),
    pytest.mark.timeout(600),
]
CLEAN = {name: value for name, value in os.environ.items() if not name.startswith(("NBTOOLS_", "PYTEST_", "PYTHON"))}
CLEAN["PIP_NO_COMPILE"] = "false"  # pip reads this as --no-compile, which saves half its time
# This only lets the test see into the page, and keeps JupyterLab off the internet.
LAB_CONFIG = {
    "LabApp": {
        "expose_app_in_browser": True,
        "extension_manager": "readonly",
        "news_url": None,
        "check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
    }
}
MAIN_JOB = """
from IPython import InteractiveShell
from nbtools import Approve, Chat, McpServer, NbtoolsError
from nbtools.testing import ScriptedModel, call

shell = InteractiveShell.instance()
script = ScriptedModel(call("weather", city="Paris"), lambda turn: turn.result)
shell.push({"script": script, "edit": lambda call: Approve({"city": "Oslo"})})
for cell in [
    "%load_ext nbtools\\n%model {{script}}\\n%chat set approver={{edit}}",
    "%%tool weather(city: str)\\nf'Snow in {city}'",
    "%%ask --out reply\\nWeather?",
    "usage = %usage\\nchat = %chat\\nprint('RESULT', reply.text, len(usage))",
]:
    shell.run_cell(cell).raise_error()
for extra in (shell.user_ns["chat"].plot_usage, lambda: McpServer("server"), lambda: Chat("local").ask("Hi")):
    try:
        extra()
    except NbtoolsError as error:
        print(error)
"""


def run(*command, cwd, env=CLEAN):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=500)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture
def clone(tmp_path):
    """What is committed, with no shared data beside it."""
    run("git", "clone", "-q", ROOT, "fresh/nbtools", cwd=tmp_path)
    return tmp_path / "fresh/nbtools"


def files_of(package):
    return {path.relative_to(package) for path in package.rglob("*.*") if path.suffix != ".pyc"}


def test_an_install_with_no_extras_does_the_main_job(tmp_path, clone):
    """From a git URL pip builds a wheel and installs that, so this covers both ways."""
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    python = tmp_path / "env/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "-q", f"git+{clone.as_uri()}", cwd=tmp_path)
    (installed,) = tmp_path.glob("env/lib/*/site-packages/nbtools")
    assert files_of(installed) == files_of(clone / "nbtools")
    (empty := tmp_path / "empty").mkdir()
    *_, result, plot, mcp, local = run(python, "-c", MAIN_JOB, cwd=empty).splitlines()
    assert result == "RESULT Snow in Oslo 2"
    assert plot.endswith("pip install matplotlib") and mcp.endswith(" mcp") and "pip install xllamacpp" in local


def test_tests_that_need_what_a_clone_lacks_skip(clone):
    """.ci/run runs the README's test command itself, but beside the shared data and a model server."""
    some = ["tests/test_recordings.py", "tests/test_live.py", "tests/test_network.py::test_which_hosts_go_direct"]
    assert re.search(r"\d+ passed, \d+ skipped", run(sys.executable, "-m", "pytest", "-m", "", *some, cwd=clone))


@contextmanager
def first_command(clone, home):
    """Runs the README's first command for a user who has no settings and no model, and gives the page it opens."""
    command = re.findall("(?m)^python3 .*", (clone / "README.md").read_text("utf-8"))[0]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, token = f"http://127.0.0.1:{port}", secrets.token_hex()
    homes = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR", "HF_HOME", "NBTOOLS_CACHE")
    env = CLEAN | {name: str(home / name) for name in homes}
    env |= {"JUPYTER_PORT": str(port), "JUPYTER_TOKEN": token, "BROWSER": "true"}
    (home / "JUPYTER_CONFIG_DIR").mkdir()
    (home / "JUPYTER_CONFIG_DIR/jupyter_lab_config.json").write_text(json.dumps(LAB_CONFIG))

    def serving():
        assert lab.poll() is None
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/api", trust_env=False, verify=False)

    with subprocess.Popen(["bash", "-c", command], cwd=clone, env=env, start_new_session=True) as lab:
        try:
            eventually(serving, 400)
            path = clone / command.split()[-1]
            with attach(url, token, path.parent) as jupyter:
                page = jupyter.browser.new_page(viewport={"width": 1366, "height": 768})
                page.goto(f"{url}/lab/tree/{path.name}?token={token}")
                yield Notebook(page, path).ready()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(lab.pid, signal.SIGTERM)


@pytest.mark.browser
@pytest.mark.model
def test_a_newcomer_edits_a_real_models_call_from_the_readmes_first_command(tmp_path, clone):
    with first_command(clone, tmp_path) as notebook:
        notebook.run_all()
        expect(notebook.field("city")).to_have_value("Paris", timeout=240_000)
        notebook.retype(notebook.field("city"), "Oslo")
        notebook.button("Approve").click()
        cells = {cell.id: cell for cell in notebook.finished().save().cells}

    printed = "".join(output.get("text", "") for output in cells["ask"].outputs)
    assert re.search(r"(?s)Downloading .*: 712 MB.*100%.*is a small model", printed)
    assert [
        output for cell in cells.values() for output in cell.get("outputs", ()) if "stderr" in output.values()
    ] == []
    assert re.findall(r"\b\d+\b", cells["reply"].outputs[0].data["text/plain"]) == ["3"]  # Paris has 14
    first, second = table(cells["usage"].outputs[-1].data["text/html"])
    assert 100 < int(first["input_tokens"]) < int(second["input_tokens"])
    assert int(first["output_tokens"]) > 5 and int(second["output_tokens"]) > 5


def table(html):
    """The rows of an HTML table, by the names of its columns."""
    rows = [re.findall(r"(?s)<t[hd]\b[^>]*>(.*?)</t[hd]>", row) for row in html.split("</tr>")[:-1]]
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
