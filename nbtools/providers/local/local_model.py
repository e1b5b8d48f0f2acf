"""The `Model` that `local` and `local/...` name."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from weakref import WeakKeyDictionary

from ..._util.interrupts import interruptible
from ..._util.text import digest
from ...errors import ProviderError, SettingError
from ...messages import Media, Message
from ...usage.prices import Tariff
from ..base import Model, Progress, Request, Setup
from ..endpoint import Endpoint
from ..http_model import HttpModel
from ..presets import Preset
from ..transport import Transport
from .runtime import Runtime, load
from .weights import DEFAULT, locate

WINDOW = 8192  # tokens, unless `context_tokens` is set; each one takes memory whether it is used or not
DEFAULT_MAX_WINDOW = 32_768
# A model that repeats itself would otherwise go on until its window is full. A stronger one may think first.
MAX_TOKENS_OF_DEFAULT = 1024
MAX_TOKENS = 4096
PACKAGES = ("xllamacpp", "huggingface_hub", "gguf", "filelock")  # the extra `local`


class _LocalEndpoint(Endpoint):
    """Its port and key differ in each process, so they have no part in where a reply is said to come from."""

    @property
    def origin(self) -> str:
        return digest(self.provider, self.model)[:16]


class LocalModel(Model):
    """A GGUF model that runs in this process. Nothing is downloaded or loaded until a request has to be live."""

    provider = "local"

    def __init__(self, name: str, transport: Transport, window: int | None = None) -> None:
        self.name = name.strip() or DEFAULT
        if self.name != DEFAULT and not self.name.lower().endswith(".gguf"):
            raise SettingError(
                "Name a local model as local, local/PATH.gguf, or local/ORG/REPO/FILE.gguf for a file on Hugging Face. "
                "For a server that is already running, give its base URL."
            )
        self._transport = transport
        self._wanted_window = window or WINDOW
        self._runtime: Runtime | None = None
        self._http: HttpModel
        self._limited: WeakKeyDictionary[Setup, Setup] = WeakKeyDictionary()

    @property
    def tariff(self) -> Tariff:
        return Tariff("local")

    @property
    def window(self) -> int | None:
        if self._runtime:
            return self._runtime.window
        return min(self._wanted_window, DEFAULT_MAX_WINDOW) if self.name == DEFAULT else None

    def secrets(self) -> list[str]:
        return self._http.secrets() if self._runtime else []

    def prepare(self) -> None:
        if self._runtime:
            return
        if not all(map(find_spec, PACKAGES)):
            raise SettingError(f"The local model needs the extra `local`: pip install {' '.join(PACKAGES)}")
        with interruptible():
            runtime = load(locate(self.name), self.window or self._wanted_window)
        url = f"{runtime.url}/v1"
        endpoint = _LocalEndpoint(
            provider=self.provider,
            model=self.name,
            api="chat",
            url=f"{url}/chat/completions",
            preset=Preset(url),
            key=runtime.key,
        )
        self._http = HttpModel(endpoint, self._transport)
        self._runtime = runtime

    def respond(self, request: Request, progress: Progress) -> Message:
        self.prepare()
        messages = [_as_text(message) for message in request.messages]
        request = replace(request, setup=self._with_limit(request.setup), messages=messages)
        with self._turn(progress):
            return self._http.respond(request, progress)

    def _with_limit(self, setup: Setup) -> Setup:
        if setup.max_tokens:
            return setup
        limit = MAX_TOKENS_OF_DEFAULT if self.name == DEFAULT else MAX_TOKENS
        return self._limited.setdefault(setup, replace(setup, max_tokens=limit))

    @contextmanager
    def _turn(self, progress: Progress) -> Iterator[None]:
        """The rows of a `map` wait here. In the server's queue, their wait would count towards `timeout`."""
        assert self._runtime
        while not self._runtime.turn.acquire(timeout=0.1):
            if progress.abandoned:
                raise ProviderError("The request was abandoned.")
        try:
            yield
        finally:
            self._runtime.turn.release()


def _as_text(message: Message) -> Message:
    """The server refuses a whole conversation that holds a picture, so the model is told of each in words."""
    if message.images:
        return replace(message, text=_noted(message.text, message.images), images=())
    if any(result.images for result in message.results):
        results = (replace(result, text=_noted(result.text, result.images), images=()) for result in message.results)
        return replace(message, results=tuple(results))
    return message


def _noted(text: str, files: tuple[Media, ...]) -> str:
    notes = [f"[A file of type {file.media_type} is left out here, since you can read only text.]" for file in files]
    return "\n".join([text, *notes])
