"""The wire formats, a file each."""

from .anthropic_messages import MessagesReader, MessagesWriter
from .base import Reader, Writer
from .chat_completions import ChatReader, ChatWriter
from .openai_responses import ResponsesReader, ResponsesWriter

FORMATS: dict[str, tuple[type[Writer], type[Reader]]] = {
    "chat": (ChatWriter, ChatReader),
    "messages": (MessagesWriter, MessagesReader),
    "responses": (ResponsesWriter, ResponsesReader),
}
