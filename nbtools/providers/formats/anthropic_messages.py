"""Anthropic's Messages format."""

import json
from collections.abc import Sequence
from typing import Any

from ..._util.text import Json, encode
from ...messages import Media, Message, Proposal
from ...tools.names import accepted_name
from ...usage.rows import Tokens
from ..base import Effort, Progress
from ..failures import failure
from .limits import Limit
from .reader import Draft, Reader
from .values import join, number, string
from .writer import Writer

_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}
_ADAPTIVE = {"type": "adaptive", "display": "summarized"}
_BUDGETS = {"low": 2048, "medium": 8192, "high": 24_576}  # for models that take no effort
_USER = b'{"role":"user"'
_LAST_BLOCK_END = b"}]}"
_MARKED_END = b"," + encode(_BREAKPOINT)[1:-1] + _LAST_BLOCK_END


class MessagesWriter(Writer):
    """Writes Messages."""

    def head(self) -> Json:
        tools = [{**tool, "input_schema": tool["parameters"]} for tool in self.definitions.sent]
        for tool in tools:
            del tool["parameters"]
        system: list[Json] = [{"type": "text", "text": self.setup.system}] if self.setup.system else []
        if self._caching and (fixed := system or tools):
            fixed[-1] |= _BREAKPOINT
        return {"tools": tools or None, "system": system or None}

    @property
    def _caching(self) -> bool:
        return self.setup.cache and "cache_control" not in self.setup.params

    def thinking_options(self, effort: Effort | None) -> dict[str, Json]:
        if effort is None:
            return {"adaptive": {"thinking": _ADAPTIVE}} if self.rules.hides_thinking else {}
        if effort == "off":
            return {
                "disabled": {"thinking": {"type": "disabled"}},
                "between_tools": {"thinking": {"type": "between_tools"}},
                "adaptive": {"thinking": _ADAPTIVE, "output_config": {"effort": "low"}},
            }
        return {
            "adaptive": {"thinking": _ADAPTIVE, "output_config": {"effort": effort}},
            "budget": {"thinking": {"type": "enabled", "budget_tokens": _BUDGETS[effort]}},
        }

    def limit(self, fields: Json) -> Limit:
        return Limit(self.setup, self.rules, fields, "max_tokens", default=self.rules.default_limit)

    def choice(self, choice: str) -> Json:
        return {"type": _CHOICES[choice]} if choice in _CHOICES else {"type": "tool", "name": choice}

    def framed(self, history: list[bytes]) -> list[bytes]:
        """The end of this request is written to the cache.

        The end of the last one is marked too, since the provider looks back only twenty blocks for it.
        """
        if not self._caching:
            return history
        marked = list(history)
        last_reply = next((i for i in reversed(range(len(history))) if not history[i].startswith(_USER)), 0)
        for end in {last_reply - 1, len(history) - 1}:
            if end >= 0 and history[end].startswith(_USER) and history[end].endswith(_LAST_BLOCK_END):
                marked[end] = history[end].removesuffix(_LAST_BLOCK_END) + _MARKED_END
        return marked

    def items(self, message: Message) -> list[Json]:
        if message.role == "user":
            return [{"role": "user", "content": _content(message.text, message.images)}]
        if message.role == "assistant":
            blocks = message.native or [*_content(message.text, ()), *map(_use, message.calls)]
            # With no text, it may still hold the work of the provider's own tools, unless that was cut off.
            has_work = message.finish_reason in ("pause", "stop") and self.without_thinking(blocks)
            return (
                [{"role": "assistant", "content": blocks}] if message.text.strip() or message.calls or has_work else []
            )
        results = [
            {
                "type": "tool_result",
                "tool_use_id": call.id,
                "content": _content(result.text, result.images) if result.images else result.text,
                # A result with this flag may hold only text. Without it, the text still says what went wrong.
                **({"is_error": True} if result.is_error and not result.images else {}),
            }
            for call, result in zip(message.calls, message.results, strict=True)
        ]
        return [{"role": "user", "content": results}]

    def without_thinking(self, native: Any) -> Any:
        return [block for block in native if block.get("type") not in ("thinking", "redacted_thinking")]


