"""A conversation, in a form that belongs to no provider."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from .text import digest, parse

IMAGE_TOKENS = 1000  # a middling guess, for estimates alone


def estimate_tokens(text: str) -> int:
    return (len(text.encode(errors="replace")) + 3) // 4


@dataclass(frozen=True)
class Image:
    media_type: str
    data: str = field(repr=False)  # base64

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.data}"


@dataclass(frozen=True)
class Proposal:
    """A call as the model wrote it. `arguments` is JSON text; if it was unusable, `{}` and a `problem`."""

    id: str
    name: str
    arguments: str
    problem: str = ""


@dataclass(frozen=True)
class Result:
    """What the model is told about one call."""

    text: str
    images: tuple[Image, ...] = ()
    is_error: bool = False


@dataclass(frozen=True)
class Message:
    """A prompt, a reply, or the results of all the calls in the reply before it, in their order."""

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    images: tuple[Image, ...] = ()
    calls: tuple[Proposal, ...] = ()
    results: tuple[Result, ...] = ()
    reasoning: str = ""
    finish_reason: str = ""
    run: int = 0
    native: Any = field(default=None, repr=False)  # the reply as it came, signatures and all
    origin: str = field(default="", repr=False)  # the only provider that may see `native`

    @property
    def is_sound(self) -> bool:
        """Whether a message from a file is one that could have been made here."""
        try:
            objects = all(isinstance(parse(call.arguments), dict) for call in self.calls)
        except ValueError:
            return False
        if self.role == "user":
            return bool(self.text.strip()) and not (self.calls or self.results)
        if self.role == "tool":
            return len(self.results) == len(self.calls) > 0
        own_ids = len({call.id for call in self.calls} - {""}) == len(self.calls)
        return objects and own_ids and not self.results and isinstance(self.native, dict | list | None)

    @cached_property
    def encoded(self) -> dict[object, bytes]:
        """This message's wire forms, so that a long loop encodes its history once."""
        return {}

    @cached_property
    def digest(self) -> str:
        calls = [(call.name, call.arguments) for call in self.calls]
        results = [(r.text, r.is_error, [i.data for i in r.images]) for r in self.results]
        return digest(self.role, self.text, [i.data for i in self.images], calls, results)

    @cached_property
    def weights(self) -> list[tuple[tuple[str, str], int]]:
        """Estimated tokens, by (tool, part)."""
        if self.role == "tool":
            return [
                ((call.name, "results"), estimate_tokens(result.text) + IMAGE_TOKENS * len(result.images))
                for call, result in zip(self.calls, self.results, strict=True)
            ]
        own = estimate_tokens(self.text + self.reasoning) + IMAGE_TOKENS * len(self.images)
        calls = [((call.name, "arguments"), estimate_tokens(call.arguments)) for call in self.calls]
        return [(("", "text"), own), *calls]
