"""Which tool each part of a request is owed to, by our estimate of its size."""

from collections.abc import Iterable, Sequence

from ..messages import Message, Weight

Weights = dict[str, dict[str, float]]
"""Estimated tokens by tool, then by part. The tool "" stands for prompts and answers."""

WRITTEN = "written"  # the one part that is output


def weigh(fixed: Iterable[Weight], messages: Sequence[Message], reply: Message) -> Weights:
    sums = dict(fixed)
    for message in messages:
        for key, tokens in message.weights:
            sums[key] = sums.get(key, 0) + tokens
    for (tool, _), tokens in reply.weights:
        sums[tool, WRITTEN] = sums.get((tool, WRITTEN), 0) + tokens
    weights: Weights = {}
    for (tool, part), tokens in sums.items():
        if tokens:
            weights.setdefault(tool, {})[part] = tokens
    return weights
