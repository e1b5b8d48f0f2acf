import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from wire import APIS, Server

from nbtools.engine import mapping
from nbtools.providers.presets import PRESETS

ROOT = Path(__file__).resolve().parent.parent

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def need(present, reason):
    """Skip for want of something outside the project, except under .ci/run, which provides it all."""
    if not present:
        (pytest.fail if os.environ.get("NBTOOLS_TEST_EVERYTHING") else pytest.skip)(reason)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own directory, and so its own journal, and none of the user's keys or proxies."""
    monkeypatch.chdir(tmp_path)
    mapping.unfinished.clear()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts with it ignored
    names = [name for preset in PRESETS.values() for name in (preset.key_env, preset.url_env) if name]
    names += [name for name in os.environ if name.lower().endswith("_proxy")]
    for name in [*names, "NBTOOLS_UNATTENDED", "NBTOOLS_JOURNAL", "NBTOOLS_UI"]:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def server():
    running = Server()
    yield running
    running.close()
    assert not running.faults, "a provider would have refused a request"


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture(params=[True, False], ids=["streamed", "whole"])
def stream(request):
    return request.param


@pytest.fixture
def shared():
    need((ROOT.parent / "shared").is_dir(), "the folder of shared test data is not beside the project")
    return ROOT.parent / "shared"


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """IPython in this process, with the extension loaded. `shell.run(cell)` gives its value or raises its error."""
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell replaces it
    ipython = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))

    def run(cell, cell_id=None):
        result = ipython.run_cell(cell, store_history=True, cell_id=cell_id)
        result.raise_error()
        return result.result

    ipython.run = run
    run("%load_ext nbtools")
    yield ipython
    InteractiveShell.clear_instance()
