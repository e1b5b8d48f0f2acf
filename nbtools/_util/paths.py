"""Paths as people type them."""

import os
from pathlib import Path

FilePath = str | os.PathLike[str]


def expand(path: FilePath) -> Path:
    return Path(os.path.expanduser(os.fspath(path).strip()))
