"""The wire formats, a file each. A format is a `Writer` of requests and a `Reader` of replies, and knows no HTTP."""

from functools import cache
from typing import NamedTuple

from .reader import Reader
from .writer import Writer


class Format(NamedTuple):
    """The two halves of a wire format."""

    writer: type[Writer]
    reader: type[Reader]


@cache
def format_of(api: str) -> Format:
    """A format is imported when it is first used."""
    if api == "messages":
        from .anthropic_messages import MessagesReader, MessagesWriter

        return Format(MessagesWriter, MessagesReader)
    if api == "responses":
        from .openai_responses import ResponsesReader, ResponsesWriter

        return Format(ResponsesWriter, ResponsesReader)
    from .chat_replies import ChatReader
    from .chat_requests import ChatWriter

    return Format(ChatWriter, ChatReader)
