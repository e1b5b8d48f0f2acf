"""Replies in Chat Completions, as OpenAI and the many compatible servers write them."""

import re
from collections.abc import Sequence
from typing import Any

from ..._util.text import Json, as_text, parse
from ...messages import Proposal
from ...usage.rows import Tokens
from ..base import Progress
from ..failures import broken, failure
from .chat_requests import assistant_item, call_item
from .reader import Draft, Reader
from .think_tags import ThinkTags
from .values import join, number, string

_KEPT = re.compile("reasoning|thinking|thought|signature|extra_content|provider_specific")
_STREAMED = ("reasoning_content", "reasoning", "reasoning_text")  # these arrive in pieces
_ABORTED = ("error", "abort", "network_error", "insufficient_system_resource")


class ChatReader(Reader):
    """Reads Chat Completions."""

    def __init__(self, progress: Progress) -> None:
        super().__init__(progress)
        self._open: dict[object, Draft] = {}  # the latest call: by index, by (index, id), and of all under None
        self._kept: Json = {}  # signatures and the like, which go back as they came
        self._pieces: dict[str, list[str]] = {}  # of the fields in _STREAMED
        self._details: list[Json] = []  # OpenRouter's reasoning blocks, with their words in pieces
        self._thinking: Json = {}  # Mistral's latest thinking part
        self._has_summary = False  # Gemini's, which is for people alone

    def event(self, event: Json) -> None:
        if event.get("usage") or "x_groq" in event or "cost" in event or "error" in event:
            self._envelope(event)
        for choice in event.get("choices") or ():
            if choice.get("index"):  # an alternative answer, from `n`
                continue
            if delta := choice.get("delta"):
                if len(delta) == 1 and (text := delta.get("content")).__class__ is str:
                    self.add_text(text)  # nearly all are just more text
                else:
                    self._delta(delta)
            if choice.get("finish_reason"):
                self._finish(choice)

    def _envelope(self, event: Json) -> None:
        """What an event holds beside its choices."""
        groq = event.get("x_groq") or {}
        self.usage.update(event.get("usage") or groq.get("usage") or {})  # counts are running totals: the latest wins
        if event.get("cost") is not None:
            self.usage["cost"] = event["cost"]
        self.fingerprint = event.get("system_fingerprint")
        self.check(event)
        if groq.get("error"):
            raise broken(f"The provider gave up on the reply: {as_text(groq['error'])}")

    def whole(self, reply: Json) -> None:
        self.event({**reply, "choices": None})
        if not reply.get("choices"):
            raise failure(reply)
        # Some gateways put the text in one choice and the calls in the next.
        first, *others = reply["choices"]
        for choice in [first, *(other for other in others if not other.get("index"))]:
            for call in choice["message"].get("tool_calls") or ():
                self._fragment(self.open_call(), call)
            self._delta({**choice["message"], "tool_calls": None})
            self._finish(choice)
            if details := choice["message"].get("reasoning_details"):  # whole already, so not to be joined
                self._kept["reasoning_details"] = self._kept.get("reasoning_details", []) + details

    def done(self) -> None:
        self.complete = self.complete or bool(self.progress.size or self.calls)

    def _finish(self, choice: Json) -> None:
        self.check(choice)
        if choice.get("finish_reason") in _ABORTED:
            raise broken(f"The provider gave up on the reply: {choice['finish_reason']}.")
        # A gateway may call a cut-off reply finished, and keep the truth beside it.
        native = string(choice.get("native_finish_reason"))
        cut = native.lower().startswith("max_") or self.finish == "length"
        self.finish = "length" if cut else string(choice.get("finish_reason"))
        self.complete = True

    def _delta(self, delta: Json) -> None:
        reasoning = ""
        match delta:
            case {"extra_content": {"google": {"thought": True, **rest}} as extra}:
                # Gemini's summary comes in its text. Sent back, the flag would mark the whole reply as thinking.
                delta = delta | {"extra_content": extra | {"google": rest} if rest else None}
                if not self.tags.seen and not string(delta.get("content")).startswith("<think>"):
                    self.tags = ThinkTags("thought")
                    self._has_summary = True
        for name, value in delta.items():
            if value is None:
                continue
            if name == "content" and isinstance(value, str):
                self.add_text(value)
            elif name == "content":
                self._parts(value)
            elif name == "tool_calls":
                for fragment in value:
                    self._streamed_fragment(fragment)
            elif name == "refusal" and value:
                self.refused = True
                self.add_text(value)
            elif name in _STREAMED and isinstance(value, str):
                self._pieces.setdefault(name, []).append(value)
                reasoning = value or reasoning  # the same words often come under two names
            elif name == "reasoning_details":
                reasoning = "".join([self._detail(detail) for detail in value]) or reasoning
            elif value and _KEPT.search(name):
                held = self._kept.get(name)
                self._kept[name] = held + value if isinstance(held, list) else value
        if reasoning:
            self.add_reasoning(reasoning)

    def _parts(self, parts: list[Json]) -> None:
        for part in parts:
            if part.get("type") == "thinking":
                thought = part["thinking"]
                self.add_reasoning(thought if isinstance(thought, str) else "".join(t["text"] for t in thought))
                self._thinking = part
            else:
                self.add_text(part.get("text"))

    def _detail(self, detail: Json) -> str:
        """Join the pieces of a reasoning block, since its signature covers the whole."""
        words = "text" if "text" in detail else "summary"
        last = self._details[-1] if self._details else {}
        same = all(last.get(name) == detail.get(name) for name in ("type", "index"))
        if last and same and "data" not in detail and not last.get("signature"):
            last.update({name: value for name, value in detail.items() if value and name != words})
        else:
            last = {name: value for name, value in detail.items() if name != words}
            self._details.append(last)
        if isinstance(detail.get(words), str):
            last.setdefault(words, []).append(detail[words])
        return string(detail.get(words))

    def _streamed_fragment(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        call = self._open.get(fragment.get("index"))
        if call and len(fragment) == 2 and "index" in fragment and len(function) == 1 and "arguments" in function:
            self._open[None] = call  # nearly all are just more arguments
            self.add_arguments(call, function["arguments"])
        else:
            self._fragment(self._draft(fragment), fragment)

    def _draft(self, fragment: Json) -> Draft:
        """The call that a fragment belongs to: a new id opens one, whatever the index says."""
        index, id_ = fragment.get("index"), fragment.get("id")
        call = self._open.get((index, id_)) or self._open.get(index)
        if call is None or (id_ and call.id and id_ != call.id):
            call = self.open_call()
        elif _starts_another(call, fragment):
            function = fragment["function"]
            said = (id_, function["name"], function.get("arguments"))
            if id_ and said == (call.id, call.name, "".join(call.fragments)):
                call.fragments.clear()  # the same call said again, which must not run twice
            else:
                call = self.open_call()
        self._open[index] = self._open[None] = call
        if id_:
            self._open[index, id_] = call
        return call

    def _fragment(self, call: Draft, fragment: Json) -> None:
        function = fragment.get("function") or {}
        call.id = call.id or string(fragment.get("id"))
        if (name := function.get("name")) and name != call.name:
            call.name += name
        call.extra |= {name: value for name, value in fragment.items() if value and _KEPT.search(name)}
        self.add_arguments(call, function.get("arguments"))

    def native(self, calls: Sequence[Proposal]) -> Any:
        content: str | list[Json] = self.tags.split(self.text)[1] if self._has_summary else self.text
        if self._thinking:
            thought = {**self._thinking, "thinking": [{"type": "text", "text": join(self.reasoning)}]}
            content = [thought, *([{"type": "text", "text": content}] if content else [])]
        item = assistant_item(content, [call_item(call) | d.extra for call, d in zip(calls, self.calls, strict=True)])
        item |= {name: join(pieces) for name, pieces in self._pieces.items()}
        if self._details:
            item["reasoning_details"] = [
                detail | {name: join(detail[name]) for name in ("text", "summary") if detail.get(name)}
                for detail in self._details
            ]
        return item | self._kept

    def counts(self) -> Tokens:
        usage = self.usage
        sent, written = number(usage, "prompt_tokens"), number(usage, "completion_tokens")
        reasoning = number(usage, "completion_tokens_details.reasoning_tokens", "reasoning_tokens")
        if sent is not None and written is not None:
            # Some providers count reasoning in the total alone.
            hidden = (number(usage, "total_tokens") or 0) - sent - written
            if hidden > 0:
                written, reasoning = written + hidden, reasoning or hidden
        aliases = ("cached_tokens", "prompt_cache_hit_tokens", "num_cached_tokens", "cache_read_input_tokens")
        cache_read = number(usage, "prompt_tokens_details.cached_tokens", *aliases)
        cache_write = number(usage, "prompt_tokens_details.cache_write_tokens", "cache_creation_input_tokens")
        return Tokens(sent, cache_read, cache_write, written, reasoning)


def _starts_another(call: Draft, fragment: Json) -> bool:
    """Whether a named fragment follows whole arguments: servers that send no ids still send several calls."""
    function = fragment.get("function") or {}
    if not (function.get("name") and call.name and call.fragments):
        return False
    if function["name"] == call.name and not str(function.get("arguments")).startswith("{"):
        return False
    try:
        parse("".join(call.fragments))
    except ValueError:
        return False
    return True
