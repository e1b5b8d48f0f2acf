"""All that a chat has used and called. Undoing a run, or resetting the chat, takes nothing out of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ..calls import CallRecord
from ..messages import Message
from .rows import Usage

Weights = dict[tuple[str, str], int]
"""Estimated tokens in one request, by (tool, part)."""


def weigh(fixed: Iterable[tuple[tuple[str, str], int]], messages: Sequence[Message]) -> Weights:
    weights = dict(fixed)
    for message in messages:
        for key, tokens in message.weights:
            weights[key] = weights.get(key, 0) + tokens
    return weights


@dataclass
class Ledger:
    runs: int = 0
    usage: list[Usage] = field(default_factory=list)
    calls: list[CallRecord] = field(default_factory=list)
    shares: dict[str, dict[str, float]] = field(default_factory=dict)  # input tokens by tool, then by part
    measured: tuple[int, int] = (1, 1)  # the last request's estimated size, and its real one

    def new_run(self) -> int:
        self.runs += 1
        return self.runs

    def share_out(self, input_tokens: int, weights: Weights) -> None:
        """Divide a request's reported input among its parts, in proportion to their estimated sizes."""
        if not input_tokens:
            return
        size = sum(weights.values()) or 1
        self.measured, scale = (size, input_tokens), input_tokens / size
        for (tool, part), weight in weights.items():
            parts = self.shares.setdefault(tool, {})
            parts[part] = parts.get(part, 0) + weight * scale
