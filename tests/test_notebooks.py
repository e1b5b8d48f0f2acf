"""The tutorials, run in real kernels and as they are committed."""

import json
import re
from contextlib import closing
from importlib.util import find_spec

import nbformat
import pytest
from conftest import need
from kernel import Kernel
from tutorials import TUTORIALS, play, run_cell

from nbtools.providers.local.local_model import PACKAGES

each_tutorial = pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)
ON_THE_LOCAL_MODEL = ("01-quickstart", "07-to-service")
SCRIPT = "a script, not a real model"

# By notebook and cell id: patterns that the cell's output must match.
ANSWERS = {
    "01-quickstart": {
        "model": ["local/granite-4.0-350m"],
        "reply": [r"\b3\b"],
        "calls": ["Paris.*Oslo.*edited"],
        "usage": [r"(?s)input_tokens.*\b2\d\d\b"],
    },
    "02-analyst": {
        "ask-look": [SCRIPT, "orders: pandas DataFrame, 6 rows × 4 columns", "Orders: 5 paid, 1 refunded"],
        "ask-customer": [r"\*\*C1\*\*, who has paid 1150. Email: hidden"],
        "ask-chart": ["edited", '<img [^>]*src="data:image/png', "Lisbon leads, with 1150"],
        "chat": ["follows 3 runs"],
        "calls": ["python +edited +person +ok", "best_customer +approved +policy +replaced"],
    },
    "03-side-effects": {
        "ask-three": [SCRIPT, "- Refunded 15 euros for A1.\n- Refunded 60 euros for A2.\n- Denied"],
        "ask-repeat": [r"amount=15\) reused"],
        "crash": ["Exit code: 9", r"\('A4', 12\)"],
        "ask-again": [r"amount=12\) done"],
        "bank": [re.escape("[('A1', 15), ('A2', 60), ('A4', 12)]")],
    },
    "04-costs": {
        "ask": [SCRIPT, "ends at `ERROR disk full`", "5 iterations"],
        "plot": ["image/png"],
        "by-cell": ["Why is the shop down"],
        "budget": ["would pass max_cost", "3 iterations"],
        "resume": ["ends at `ERROR disk full`", "5 iterations"],
        "cache": [r"save up to \$0\.00[1-9]"],
        "replay-cost": [r"First: .*\$0\.00[1-9]", r"Second: .*\$0\.00 \(replayed\)"],
    },
    "05-providers": {
        "chat": ["POST https://api.openai.com/v1/chat/completions", "'role': 'tool'", "Canned: .*Москва.*18"],
        "messages": ["POST https://api.anthropic.com/v1/messages", "'tool_result'", "Canned: .*Москва.*18"],
        "responses": ["POST https://api.openai.com/v1/responses", "'function_call_output'", "Canned: .*Москва.*18"],
        "getapi": ["POST https://api.getapi.ru/v1/chat/", "_tokens': 256", "Какая погода в Москве", "Canned: .*18"],
        "rawrter": ["POST https://api.rawrter.com/v1/chat/", r"'enum': \['celsius', 'fahrenheit'\]", "Canned: .*18"],
    },
    "06-mcp-and-map": {
        "connect": [r"order_status\(order\): ask"],
        "ask": [SCRIPT, r"The shop says: \*\*lost"],
        "map": ["101 .* lost +resend", "102 .* in transit +wait", "103 .*'text' is missing"],
        "again": ["103 .* delivered +ask a person"],
        "sources": ["replayed +4", "scripted +1"],
    },
    "07-to-service": {
        "scores": [r"vague +[0-4] ", r"clear +[56] "],
        "export": ["Wrote 2 tools", "variables of the notebook: orders"],
        "ticket": ["waits: credit {'order': 'A2'}"],
        "approve": ["Paying back A2", r"\('credit', 'ok'\)"],
        "twice": [r"\A(?![\s\S]*Paying back)", r"\('credit', 'reused'\)"],
    },
}


def shown(cell):
    bundles = [output.get("data") or {"text": output.text} for output in cell.outputs]
    return "\n".join(f"{kind}\n{value}" for bundle in bundles for kind, value in bundle.items())


def check(notebook, answers):
    cells = {cell.id: cell for cell in notebook.cells}
    for id_, patterns in answers.items():
        for pattern in patterns:
            assert re.search(pattern, shown(cells[id_])), f"cell {id_}"
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output for output in outputs if output.get("name") == "stderr"] == []
    assert not re.search(r"c1@example|not-a-key|widget-view|/tmp/|/home/|site-packages", json.dumps(outputs))


def with_its_marks(path):
    marks = [pytest.mark.model, pytest.mark.timeout(400)] if path.stem in ON_THE_LOCAL_MODEL else [pytest.mark.kernel]
    return pytest.param(path, marks=marks, id=path.stem)


@pytest.mark.parametrize("path", [*map(with_its_marks, TUTORIALS)])
def test_run_all_gives_the_answers_again_and_again_in_one_kernel_and_leaves_no_files(path, tmp_path):
    if path.stem in ON_THE_LOCAL_MODEL:
        need(all(map(find_spec, PACKAGES)), "the extra `local` is not installed")
    with closing(Kernel(tmp_path, wait=300)) as kernel:
        for _ in range(1 if path.stem == "07-to-service" else 2):  # That one makes 15 requests of a real model.
            check(play(kernel, path), ANSWERS[path.stem])
    default_journal = {".nbtools"} if path.stem == "01-quickstart" else set()
    assert {file.name for file in tmp_path.iterdir()} == {"ipython", *default_journal}


@each_tutorial
def test_the_committed_outputs_show_the_answers_and_are_small(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    check(notebook, ANSWERS[path.stem])
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert "widgets" not in notebook.metadata and path.stat().st_size < 120_000


@each_tutorial
def test_links_lead_to_files(path):
    text = "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "markdown")
    links = re.findall(r"\]\(([^)#]+)", text)
    assert links and [link for link in links if not (path.parent / link).exists()] == []


@pytest.mark.kernel
def test_the_analyst_follows_a_reader_who_edits_no_card_keeps_the_code_and_goes_back(tmp_path):
    reader = {"ask-look": ("Approve", None), "ask-customer": ("Withhold", None), "ask-chart": ("Approve", None)}
    with closing(Kernel(tmp_path)) as kernel:
        notebook = play(kernel, TUTORIALS[1], reader)
        check(notebook, {"ask-chart": ["Paris leads, with 1700"], "calls": ["withheld"]})
        sources = {cell.id: cell.source for cell in notebook.cells}
        assert not any("%chat reset" in source for source in sources.values())

        [kept] = run_cell(kernel, "code", "%chat code", {}).reply["payload"]
        assert "Skipped" in kernel.run(kept["text"], cell_id="kept").printed
        assert "Paris leads" in kernel.run(kept["text"], cell_id="kept").printed

        later = run_cell(kernel, "ask-chart", sources["ask-chart"], reader)
        assert "no longer" not in later.html.lower()
        edited = run_cell(kernel, "ask-look", sources["ask-look"].replace("status", "city"), reader)
        assert "3 Paris, 2 Lisbon, 1 Oslo" in edited.text and "no longer" in later.html.lower()
        assert "follows 1 run," in run_cell(kernel, "chat", "%chat", {}).text
