"""Finds the parts of a JSON schema."""

from collections.abc import Iterable, Iterator
from typing import Any

from ..._util.text import Json

# These keywords hold subschemas: for the same value, for values inside it, and in a mapping.
SAME_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies")
INNER_VALUE = (
    *("properties", "patternProperties", "additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "$defs", "definitions"),
)
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies")


def follow(root: Json, reference: str) -> Any:
    """The part of a schema that a `$ref` names."""
    if not reference.startswith("#"):
        raise ValueError(f'$ref "{reference}" points outside it. Copy that part in under "$defs"')
    import referencing.exceptions
    import referencing.jsonschema

    resource = referencing.jsonschema.DRAFT202012.create_resource(root)
    try:
        return referencing.Registry().resolver_with_root(resource).lookup(reference).contents
    except referencing.exceptions.Unresolvable:
        raise ValueError(f'$ref "{reference}" names nothing in it. Add that part under "$defs"') from None


def subschemas(node: Json, keywords: Iterable[str]) -> Iterator[Json]:
    for name in keywords:
        held = node.get(name)
        if name in _BY_NAME and isinstance(held, dict):
            held = list(held.values())
        children = held if isinstance(held, list) else [held]
        yield from (child for child in children if isinstance(child, dict))
