"""llama.cpp's own server, inside this process."""

import os
import secrets
import threading
from pathlib import Path

from ...errors import SettingError
from ..transport import Transport

_loaded: dict[object, "Runtime"] = {}
_loading = threading.Lock()


class Runtime:
    """A loaded model, served on loopback under a random key until the process ends."""

    def __init__(self, path: Path, window: int) -> None:
        import xllamacpp

        self.key = secrets.token_urlsafe(24)
        params = xllamacpp.CommonParams()
        params.model.path = str(path)
        params.n_ctx = window
        params.use_jinja = True  # the model's own chat template, which is what knows about tools
        params.verbosity = 0

        params.hostnames = ["127.0.0.1"]
        params.port = 0
        params.api_keys = [self.key]
        params.ui = False
        params.endpoint_slots = False

        # Rounding depends on which tokens are computed together, and that is enough to change a reply.
        # So for the same request to get the same reply, none shares a batch or reuses an earlier one's work.
        params.n_parallel = 1
        params.cache_prompt = False
        params.cache_ram_mib = 0
        params.sampling.temp = 0
        params.sampling.seed = 0
        if hasattr(os, "sched_getaffinity") and (allowed := len(os.sched_getaffinity(0))) < (os.cpu_count() or 0):
            params.cpuparams.n_threads = allowed  # it would start a busy thread for each core of the whole machine

        try:
            self._server = xllamacpp.Server(params)
        except RuntimeError:
            raise SettingError(
                f"llama.cpp could not load {path}. The file may be damaged, too large for this machine's memory, "
                "or of a kind that needs a newer xllamacpp."
            ) from None
        self.url: str = self._server.listening_address
        self.turn = threading.Lock()  # held by the request that it is answering
        transport = Transport()
        said = transport.client(self.url).get(f"{self.url}/props", headers={"authorization": f"Bearer {self.key}"})
        self.window: int = said.json()["default_generation_settings"]["n_ctx"]  # no more than it was trained for


def load(path: Path, window: int) -> Runtime:
    """Each file is loaded once for each size of window, and again if it has changed."""
    try:
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise SettingError(f"{path} is not a GGUF file.")
            stat = os.fstat(file.fileno())
    except OSError as error:
        raise SettingError(f"Cannot read {path}: {error.strerror}.") from None
    key = (path.resolve(), stat.st_size, stat.st_mtime_ns, window)
    with _loading:
        if key not in _loaded:
            _loaded[key] = Runtime(path, window)
        return _loaded[key]
