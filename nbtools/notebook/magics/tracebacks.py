"""An error as a model is told of it."""

import linecache
import traceback
from typing import Any

from ..._util.text import shorten

MAX_FRAMES = 5
MAX_MESSAGE = 2000  # characters


def short_traceback(error: BaseException, shell: Any) -> str:
    """The notebook's own lines that led to it. It has no path or cell number, so it is the same after a restart."""
    lines = []
    for frame, number in traceback.walk_tb(error.__traceback__):
        code = frame.f_code
        text = linecache.getline(code.co_filename, number or 0).strip()
        if text and frame.f_globals is shell.user_global_ns:
            where = "" if code.co_name.startswith("<") else f", in {code.co_name}"
            lines.append(f"Line {number}{where}: {shorten(text, 300)}")
    if len(lines) > MAX_FRAMES:
        lines[1 : 2 - MAX_FRAMES] = ["…"]
    if isinstance(error, SyntaxError) and error.text:
        lines.append(f"Line {error.lineno}: {shorten(error.text.strip(), 300)}")
        said = f"{type(error).__name__}: {error.msg}"
    else:
        said = "".join(traceback.format_exception_only(error)).strip()
    return "\n".join([*lines, shorten(said, MAX_MESSAGE)])
