"""What importing costs, and which way imports run."""

import ast
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from importlib.util import resolve_name

from conftest import ROOT

MODULES = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in (ROOT / "nbtools").rglob("*.py")}


# Each imports only from those after it. `testing` is for tests and users alone.
LAYERS = [
    {"__init__", "testing"},
    {"notebook"},
    {"chat"},
    {"engine"},
    {"approval"},
    {"ui"},
    {"settings"},
    {"providers", "storage"},
    {"tools"},
    {"events"},
    {"usage"},
    {"errors"},
    {"calls"},
    {"messages"},
    {"_util"},
]


def imports(module):
    """Ours and others', wherever they stand in the file."""
    for node in ast.walk(ast.parse(MODULES[module].read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            for name in (f"{base}.{alias.name}" for alias in node.names):
                yield next(
                    (known for known in (name, f"{name}.__init__", f"{base}.__init__") if known in MODULES), base
                )


OURS = {module: {name for name in imports(module) if name in MODULES} for module in MODULES}


def test_there_is_no_import_circle():
    order = list(TopologicalSorter(OURS).static_order())  # raises on a circle
    assert order.index("nbtools.engine.loop") < order.index("nbtools.chat")


def test_each_layer_imports_only_from_those_under_it():
    depth = {part: number for number, layer in enumerate(LAYERS) for part in layer}
    pairs = [(module, used) for module in OURS for used in OURS[module]]
    parts = [(module, used, module.split(".")[1], used.split(".")[1]) for module, used in pairs]
    assert [
        (module, used) for module, used, upper, lower in parts if upper != lower and depth[upper] >= depth[lower]
    ] == []


def test_a_files_name_tells_its_job():
    names = Counter(path.name for path in MODULES.values())
    assert {name for name, times in names.items() if times > 1} <= {"__init__.py", "base.py"}
    assert len(list((ROOT / "nbtools").glob("*.py"))) <= 10


def test_every_class_has_a_docstring():
    nodes = [
        (module, node) for module, path in MODULES.items() for node in ast.walk(ast.parse(path.read_text("utf-8")))
    ]
    assert [(m, n.name) for m, n in nodes if isinstance(n, ast.ClassDef) and not ast.get_docstring(n)] == []


def test_only_the_notebook_package_knows_ipython():
    users = {module for module in MODULES for name in imports(module) if name.lower().startswith("ipy")}
    assert users and all(module.startswith("nbtools.notebook.") for module in users)


def test_slow_libraries_wait_until_they_are_used_and_still_work():
    script = """
import sys
from nbtools import Chat, tool
from nbtools.testing import ScriptedModel, call
assert not {"pydantic", "jsonschema", "httpx"} & sys.modules.keys()
Chat(ScriptedModel(call("f", n=1), "Done"), tools=[tool(lambda n: n, name="f", approve="auto")]).ask("Go")
slow = {"pandas", "genai_prices", "ipywidgets", "markdown_it", "rfc3987_syntax", "httpx._main", "mcp", "tqdm"}
assert not slow & sys.modules.keys(), slow & sys.modules.keys()
import jsonschema
assert [jsonschema.FormatChecker().conforms(text, "iri") for text in ("http://a.example/b", "a b")] == [True, False]
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
