"""`tool_choice`, as a word or in any format's object form, and what is sent to a model that cannot be forced."""

from .._util.text import Json
from .base import Request
from .rules import Rules

CHOICES = ("auto", "none", "required")


def for_iteration(choice: str | Json, iteration: int) -> str | Json:
    """Forcing holds for the first iteration only, or the model could never answer."""
    choice = _as_word(choice)
    return choice if iteration == 0 or choice == "none" else _unforced(choice)


def forced_tool(choice: str | Json) -> str:
    """The name of the tool that must be called, "required" if any will do, or "" if the model is free."""
    match _as_word(choice):
        case "auto" | "none":
            return ""
        case str(name) | {"function": {"name": str(name)}} | {"name": str(name)}:
            return name
        case {"type": "any"} | {"mode": "required"} | {"allowed_tools": {"mode": "required"}}:
            return "required"
    return ""


def fitted_choice(request: Request, rules: Rules, thinking: object) -> tuple[str | Json, str]:
    """The nearest choice that the model allows, and an instruction that says the rest in words.

    `thinking` is the request's field of that name.
    """
    setup, choice = request.setup, request.tool_choice
    mode = thinking.get("type") if isinstance(thinking, dict) else None
    thinks = mode != "disabled" and setup.reasoning_effort != "off"
    # No model can be forced while it thinks on a budget.
    forces = rules.forces and mode != "enabled" and (rules.forces_while_thinking or not thinks)
    # With one tool on offer, "required" says the same as its name, and more servers honour it.
    only_tool = len(setup.tools) == 1 and "tools" not in setup.params
    if choice == "auto" and request.preferred_tool and forces:
        if only_tool:
            return "required", ""
        return request.preferred_tool if rules.forces_by_name and "tools" not in setup.params else choice, ""
    forced = forced_tool(choice)
    if not forced or (forces and (forced == "required" or rules.forces_by_name)):
        return choice, ""
    if forces and only_tool:
        return "required", ""
    wanted = "one of the tools" if forced == "required" else f"the tool {forced}"
    return "required" if forces else _unforced(choice), f"Call {wanted} now. Do not answer in text."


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
