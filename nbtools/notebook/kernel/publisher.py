"""Two guards on what a kernel displays. They stay in place and pass all else, since runs may overlap in any order."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ...tools.invoke import in_private_call

clears = 0  # how often output has been cleared, perhaps with a card in it


def guard(publisher: Any) -> None:
    for name, instead in (("publish", _publish), ("clear_output", _clear)):
        if getattr(original := getattr(publisher, name), "func", None) is not instead:
            setattr(publisher, name, partial(instead, original))


def _publish(original: Callable[..., None], /, data: dict[str, Any], *arguments: Any, **named: Any) -> None:
    if in_private_call():  # the notebook would save it, so before a review it counts as printed
        print(data.get("text/plain", ""))
    else:
        original(data, *arguments, **named)


def _clear(original: Callable[..., None], /, *arguments: Any, **named: Any) -> None:
    global clears
    clears += 1
    original(*arguments, **named)
