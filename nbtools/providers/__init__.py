"""Where requests go, and the three wire formats."""

from .chat import ChatReader, ChatWriter
from .messages import MessagesReader, MessagesWriter
from .responses import ResponsesReader, ResponsesWriter
from .wire import Reader, Writer

FORMATS: dict[str, tuple[type[Writer], type[Reader]]] = {
    "chat": (ChatWriter, ChatReader),
    "messages": (MessagesWriter, MessagesReader),
    "responses": (ResponsesWriter, ResponsesReader),
}