def _content(text: str, media: Sequence[Media]) -> list[Json]:
    blocks: list[Json] = [{"type": "text", "text": text}] if text.strip() else []
    for item in media:
        source = {"type": "base64", "media_type": item.media_type, "data": item.data}
        blocks.append({"type": "document" if item.is_pdf else "image", "source": source})
    return blocks


def _use(call: Proposal) -> Json:
    return {"type": "tool_use", "id": call.id, "name": accepted_name(call.name), "input": json.loads(call.arguments)}


class MessagesReader(Reader):
    """Reads Messages."""

    def __init__(self, progress: Progress) -> None:
        super().__init__(progress)
        self._blocks: list[tuple[Json, dict[str, list[str]]]] = []  # each with the pieces of its fields
        self._open: dict[int, tuple[Json, dict[str, list[str]], Draft | None]] = {}

    def event(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._delta(event["delta"], *self._open[event["index"]])
            case "content_block_start":
                self._start(event["index"], event["content_block"])
            case "message_start":
                self._count(event["message"])
            case "message_delta":
                self._count(event)
                self.finish = string(event["delta"].get("stop_reason")) or self.finish
                self.complete = bool(self.finish)
            case "message_stop":
                self.complete = True
            case _:
                self.check(event)

    def whole(self, reply: Json) -> None:
        self._count(reply)
        if reply.get("content") is None:
            raise failure(reply)
        for index, block in enumerate(reply["content"]):
            self._start(index, block)
        self.finish = string(reply.get("stop_reason"))

    def _count(self, holder: Json) -> None:
        # The closing event may repeat a count as 0 or null, or be the only one to give it.
        usage = holder.get("usage") or {}
        self.usage |= {name: value for name, value in usage.items() if value or name not in self.usage}

    def _start(self, index: int, block: Json) -> None:
        call = None
        if block["type"] == "tool_use":
            call = self.open_call()
            call.id, call.name = string(block.get("id")), string(block.get("name"))
            self.add_arguments(call, block.get("input") or None)
        elif block["type"] == "text":
            self.add_text(block["text"])
        elif block["type"] == "thinking":
            self.add_reasoning(block.get("thinking"))
        self._blocks.append((block, {}))
        self._open[index] = (*self._blocks[-1], call)

    def _delta(self, delta: Json, block: Json, pieces: dict[str, list[str]], call: Draft | None) -> None:
        kind = delta["type"]
        if kind == "text_delta":
            name = "text"
            self.add_text(delta[name])
        elif kind == "input_json_delta":
            name = "partial_json"
            if call:
                self.add_arguments(call, delta[name])
                return
        elif kind == "thinking_delta":
            name = "thinking"
            self.add_reasoning(delta[name])
        elif kind == "citations_delta":
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
            return
        elif (name := kind.removesuffix("_delta")) not in delta:
            return
        if name not in pieces:
            pieces[name] = [block.get(name) or ""]
        pieces[name].append(delta[name])

    def native(self, calls: Sequence[Proposal]) -> Any:
        blocks = []
        remaining = iter(calls)
        for start, pieces in self._blocks:
            block = start | {name: join(parts) for name, parts in pieces.items()}
            if partial := block.pop("partial_json", None):  # the input of a tool that the provider ran
                block["input"] = json.loads(partial)
            if block["type"] == "tool_use":
                block |= _use(next(remaining))
            if block["type"] != "text" or block["text"].strip():  # blank text is refused
                blocks.append(block)
        return blocks

    def counts(self) -> Tokens:
        usage = self.usage
        fresh = number(usage, "input_tokens")
        read, written = number(usage, "cache_read_input_tokens"), number(usage, "cache_creation_input_tokens")
        sent = None if fresh is None else fresh + (read or 0) + (written or 0)
        thinking = number(usage, "output_tokens_details.thinking_tokens")
        return Tokens(sent, read, written, number(usage, "output_tokens"), thinking)
