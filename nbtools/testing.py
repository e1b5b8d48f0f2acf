"""A stand-in for a model, to try nbtools and to test your own tools with no key and no network."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ._util.text import Json, dumps
from .errors import SettingError, spell
from .events import ArgumentsDelta, TextDelta
from .messages import Message, Proposal
from .providers.base import Model, Progress, Request
from .usage.prices import Tariff
from .usage.rows import Tokens

__all__ = ["Call", "ScriptedModel", "Turn", "call"]


@dataclass(frozen=True)
class Call:
    """A tool call in a script. Make one with `call`."""

    name: str
    arguments: Json


def call(name: str, /, **arguments: Any) -> Call:
    """A tool call for a script. Give a typed answer as `call("final_answer", **fields)`."""
    return Call(name, arguments)


@dataclass(frozen=True)
class Turn:
    """What a function in a script is given."""

    prompt: str  # the latest one
    texts: list[str]  # the results of the last reply's calls, exactly as a model would read them

    @property
    def results(self) -> list[Any]:
        """The same results without any note from nbtools in front, and parsed if they are JSON."""
        return [_value(text) for text in self.texts]

    @property
    def result(self) -> Any:
        return self.results[0]


Step = str | Call | Sequence[str | Call]


class ScriptedModel(Model):
    """Gives the replies that it was given, one for each reply in a conversation.

    A reply is text, a `call(...)`, a list of those, or a function from a `Turn` to one of them:

        ScriptedModel(call("add", a=1, b=2), lambda turn: f"That makes {turn.result}.")

    With `repeat=True` the script starts again when it ends. Token counts are estimates.
    """

    provider = "scripted"

    def __init__(self, *replies: Step | Callable[[Turn], Step], repeat: bool = False, name: str = "model") -> None:
        self.replies, self.repeat, self.name = replies, repeat, name

    def __repr__(self) -> str:
        return f"<ScriptedModel with {len(self.replies)} replies: not a real model>"

    @property
    def tariff(self) -> Tariff:
        return Tariff("scripted")

    def respond(self, request: Request, progress: Progress) -> Message:
        progress.sent = True
        position = request.replies_left_out + sum(message.role == "assistant" for message in request.messages)
        if request.purpose == "summary":
            parts: Sequence[str | Call] = ["(A script cannot summarise, so the earlier steps are left out.)"]
        else:
            parts = self._step(position, request.messages)
        reply = _within(_reply(position, parts), request.token_budget)
        progress.tokens = lambda: Tokens(request.size, 0, 0, min(reply.tokens, request.token_budget or reply.tokens), 0)
        progress.first_token = time.perf_counter()
        progress.text.append(reply.text)
        if progress.listener:
            for word in re.findall(r"\s*\S+|\s+", reply.text):
                progress.listener(TextDelta(word))
            for index, proposal in enumerate(reply.calls):
                progress.listener(ArgumentsDelta(index, proposal.name, proposal.arguments))
        return reply

    def _step(self, position: int, messages: Sequence[Message]) -> Sequence[str | Call]:
        if not self.replies or (position >= len(self.replies) and not self.repeat):
            raise SettingError(
                f"The scripted model has given all {len(self.replies)} of its replies. Add more, start a new "
                f"conversation ({spell('chat.reset()', '%chat reset')}), or choose a real model (%model local)."
            )
        step = self.replies[position % len(self.replies)]
        if callable(step):
            prompt = next(message.text for message in reversed(messages) if message.role == "user")
            latest = next((message for message in reversed(messages) if message.role != "user"), None)
            turn = Turn(prompt, [result.text for result in latest.results] if latest else [])
            try:
                step = step(turn)
            except Exception as error:
                raise SettingError(f"Reply {position + 1} of the script raised {error!r} on {turn}.") from error
        return [step] if isinstance(step, str | Call) else step


def _reply(position: int, parts: Sequence[str | Call]) -> Message:
    calls = [part for part in parts if isinstance(part, Call)]
    proposals = [Proposal.read(f"call_{position}_{n}", one.name, dumps(one.arguments)) for n, one in enumerate(calls)]
    text = "".join(part for part in parts if isinstance(part, str))
    return Message("assistant", text, calls=tuple(proposals), finish_reason="tool_calls" if calls else "stop")


def _within(reply: Message, tokens: int | None) -> Message:
    """Like a real model, a script is cut off where the budget ends."""
    if tokens is None or reply.tokens <= tokens:
        return reply
    return Message("assistant", reply.text[: 4 * tokens], finish_reason="length")


def _value(text: str) -> Any:
    text = re.sub(r"\A(\[Note: .*\]\n)+", "", text)
    try:
        return json.loads(text)
    except ValueError:
        return text
