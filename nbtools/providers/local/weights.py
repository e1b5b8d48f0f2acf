"""From a local model's name to a GGUF file on this machine, which is downloaded and prepared if need be."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...errors import SettingError, StorageError

DEFAULT = "granite-4.0-350m"
REPO = f"ibm-granite/{DEFAULT}"
REVISION = "bd8a1497065c0d6ba1ef19af6b0d2b14bacf71c2"  # pinned, so that everybody gets the same answers
SOURCES = ("config.json", "tokenizer.json", "chat_template.jinja", "model.safetensors")
PREPARED_SIZE = 380_000_000  # bytes
SMALL = (
    f"{DEFAULT} is a small model: enough to try tools with, but often wrong. "
    "For a stronger one, name a GGUF file as local/PATH.gguf or local/ORG/REPO/FILE.gguf."
)


def cache_folder() -> Path:
    if chosen := os.environ.get("NBTOOLS_CACHE", "").strip():
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "nbtools")


def locate(name: str) -> Path:
    """It needs the network only the first time. A file on this machine comes before one on Hugging Face."""
    if name == DEFAULT:
        return _default()
    # People type an absolute path both as local//data/m.gguf and as local/data/m.gguf.
    for path in (os.path.expanduser(name), f"/{name}"):
        if os.path.isfile(path):
            return Path(path).absolute()
    if not (found := re.fullmatch(r"(\w[\w.-]*/\w[\w.-]*)/(.+)", name, re.ASCII)):
        raise SettingError(f"There is no file {os.path.abspath(os.path.expanduser(name))}.")
    from .downloads import download

    repo, file = found.groups()
    with _storing("Hugging Face's cache", "HF_HOME"):
        return download(repo, _parts(file))[0]


def _parts(file: str) -> list[str]:
    """A large model comes in numbered files, and llama.cpp finds the others beside the first."""
    if split := re.fullmatch(r"(.+)-\d{5}-of-(\d{5})\.gguf", file):
        stem, count = split.groups()
        return [f"{stem}-{number:05}-of-{count}.gguf" for number in range(1, int(count) + 1)] or [file]
    return [file]


def _default() -> Path:
    target = cache_folder() / f"{DEFAULT}-{REVISION[:7]}-q8_0.gguf"
    if not os.path.exists(target):
        with _storing(str(target.parent), "NBTOOLS_CACHE"), _alone(target.with_suffix(".lock")):
            if not target.exists():  # another process may have made it while we waited
                _prepare(target)
    return target


def _prepare(target: Path) -> None:
    """The file gets its name only when it is whole, and finished downloads are kept until then."""
    from .conversion import convert
    from .downloads import Bar, console, download

    scratch = target.with_suffix(".download")
    paths = download(REPO, SOURCES, revision=REVISION, folder=scratch, reserve=PREPARED_SIZE)
    files = dict(zip(SOURCES, paths, strict=True))
    partial = target.with_suffix(".partial")
    try:
        with Bar(desc="Preparing it", total=files["model.safetensors"].stat().st_size) as bar:
            convert(files, partial, bar.update)
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(target)
    except (ValueError, KeyError) as error:
        shutil.rmtree(scratch, ignore_errors=True)
        raise StorageError(
            f"The files in {paths[0].parent} are damaged ({error}). Delete any that are still there, and try again."
        ) from None
    finally:
        partial.unlink(missing_ok=True)
    shutil.rmtree(scratch, ignore_errors=True)
    print(SMALL, file=console(), flush=True)


@contextmanager
def _alone(path: Path) -> Iterator[None]:
    """The system frees this lock when its holder ends, however it ends."""
    from filelock import FileLock, Timeout

    from .downloads import console

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        print(f"Waiting for another process that is preparing {DEFAULT}.", file=console(), flush=True)
        held = lock.acquire()
    with held:
        yield


@contextmanager
def _storing(place: str, variable: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"Cannot store the model in {place}: {error.strerror or error}. "
            f"Make room there, or set {variable} to another folder."
        ) from None
