"""What a run gets from a model, through any layers round it."""

from dataclasses import dataclass
from typing import Protocol

from ..messages import Message
from ..providers.base import Request
from ..usage.rows import Tokens


@dataclass(frozen=True)
class Response:
    """The model's message, and where it came from."""

    message: Message
    tokens: Tokens
    replay_key: str = ""  # the replay file's name for the request, if there is a file
    replayed: bool = False


class Responder(Protocol):
    """A model, with any layers round it."""

    async def respond(self, request: Request) -> Response: ...
