"""From a function to a tool: what is sent, what the function gets, and what is refused."""

import enum
import functools
import gc
import io
import json
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired, Optional, TypedDict
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel, ConfigDict, Field
from support import run_calls

from nbtools import Chat, Tool, ToolDefinitionError, tool
from nbtools.testing import Call, ScriptedModel


def run(function, arguments):
    return run_calls([function], Call(tool(function).name, arguments))[0]


def taking(kind):
    def echo(x):
        return [x]

    echo.__annotations__ = {"x": kind}
    return tool(echo)


def properties(function):
    return tool(function).definition["parameters"]["properties"]


class Unit(enum.Enum):
    CELSIUS = "°C"
    KELVIN = "K"


@dataclass
class Point:
    x: float
    seen: date | None = None


@dataclass
class Reading:
    at: pd.Timestamp
    unit: Unit


class Stop(TypedDict):
    day: date
    note: NotRequired[str]


class Trip(TypedDict):
    stops: list[Stop]


class Flight(Stop):
    gate: int


class Order(BaseModel):
    unit: Unit
    weight: float = Field(1, alias="kg")


DAY, ISO = date(2024, 2, 29), {"type": "string", "format": "date"}
ID = "a2524ec9-cf31-4d35-bed0-144076104535"


@pytest.mark.parametrize(
    ("kind", "sent", "given", "value"),
    [
        (str, {"type": "string"}, " Москва\r\n", " Москва\r\n"),
        (int, {"type": "integer"}, 10**30 + 1, 10**30 + 1),
        (int, {"type": "integer"}, 2.0, 2),
        (float, {"type": "number"}, 2, 2.0),
        (bool, {"type": "boolean"}, False, False),
        (Any, {}, {"a": [None]}, {"a": [None]}),
        (Optional[int], {"anyOf": [{"type": "integer"}, {"type": "null"}]}, None, None),  # noqa: UP045
        (Literal["a"], {"enum": ["a"]}, "a", "a"),
        (Unit, {"enum": ["°C", "K"]}, "K", Unit.KELVIN),
        (list, {"type": "array", "items": {}}, [1, "a"], [1, "a"]),
        (list[date], {"items": ISO}, ["2024-02-29"], [DAY]),
        ("list[date]", {"items": ISO}, ["2024-02-29"], [DAY]),
        (set[int], {"description": "(uniqueItems: true)"}, [2, 1], {1, 2}),
        (tuple[int, date], {"items": {"anyOf": [{"type": "integer"}, ISO]}}, [1, "2024-02-29"], (1, DAY)),
        (dict[int, date], {"additionalProperties": ISO}, {"1": "2024-02-29"}, {1: DAY}),
        (datetime, {"format": "date-time"}, "2024-02-29T10:00:00Z", datetime(2024, 2, 29, 10, tzinfo=UTC)),
        (datetime, {}, "2024-02-29 10:00", datetime(2024, 2, 29, 10)),
        (time, {"format": "time"}, "10:30", time(10, 30)),
        (timedelta, {"format": "duration"}, "PT90M", timedelta(minutes=90)),
        (date | str, {}, "soon", "soon"),
        (Decimal, {}, "0.10", Decimal("0.10")),
        (UUID, {"format": "uuid"}, ID, UUID(ID)),
        (Path, {"type": "string"}, "a/b", Path("a/b")),
        (Annotated[int, "How many"], {"description": "How many"}, 1, 1),
        (Annotated[int, Field(ge=1, description="Size")], {"minimum": 1, "description": "Size"}, 1, 1),
        (Annotated[str, Field(pattern=r"^\p{L}+$")], {"pattern": r"^\p{L}+$"}, "Я", "Я"),
        (pd.Timestamp, {}, "2024-02-29", pd.Timestamp(DAY)),
        (list[pd.Timestamp] | Path, {}, ["2024-02-29T10:00:00Z"], [pd.Timestamp("2024-02-29 10:00", tz="UTC")]),
        (pd.Timedelta, {"format": "duration"}, "PT90M", pd.Timedelta(minutes=90)),
        (Annotated[np.int64, "Size"], {"type": "integer", "description": "Size"}, 2**62 + 1, np.int64(2**62 + 1)),
        (np.float32 | None, {}, 0.5, np.float32(0.5)),
        (
            Reading,
            {"required": ["at", "unit"]},
            {"at": "2024-02-29", "unit": "K"},
            Reading(pd.Timestamp(DAY), Unit.KELVIN),
        ),
        (Point, {"required": ["x"]}, {"x": 1.5, "seen": "2024-02-29"}, Point(1.5, DAY)),
        (Trip, {"required": ["stops"]}, {"stops": [{"day": "2024-02-29"}]}, {"stops": [{"day": DAY}]}),
        (Flight, {"required": ["day", "gate"]}, {"day": "2024-02-29", "gate": 1}, {"day": DAY, "gate": 1}),
        (Order, {"required": ["unit"]}, {"unit": "K", "kg": 2}, Order(unit=Unit.KELVIN, kg=2)),
    ],
)
def test_a_type_gives_its_schema_and_the_function_a_real_value(kind, sent, given, value):
    echo = taking(kind)
    assert properties(echo)["x"].items() >= sent.items()
    [got] = run(echo, {"x": given}).result
    assert (got, type(got)) == (value, type(value))


