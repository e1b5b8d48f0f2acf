"""Which of a function's defaults a provider may read."""

from ..._util.text import SECRET_PARAMETER, Json, dumps
from ..schemas.references import INNER_VALUE, SAME_VALUE, subschemas
from ..secrets import holds_secret

MAX_DEFAULT = 2000  # characters. A longer one is the user's data, and would be paid for in every request.


def drop_private_defaults(schema: Json) -> None:
    """Remove, at any depth, each default that holds a secret or is very long. The function still applies it."""
    for name, part in schema.get("properties", {}).items():
        if isinstance(part, dict) and "default" in part:
            default = part["default"]
            if len(dumps(default)) > MAX_DEFAULT or holds_secret(default, bool(SECRET_PARAMETER.search(name))):
                del part["default"]
    for part in subschemas(schema, SAME_VALUE + INNER_VALUE):
        drop_private_defaults(part)
