"""Accepts plainly valid arguments without jsonschema, whose import is half the cost of a first tool (50 ms).

It never refuses anything: what it is not sure of goes to the full check.
"""

from typing import Any

_TYPE_NAMES = {
    str: ("string",),
    int: ("integer", "number"),
    float: ("number",),
    bool: ("boolean",),
    type(None): ("null",),
    list: ("array",),
    dict: ("object",),
}
_UNDERSTOOD = {"type", "enum", "anyOf", "items", "properties", "required", "additionalProperties"}
_UNDERSTOOD |= {"title", "description", "default", "examples", "enumNames"}  # These assert nothing.


def surely_valid(value: Any, schema: Any) -> bool:
    if not isinstance(schema, dict):
        return schema is True
    if not schema.keys() <= _UNDERSTOOD or type(value) not in _TYPE_NAMES:
        return False
    if "type" in schema and schema["type"] not in _TYPE_NAMES[type(value)]:
        return False
    if "enum" in schema and not (isinstance(value, str) and value in schema["enum"]):  # In Python, True == 1.
        return False
    if "anyOf" in schema and not any(surely_valid(value, option) for option in schema["anyOf"]):
        return False
    if isinstance(value, list):
        return "items" not in schema or all(surely_valid(item, schema["items"]) for item in value)
    if isinstance(value, dict):
        declared, others = schema.get("properties", {}), schema.get("additionalProperties", True)
        complete = all(name in value for name in schema.get("required", ()))
        return complete and all(surely_valid(item, declared.get(name, others)) for name, item in value.items())
    return True
