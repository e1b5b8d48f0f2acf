"""`tool_choice`, as a word or in any format's object form."""

from ..._util.text import Json
from .base import CHOICES


def for_iteration(choice: str | Json, iteration: int) -> str | Json:
    """Forcing holds for the first iteration only, or the model could never answer."""
    choice = _as_word(choice)
    return choice if iteration == 0 or choice == "none" else _unforced(choice)


def _as_word(choice: str | Json) -> str | Json:
    """An object that says no more than a word does becomes the word, which suits every format."""
    match choice:
        case {"type": "auto" | "none" | "any" as mode, **rest} if not rest:
            return "required" if mode == "any" else str(mode)
        case {"function": {"name": str(name)}, **rest} | {"name": str(name), **rest} if name not in CHOICES:
            return name if rest in ({"type": "function"}, {"type": "tool"}) else choice
    return choice


def _unforced(choice: str | Json) -> str | Json:
    match choice:
        case {"type": "allowed_tools", "allowed_tools": {"tools": tools}}:  # Chat Completions
            return {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": tools}}
        case {"type": "allowed_tools", "tools": tools}:  # Responses
            return {"type": "allowed_tools", "mode": "auto", "tools": tools}
        case {"disable_parallel_tool_use": single}:  # Messages
            return {"type": "auto", "disable_parallel_tool_use": single}
    return "auto"
