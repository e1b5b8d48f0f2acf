"""Text, counts and costs out of a provider's JSON, where any field may be missing or of the wrong type."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from ..._util.text import MAX_NESTING, Json

_ESCAPES = {code: json.dumps(chr(code))[1:-1] for code in range(32)}


def join(parts: list[str]) -> str:
    """Join deltas, which may have been cut between the halves of a surrogate pair."""
    text = "".join(parts)
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def escape_controls(arguments: str) -> str:
    """JSON in which a raw newline or tab inside a string is escaped, since it can mean only one thing."""
    if arguments.isprintable():
        return arguments
    try:
        json.loads(arguments, strict=False)
    except (ValueError, RecursionError):
        return arguments  # something else is wrong too, and then we cannot be sure where its strings are
    return re.sub(r'"(?:[^"\\]++|\\.)*+"', lambda match: match[0].translate(_ESCAPES), arguments)


def string(value: object) -> str:
    if value is not None and not isinstance(value, str):
        raise TypeError("text was expected")
    return value or ""


def number(usage: Json, *paths: str) -> int | None:
    """The largest count under any of these names, "a" or "a.b". Gateways often fill one and leave the rest 0."""
    largest = None
    for path in paths:
        name, _, inner = path.partition(".")
        if (value := usage.get(name)) is None:
            continue
        if inner:
            value = value.get(inner) if isinstance(value, dict) else None
        if value.__class__ in (int, float) and (largest or 0) <= value < 2**53:
            largest = int(value)
    return largest


def reported_cost(usage: Json) -> float | None:
    """What the gateway says that it charged, in US dollars."""
    cost = usage.get("cost")
    if isinstance(cost, dict):
        cost = cost.get("usd", cost.get("total_cost"))
    if (ticks := number(usage, "cost_in_usd_ticks")) is not None:
        cost = ticks / 1e10
    if cost is None:
        return None
    details = usage.get("cost_details")
    # With the user's own provider key, a gateway's `cost` is only its fee.
    upstream = details.get("upstream_inference_cost") if usage.get("is_byok") and isinstance(details, dict) else None
    parts: list[Any] = [cost, upstream or 0]
    return sum(parts) if all(type(part) in (int, float) and 0 <= part < 1e9 for part in parts) else None


def header_cost(headers: Mapping[str, str]) -> float | None:
    """What LiteLLM says that it charged. It says 0 when it does not know, as at the start of a stream."""
    try:
        cost = float(headers.get("x-litellm-response-cost", 0))
    except ValueError:
        return None
    return cost if 0 < cost < 1e9 else None


def check_plain(value: Any, depth: int = 0) -> None:
    """A reply goes back in every later request, so one that cannot be written as JSON would spoil them all."""
    if depth > 2 * MAX_NESTING or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError("it is nested too deeply, or holds a number that is not finite")
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            check_plain(child, depth + 1)
