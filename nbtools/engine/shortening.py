"""How a long conversation is made short: stubs for old results, and a summary for the oldest steps."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from .._util.text import shorten
from ..messages import Message, Result, Shortening
from ..tools.tool import Tool

READER = "read_result"
STUB_ABOVE = 400  # characters; a stub for less would save nothing
READER_DEFINITION = {
    "name": READER,
    "description": "Read again a tool result that was left out to save room. The tool does not run again.",
    "parameters": {
        "type": "object",
        "properties": {
            "id": {"type": "string", "description": "As given in the result's place."},
            "start": {"type": "integer", "minimum": 0, "description": "The first character to read."},
        },
        "required": ["id"],
        "additionalProperties": False,
    },
}


def shortened(messages: Sequence[Message], shortening: Shortening) -> list[Message]:
    """What is sent in place of the messages before `stubs_before`."""
    start = shortening.summary_before  # if a prompt stands there, `stubs_before` lies past it
    head = [_stubbed(messages[position], position) for position in range(start, shortening.stubs_before)]
    if not start:
        return head
    # The summary goes with the prompt of the run that it ends in, which stays whole.
    prompt = messages[_prompt_at(messages, start)]
    text = f"[A summary of earlier steps, which are left out to save room]\n{shortening.summary}\n\n{prompt.text}"
    return [replace(prompt, text=text), *(head[1:] if prompt is messages[start] else head)]


def _prompt_at(messages: Sequence[Message], position: int) -> int:
    while position and messages[position - 1].run == messages[position].run:
        position -= 1
    return position


def _stubbed(message: Message, position: int) -> Message:
    results = tuple(_stub(result, f"{position}.{index}") for index, result in enumerate(message.results))
    return message if results == message.results else replace(message, results=results)


def is_large(result: Result) -> bool:
    return len(result.text) > STUB_ABOVE or bool(result.images)


def _stub(result: Result, id_: str) -> Result:
    if not is_large(result):
        return result
    return Result(f'[{len(result.text):,} characters left out. To see them: {READER}(id="{id_}")]', (), result.is_error)


def step_before(messages: Sequence[Message], tokens: int) -> int:
    """Where the latest steps begin that fit in so many tokens. The very last one always counts as fitting."""
    start, size = len(messages), 0
    for position in reversed(range(len(messages))):
        size += messages[position].tokens
        if size > tokens and start < len(messages):
            break
        if _starts_step(messages, position):
            start = position
    return start


def _starts_step(messages: Sequence[Message], position: int) -> bool:
    """A cut may fall before a prompt or a reply, but never between calls and their results."""
    return (
        messages[position].role == "assistant" or not position or messages[position - 1].run != messages[position].run
    )


def as_notes(messages: Sequence[Message], start: int, end: int) -> Iterator[str]:
    """These messages as plain text, to be summarised."""
    for position in range(start, end):
        message = messages[position]
        if message.text.strip():
            yield f"{message.role.capitalize()}: {message.text}"
        for index, (call, result) in enumerate(zip(message.calls, message.results, strict=False)):
            said = shorten(result.text, STUB_ABOVE)
            yield f"{call.name}({shorten(call.arguments, 1000)}) gave result {position}.{index}: {said}"


def reader(messages: Callable[[], Sequence[Message]], page: int) -> Tool:
    """The tool that gives a result back, `page` characters at a time. The model has seen it, so nobody is asked."""
    return Tool.from_schema(READER_DEFINITION, partial(_read, messages, page), approve="auto")


def _read(messages: Callable[[], Sequence[Message]], page: int, /, **arguments: str | int) -> Result:
    id_, start = str(arguments["id"]).strip(), int(arguments.get("start", 0))
    results = {f"{p}.{i}": result for p, message in enumerate(messages()) for i, result in enumerate(message.results)}
    if (result := results.get(id_)) is None:
        return Result(f"There is no result with the id {shorten(id_, 40)}.", is_error=True)
    end = start + page
    more = f"\n[There is more. Go on with start={end}.]" if end < len(result.text) else ""
    return Result(result.text[start:end] + more, () if start else result.images)
