"""The schema that is sent suits every provider, and the full one guards the tool."""

import copy
import json
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field
from support import run_calls
from wire import calls

from nbtools import Tool, ToolDefinitionError, tool
from nbtools.testing import Call
from nbtools.tools.schemas.schema import InvalidArguments

pytestmark = pytest.mark.timeout(60)  # what is exponential here would take years


def make(schema):
    return Tool.from_schema({"name": "f", "parameters": schema}, dict)


def run(made, arguments):
    return run_calls([made], Call(made.name, arguments), journal=False)[0]


def passes(made, arguments):
    try:
        made.schema.check(arguments)
    except InvalidArguments:
        return False
    return True


def parts(schema):
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
    for part in [*inner, schema.get("items"), schema.get("additionalProperties")]:
        if isinstance(part, dict):
            yield from parts(part)


def assert_portable(made):
    sent = made.definition["parameters"]
    assert sent["type"] == "object" and "anyOf" not in sent
    for part in parts(sent):
        assert not part.keys() & {"$ref", "$defs", "definitions", "allOf", "oneOf", "prefixItems", "const"}
        assert "array" not in part.get("type", "") or isinstance(part["items"], dict)
    assert len(json.dumps(sent, ensure_ascii=False, separators=(",", ":"))) < 150_000


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


NAMES = st.sampled_from("abc")
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1, 2.5, "", "a", "Я"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner),
    max_leaves=8,
)
LEAVES = [{"type": kind} for kind in ("string", "integer", "array", "object", ["array", "null"])]
LEAVES += [True, False, {"const": 1}, {"minimum": 1}, {"pattern": "^a"}, {"uniqueItems": True}]
LEAVES += [{"type": "number"}, {"type": "boolean"}, {"enum": ["a", 1]}]
SCHEMAS = st.recursive(
    st.sampled_from(LEAVES) | NAMES.map(ref),
    lambda inner: st.one_of(
        st.fixed_dictionaries(
            {"properties": st.dictionaries(NAMES, inner)},
            optional={
                "required": st.lists(NAMES, unique=True),
                "additionalProperties": inner,
                "patternProperties": st.dictionaries(st.sampled_from(["^a", "(?!b)."]), inner),
            },
        ),
        st.fixed_dictionaries({"type": st.just("array"), "items": inner}),
        st.fixed_dictionaries({"not": inner}),
        *(
            st.fixed_dictionaries({word: st.lists(inner, min_size=1, max_size=3)})
            for word in ("anyOf", "oneOf", "allOf", "prefixItems")
        ),
    ),
    max_leaves=6,
)
DEFINED = SCHEMAS.map(lambda schema: {"properties": {"a": schema}, "items": schema})  # so no reference is a loop
ROOTS = st.fixed_dictionaries(
    {
        "properties": st.fixed_dictionaries({"a": SCHEMAS}),
        "$defs": st.fixed_dictionaries(dict.fromkeys("abc", DEFINED)),
    }
)


@given(ROOTS, st.lists(VALUES, min_size=3, max_size=3))
def test_what_is_sent_is_portable_and_calls_are_judged_by_the_full_schema(schema, values):
    made, judge = make(schema), jsonschema.Draft202012Validator(schema)
    assert_portable(made)
    for value in values:
        assert passes(made, {"a": value}) == judge.is_valid({"a": value})


