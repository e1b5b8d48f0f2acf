"""The package as a newcomer gets it. These download packages, so they run only under .ci/run, or when asked for."""

import os
import re
import signal
import socket
import subprocess
import sys
import zipfile
from contextlib import suppress

import httpx
import pytest
from conftest import ROOT
from support import eventually

pytestmark = [
    pytest.mark.skipif(not os.environ.get("NBTOOLS_TEST_EVERYTHING"), reason="set NBTOOLS_TEST_EVERYTHING=1"),
    pytest.mark.timeout(600),
]
CLEAN = {name: value for name, value in os.environ.items() if not name.startswith(("NBTOOLS_", "PYTEST_"))}
CLEAN["PIP_NO_COMPILE"] = "false"  # pip reads this as --no-compile, which saves half its time
MAIN_JOB = """
from IPython import InteractiveShell
from nbtools import Approve, McpServer, NbtoolsError
from nbtools.notebook.transcript import html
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
assert "nbt-card" in html.style(live=True)
for extra in (shell.user_ns["chat"].plot_usage, lambda: McpServer("server")):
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


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_install_with_no_extras_does_the_main_job(tmp_path, clone, way):
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    pip, source = tmp_path / "env/bin/pip", f"git+{clone.as_uri()}"
    if way == "wheel":
        run(pip, "wheel", "-q", "--no-deps", clone, cwd=tmp_path)
        (source,) = tmp_path.glob("*.whl")
        with zipfile.ZipFile(source) as wheel:
            assert "nbtools/py.typed" in wheel.namelist()
    run(pip, "install", "-q", source, cwd=tmp_path)
    (empty := tmp_path / "empty").mkdir()
    *_, result, plot, mcp = run(tmp_path / "env/bin/python", "-c", MAIN_JOB, cwd=empty).splitlines()
    assert result == "RESULT Snow in Oslo 2"
    assert plot.endswith("pip install matplotlib") and mcp.endswith(" mcp")


def test_both_readme_commands_work_in_a_fresh_clone(tmp_path, clone):
    start, test = re.findall("(?m)^python3 .*", (clone / "README.md").read_text("utf-8"))
    # The whole suite is running already, so here it is the tests that must skip, and a few that must pass.
    some = {"PYTEST_ADDOPTS": "tests/test_recordings.py tests/test_live.py tests/test_loop.py"}
    assert re.search(r"\d+ passed, \d+ skipped", run("bash", "-c", test, cwd=clone, env=CLEAN | some))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = CLEAN | {"JUPYTER_PORT": str(port), "JUPYTER_TOKEN": "t", "BROWSER": "true"}
    env |= {"JUPYTER_CONFIG_DIR": str(tmp_path / "config"), "JUPYTER_DATA_DIR": str(tmp_path / "data")}

    def served():
        assert lab.poll() is None
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/api/contents/01-quickstart.ipynb?token=t", trust_env=False)

    with subprocess.Popen(["bash", "-c", start], cwd=clone, env=env, start_new_session=True) as lab:
        try:
            assert "%load_ext nbtools" in eventually(served, 300).text
        finally:
            os.killpg(lab.pid, signal.SIGTERM)
