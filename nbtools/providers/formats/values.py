"""Text, counts and costs out of a provider's JSON, where any field may be missing or of the wrong type."""

import math
from typing import Any

from ..._util.text import MAX_NESTING, Json


def join(parts: list[str]) -> str:
    """Join deltas, which may have been cut between the halves of a surrogate pair."""
    text = "".join(parts)
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def string(value: object) -> str:
    if value is not None and not isinstance(value, str):
        raise TypeError("text was expected")
    return value or ""


def number(usage: Json, *paths: str) -> int | None:
    """The largest count under any of these dotted names; gateways often fill one and leave the rest 0."""
    found = []
    for path in paths:
        value: Any = usage
        for name in path.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        if type(value) in (int, float) and 0 <= value < 2**53:
            found.append(int(value))
    return max(found, default=None)


def reported_cost(usage: Json) -> float | None:
    """What the gateway says that it charged, in US dollars."""
    cost = usage.get("cost")
    if isinstance(cost, dict):
        cost = cost.get("usd", cost.get("total_cost"))
    if (ticks := number(usage, "cost_in_usd_ticks")) is not None:
        cost = ticks / 1e10
    details = usage.get("cost_details")
    # With the user's own provider key, a gateway's `cost` is only its fee.
    upstream = details.get("upstream_inference_cost") if usage.get("is_byok") and isinstance(details, dict) else None
    parts: list[Any] = [cost, upstream or 0]
    return sum(parts) if all(type(part) in (int, float) and 0 <= part < 1e9 for part in parts) else None


def check_plain(value: Any, depth: int = 0) -> None:
    """A reply goes back in every later request, so one that cannot be written as JSON would spoil them all."""
    if depth > 2 * MAX_NESTING or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError("it is nested too deeply, or holds a number that is not finite")
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            check_plain(child, depth + 1)