WORDS = "type properties items prefixItems required enum anyOf allOf not if $ref $defs $id $schema format pattern"
WORDS += " patternProperties additionalProperties multipleOf description default propertyNames $dynamicRef x"
ODD = st.recursive(
    st.sampled_from([None, True, 0, 1e308, "array", "(", "#", "#/x", "#/required", "#/default", "#/x/0", "#a", []]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(WORDS.split()), inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=300)
@given(ODD, ODD, VALUES)
def test_an_odd_schema_is_refused_or_works(part, aside, value):
    try:
        made = make({"properties": {"a": part}, "x": aside})
    except ToolDefinitionError:
        return
    assert_portable(made)
    assert run(made, {"a": value}).status in ("ok", "invalid")


class Node(BaseModel):
    size: int
    children: list["Node"] = []


def nest(depth, leaf, wrap):
    return leaf if depth == 0 else wrap(nest(depth - 1, leaf, wrap))


def test_a_recursive_type_is_sent_three_deep_and_checked_to_any_depth(server, api):
    def grow(tree: Node):
        return "grown"

    good, bad = (nest(8, {"size": size}, lambda child: {"size": 1, "children": [child]}) for size in (1, "one"))
    proposed = calls(("grow", {"tree": good}), ("grow", {"tree": bad}))
    reply = server.chat(proposed, tools=[tool(grow, approve="auto")], api=api).ask("Go")
    assert [record.status for record in reply.calls] == ["ok", "invalid"]
    sent = json.dumps(server.last.body["tools"])
    assert "$ref" not in sent and sent.count('"children"') == 3


@pytest.mark.parametrize(
    ("level", "value", "status"),
    [
        (lambda below: {"properties": {"a": below, "b": below}, "description": "long " * 400}, {}, "ok"),
        (lambda below: {"allOf": [below, below]}, 1, "ok"),
        (lambda below: {"allOf": [below, below]}, "x", "invalid"),
        (lambda below: {"anyOf": [below, below]}, "x", "invalid"),
    ],
)
def test_a_schema_that_doubles_at_each_level_stays_small(level, value, status):
    levels = {str(n): level(ref(n + 1)) for n in range(40)} | {"40": {"type": "integer"}}
    made = make({"properties": {"a": ref(0)}, "$defs": levels})
    assert_portable(made)
    record = run(made, {"a": value})
    assert record.status == status and len(record.sent.text) < 2000


@pytest.mark.parametrize(("leaf", "status"), [({}, "ok"), (1, "invalid")])
def test_a_deep_value_of_a_recursive_union_is_judged(leaf, status):
    options = [{"properties": {"of": {"$ref": "#"}, "op": {"const": op}}} for op in ("not", "abs", "neg")]
    made = make({"$schema": "http://json-schema.org/draft-07/schema#", "anyOf": options})
    assert list(made.definition["parameters"]["properties"]) == ["of", "op"]
    assert run(made, nest(40, leaf, lambda inner: {"of": inner, "op": "neg"})).status == status


@pytest.mark.parametrize(
    ("part", "value", "status"),
    [
        ({"pattern": "^(a+)+$"}, "a" * 60 + "!", "invalid"),
        ({"pattern": "^[a-z]+$"}, "rm\n", "invalid"),
        ({"pattern": r"^\p{L}+$"}, "Я", "ok"),
        ({"pattern": "^(?!-)"}, "-rf", "invalid"),
        ({"multipleOf": 0.5}, 10**400, "invalid"),
        ({"exclusiveMinimum": 0}, 0, "invalid"),
        ({"format": "email"}, "nobody", "invalid"),
        ({"format": "made-up"}, "anything", "ok"),
        ({}, nest(70, 1, lambda inner: [inner]), "invalid"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_awkward_keywords_and_values(part, value, status):
    assert run(make({"properties": {"a": part}}), {"a": value}).status == status


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#"},
        {"not": {"$ref": "#"}},
        {"$defs": {"a": {"anyOf": [ref("b")]}, "b": {"if": ref("a")}}},
        {"properties": {"a": {"$ref": "#/x"}}, "x": {"properties": 1}},
        {"properties": {"a": {"$ref": "#/required"}}, "required": ["a"]},
        {"properties": {"a": {"default": float("nan")}}},
        nest(200, {}, lambda inner: {"properties": {"a": inner}}),
    ],
)
def test_a_schema_that_could_not_be_checked_is_refused(schema):
    with pytest.raises(ToolDefinitionError, match="f cannot be a tool"):
        make(schema)


def test_a_remote_reference_is_refused_and_never_fetched(server):
    remote = {"$ref": f"{server.url}/schema.json"}
    for schema in ({"properties": {"a": remote}}, {"properties": {"a": {"$ref": "#/default"}}, "default": remote}):
        with pytest.raises(ToolDefinitionError, match=r"points outside it\. Copy that part"):
            make(schema)
    assert server.connections == 0


HARD = r"^(?!\s)(a|aa|\w\s?)+\1$"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("part", "value"),
    [
        ({"pattern": r"^(?!\s)(\w+\s?)+$"}, "a" * 60 + "!"),
        ({"items": {"not": {"pattern": HARD}}}, ["a" * 5000 + "!"] * 500),
        ({"patternProperties": {"^(a+)+$": {}}, "additionalProperties": False}, {"a" * 60 + "!": 1}),
        ({"allOf": [{"patternProperties": {HARD: {}}}], "unevaluatedProperties": False}, {"a" * 5000 + "!": 1}),
    ],
    ids=["pattern", "many", "names", "unevaluated"],
)
def test_no_pattern_takes_unbounded_time(part, value):
    assert run(make({"properties": {"a": part}}), {"a": value}).status == "invalid"


@given(st.sampled_from(["allOf", "anyOf", "oneOf"]), st.lists(SCHEMAS, min_size=1, max_size=2), ROOTS, st.data())
def test_unevaluated_properties_are_judged_as_jsonschema_does(keyword, members, root, data):
    schema = {"$defs": root["$defs"], keyword: members, "unevaluatedProperties": False, "type": "object"}
    value = data.draw(st.dictionaries(NAMES, VALUES))
    assert passes(make(schema), value) == jsonschema.Draft202012Validator(schema).is_valid(value)


class Sea(BaseModel):
    by: Literal["sea"]
    ship: str


class Rail(BaseModel):
    by: Literal["rail"]
    wagons: int
    speed: Literal["slow", "fast"] = "slow"


def taking(kind, *default):
    def f(x): ...

    f.__annotations__, f.__defaults__ = {"x": kind}, default or None
    return tool(f)


@pytest.mark.parametrize("kind", [Sea | Rail, Annotated[Sea | Rail, Field(discriminator="by")] | None])
@pytest.mark.parametrize(
    ("value", "told"),
    [
        ({"by": "rail"}, "x: 'wagons' is a required property"),
        ({"by": "rail", "wagons": 1, "speed": "top"}, "x: at speed: 'top' is not one of"),
        ({"by": "air"}, "x: at by: 'air' is not one of ['sea', 'rail']"),
    ],
)
def test_a_tagged_union_names_the_fault_of_the_member_that_was_meant(kind, value, told):
    assert told in run(taking(kind), {"x": value}).sent.text


@dataclass
class Page:
    size: int = 10
    tags: list[str] | None = None


@pytest.mark.parametrize(
    ("kind", "slip", "meant"),
    [
        (int, "4", 4),
        (int | None, "-4", -4),
        (int | None, "null", None),
        (float, "1.50", 1.5),
        (bool, "true", True),
        (bool, "False", False),
        (Literal["all", 5], "5", 5),
        (list[int], '[1, "2"]', [1, 2]),
        (tuple[str, int], ["1", "2"], ["1", 2]),
        (dict[str, bool], {"a": "true"}, {"a": True}),
        (list[Page] | None, [{"size": None, "tags": '["7"]'}, '{"size": "3"}'], [{"tags": ["7"]}, {"size": 3}]),
        (Sea | Rail, {"by": "rail", "wagons": "4"}, {"by": "rail", "wagons": 4}),
    ],
)
def test_a_slip_with_one_reading_is_mended(kind, slip, meant):
    assert json.dumps(taking(kind).schema.mend({"x": slip})) == json.dumps({"x": meant})


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (str, 7),
        *((int, text) for text in ("007", "4.5", "1e30", "1.000", "1_000", "+4", "٤", "", "true", '"4"', None)),
        *((float, text) for text in ("1,5", "1.500", "NaN", "0.12345678901234567890123")),
        *((bool, value) for value in ("yes", "1", 1)),
        (int | str, "4"),
        (date | int, "2024"),
        (list[int], "4"),
        (list[int], [None]),
        (dict[str, int], '{"a": 1, "a": 2}'),
        (dict[str, int], {"a": None}),
        (Page, {"unknown": None}),
        (tuple[int, str] | tuple[str, int], ["1", "2"]),
    ],
)
def test_nothing_is_guessed(kind, value):
    assert json.dumps(taking(kind).schema.mend({"x": value})) == json.dumps({"x": value})


