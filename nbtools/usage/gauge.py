"""From our estimate of a request's size to the tokens that its provider will count."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Gauge:
    """The last request's estimated size, and the input that the provider reported for it."""

    size: int = 1
    tokens: int = 1

    def after(self, size: int, tokens: int) -> "Gauge":
        return Gauge(max(size, 1), tokens)

    def predict(self, size: int) -> int:
        if size < self.size:
            return self.tokens * size // self.size
        # In a small request, most of the difference is the provider's fixed overhead and says nothing of the text.
        density = min(max(self.tokens / self.size, 1), 4) if self.size >= 1000 else 1
        return self.tokens + round((size - self.size) * density)

    def at_most(self, size: int) -> int:
        """A size counts four bytes a token, and no tokeniser makes more than one token of a byte."""
        return 4 * size + max(0, self.tokens - self.size)
