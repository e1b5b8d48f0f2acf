"""The seam between a run and any model: a `Request` goes in, and a `Message` comes out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal

from .._util.text import Json, dumps
from ..events import Delta
from ..messages import Message, Weight, estimate_tokens
from ..usage.prices import Tariff
from ..usage.rows import Tokens

Effort = Literal["off", "low", "medium", "high"]


@dataclass(frozen=True, eq=False)
class Setup:
    """The part of a request that stays the same through a run, so that a model may prepare it once."""

    tools: Sequence[Json] = ()  # each with name, description and parameters
    system: str | None = None
    max_tokens: int | None = None
    reasoning_effort: Effort | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    stream: bool = True
    cache: bool = True
    timeout: float = 600

    @cached_property
    def weights(self) -> list[Weight]:
        definitions = [((tool["name"], "definition"), estimate_tokens(dumps(tool))) for tool in self.tools]
        return [*definitions, (("", "system"), estimate_tokens(self.system or ""))]


@dataclass(frozen=True)
class Request:
    """All that a model needs to write its next message."""

    setup: Setup
    messages: Sequence[Message]
    tool_choice: str | Json = "auto"  # the user's; a model that cannot be forced is told in words
    preferred_tool: str = ""  # force this tool if the model allows it, and otherwise change nothing
    token_budget: int | None = None  # the most output that `max_cost` can pay for; it overrides any higher limit
    purpose: Literal["reply", "summary"] = "reply"
    replies_left_out: int = 0  # earlier replies of the conversation that a summary stands for

    @cached_property
    def size(self) -> int:
        """Our estimate of its input, in tokens."""
        return sum(tokens for _, tokens in self.setup.weights) + sum(map(attrgetter("tokens"), self.messages))


@dataclass
class Progress:
    """What is known of a request under way. The model fills it in, and the run reads it, even after a failure."""

    listener: Callable[[Delta], None] | None = None
    sent: bool = False  # the request has left, so it may be charged for
    refused: bool = False  # the provider answered with an HTTP error, so it is not
    text: list[str] = field(default_factory=list)  # the answer's pieces so far
    size: int = 0  # characters so far, of text, reasoning and arguments
    first_token: float | None = None  # by time.perf_counter
    tokens: Callable[[], Tokens] = Tokens  # the counts that the provider has reported so far
    abandoned: bool = False  # set by the run when nobody wants the rest
    hang_up: Callable[[], None] = lambda: None  # ends this one request at once; any thread may call it


class Model(ABC):
    """Something that writes replies. It knows nothing of retries, budgets or replay."""

    provider: str
    name: str

    @property
    def label(self) -> str:
        return f"{self.provider}/{self.name}"

    @property
    @abstractmethod
    def tariff(self) -> Tariff:
        """How its requests are priced when the user gives no prices."""

    @property
    def window(self) -> int | None:
        """Its context window in tokens, if it knows that better than the price list does."""
        return None

    def secrets(self) -> list[str]:
        """Keys that it holds, which must appear in no output or file."""
        return []

    def prepare(self) -> None:
        """Get ready for a live request, or raise a SettingError. It is called often, on the caller's thread."""
        return

    @abstractmethod
    def respond(self, request: Request, progress: Progress) -> Message:
        """Make one attempt, and block until the reply is whole. It runs on a thread of its own."""
