"""A model behind an HTTP endpoint, in any of the wire formats."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from .._util.text import redact, shorten, visible
from ..errors import ProviderError
from ..messages import Message
from ..usage.prices import Tariff
from .base import Model, Progress, Request, Setup
from .endpoint import Endpoint
from .formats import FORMATS
from .formats.base import Writer
from .transport import Transport

if TYPE_CHECKING:
    import httpx


class HttpModel(Model):
    """Writes a request in its endpoint's format, sends it, and learns from a refusal what to leave out."""

    def __init__(self, endpoint: Endpoint, transport: Transport, client: httpx.Client | None = None) -> None:
        self.endpoint, self._transport, self._own_client = endpoint, transport, client
        self.provider, self.name = endpoint.provider, endpoint.model
        self._refused = transport.refused.setdefault((endpoint.url, endpoint.model), {})
        self._writers: dict[Setup, Writer] = {}

    @cached_property
    def tariff(self) -> Tariff:
        preset = self.endpoint.preset
        if preset.url and not preset.key_env:
            return Tariff("local")
        return Tariff("list" if preset.price_list and not self.endpoint.moved else "estimate", preset.price_list)

    def secrets(self) -> list[str]:
        return self.endpoint.secrets(shortest=12)

    def prepare(self) -> None:
        _ = self.endpoint.headers, self._client

    @cached_property
    def _client(self) -> httpx.Client:
        return self._own_client or self._transport.client(self.endpoint.url)

    def _writer(self, setup: Setup) -> Writer:
        if setup not in self._writers:
            writer = FORMATS[self.endpoint.api][0](
                self.endpoint, setup.tools, setup.system, setup.stream, setup.max_tokens, setup.params, setup.cache
            )
            writer.amend(self._refused)
            self._writers[setup] = writer
        return self._writers[setup]

    def respond(self, request: Request, progress: Progress) -> Message:
        endpoint, setup = self.endpoint, request.setup
        if request.token_budget:
            setup = replace(setup, max_tokens=min(request.token_budget, setup.max_tokens or request.token_budget))
        writer, reader = self._writer(setup), FORMATS[endpoint.api][1](progress)
        optional = writer.optional()  # read now, since another row of a `map` may drop one meanwhile
        body = writer.body(request.messages, request.tool_choice)
        try:
            message = self._transport.fetch(
                self._client, endpoint, endpoint.headers, body, setup.timeout, reader, len(request.messages)
            )
        except ProviderError as error:
            # Hidden first and cut second, or the cut could leave half a key.
            error.message = visible(shorten(redact(error.message, endpoint.secrets(shortest=4)), 1000))
            error.args = (error.message,)
            refused = {name: None for name, words in optional.items() if words in error.message.lower()}
            if refused and error.status in (400, 422):
                self._refused |= refused
                writer.amend(refused)
                error.mended = True
            raise
        return replace(message, origin=endpoint.origin)
