"""Which tool each part of a request is owed to, by our estimate of its size."""

from collections.abc import Iterable, Sequence
from itertools import chain
from operator import is_

from ..messages import Message, Weight

Weights = dict[str, dict[str, float]]
"""Estimated tokens by tool, then by part. The tool "" stands for prompts and answers."""

WRITTEN = "written"  # the one part that is output


class Scales:
    """Weighs one run's requests. Each mostly repeats the one before, so only its new messages are added up."""

    def __init__(self) -> None:
        self._messages: Sequence[Message] = ()
        self._sums: dict[tuple[str, str], int] = {}

    def weigh(self, fixed: Iterable[Weight], messages: Sequence[Message], reply: Message) -> Weights:
        known = len(self._messages)
        if known > len(messages) or not all(map(is_, self._messages, messages)):
            known, self._sums = 0, {}
        for message in messages[known:]:
            for key, tokens in message.weights:
                self._sums[key] = self._sums.get(key, 0) + tokens
        self._messages = messages
        written = [((tool, WRITTEN), tokens) for (tool, _), tokens in reply.weights]
        weights: Weights = {}
        for (tool, part), tokens in chain(fixed, self._sums.items(), written):
            if tokens:
                parts = weights.setdefault(tool, {})
                parts[part] = parts.get(part, 0) + tokens
        return weights
