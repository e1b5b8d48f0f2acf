"""A model behind an HTTP endpoint, in any of the wire formats."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from .._util.text import redact, shorten, visible
from ..errors import ProviderError
from ..messages import Message
from ..usage.prices import Tariff
from .base import Model, Progress, Request, Setup
from .endpoint import Endpoint
from .failures import RejectedCall
from .formats import format_of
from .formats.writer import Writer, Written
from .learning import learned_about, lessons
from .rules import Rules
from .transport import Transport

if TYPE_CHECKING:
    import httpx


class HttpModel(Model):
    """Writes a request in its endpoint's format, sends it, and learns from a refusal how to write it better."""

    def __init__(self, endpoint: Endpoint, transport: Transport, client: httpx.Client | None = None) -> None:
        self.endpoint = endpoint
        self.provider = endpoint.provider
        self.name = endpoint.model
        self._transport = transport
        self._own_client = client
        self._client: httpx.Client | None = None  # as the variables stood at the last `prepare`
        self._learned = learned_about(transport, endpoint)
        self._last_writer: Writer | None = None

    @cached_property
    def tariff(self) -> Tariff:
        preset = self.endpoint.preset
        if preset.url and not preset.key_env:
            return Tariff("local")
        return Tariff("list" if preset.price_list and not self.endpoint.moved else "estimate", preset.price_list)

    def secrets(self) -> list[str]:
        return self.endpoint.secrets(shortest=12)

    def prepare(self) -> None:
        _ = self.endpoint.headers
        self._client = self._current_client()

    def _current_client(self) -> httpx.Client:
        return self._own_client or self._transport.client(self.endpoint.url)

    def respond(self, request: Request, progress: Progress) -> Message:
        writer = self._writer(request.setup, self._learned.rules)
        written = writer.write(request)
        endpoint = writer.endpoint
        reader = format_of(endpoint.api).reader(progress)
        number = request.replies_left_out + written.history.replies
        try:
            client = self._client or self._current_client()
            message = self._transport.fetch(client, endpoint, written.body, request.setup.timeout, reader, number)
        except RejectedCall as rejected:
            message = reader.rejected_call(self._fit_to_show(rejected.message), rejected.generation, number)
        except ProviderError as error:
            error.mended = self._learn(error, written)
            error.message = self._fit_to_show(error.message)
            error.args = (error.message,)
            raise
        used = reader.tokens()
        progress.tokens = lambda: used  # They are final now, and are read more than once.
        if reader.fingerprint == "fp_ollama" and used.input:
            self._learned.truncation.check(request, used.input)
        return writer.accept(message, written)

    def _writer(self, setup: Setup, rules: Rules) -> Writer:
        writer = self._last_writer
        if not (writer and writer.setup is setup and writer.rules is rules):
            moves = setup.tools and rules.tools_need_responses and rules.has_responses
            endpoint = self.endpoint.responses if moves else self.endpoint
            writer = self._last_writer = format_of(endpoint.api).writer(endpoint, rules, setup)
        return writer

    def _learn(self, error: ProviderError, sent: Written) -> bool:
        """Whether the request would now be written differently, so that it is worth sending again."""
        for rules in lessons(error, sent):
            if self._writer(sent.request.setup, rules).write(sent.request).body != sent.body:
                with self._learned.lock:
                    # Another row of a `map` may have learned something since. That is tried first, and never undone.
                    if self._learned.rules is sent.rules:
                        self._learned.rules = rules
                return True
        return False

    def _fit_to_show(self, words: str) -> str:
        # Hidden first and cut second, or the cut could leave half a key.
        return visible(shorten(redact(words, self.endpoint.secrets(shortest=4)), 1000))
