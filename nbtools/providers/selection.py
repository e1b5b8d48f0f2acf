"""From the settings that name a model to the `Model` itself."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ..errors import SettingError
from .base import Model
from .endpoint import NO_MODEL, resolve

if TYPE_CHECKING:
    import httpx

    from .transport import Transport


def is_local(model: object, base_url: str | None) -> bool:
    """With a base URL, any name is that server's own."""
    return base_url is None and isinstance(model, str) and model.partition("/")[0].strip().lower() == "local"


def select(
    model: str | Model | None,
    *,
    base_url: str | None,
    api: str | None,
    api_key: str | None,
    headers: Mapping[str, str] | None,
    http_client: httpx.Client | None,
    transport: Transport,
    context_tokens: int | None = None,
) -> Model:
    """This is quick, and touches no network. A mistake in the settings raises SettingError."""
    if model is None:
        raise SettingError(NO_MODEL)
    if isinstance(model, Model):
        return model
    if is_local(model, base_url):
        from .local.local_model import LocalModel

        # The user's key, headers and client are for other hosts, and that client may go through a proxy.
        return LocalModel(model.partition("/")[2], transport, context_tokens)
    from .http_model import HttpModel

    return HttpModel(resolve(model, base_url, api, api_key, headers), transport, http_client)
