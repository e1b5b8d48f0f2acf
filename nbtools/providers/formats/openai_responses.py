"""OpenAI's Responses format, used without storage on the server."""

from collections.abc import Sequence
from typing import Any

from ..._util.text import Json, as_text
from ...messages import Media, Message, Proposal
from ...tools.names import accepted_name
from ...usage.rows import Tokens
from ..base import Effort, Progress
from ..choices import CHOICES
from ..failures import broken, failure
from .limits import Limit
from .reader import Draft, Reader
from .values import join, number, string
from .writer import EFFORTS, Writer


class ResponsesWriter(Writer):
    """Writes Responses."""

    history_field = b"input"

    def head(self) -> Json:
        return {
            "store": False,
            "include": ["reasoning.encrypted_content"] if self.rules.takes_encrypted_reasoning else None,
            # Strict mode, the default, would make every optional argument required.
            "tools": [{"type": "function", **tool, "strict": False} for tool in self.definitions.sent] or None,
            "instructions": self.setup.system or None,
        }

    def thinking_options(self, effort: Effort | None) -> dict[str, Json]:
        if effort is None:
            return {"summary": {"reasoning": {"summary": "auto"}}} if self.rules.hides_thinking else {}
        plain = {level: {"reasoning": {"effort": level}} for level in EFFORTS[effort]}
        # OpenAI gives summaries only to organisations that it has verified.
        return plain if effort == "off" else {"summary": {"reasoning": {"effort": effort, "summary": "auto"}}, **plain}

    def limit(self, fields: Json) -> Limit:
        return Limit(self.setup, self.rules, fields, "max_output_tokens", least=16)

    def choice(self, choice: str) -> str | Json:
        return choice if choice in CHOICES else {"type": "function", "name": choice}

    def items(self, message: Message) -> list[Json]:
        if message.role == "user":
            return [{"role": "user", "content": _content(message.text, message.images)}]
        if message.role == "assistant":
            text = [{"role": "assistant", "content": message.text}] if message.text else []
            return message.native or [*text, *map(_call, message.calls)]
        return [
            {"type": "function_call_output", "call_id": call.id, "output": _content(result.text, result.images)}
            for call, result in zip(message.calls, message.results, strict=True)
        ]

    def without_thinking(self, native: Any) -> Any:
        if all(item.get("type") != "reasoning" for item in native):
            return native
        return [_without_id(item) for item in native if item.get("type") != "reasoning"]


def _content(text: str, media: Sequence[Media]) -> str | list[Json]:
    return [{"type": "input_text", "text": text}, *map(_part, media)] if media else text


def _part(media: Media) -> Json:
    if media.is_pdf:
        return {"type": "input_file", "filename": "document.pdf", "file_data": media.url}
    return {"type": "input_image", "image_url": media.url, "detail": "auto"}


def _call(call: Proposal) -> Json:
    return {"type": "function_call", "call_id": call.id, "name": accepted_name(call.name), "arguments": call.arguments}


class ResponsesReader(Reader):
    """Reads Responses. Ids change between events and deltas go missing, so the finished items decide."""

    def __init__(self, progress: Progress) -> None:
        super().__init__(progress)
        self._items: list[Json] = []
        self._open: dict[int | None, Draft] = {}

    def event(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                self.add_text(event["delta"])
            case "response.function_call_arguments.delta":
                if call := self._open.get(event.get("output_index")):
                    self.add_arguments(call, event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self.add_reasoning(event["delta"])
            case "response.output_item.added" if event["item"]["type"] == "function_call":
                call = self._open[event.get("output_index")] = self.open_call()
                call.name = string(event["item"].get("name"))
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self.whole(event["response"])
            case _:
                self.check(event)

    def whole(self, reply: Json) -> None:
        self.usage.update(reply.get("usage") or {})
        if reply.get("error"):
            raise failure({"error": reply["error"]})  # the rest repeats our request, whose words would mislead
        if reply.get("status") in ("failed", "cancelled", "queued", "in_progress"):
            raise broken(f"The provider left the reply unfinished: {reply['status']}.")
        if "output" not in reply and not self._items:
            raise failure(reply)
        output = reply.get("output") or []
        if len(output) >= len(self._items):  # some gateways leave the streamed items out of the closing event
            self._items = output
        if reply.get("status") == "incomplete":
            reason = (reply.get("incomplete_details") or {}).get("reason")
            self.finish = "content_filter" if reason == "content_filter" else "length"
        self._read_items()
        self.complete = True

    def _read_items(self) -> None:
        """Put what the finished items say in place of the deltas."""
        texts: list[str] = []
        thoughts: list[str] = []
        self.calls = []
        for item in self._items:
            if not string(item["type"]):
                raise ValueError("an item has no type")  # sent back, it would spoil every later request
            parts = item.get("content") or []
            if item["type"] == "function_call":
                call = self.open_call()
                call.id, call.name = string(item.get("call_id")), string(item.get("name"))
                if item.get("status") == "incomplete":
                    self.finish = self.finish or "length"
                call.fragments = [as_text(item.get("arguments") or "")]
            elif item["type"] == "reasoning":
                thoughts += [part["text"] for part in item.get("summary") or parts]
            elif item["type"] == "message":
                self.refused |= any(part["type"] == "refusal" for part in parts)
                texts += [part.get("text") or part.get("refusal") or "" for part in parts]
        if len(self.calls) < len(self._open) and not self.finish:
            raise broken("The stream began a call and never finished it.")
        if not self.text:
            self.add_text("".join(texts))
        if texts:
            self.whole_text = join(texts)
        if thoughts:
            self.reasoning = ["\n\n".join(thoughts)]

    def native(self, calls: Sequence[Proposal]) -> Any:
        remaining = iter(calls)
        items = [i | _call(next(remaining)) if i["type"] == "function_call" else i for i in self._items]
        while items and items[-1]["type"] == "reasoning":  # refused unless something follows it
            items.pop()
        # Reasoning that is only an id cannot be found again, and other items' ids point at it.
        kept = [item for item in items if item["type"] != "reasoning" or _has_body(item)]
        if len(kept) < len(items):
            return [item if item["type"] == "reasoning" else _without_id(item) for item in kept]
        return kept

    def counts(self) -> Tokens:
        return Tokens(
            input=number(self.usage, "input_tokens"),
            cache_read=number(self.usage, "input_tokens_details.cached_tokens"),
            cache_write=number(self.usage, "input_tokens_details.cache_write_tokens"),
            output=number(self.usage, "output_tokens"),
            reasoning=number(self.usage, "output_tokens_details.reasoning_tokens"),
        )


def _without_id(item: Json) -> Json:
    return {name: value for name, value in item.items() if name != "id"}


def _has_body(reasoning: Json) -> bool:
    return any(reasoning.get(name) for name in ("encrypted_content", "content", "summary"))
