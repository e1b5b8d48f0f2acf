"""Anthropic's Messages format."""

import json
from collections.abc import Sequence
from typing import Any

from ..._util.text import Json, encode
from ...messages import Media, Message, Proposal
from ...usage.rows import Tokens
from ..base import Progress
from ..failures import failure
from .base import Draft, Reader, Writer, sendable
from .values import join, number, string

DEFAULT_MAX_TOKENS = 8192  # the format insists on a limit
_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}


class MessagesWriter(Writer):
    def head(self) -> Json:
        tools = [{**tool, "input_schema": tool["parameters"]} for tool in self.tools]
        for tool in tools:
            del tool["parameters"]
        system: list[Json] = [{"type": "text", "text": self.system}] if self.system else []
        if self._caching and (fixed := system or tools):
            fixed[-1] |= _BREAKPOINT
        thinking = number(dict(self.params), "thinking.budget_tokens") or 0  # it comes out of the same limit
        limit = self.max_tokens or DEFAULT_MAX_TOKENS + thinking
        return {"max_tokens": limit, "tools": tools or None, "system": system or None}

    @property
    def _caching(self) -> bool:
        return self.cache and "cache_control" not in self.params

    def choice(self, choice: str) -> Json:
        return {"type": _CHOICES[choice]} if choice in _CHOICES else {"type": "tool", "name": choice}

    def history(self, messages: Sequence[Message]) -> tuple[bytes, list[bytes]]:
        parts = self.encoded(messages)
        # The end of this request is written to the cache. The end of the last one is marked too,
        # since the provider looks back only twenty blocks for it.
        for position in (len(messages) - 3, len(messages) - 1):
            if self._caching and position >= 0 and messages[position].role != "assistant":
                (item,) = self.items_at(messages, position)
                item["content"][-1] |= _BREAKPOINT
                parts[position] = encode(item)
        return b"messages", parts

    def items(self, message: Message, previous: Message | None) -> list[Json]:
        if message.role == "user":
            return [{"role": "user", "content": _content(message.text, message.images)}]
        if message.role == "assistant":
            blocks = message.native or [*_content(message.text, ()), *map(_use, message.calls)]
            return [{"role": "assistant", "content": blocks}] if message.text.strip() or message.calls else []
        results = [
            {
                "type": "tool_result",
                "tool_use_id": call.id,
                "content": _content(result.text, result.images) if result.images else result.text,
                **({"is_error": True} if result.is_error else {}),
            }
            for call, result in zip(message.calls, message.results, strict=True)
        ]
        return [{"role": "user", "content": results}]


def _content(text: str, images: Sequence[Media]) -> list[Json]:
    blocks: list[Json] = [{"type": "text", "text": text}] if text.strip() else []
    sources = [{"type": "base64", "media_type": image.media_type, "data": image.data} for image in images]
    return blocks + [{"type": "image", "source": source} for source in sources]


def _use(call: Proposal) -> Json:
    return {"type": "tool_use", "id": call.id, "name": sendable(call.name), "input": json.loads(call.arguments)}


class MessagesReader(Reader):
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
        kind = delta["type"].removesuffix("_delta")
        if kind == "text":
            self.add_text(delta["text"])
        elif call and kind == "input_json":
            self.add_arguments(call, delta["partial_json"])
            return
        elif kind == "thinking":
            self.add_reasoning(delta["thinking"])
        elif kind == "citations":
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        name = "partial_json" if kind == "input_json" else kind
        if name in delta:
            pieces.setdefault(name, [block.get(name) or ""]).append(delta[name])

    def native(self, calls: Sequence[Proposal]) -> Any:
        blocks, remaining = [], iter(calls)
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
