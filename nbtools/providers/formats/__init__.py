"""The wire formats, a file each. A format is a `Writer` of requests and a `Reader` of replies, and knows no HTTP."""

from typing import NamedTuple

from .anthropic_messages import MessagesReader, MessagesWriter
from .chat_replies import ChatReader
from .chat_requests import ChatWriter
from .openai_responses import ResponsesReader, ResponsesWriter
from .reader import Reader
from .writer import Writer


class Format(NamedTuple):
    """The two halves of a wire format."""

    writer: type[Writer]
    reader: type[Reader]


FORMATS = {
    "chat": Format(ChatWriter, ChatReader),
    "messages": Format(MessagesWriter, MessagesReader),
    "responses": Format(ResponsesWriter, ResponsesReader),
}
