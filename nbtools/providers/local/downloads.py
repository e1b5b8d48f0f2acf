"""Files from Hugging Face, through its own client, which checks their size and never leaves half of one."""

import logging
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import huggingface_hub as hub
from huggingface_hub import constants, errors
from tqdm import tqdm

from ...errors import SettingError, StorageError, resume_command

WORTH_A_BAR = 10_000_000  # bytes
_BAR = "{l_bar}{bar:20}| {n_fmt}B of {total_fmt}B, {remaining} left"


def console() -> TextIO:
    """A script's stdout may be its result, while a notebook paints stderr as an error."""
    return sys.stdout if "ipykernel" in sys.modules else sys.stderr


class Bar(tqdm):  # type: ignore[type-arg]
    """A bar of bytes in plain text, which any front end can show and save."""

    monitor_interval = 0  # tqdm's watchdog thread would outlive the download

    def __init__(self, *, desc: str, total: int | None, initial: int = 0, position: int = 0, **_: Any) -> None:
        # The client may add a second bar below the first, which needs cursor movements that a notebook lacks.
        hidden = not total or total < WORTH_A_BAR or position > 0
        options: dict[str, Any] = {"unit_scale": True, "mininterval": 0.3, "bar_format": _BAR}
        super().__init__(desc=desc, total=total, initial=initial, file=console(), disable=hidden, **options)


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB"


def download(
    repo: str, names: Sequence[str], *, revision: str | None = None, folder: Path | None = None, reserve: int = 0
) -> list[Path]:
    """Those that Hugging Face's cache lacks go to `folder`, or else to that cache. `reserve` bytes must stay free."""
    folder = folder or Path(constants.HF_HUB_CACHE)
    get = partial(hub.hf_hub_download, repo, revision=revision, cache_dir=folder)
    with _explained(repo):
        paths = {name: _cached(repo, name, revision, None) or _cached(repo, name, revision, folder) for name in names}
        missing = [name for name in names if not paths[name]]
        # With no network this fails at once, where a download would retry in silence for 23 s.
        urls = [hub.hf_hub_url(repo, name, revision=revision) for name in missing]
        size = sum(hub.get_hf_file_metadata(url).size or 0 for url in urls)
        if missing or reserve:
            _check_room(folder, size + reserve)
        if missing:
            print(f"Downloading {repo} from Hugging Face, once: {megabytes(size)}.", file=console(), flush=True)
        return [Path(paths[name] or get(name, tqdm_class=Bar)) for name in names]


def _cached(repo: str, name: str, revision: str | None, folder: Path | None) -> str | None:
    found = hub.try_to_load_from_cache(repo, name, cache_dir=folder, revision=revision)
    return found if isinstance(found, str) else None


def _check_room(folder: Path, size: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(folder).free
    if free < size:
        raise StorageError(f"The model needs {megabytes(size)} in {folder}, but only {megabytes(free)} are free.")


@contextmanager
def _explained(repo: str) -> Iterator[None]:
    """Says in one line what the client would say in a log of its retries and a traceback."""
    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    except errors.GatedRepoError:
        raise SettingError(f"{repo} is gated. Accept its terms on Hugging Face, and set HF_TOKEN.") from None
    except (errors.RepositoryNotFoundError, errors.RemoteEntryNotFoundError, errors.HFValidationError):
        raise SettingError(
            f"That file is not on this machine, and not in {repo} on Hugging Face. "
            "Check its name; a private one needs HF_TOKEN."
        ) from None
    except StorageError:
        raise
    except Exception as error:  # the client's failures come from three HTTP libraries, and share no class
        if isinstance(error, OSError) and error.errno:
            raise  # the disk's, which the caller explains
        raise SettingError(
            f"Could not download {repo} from Hugging Face ({type(error.__cause__ or error).__name__}). "
            f"The first use needs a network: check it, then run {resume_command()}."
        ) from None
    finally:
        logger.setLevel(level)