def test_the_model_is_told_which_keys_a_dict_takes():
    assert '["°C","K"]' in properties(taking(dict[Unit, int]))["x"]["description"]


@pytest.mark.parametrize(
    ("kind", "given"),
    [
        *((date, text) for text in ("last week", "1700006400", 1700006400, "2023-02-29", "20240229", "2024-02-29\n")),
        *((datetime, text) for text in ("1700006400", "2024-02-29", "2024-02-29T10:00:00.123456789")),
        *((float, number) for number in ("NaN", "1,5", True, 10**400, 2**53 + 1)),
        *((int, number) for number in ("01", True, 1.5)),
        (np.int8, 200),
        (np.float32, 1e300),
        (pd.Timestamp, "1700006400"),
        (date | str, "1700006400"),
        (list[datetime | str], ["2024"]),
        (Decimal, "NaN"),
        (complex, "nan"),
        (bool, "yes"),
        (Unit, "KELVIN"),
        (UUID, "1"),
        (set[int], [1, 1]),
        (set[float], [10**400]),
        (dict[int, str], {"1": "kept", "01": "lost"}),
        (dict[float, int], {"nan": 1}),
        (dict[date, int], {"1700006400": 1}),
        (Point, {"x": 10**400}),
        (Point, {"x": 1, "dry_run": True}),
        (Trip, {"stops": [{"day": "2024-02-29", "dry_run": True}]}),
        (Order, {"unit": "K", "dry_run": True}),
        (Order, {"unit": "K", "kg": 10**400}),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_value_that_would_not_run_as_it_reads_is_refused(kind, given):
    record = run(taking(kind), {"x": given})
    assert record.status == "invalid"
    assert "The arguments are invalid. x: " in record.sent.text


@pytest.mark.parametrize(
    "rest",
    [
        "Args:\n    city: Such as\n        Москва.\n    days (int): How far.",
        "Parameters\n----------\ncity : str\n    Such as\n    Москва.\ndays : int, optional\n    How far.",
        ":param city: Such as\n    Москва.\n:param int days: How far.",
    ],
    ids=["google", "numpy", "sphinx"],
)
def test_a_docstring_describes_the_tool_and_its_parameters(rest):
    def weather(city, days: int = 1): ...

    weather.__doc__ = f"The forecast.\n\nFrom the nearest station.\n\n{rest}"
    assert tool(weather).definition == {
        "name": "weather",
        "description": "The forecast.\n\nFrom the nearest station.",
        "parameters": {
            "type": "object",
            "properties": {
                "city": {"description": "Such as Москва."},
                "days": {"type": "integer", "default": 1, "description": "How far."},
            },
            "required": ["city"],
            "additionalProperties": False,
        },
    }


@pytest.mark.parametrize("text", ["Finds rows.\nNote: slow.", "Ищет.\n\nВажно:\n    только чтение", "A\n\n:oops\nB"])
def test_a_docstring_in_no_style_loses_no_word(text):
    def find(): ...

    find.__doc__ = text
    assert tool(find).description.split() == text.split()


def test_defaults_are_told_if_json_can_hold_them_and_applied_by_the_function():
    table, source = pd.DataFrame(), io.StringIO("a line")

    def f(unit: Unit = Unit.KELVIN, top: int = None, cap: float = float("inf"), t=table, s=source, n: int = Field(3)):  # noqa: RUF013
        return unit, top, cap, t is table, s.read(), n

    told = {name: part["default"] for name, part in properties(f).items() if "default" in part}
    assert told == {"unit": "K", "top": None, "n": 3}
    assert run(f, {"top": None}).result == (Unit.KELVIN, None, float("inf"), True, "a line", 3)


def test_a_default_that_is_named_as_a_secret_is_not_sent():
    def search(query: str, api_key: str = "hunter2", max_tokens: int = 5): ...

    assert "hunter2" not in json.dumps(tool(search).definition)
    assert properties(search)["max_tokens"]["default"] == 5


@dataclass
class Login:
    user: str = "ann"
    password: str = "hunter22"


@pytest.mark.parametrize(
    ("kind", "default"),
    [
        (str, "postgresql://ann:hunter22@db/sales"),
        (dict, {"Authorization": "Bearer hunter22"}),
        (dict, {"X-Api-Key": "hunter22"}),
        (dict, {"key": "AIza9hunter22xQ"}),
        (str, "https://a.example/?key=hunter22"),
        (str, "https://a.example/hook/T0hunter22xxxxxxxxxxxxxxxx"),
        (Login, Login()),
        (list[Login] | None, None),
        (list, ["hunter22"] * 1000),
    ],
)
def test_a_secret_or_a_mass_of_data_inside_a_default_is_not_sent(kind, default):
    def f(x: kind = default, token: str = Field("hunter22"), url: str = "https://a.example/?page=1"):
        return x is default, token

    assert "hunter22" not in json.dumps(properties(f)) and properties(f)["url"]["default"].endswith("page=1")
    assert run(f, {}).result == (True, "hunter22")


@pytest.mark.parametrize(
    "default",
    [
        {"key": "id", "sort_key": "customer_name", "author": "Ann", "keywords": ["cats"], "design": "flat"},
        "https://a.example/search?keyword=cats&author=ann",
        "https://a.example/reports/annual-report-2024-final-version",
    ],
)
def test_an_ordinary_default_is_not_taken_for_a_secret(default):
    def f(x=default): ...

    assert properties(f)["x"]["default"] == default


class Level(enum.Enum):
    LOW = enum.auto()
    HIGH = enum.auto()


def test_the_model_is_told_the_names_of_an_enums_numbers():
    assert properties(taking(Annotated[Level, "How bad"]))["x"] == {
        "enum": [1, 2],
        "type": "integer",
        "description": 'How bad (enumNames: ["LOW","HIGH"])',
    }
    assert "description" not in properties(taking(Unit))["x"]


class Event(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    at: pd.Timestamp


@pytest.mark.parametrize(
    ("kind", "given", "value"),
    [
        (Iterable[int], [1, 2], [1, 2]),
        (Literal[Level.HIGH], 2, Level.HIGH),
        (Literal[tuple(np.array([2023, 2024]))], 2024, np.int64(2024)),
        (np.floating, 1.5, np.float64(1.5)),
        (np.integer, 1, np.int64(1)),
        (Event, {"at": "2024-02-29"}, Event(at=pd.Timestamp("2024-02-29"))),
    ],
)
def test_a_type_that_pydantic_alone_would_not_fill_from_json_works(kind, given, value):
    [got] = run(taking(kind), {"x": given}).result
    assert got == value and type(got) is type(value)


def query(dsn: str, sql: str, rows: int = 1):
    """Runs a query."""
    return dsn


@pytest.mark.parametrize(
    "function",
    [
        functools.cache(functools.partial(query, dsn="hunter22")),
        functools.partial(tool(functools.partial(query, dsn="hunter22")), rows=2),
        functools.update_wrapper(functools.partial(query, "hunter22"), query),
    ],
)
def test_what_a_partial_has_fixed_stays_closed_under_any_wrapper(function):
    made = tool(function, name="f")
    assert made.description == "Runs a query." and "dsn" not in properties(made)
    assert run(made, {"sql": "s"}).result == "hunter22"
    assert run(made, {"sql": "s", "dsn": "other"}).status == "invalid"


@pytest.mark.parametrize(
    ("kind", "note"),
    [
        ("str, upper case", "Where. (str, upper case)"),
        ("IATA code", "Where. (IATA code)"),
        ("list of str or None, optional", "Where."),
    ],
)
def test_words_beside_a_docstrings_type_are_sent(kind, note):
    def fly(city): ...

    fly.__doc__ = f"Flies.\n\nArgs:\n    city ({kind}): Where."
    assert properties(fly)["city"]["description"] == note


def test_any_parameter_name_works():
    def f(self: int, model_config: int, schema: int, _hidden: int, func: int, город: int, title: int, properties: int):
        return [self, model_config, schema, _hidden, func, город, title, properties]

    arguments = {name: number for number, name in enumerate(properties(f))}
    assert run(f, arguments).result == list(range(8))


def subtract(a: "int" = 10, b: int = 1, /, *rest, scale: int = 1, **more):
    """Take b from a."""
    return (a - b) * scale


@functools.wraps(subtract)
def decorated(*args, **kwargs):
    return subtract(*args, **kwargs)


class Account:
    balance = 5

    def left(self, b: "int", unit: "Unit" = Unit.KELVIN):
        """Take b from a."""
        return self.balance - b

    __call__ = left


@pytest.mark.parametrize(
    ("function", "name", "parameters", "result"),
    [
        (subtract, "subtract", ["a", "b", "scale"], 7),
        (decorated, "subtract", ["a", "b", "scale"], 7),
        (functools.lru_cache(subtract), "subtract", ["a", "b", "scale"], 7),
        (functools.partial(subtract, 4, scale=2), "subtract", ["b"], 2),
        (Account().left, "left", ["b", "unit"], 2),
        (Account(), "Account", ["b", "unit"], 2),
    ],
)
def test_any_callable_can_be_a_tool(function, name, parameters, result):
    made = tool(function)
    assert (made.name, made.description, list(properties(made))) == (name, "Take b from a.", parameters)
    assert "Take b from a." in made.source
    assert run(made, {"b": 3}).result == result


def test_options_make_a_new_tool_that_is_still_callable():
    first = tool(subtract)
    second = tool(first, name="minus", approve="auto", once=True)
    assert (first.approve, first.definition["name"], second.definition["name"]) == ("ask", "subtract", "minus")
    assert (second(3, 1), repr(second)) == (2, "<Tool minus(a, b, scale): auto, once>")


class Foreign(BaseModel):
    name: str
    description: str


def rows():
    yield 1


def погода(): ...


def by_hand(schema, function=dict, **more):
    return Tool.from_schema({"name": "f", "parameters": schema, **more}, function)


CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


@pytest.mark.parametrize(
    ("define", "advice"),
    [
        (lambda: taking(pd.DataFrame), r"'x' \(DataFrame\).*from a variable"),
        (lambda: taking(list[Account] | None), "cannot send 'x'"),
        (lambda: taking(pd.DataFrame | str), "cannot send 'x'"),
        (lambda: Chat(tools=[Foreign(name="f", description="")]), "not Foreign. Pass the function that it wraps"),
        (lambda: taking(5), "cannot send 'x'"),
        (lambda: taking(list[np.array]), "cannot send 'x'"),
        (lambda: taking("Missing"), "Import or define it first"),
        (lambda: taking(Annotated[str, Field(pattern="(")]), "cannot send 'x'"),
        (lambda: tool(погода), "Latin letters.*name="),
        (lambda: tool(lambda: 1), "pass name="),
        (lambda: tool(subtract, name="a" * 65), "up to 64"),
        (lambda: tool(lambda *args: 1, name="f"), "Give each parameter a name"),
        (lambda: tool(rows), "Return a list"),
        (lambda: tool(subtract, approve="yes"), '"ask", "auto", "deny"'),
        (lambda: tool(subtract, aprove="auto"), "They are: name, description, approve"),
        (lambda: Chat(tools=[{"name": "f"}]), "use Tool.from_schema"),
        (lambda: Chat(tools=[subtract, decorated]), "Two tools are named subtract"),
        (lambda: Tool.from_schema(CITY, dict), 'with "name"'),
        (lambda: by_hand(CITY, description=["a"]), "must be text"),
        (lambda: by_hand({"type": "array"}), '"type": "object"'),
        (lambda: by_hand({"properties": {"a": {"type": "text"}}}), r"broken at \$.properties.a.type"),
        (lambda: by_hand({"properties": {"a": {"pattern": "("}}}), r"broken at \$.properties.a.pattern"),
        (lambda: by_hand({"properties": {"a": {"$ref": "#/$defs/a"}}}), r'Add that part under "\$defs"'),
        (lambda: by_hand(CITY, lambda arguments: 1), "'arguments'.*by name"),
        (lambda: by_hand(CITY, lambda town="": 1), "'city'.*by name"),
    ],
)
def test_what_cannot_be_a_tool_is_refused_with_the_way_to_mend_it(define, advice):
    with pytest.raises(ToolDefinitionError, match=advice):
        define()


@pytest.mark.parametrize(
    "definition",
    [
        {"type": "function", "function": {"name": "f", "description": "Д", "parameters": CITY}},
        {"type": "function", "name": "f", "description": "Д", "parameters": CITY},
        {"name": "f", "description": "Д", "input_schema": CITY},
    ],
)
def test_a_providers_definition_becomes_a_tool(definition):
    made = Tool.from_schema(definition, lambda city, /: city.upper())
    assert made.definition == {"name": "f", "description": "Д", "parameters": CITY}
    assert run(made, {"city": "Омск"}).result == "ОМСК"
    assert run(made, {"city": 1}).status == "invalid"


def test_the_model_cannot_set_a_default_that_the_schema_leaves_out():
    def query(city, read_only):
        return read_only

    made = by_hand(CITY, functools.partial(query, read_only=True))
    assert run(made, {"city": "Omsk"}).result is True
    assert run(made, {"city": "Omsk", "read_only": False}).status == "invalid"


def test_a_tool_that_changes_its_arguments_leaves_the_record_alone():
    def drain(items: list):
        items.clear()

    assert run(drain, {"items": [1]}).arguments == {"items": [1]}


def test_a_typed_dict_is_left_as_it_was():
    before = dict(vars(Flight))
    taking(Flight)
    assert vars(Flight) == before and (sys.version_info >= (3, 12) or "__orig_bases__" not in before)


def documented(text):
    def book(berth: int): ...

    book.__doc__ = text
    return tool(book)


@pytest.mark.parametrize(
    ("entry", "rest"),
    [
        ("Args:\n    berth (int): Which\n        one.\n\n", "Never free berth 1."),
        ("Args:\n    berth: Which one.\n\n", "Raises:\n    KeyError: If taken.\n\nNote:\n    Slow."),
        ("Args:\n    berth: Which one.\n\n", "Returns:\n    The price.\n\nExamples:\n    >>> book(2)\n    30"),
        ("Parameters\n----------\nberth : int\n    Which one.\n\n", "Notes\n-----\nNever free berth 1."),
        ("Parameters\n----------\nberth : int\n    Which one.\n\n", "Never free berth 1."),
        (":param berth: Which one.\n:type berth: int\n", ":raises KeyError: If taken."),
    ],
)
def test_all_of_a_docstring_is_sent_and_nothing_twice(entry, rest):
    made = documented(f"Book it.\n\n{entry}{rest}")
    assert (made.description, properties(made)["berth"]["description"]) == (f"Book it.\n\n{rest}", "Which one.")


@pytest.mark.parametrize(
    "rest",
    [
        "Args:\n    berth: Which.\n\nReturns:\n    int: The price.",
        "Parameters\n----------\nberth : int\n\nReturns\n-------\nprice : int\n    The price.",
        ":param berth: Which.\n:return: The price.\n:rtype: int",
    ],
)
def test_a_docstring_with_no_further_section_keeps_the_wording_that_replay_files_hold(rest):
    assert documented(f"Book it.\n\n{rest}").description == "Book it.\n\nReturns: The price."


HARBOUR = """
def other(): ...

def book({parameters}):
    "{doc}"
    return {body}

class Port:
    def book(self, {parameters}):
        "{doc}"
        return {body}
{more}
"""


@pytest.mark.parametrize("more", ["", "for _ in range({}): pass"], ids=["patched in place", "module run again"])
def test_a_tool_follows_its_function_through_autoreload(shell, tmp_path, monkeypatch, more):
    def write(age, **parts):
        (path := tmp_path / "harbour.py").write_text(HARBOUR.format(**parts))
        os.utime(path, (path.stat().st_mtime + age,) * 2)

    write(0, parameters="berth: int", doc="Old.", body="berth", more="")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "harbour", raising=False)
    shell.run("%load_ext autoreload\n%autoreload 2")
    shell.run("import harbour")
    shell.run("pass")  # Only now does autoreload note the module's source.
    module = sys.modules["harbour"]
    tools = [tool(module.book), tool(module.Port().book, name="port"), tool(functools.partial(module.book))]
    untouched, named = tool(module.other), tool(module.book, description="Mine.")
    seen, same = [{made.fingerprint} for made in tools], untouched.fingerprint
    for age, factor in [(5, 2), (10, 3)]:
        write(
            age, parameters="berth: str, nights: int = 1", doc="New.", body=f"berth * {factor}", more=more.format(age)
        )
        gc.collect()  # A class that has been replaced is forgotten, unless something holds it.
        shell.run("pass")
        for made, fingerprints in zip(tools, seen, strict=True):
            assert (made.definition["description"], list(properties(made))) == ("New.", ["berth", "nights"])
            assert run(made, {"berth": "a"}).result == "a" * factor and f"berth * {factor}" in made.source
            assert made.fingerprint not in fingerprints
            fingerprints.add(made.fingerprint)
    assert (untouched.fingerprint, named.description) == (same, "Mine.")
    del sys.modules["harbour"]


@pytest.mark.slow
def test_langchain_tools_work():
    from langchain_core.tools import tool as theirs

    @theirs
    def double(n: int, day: date) -> str:
        """Twice."""
        return f"{2 * n} {day:%A}"

    @theirs
    async def later(type: str) -> str:
        """Awaited."""
        return type

    proposed = [Call("double", {"n": 2, "day": "2024-02-29"}), Call("later", {"type": "tool_call"})]
    records = run_calls([double, later], *proposed, Call("later", {"type": "a", "dry_run": True}))
    assert [r.result for r in records[:2]] == ["4 Thursday", "tool_call"] and records[2].status == "invalid"
    assert tool(double).description == "Twice." and "2 * n" in tool(double).source


def test_the_name_description_and_schema_can_be_assigned():
    made = taking(int)
    assert made.definition["name"] == "echo"
    made.name, made.description = "repeat", "Says it again."
    made.schema = taking(str).schema
    assert (made.definition["name"], made.definition["description"]) == ("repeat", "Says it again.")
    assert run(made, {"x": "a"}).result == ["a"]
    with pytest.raises(ToolDefinitionError, match="must be text"):
        made.description = 5


BACKTRACKS = r"^(a+)+$|!"  # Python's `re` would take years to find the "!" after many a's.


class Compiled(BaseModel):
    text: str = Field(pattern=re.compile(BACKTRACKS))


class Configured(BaseModel):
    model_config = ConfigDict(regex_engine="python-re")
    text: str = Field(pattern=BACKTRACKS)


@pytest.mark.parametrize("kind", [Compiled, Configured])
def test_a_pattern_for_pythons_engine_is_matched_in_bounded_time(kind):
    text = "a" * 60 + "!"
    (given,) = run(taking(kind), {"x": {"text": text}}).result
    assert (type(given), given.text) == (kind, text)
    assert run(taking(kind), {"x": {"text": "b"}}).status == "invalid"


def test_a_compiled_pattern_keeps_its_flags_and_its_say_in_a_union():
    code = Annotated[str, Field(pattern=re.compile("^[a-z]+$", re.IGNORECASE))]
    assert [run(taking(code), {"x": text}).status for text in ("ABC", "A1")] == ["ok", "invalid"]
    assert run(taking(code | date), {"x": "2027-05-01"}).result == [date(2027, 5, 1)]


def test_choices_in_a_docstrings_type_are_sent():
    def sort(kind: str, limit: int):
        """Sort.

        Parameters
        ----------
        kind : {'quick', 'stable'}
            How.
        limit : int
            How many.
        """

    assert [part["description"] for part in properties(sort).values()] == ["How. ({'quick', 'stable'})", "How many."]


@pytest.mark.parametrize("kind", [5, [int], {"city": str}, lambda city: city, list[lambda city: city]])
def test_an_annotation_that_is_no_type_is_refused(kind):
    with pytest.raises(ToolDefinitionError, match="'x'"):
        taking(kind)
    with pytest.raises(ToolDefinitionError, match="not a type"):
        Chat(ScriptedModel()).ask("Go", output=kind)
