"""A plain function is read without pydantic, with the very result that pydantic gives."""

import inspect
import pickle
import subprocess
import sys
from typing import Optional

import cloudpickle
from hypothesis import given
from hypothesis import strategies as st
from wire import calls

from nbtools import tool
from nbtools._util.text import canonical
from nbtools.tools.parameters import Parameter
from nbtools.tools.portable import portable
from nbtools.tools.scalars import schema_of
from nbtools.tools.schema import InvalidArguments
from nbtools.tools.signature import of_parameters

NAMES = st.sampled_from(["a", "город", "api_key", "type", "default", "_x"])
HINTS = st.sampled_from([str, int, float, bool, int | None, None | str, Optional[float], int | str])  # noqa: UP045
VALUES = st.sampled_from([None, True, 0, 4, 4.0, 1.5, 2**60 + 1, 1e30, "", "4", "a\n\xa0я", "\ud800", [1]])
DEFAULTS = st.sampled_from([inspect.Parameter.empty, None, False, 3, 0.5, float("nan"), "я", (1,)])
PARAMETERS = st.builds(Parameter, NAMES, HINTS, DEFAULTS, st.sampled_from([None, "A note."]))


def verdict(schema, arguments):
    try:
        return sorted((name, repr(value)) for name, value in schema.check(schema.mend(arguments)).items())
    except InvalidArguments as error:
        return str(error)


@given(st.lists(PARAMETERS, max_size=3, unique_by=lambda parameter: parameter.name), st.data())
def test_the_definition_and_each_verdict_are_pydantics(parameters, data):
    ours, theirs = schema_of(parameters), of_parameters(parameters)
    assert canonical(portable(ours.full)) == canonical(portable(theirs.full))
    for _ in range(5):
        arguments = data.draw(st.fixed_dictionaries({}, optional={p.name: VALUES for p in parameters}))
        assert verdict(ours, arguments) == verdict(theirs, arguments)


def test_a_tool_can_be_copied_to_another_process():
    def double(n: int):
        return 2 * n

    copied = pickle.loads(cloudpickle.dumps(tool(double)))
    assert (copied(2), copied.schema.check({"n": 2.0})) == (4, {"n": 2})


def test_a_plain_turn_loads_nothing_for_types_tables_or_other_formats(server):
    server.queue(calls(("find", {"city": "Oslo"})))
    script = f"""
import sys
from nbtools import Chat, tool

@tool(approve="auto")
def find(city: str, limit: int = 3, after: float | None = None):
    return city

assert Chat("m", base_url="{server.url}", tools=[find]).ask("Go").calls[0].result == "Oslo"
unused = ("pydantic", "jsonschema", ".renderer", ".readers", ".charts", ".media", "_messages", "_responses", ".mcp_")
assert not (loaded := [name for name in sys.modules if any(part in name for part in unused)]), loaded
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
