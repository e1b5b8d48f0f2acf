"""A conversation, in a form that belongs to no provider."""

import base64
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from ._util.text import digest, parse, shorten

FINAL_ANSWER = "final_answer"  # the tool through which a model gives a typed answer
IMAGE_TOKENS = 1000  # a middling guess, for estimates alone


Weight = tuple[tuple[str, str], int]
"""Estimated tokens, by tool and part."""


def estimate_tokens(text: str) -> int:
    return (len(text.encode(errors="replace")) + 3) // 4


@dataclass(frozen=True)
class Media:
    """A picture or a PDF."""

    media_type: str
    data: str = field(repr=False)  # base64

    @property
    def is_pdf(self) -> bool:
        return self.media_type == "application/pdf"

    @cached_property
    def tokens(self) -> int:
        """An estimate. Providers read each page of a PDF both as text and as a picture."""
        if not self.is_pdf:
            return IMAGE_TOKENS
        pages = len(re.findall(rb"/Type\s*/Page\b", base64.b64decode(self.data)))
        return 2 * IMAGE_TOKENS * (pages or 1 + len(self.data) // 70_000)  # packed pages can be told only by size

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

    @classmethod
    def read(cls, id: str, name: str, text: str) -> "Proposal":
        """A proposal whose arguments are safe to send back, whatever the model wrote."""
        if text.strip() in ("", "null"):
            return cls(id, name, "{}")
        try:
            if not isinstance(parse(text), dict):
                raise ValueError("not a JSON object")
        except ValueError as error:
            return cls(id, name, "{}", f"The arguments are {error}. They began: {shorten(text, 200)}")
        return cls(id, name, text)


@dataclass(frozen=True)
class Result:
    """What the model is told about one call."""

    text: str
    images: tuple[Media, ...] = ()
    is_error: bool = False


@dataclass(frozen=True)
class Message:
    """A prompt, a reply, or the results of all the calls in the reply before it, in their order."""

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    images: tuple[Media, ...] = ()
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
    def tokens(self) -> int:
        """An estimate of its size."""
        return sum(tokens for _, tokens in self.weights)

    @cached_property
    def weights(self) -> list[Weight]:
        if self.role == "tool":
            return [
                ((call.name, "results"), estimate_tokens(result.text) + sum(i.tokens for i in result.images))
                for call, result in zip(self.calls, self.results, strict=True)
            ]
        own = estimate_tokens(self.text + self.reasoning) + sum(image.tokens for image in self.images)
        calls = [((call.name, "arguments"), estimate_tokens(call.arguments)) for call in self.calls]
        return [(("", "text"), own), *calls]


@dataclass(frozen=True)
class Shortening:
    """How much of a long conversation is not sent as it is. Positions count its messages from 0."""

    stubs_before: int = 0  # large results before this position are replaced by stubs
    summary_before: int = 0  # and the messages before this one by the summary
    summary: str = ""
    runs: tuple[int, ...] = ()  # the numbers of the runs that it was made for
