"""Runs the tutorials in a real kernel, and does at each card what their text asks of the reader.

To write their outputs afresh: python tests/tutorials.py [NOTEBOOK ...]
"""

import re
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import nbformat
from kernel import Kernel

TUTORIALS = sorted((Path(__file__).resolve().parent.parent / "notebooks").glob("*.ipynb"))

# By notebook and cell id: the button to click, after any edit, which is (label, old text, new text).
READER = {
    "01-quickstart": {"ask": ("Approve", ("city", "Paris", "Oslo"))},
    "02-analyst": {
        "ask-look": ("Approve", None),
        "ask-chart": ("Approve", ("code", "orders.groupby", "orders.query(\"status == 'paid'\").groupby")),
        "ask-customer": ("Send", ("result", "c1@example.com", "hidden")),
    },
    "03-side-effects": {
        "ask-three": ("Approve", ("amount", "80", "60")),
        "ask-repeat": ("Reuse result", None),
        "ask-again": ("Run again", None),
    },
    "06-mcp-and-map": {"ask": ("Approve", None)},
}


def play(kernel, path, reader=None):
    """Run All. Returns the notebook with its new outputs."""
    notebook = nbformat.read(path, 4)
    reader = READER.get(path.stem, {}) if reader is None else reader
    for cell in notebook.cells:
        if cell.cell_type == "code":
            start = len(kernel.messages)
            running = run_cell(kernel, cell.id, cell.source, reader)
            cell.outputs, cell.execution_count = _outputs(kernel.messages[start:]), running.reply["execution_count"]
    return notebook


def run_cell(kernel, id_, source, reader):
    running = kernel.start(source, cell_id=id_)
    if id_ in reader:
        _decide(kernel, running, *reader[id_])
    assert kernel.finish(running).status == "ok", f"cell {id_}: {running.text}"
    return running


def _decide(kernel, running, button, edit):
    kernel.until(lambda: kernel.find(description=button) or running.reply)
    assert not running.reply, f"The cell ended with no {button} button: {running.text}"
    if edit:
        label, old, new = edit
        fields = [kernel.widgets[id_] for id_ in kernel.find(description=label)]
        [index] = [i for i, f in enumerate(fields) if f["_model_name"].startswith("Text") and old in f["value"]]
        kernel.edit(label, fields[index]["value"].replace(old, new), index)
    kernel.click(button)


def _outputs(messages):
    """As a front end saves them: each display in its last state, and a progress bar as its last line."""
    updates = [message["content"] for message in messages if message["msg_type"] == "update_display_data"]
    latest = {update["transient"]["display_id"]: update for update in updates}
    outputs = []
    for message in messages:
        kind, content = message["msg_type"], message["content"]
        content = latest.get(content.get("transient", {}).get("display_id"), content)
        if kind == "stream" and outputs and outputs[-1].get("name") == content["name"]:
            outputs[-1].text += content["text"]
        elif kind == "stream" or (kind in ("display_data", "execute_result") and any(content["data"].values())):
            outputs.append(nbformat.v4.output_from_msg(message | {"content": content}))
    for output in outputs:
        if "text" in output:
            output.text = re.sub(".*\r(?!\n)", "", output.text)
    return outputs


if __name__ == "__main__":
    for tutorial in [Path(name) for name in sys.argv[1:]] or TUTORIALS:
        with tempfile.TemporaryDirectory() as folder, closing(Kernel(Path(folder), wait=300)) as fresh:
            nbformat.write(play(fresh, tutorial), tutorial)
        print(tutorial.name)
