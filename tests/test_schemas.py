"""The schema that is sent suits every provider, and the full one guards the tool."""

import json

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel
from support import run_calls
from wire import calls

from nbtools import Tool, ToolDefinitionError, tool
from nbtools.testing import Call

pytestmark = pytest.mark.timeout(60)  # what is exponential here would take years


def make(schema):
    return Tool.from_schema({"name": "f", "parameters": schema}, dict)


def run(made, arguments):
    return run_calls([made], Call(made.name, arguments), journal=False)[0]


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
SCHEMAS = st.recursive(
    st.sampled_from(LEAVES) | NAMES.map(ref),
    lambda inner: st.one_of(
        st.fixed_dictionaries(
            {"properties": st.dictionaries(NAMES, inner)},
            optional={"required": st.lists(NAMES, unique=True), "additionalProperties": inner},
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
        assert run(made, {"a": value}).status == ("ok" if judge.is_valid({"a": value}) else "invalid")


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
