"""Real JupyterLab, or Notebook 7, in Chromium."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager

import httpx
import nbformat
from playwright.sync_api import expect, sync_playwright
from support import eventually

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
WAIT_MS = 40_000
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# Only what would reach the internet is changed. Another windowing mode, or a taller window, would hide faults.
SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}
expect.set_options(timeout=WAIT_MS)


@contextmanager
def jupyter(folder):
    """Serves `folder / "work"` on loopback, with none of the user's settings."""
    (work := folder / "work").mkdir()
    for name, values in SETTINGS.items():
        (path := folder / "settings" / f"{name}.jupyterlab-settings").parent.mkdir(parents=True)
        path.write_text(json.dumps(values))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    token = secrets.token_hex()
    homes = ("JUPYTERLAB_WORKSPACES_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR")
    env = {name: value for name, value in os.environ.items() if not name.startswith("NBTOOLS_")}
    env |= {name: str(folder / name) for name in homes} | {"JUPYTERLAB_SETTINGS_DIR": str(folder / "settings")}
    runtime = tempfile.TemporaryDirectory()  # A socket's path must be short.
    env["JUPYTER_RUNTIME_DIR"] = runtime.name
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}", f"--IdentityProvider.token={token}"),
        *("--LabApp.expose_app_in_browser=True", "--JupyterNotebookApp.expose_app_in_browser=True"),
        *("--LabApp.extension_manager=readonly", "--LabApp.news_url=None"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--KernelManager.transport=ipc",  # Another test could take a TCP port before the kernel has bound it.
    ]
    with open(folder / "server.log", "w") as log:
        process = subprocess.Popen([sys.executable, "-m", "jupyterlab", *options], cwd=work, env=env, stderr=log)
    try:
        with attach(f"http://127.0.0.1:{port}", token, work) as running:
            yield running
    finally:
        process.terminate()
        process.wait(60)
        runtime.cleanup()


@contextmanager
def attach(url, token, work):
    """A browser for a server that serves the folder `work`, and has `LabApp.expose_app_in_browser` on."""
    with httpx.Client(base_url=url, params={"token": token}, trust_env=False, timeout=30) as api:
        eventually(lambda: _is_up(api), 90)
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
            yield Jupyter(browser, api, work)
            browser.close()


def _is_up(api):
    try:
        return api.get("/api/status").is_success
    except httpx.TransportError:
        return False


class Jupyter:
    def __init__(self, browser, api, work):
        self.browser, self.api, self.work = browser, api, work

    @contextmanager
    def open(self, cells, app="lab", width=1366, height=768, scale=1, prepare=None):
        """`cells` is a list of sources, or the path of a notebook to copy. `prepare` gets the page before it loads."""
        if isinstance(cells, list):
            notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in cells])
        else:
            notebook = nbformat.read(cells, 4)
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
        name = secrets.token_hex(4)
        (self.work / name).mkdir()
        nbformat.write(notebook, path := self.work / name / "analysis.ipynb")
        page = self.browser.new_page(viewport={"width": width, "height": height}, device_scale_factor=scale)
        page.set_default_timeout(WAIT_MS)
        route = f"lab/workspaces/{name}/tree" if app == "lab" else "notebooks"
        try:
            if prepare:
                prepare(page)
            page.goto(f"{self.api.base_url}/{route}/{name}/{path.name}?{self.api.params}")
            yield Notebook(page, path).ready()
        finally:
            page.close()
            for session in self.api.get("/api/sessions").json():
                self.api.delete(f"/api/sessions/{session['id']}")


class Notebook:
    def __init__(self, page, path):
        self.page, self.path = page, path
        self.cards = page.locator(".nbt-card")

    def ready(self, status="idle"):
        kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
        wanted = f"{kernel}?.status === '{status}'" if status else "true"
        self.page.wait_for_function(f"{kernel}?.connectionStatus === 'connected' && {wanted}", timeout=90_000)
        return self

    def command(self, name, **arguments):
        self.page.evaluate("([name, args]) => { jupyterapp.commands.execute(name, args) }", [name, arguments])

    def run_all(self):
        self.command("notebook:run-all-cells")

    def _on_notebook(self, code, *values):
        """Runs JavaScript that has `notebook`, its `shared` model, and the `values`."""
        names = "const notebook = jupyterapp.shell.currentWidget.content, shared = notebook.model.sharedModel"
        return self.page.evaluate(f"values => {{ {names}; {code} }}", values)

    # These count every cell, while `output` counts code cells alone.
    def select(self, index):
        self._on_notebook("notebook.deselectAll(); notebook.activeCellIndex = values[0]", index)

    def run(self, index):
        self.select(index)
        self.command("notebook:run-cell")

    def sources(self):
        return self._on_notebook("return shared.cells.map(cell => cell.getSource())")

    def set_source(self, index, source):
        self._on_notebook("shared.cells[values[0]].setSource(values[1])", index, source)

    def insert(self, index, source):
        cell = {"cell_type": "code", "source": source, "metadata": {"trusted": True}}
        self._on_notebook("shared.insertCell(...values)", index, cell)

    def move(self, index, to):
        self._on_notebook("notebook.moveCell(...values)", index, to)

    def delete(self, index):
        """By JupyterLab's own command, which tells the kernel with the next cell that runs."""
        self.select(index)
        self._on_notebook("return jupyterapp.commands.execute('notebook:delete-cell')")

    def finished(self):
        """Waits until no cell is running or queued."""
        cells = "[...jupyterapp.shell.currentWidget.content.model.cells]"
        self.page.wait_for_function(f"{cells}.every(cell => cell.executionState !== 'running')", timeout=90_000)
        return self.ready()

    def output(self, index):
        return self.page.locator(".jp-CodeCell").nth(index).locator(".jp-Cell-outputArea")

    def button(self, label, card=None):
        return (self.page if card is None else self.cards.nth(card)).get_by_role("button", name=label, exact=True)

    def field(self, name, card=0):
        return self.cards.nth(card).get_by_label(name, exact=True)

    def retype(self, field, text):
        """As fast as keys can be sent, and with no Enter or Tab after."""
        field.click()
        self.page.keyboard.press("Control+a")
        self.page.keyboard.type(text)

    def save(self):
        with self.page.expect_response(lambda r: r.request.method == "PUT" and self.path.name in r.url):
            self.command("docmanager:save")
        return nbformat.read(self.path, 4)
