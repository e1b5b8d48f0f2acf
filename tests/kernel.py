"""A real kernel, driven as a front end would: cells, widget edits, clicks and typed input."""

import os
import queue
import sys
import tempfile
import time
import uuid
from ast import literal_eval
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import zmq
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec

WIDGET = "application/vnd.jupyter.widget-view+json"


@dataclass
class Cell:
    outputs: list = field(default_factory=list)  # mime bundles, kept up to date
    printed: str = ""
    reply: dict | None = None
    idle: bool = False
    orphaned: bool = False

    @property
    def status(self):
        return self.reply["status"]

    @property
    def html(self):
        return "".join(output.get("text/html", "") for output in self.outputs)

    @property
    def text(self):
        shown = [output["text/plain"] for output in self.outputs if output.get("text/plain")]
        return "\n".join([self.printed, *shown, *self.reply.get("traceback", ())])


class Kernel:
    """It acts as a page that draws widgets, unless `draws` is False. It does so only while it waits, in `until`.

    Jupyter chooses a kernel's TCP ports long before it binds them, and another test could take one. So tests use IPC.
    """

    def __init__(self, folder, python=sys.executable, wait=60, transport="ipc"):
        self._wait = wait
        self._runtime = tempfile.TemporaryDirectory()  # A socket's path must be short.
        self._manager = KernelManager(transport=transport, connection_file=f"{self._runtime.name}/kernel.json")
        self._manager._kernel_spec = KernelSpec(argv=[python, "-m", "ipykernel_launcher", "-f", "{connection_file}"])
        env = os.environ | {"IPYTHONDIR": str(folder / "ipython")}
        self._manager.start_kernel(cwd=folder, env={k: v for k, v in env.items() if not k.startswith("NBTOOLS_")})
        self.client = self._manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(wait)
        self.widgets, self.messages, self.prompts = {}, [], []
        self._cells, self._displays = {}, {}
        self._ahead = timedelta()  # of the page's clock
        self.draws = True
        self.refuses = False  # It closes each widget that is opened, as JupyterLab does without the widget extension.

    def reload(self):
        """Become a new page, which gets no output of the cells that are running."""
        self.client.session.session = str(uuid.uuid4())
        self._displays.clear()
        for cell in self._cells.values():
            cell.orphaned = True
        self.client.kernel_info()

    def close(self):
        self.client.stop_channels()
        self._manager.shutdown_kernel(now=True)
        self._runtime.cleanup()

    def start(self, code, person=True, cell_id=None):
        return self._execute(code, person, {"cellId": cell_id} if cell_id else {}, datetime.now(UTC) + self._ahead)

    def start_together(self, **cells):
        """Run these cells, given by id, at one go as JupyterLab does. By the page's clock a minute has passed."""
        self._ahead += timedelta(minutes=1)
        sent = datetime.now(UTC) + self._ahead
        return [self._execute(code, True, {"cellId": id_, "recordTiming": False}, sent) for id_, code in cells.items()]

    def _execute(self, code, person, metadata, sent):
        content = {"code": code, "silent": False, "store_history": True, "allow_stdin": person, "stop_on_error": True}
        message = self.client.session.msg("execute_request", content, metadata=metadata)
        message["header"]["date"] = sent
        self.client.shell_channel.send(message)
        return self._cells.setdefault(message["header"]["msg_id"], Cell())

    def finish(self, cell):
        self.until(lambda: cell.reply and (cell.idle or cell.status == "aborted"))
        if cell.status == "error":  # the kernel goes on aborting cells for a moment
            self.until(lambda: self.finish(self.start("pass")).status == "ok")
        return cell

    def run(self, code, **options):
        cell = self.finish(self.start(code, **options))
        assert cell.status == "ok", cell.text
        return cell

    def value(self, expression):
        return literal_eval(self.run(f"print(repr(({expression})))").printed)

    def synchronise(self):
        """Wait until a run that is under way has taken all that was sent to it."""
        sent = self.client.kernel_info()
        self.until(lambda: any(message["parent_header"].get("msg_id") == sent for message in self.messages[-200:]))

    def interrupt(self):
        self._manager.interrupt_kernel()

    def settle(self):
        """End what a failed test left running."""
        for cell in [cell for cell in self._cells.values() if not cell.reply]:
            self.interrupt()
            self.finish(cell)

    def type(self, text):
        """Answer the next `input()`, and return its request."""
        request = self.until(lambda: self.prompts and self.prompts.pop(0))
        self.client.input(text)
        return request

    def find(self, **state):
        return [id_ for id_, held in self.widgets.items() if state.items() <= held.items()]

    def wait_for(self, label, index=0):
        self.until(lambda: len(self.find(description=label)) > index)
        return self.find(description=label)[index]

    def edit(self, label, value, index=0):
        self._set(self.wait_for(label, index), value=value)

    def click(self, label, index=0):
        self.press(self.wait_for(label, index))

    def press(self, button):
        self._send(button, {"method": "custom", "content": {"event": "click"}})

    def shows(self, text):
        """Whether a widget holds this text, or the output of a cell that is running."""
        running = [cell.html for cell in self._cells.values() if not cell.reply]
        return any(text in str(shown) for shown in [*running, *(state.get("value") for state in self.widgets.values())])

    def _set(self, comm_id, **state):
        self.widgets.get(comm_id, {}).update(state)
        self._send(comm_id, {"method": "update", "state": state, "buffer_paths": []})

    def _count_views(self, bundle, change):
        comm_id = bundle.get(WIDGET, {}).get("model_id")
        state = self.widgets.get(comm_id, {})
        if self.draws and state.get("_view_count") is not None:
            self._set(comm_id, _view_count=state["_view_count"] + change)

    def _follow_links(self, comm_id, changes):
        for link in self.find(_model_name="DirectionalLinkModel") if self.draws else ():
            (source, read), (target, written) = (self.widgets[link][end] for end in ("source", "target"))
            if source.endswith(comm_id) and read in changes:
                self._set(target.removeprefix("IPY_MODEL_"), **{written: changes[read]})

    def _send(self, comm_id, data):
        self.client.shell_channel.send(self.client.session.msg("comm_msg", {"comm_id": comm_id, "data": data}))

    def pause(self, seconds):
        """Let time pass, while still acting as a page."""
        later = time.monotonic() + seconds
        self.until(lambda: time.monotonic() > later)

    def until(self, condition):
        deadline = time.monotonic() + self._wait
        channels = (self.client.iopub_channel, self.client.shell_channel, self.client.stdin_channel)
        while not (value := condition()):
            assert time.monotonic() < deadline, f"timed out; the last messages were {self.messages[-4:]}"
            zmq.select([channel.socket for channel in channels], [], [], 0.02)
            for channel in channels:
                with suppress(queue.Empty):
                    while True:
                        self._take(channel.get_msg(timeout=0))
        return value

    def _take(self, message):
        self.messages.append(message)
        content, cell = message["content"], self._cells.get(message["parent_header"].get("msg_id"), Cell())
        match message["msg_type"]:
            case "comm_open" if self.refuses:
                self.client.shell_channel.send(self.client.session.msg("comm_close", {"comm_id": content["comm_id"]}))
            case "comm_open":
                self.widgets[content["comm_id"]] = dict(content["data"]["state"])
            case "comm_msg":
                changes = dict(content["data"].get("state", {}))
                changes.pop("_view_count", None)  # It is only the echo of our own count.
                self.widgets.get(content["comm_id"], {}).update(changes)
                self._follow_links(content["comm_id"], changes)
            case "comm_close":
                self.widgets.pop(content["comm_id"], None)
            case "display_data" | "execute_result" if not cell.orphaned:
                bundle = dict(content["data"])  # A copy, so that an update does not rewrite `messages`.
                self._count_views(bundle, 1)
                cell.outputs.append(bundle)
                self._displays[content.get("transient", {}).get("display_id")] = bundle
            case "update_display_data" if content["transient"]["display_id"] in self._displays:
                bundle = self._displays[content["transient"]["display_id"]]
                self._count_views(bundle, -1)
                self._count_views(content["data"], 1)
                bundle.clear()
                bundle.update(content["data"])
            case "clear_output":
                for bundle in cell.outputs:
                    self._count_views(bundle, -1)
                cell.outputs.clear()
            case "stream":
                cell.printed += content["text"]
            case "execute_reply":
                cell.reply = content
            case "status":
                cell.idle = content["execution_state"] == "idle"
            case "input_request":
                self.prompts.append(content)
