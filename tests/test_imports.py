"""What importing costs, and which way imports run."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name

from conftest import ROOT

MODULES = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in (ROOT / "nbtools").rglob("*.py")}


def imports(module):
    """Those at the top of the file, ours and others'."""
    for node in ast.parse(MODULES[module].read_text("utf-8")).body:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def test_imports_run_one_way():
    def part(module):
        return ".".join(module.split(".")[:2])

    uses = {}
    for module in MODULES:
        uses.setdefault(part(module), set()).update({part(n) for n in imports(module) if n in MODULES} - {part(module)})
    TopologicalSorter(uses).prepare()  # raises on a cycle
    assert [name for name, used in uses.items() if "nbtools.notebook" in used] == []


def test_only_the_notebook_package_knows_ipython():
    users = {module for module in MODULES for name in imports(module) if name.lower().startswith("ipy")}
    assert users and all(module.startswith("nbtools.notebook.") for module in users)


def test_slow_libraries_wait_until_they_are_used_and_still_work():
    script = """
import sys
from nbtools import Chat, tool
from nbtools.testing import ScriptedModel, call
assert not {"pydantic", "jsonschema"} & sys.modules.keys()
Chat(ScriptedModel(call("f", n=1), "Done"), tools=[tool(lambda n: n, name="f", approve="auto")]).ask("Go")
slow = {"pandas", "genai_prices", "ipywidgets", "markdown_it", "rfc3987_syntax", "httpx._main", "mcp", "tqdm"}
assert not slow & sys.modules.keys(), slow & sys.modules.keys()
import jsonschema
assert [jsonschema.FormatChecker().conforms(text, "iri") for text in ("http://a.example/b", "a b")] == [True, False]
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