def test_null_means_the_default_only_where_it_cannot_mean_null():
    assert taking(int, 10).schema.mend({"x": None}) == {}
    assert taking(int | None, 10).schema.mend({"x": None}) == {"x": None}


def says_the_same(given, mended):
    if isinstance(given, str) and not isinstance(mended, str):
        return says_the_same(json.loads(given), mended)
    if isinstance(given, dict):
        kept = all(says_the_same(v, mended[k]) if k in mended else v is None for k, v in given.items())
        return kept and mended.keys() <= given.keys()
    if isinstance(given, list):
        return len(given) == len(mended) and all(map(says_the_same, given, mended))
    return (given, type(given)) == (mended, type(mended))


SLIPS = st.recursive(
    VALUES,
    lambda inner: inner.map(json.dumps) | st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner),
    max_leaves=4,
)


@settings(max_examples=150)
@given(ROOTS, st.lists(SLIPS, min_size=4, max_size=4))
def test_mending_loses_nothing_and_leaves_valid_arguments_alone(schema, values):
    made = make(schema)
    for arguments in ({"a": value} for value in values):
        before = copy.deepcopy(arguments)
        mended = made.schema.mend(arguments)
        assert arguments == before and says_the_same(arguments, mended)
        assert mended is arguments or not passes(made, arguments)


@given(st.lists(st.dictionaries(NAMES, st.integers() | st.booleans())), st.randoms())
def test_values_sent_as_text_at_any_depth_come_back_exactly(rows, random):
    def slip(value):
        if isinstance(value, list | dict):
            value = {k: slip(v) for k, v in value.items()} if isinstance(value, dict) else [*map(slip, value)]
        return json.dumps(value) if random.random() < 0.5 else value

    assert json.dumps(ROWS.schema.mend({"x": slip(rows)})) == json.dumps({"x": rows})


ROWS = taking(list[dict[str, int | bool]])


def test_a_mended_call_runs_and_its_record_keeps_what_the_model_sent():
    record = run(taking(int), {"x": "4"})
    assert (record.status, record.proposed, record.arguments) == ("ok", {"x": "4"}, {"x": 4})
