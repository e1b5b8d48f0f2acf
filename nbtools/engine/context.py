"""All that one `ask`, `resume` or `map` works with."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from .._util.text import redact
from ..approval.deciders import Deciders
from ..approval.grants import Grants
from ..errors import Stopped
from ..events import Event, Listener
from ..messages import Result
from ..providers.base import Model, Setup
from ..settings import Settings
from ..storage.journal import Journal
from ..storage.replay import Occurrences, Replay
from ..tools.results.render import render
from ..tools.tool import Tool
from ..ui.base import UI
from ..usage.budget import Budget
from ..usage.ledger import Ledger
from ..usage.prices import Tariff
from .drivers import Driver


@dataclass
class Memory:
    """What a chat keeps from run to run, besides its settings and its conversation."""

    ledger: Ledger = field(default_factory=Ledger)
    grants: Grants = field(default_factory=Grants)
    occurrences: Occurrences = field(default_factory=Occurrences)
    windows: dict[str, int] = field(default_factory=dict)  # in tokens, by model, as learned from refusals
    is_live: bool = False  # the last request was not in the replay file
    secrets: set[str] = field(default_factory=set)  # of earlier models and tools too, which may still turn up

    def learn_secrets(self, model: Model | None, tools: Iterable[object]) -> list[str]:
        """All that are known, the longest first, so that hiding one leaves no part of another."""
        self.secrets.update(model.secrets() if model else (), *(getattr(tool, "secrets", ()) for tool in tools))
        return sorted(self.secrets, key=len, reverse=True)


@dataclass
class Context:
    """The rows of a `map` share one."""

    settings: Settings  # as they were at the start
    memory: Memory
    model: Model
    tools: dict[str, Tool]  # those that may run
    offered: Sequence[Tool]  # those that the model is told of, which may include the one for a typed answer
    driver: Driver
    ui: UI
    journal: Journal
    replay: Replay | None
    secrets: list[str]

    listeners: list[Listener] = field(default_factory=list)
    concurrency: int = 1
    not_before: float = 0  # no request is sent before this time, so that a rate limit slows every row
    halted: bool = False  # a `map` is ending: requests under way may finish, and nothing new may start
    told_live: bool = False

    @cached_property
    def setup(self) -> Setup:
        settings = self.settings
        instructions = dict.fromkeys([settings.system, *(tool.instructions for tool in self.offered)])
        return Setup(
            tools=[tool.definition for tool in self.offered],
            system=redact("\n\n".join(filter(None, instructions)), self.secrets) or None,
            max_tokens=settings.max_tokens,
            reasoning_effort=settings.reasoning_effort,
            params=settings.params or {},
            stream=settings.stream,
            cache=settings.cache,
            timeout=settings.timeout,
        )

    @cached_property
    def tariff(self) -> Tariff:
        return replace(self.model.tariff, prices=self.settings.prices)

    @cached_property
    def budget(self) -> Budget | None:
        limit = self.settings.max_cost
        return None if limit is None else Budget(limit, self.tariff, self.model.name, self.concurrency)

    @cached_property
    def deciders(self) -> Deciders:
        return Deciders(self.settings, self.ui, self.driver)

    @property
    def window(self) -> int | None:
        """The model's context window in tokens, where it is known without the price list."""
        known = (self.settings.context_tokens or self.model.window, self.memory.windows.get(self.model.label))
        return min(filter(None, known), default=None)

    def emit(self, event: Event) -> None:
        self.ui.handle(event)
        for listener in self.listeners:
            listener(event)

    def render(self, value: object) -> Result:
        return render(value, self.settings.max_result_chars, self.secrets)

    def raise_if_stopped(self) -> None:
        """A place where the run can stop whole, before it starts something new."""
        self.driver.take_interrupt()
        if self.halted:
            raise Stopped("The map was stopped.")
