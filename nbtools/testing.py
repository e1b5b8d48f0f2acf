"""A stand-in for a model, to try nbtools and to test your own tools with no key and no network."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .errors import SettingError
from .messages import IMAGE_TOKENS, estimate_tokens
from .providers.chat import IMAGES_FOLLOW
from .text import Json, dumps

if TYPE_CHECKING:
    import httpx

__all__ = ["Call", "ScriptedModel", "Turn", "call"]


@dataclass(frozen=True)
class Call:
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


class ScriptedModel:
    """Gives the replies that it was given, one for each reply in a conversation.

    A reply is text, a `call(...)`, a list of those, or a function from a `Turn` to one of them:

        ScriptedModel(call("add", a=1, b=2), lambda turn: f"That makes {turn.result}.")

    With `repeat=True` the script starts again when it ends. Token counts are estimates.
    """

    def __init__(self, *replies: Step | Callable[[Turn], Step], repeat: bool = False, name: str = "model") -> None:
        self.replies, self.repeat, self.name = replies, repeat, name

    def __repr__(self) -> str:
        return f"<ScriptedModel with {len(self.replies)} replies: not a real model>"

    @cached_property
    def client(self) -> httpx.Client:
        """Speaks Chat Completions, so that a scripted run takes the same path as a real one."""
        import httpx

        def respond(request: httpx.Request) -> httpx.Response:
            return httpx.Response(200, content=b"".join(self._stream(json.loads(request.content))))

        return httpx.Client(transport=httpx.MockTransport(respond))

    def _stream(self, body: Json) -> Iterator[bytes]:
        position, parts = self._next(body["messages"])
        text = "".join(part for part in parts if isinstance(part, str))
        calls = [part for part in parts if isinstance(part, Call)]
        deltas: list[Json] = [{"content": word} for word in re.findall(r"\s*\S+|\s+", text)]
        for index, one in enumerate(calls):
            function = {"name": one.name, "arguments": dumps(one.arguments)}
            deltas.append({"tool_calls": [{"index": index, "id": f"call_{position}_{index}", "function": function}]})
        sent, images = re.subn(r"data:image/[^\"]*", "", dumps([body.get("tools"), body["messages"]]))
        usage = {
            "prompt_tokens": estimate_tokens(sent) + IMAGE_TOKENS * images,
            "completion_tokens": estimate_tokens(text + "".join(c.name + dumps(c.arguments) for c in calls)),
        }
        events = [{"choices": [{"delta": delta}]} for delta in deltas]
        for event in [*events, {"choices": [{"finish_reason": "stop"}], "usage": usage}]:
            yield f"data: {json.dumps(event)}\n\n".encode()

    def _next(self, messages: list[Json]) -> tuple[int, Sequence[str | Call]]:
        replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
        if not self.replies or (len(replies) >= len(self.replies) and not self.repeat):
            raise SettingError(
                f"The scripted model has given all {len(self.replies)} of its replies. Add more, start a new "
                "conversation (%chat reset), or choose a real model (%model openai/gpt-4.1-mini)."
            )
        step = self.replies[len(replies) % len(self.replies)]
        if callable(step):
            asked = [m["content"] for m in messages if m["role"] == "user"]
            prompts = [text if isinstance(text, str) else text[0]["text"] for text in asked]
            since = messages[replies[-1] :] if replies else []
            texts = [message["content"] for message in since if message["role"] == "tool"]
            turn = Turn(next(p for p in reversed(prompts) if p != IMAGES_FOLLOW), texts)
            try:
                step = step(turn)
            except Exception as error:
                raise SettingError(f"Reply {len(replies) + 1} of the script raised {error!r} on {turn}.") from error
        return len(replies), [step] if isinstance(step, str | Call) else step


def _value(text: str) -> Any:
    text = re.sub(r"\A(\[Note: .*\]\n)+", "", text)
    try:
        return json.loads(text)
    except ValueError:
        return text
