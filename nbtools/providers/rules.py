"""What an endpoint wants of a request, beyond its format. All that we know of providers and models is here, as data.

`KNOWN` saves a refused request where a name is enough to tell. `LESSONS` covers every other model, now and later.
"""

import re
from dataclasses import dataclass, replace
from typing import Any

from .endpoint import Endpoint


@dataclass(frozen=True)
class Rules:
    """The defaults suit an endpoint of which nothing is known."""

    # Fields that we send unasked.
    takes_stream_options: bool = True
    takes_encrypted_reasoning: bool = True
    caches_on_request: bool = False  # Chat Completions is cached only with a top-level `cache_control`

    # The limit on a reply's tokens.
    limit_field: str = "max_tokens"  # its name in Chat Completions
    default_limit: int = 32_000  # for Messages, which insists on one; thinking comes out of it
    max_output: int = 400_000  # the model cannot write more, so a higher budget needs no limit
    highest_limit: int | None = None  # a refusal has shown that a higher one is not accepted
    shared_window: int | None = None  # the input, by our estimate, and the limit must fit in this together

    # Tools.
    forces: bool = True
    forces_by_name: bool = True
    forces_while_thinking: bool = True
    takes_any_key: bool = True  # as the name of a parameter
    takes_patterns: bool = True  # plain ones; the others always go as words
    tools_need_responses: bool = False  # Chat Completions refuses tools while the model reasons
    has_responses: bool = True
    tools_need_no_effort: bool = False  # the other way round that refusal

    # Thinking.
    hides_thinking: bool = False  # it thinks unasked, and shows a summary only on request
    has_thinking_switch: bool = False  # in Chat Completions, `thinking` turns it off
    thinking_config: str = ""  # it takes Gemini's object of this name, with the effort in this field
    refused_thinking: frozenset[str] = frozenset()  # by the names in `Writer.thinking_options`
    binds_thinking: bool = False  # earlier thinking is valid only while all that came before it is unchanged
    takes_thinking_back: bool = True
    needs_reasoning_content: bool = False  # on every earlier reply
    needs_signatures: bool = False  # on every earlier call

    # The order of messages.
    user_after_tool: bool = True
    user_after_user: bool = True
    resumes_paused_reply: bool = True


def _claude(versions: str) -> str:
    return rf"claude-[a-z]+-({versions})(?!\d)"


_AFTER_5 = r"[6-9]|[1-9]\d"

# Each pattern is sought in "provider/model", where the provider of a `base_url` is its host. Later rows win.
KNOWN: list[tuple[str, dict[str, Any]]] = [
    (r"^(openai|groq|xai)/|^[^/]*/(o\d|gpt-[5-9])", {"limit_field": "max_completion_tokens"}),
    (r"/(o\d|gpt-[5-9])(?!.*chat)", {"hides_thinking": True}),
    (r"/(o\d|gpt-[5-9])(?!.*pro)", {"max_output": 128_000}),
    (r"^(openai|[^/]*\.azure\.com)/gpt-(5\.[4-9]|[6-9])", {"tools_need_responses": True}),
    (r"claude", {"takes_any_key": False}),
    (r"^openrouter/anthropic/", {"caches_on_request": True}),
    (r"claude-3|" + _claude(r"4(?![-.][6-9])"), {"refused_thinking": frozenset({"adaptive"})}),
    (_claude(rf"4[-.][6-9]|5|{_AFTER_5}"), {"default_limit": 64_000, "max_output": 128_000}),
    (_claude(rf"5|{_AFTER_5}"), {"hides_thinking": True}),
    (_claude(rf"5[-.][1-9]|{_AFTER_5}"), {"binds_thinking": True}),
    (
        rf"claude-((opus|sonnet)-(5[-.][5-9]|{_AFTER_5})|(fable|mythos)-(5[-.][1-9]|{_AFTER_5}))(?!\d)",
        {"forces": False},
    ),
    (r"^gemini/", {"needs_signatures": True}),
    (r"^gemini/(models/)?gemini-2\.5(?!.*(image|tts))", {"thinking_config": "thinking_budget"}),
    (r"^gemini/(models/)?gemini-([3-9]|\w+-latest)(?!.*(image|tts))", {"thinking_config": "thinking_level"}),
    (r"^deepseek/", {"needs_reasoning_content": True, "has_thinking_switch": True}),
    (r"^deepseek/(?!deepseek-chat)", {"forces_while_thinking": False}),
    (r"^mistral/", {"takes_stream_options": False, "user_after_tool": False}),
    # These two take a choice that they do not honour, so no refusal could teach us.
    (r"^ollama/", {"forces": False}),
    (r"^(llamacpp|local|lmstudio)/", {"forces_by_name": False}),
]

_REFUSED = r"(not support|unsupported|not allowed|not permitted|may not|incompatible|invalid|no endpoints)"
_CHOICE = rf"^(?=.*tool.choice)(?=.*{_REFUSED})"
_SIGNATURE = r"invalid .?signature|bound to a different conversation|thinking.? blocks .* cannot be modified"
_TOOLS_AND_EFFORT = r"tools with reasoning_effort are not supported"

# Each pattern is sought in "status: the provider's words". The first matching row that changes the request is taken.
# No row undoes another, so that mending always comes to an end.
LESSONS: list[tuple[str, dict[str, Any]]] = [
    (r"^4\d\d: .*stream_options", {"takes_stream_options": False}),
    (r"encrypted content is not supported", {"takes_encrypted_reasoning": False}),
    (r"use .?max_completion_tokens.? instead", {"limit_field": "max_completion_tokens"}),
    (_CHOICE + r"(?=.*thinking)", {"forces_while_thinking": False}),
    (_CHOICE + r"(?=.*(object|string))", {"forces_by_name": False}),
    (_CHOICE, {"forces": False}),
    (r"property keys should match", {"takes_any_key": False}),
    (r"pattern must start|is not a .regex|regex lookaround|failed to parse grammar", {"takes_patterns": False}),
    (_TOOLS_AND_EFFORT, {"tools_need_responses": True}),
    (_TOOLS_AND_EFFORT, {"tools_need_no_effort": True}),
    (r"^40[45]: ", {"has_responses": False}),
    (_SIGNATURE, {"binds_thinking": True}),
    (_SIGNATURE + r"|encrypted content .* could not be (verified|decrypted)", {"takes_thinking_back": False}),
    (
        r"reasoning_content.* (must be passed back|is missing)|missing .?reasoning_content",
        {"needs_reasoning_content": True},
    ),
    (r"reasoning_content.? is unsupported", {"takes_thinking_back": False}),
    (r"missing a thought.signature", {"needs_signatures": True}),
    (r"role .user. after role .tool.", {"user_after_tool": False}),
    (r"roles must alternate|successive user", {"user_after_tool": False, "user_after_user": False}),
    (r"prefill|final assistant content cannot", {"resumes_paused_reply": False}),
]

# A refusal of the way in which we asked for thinking, which is answered by trying the next way.
THINKING_REFUSED = (
    r"^(?!.*(temperature|top_[pk])).*(reasoning.?(effort|summar)|thinking\.(type|adaptive|enabled|display)"
    r"|adaptive thinking|between_tools|output_config|effort parameter|not support (thinking|reasoning)"
    r"|(parameter|argument|supplied|field|property)\W+(thinking|reasoning)\b|: thinking: "
    r"|thinking.?(config|level|budget)|include.?thoughts|only works in thinking mode|thinking is not enabled)"
)


def known_rules(endpoint: Endpoint) -> Rules:
    rules = Rules(takes_any_key=endpoint.api != "messages")
    for pattern, changes in KNOWN:
        if re.search(pattern, endpoint.label.lower()):
            rules = replace(rules, **changes)
    return rules
