"""Lays a transcript's pieces out over a cell's outputs, which can be added and replaced but never removed."""

import os
from collections.abc import Callable, Sequence

from ..._util.text import Json
from ...ui import labels, plain
from . import html
from .pieces import Piece

WIDGET = "application/vnd.jupyter.widget-view+json"
NOTHING = {"text/html": "", "text/plain": ""}
ROOM = 40  # JupyterLab draws only a cell's first 50 outputs, and the cell's own code needs some.
MAX_BUNDLES = 16  # These cannot share an output, and each splits the HTML around it in two.
_NO_MATHJAX = "tex2jax_ignore mathjax_ignore"  # Without these, JupyterLab would typeset "$3 to $4".
_LATER = "This output follows at the end of the run, since the cell has no room for it here."

Publish = Callable[[Json, Json, str, bool], None]
"""Sends a bundle and its metadata under a display id, as an update if the last argument is true."""

Group = tuple[Piece, ...]


class FirstOutput:
    """All that is kept of a transcript after its run, so that it can be marked as out of the conversation."""

    display_id = ""
    bundle: Json = NOTHING

    def mark(self, publish: Publish, included: bool) -> None:
        if self.bundle is NOTHING:
            return
        marked = {
            "text/html": _wrapped(html.line("nbt-warn nbt-left", labels.LEFT_OUT)) + self.bundle["text/html"],
            "text/plain": f"{plain.note(labels.LEFT_OUT)}\n{self.bundle['text/plain']}",
        }
        publish(self.bundle if included else marked, {}, self.display_id, True)


class Sheet:
    """Each piece has an output of its own while there is `room`, so that only what changed is redrawn."""

    def __init__(self, publish: Publish, room: int = ROOM) -> None:
        self._publish = publish
        self._room = room
        self._ids: list[str] = []
        self._groups: list[Group] = []  # what each of those outputs holds
        self.first = FirstOutput()
        self._joined: set[int] = set()  # the pieces that share the output of the one before them
        self.used = 0

    def draw(self, pieces: Sequence[Piece], below: Sequence[Piece] = (), last: bool = False) -> int:
        """Bring the outputs up to date, and return how many characters that took. `below` needs no room."""
        extra = [piece for piece in pieces if piece.bundle][MAX_BUNDLES:]
        postponed = {id(piece) for piece in extra}
        pieces = [Piece(html.line("nbt-dim", _LATER)) if id(piece) in postponed else piece for piece in pieces]
        self._make_room(pieces)
        if last:
            self._fill_spare_outputs(pieces)
        groups: list[Group] = []
        for index, piece in enumerate(pieces):
            if self._shares(pieces, index):
                groups[-1] += (piece,)
            else:
                groups.append((piece,))
        groups += [(piece,) for piece in (extra if last else below)]
        groups += [()] * (len(self._ids) - len(groups))
        return sum(self._set(index, group) for index, group in enumerate(groups))

    def _shares(self, pieces: Sequence[Piece], index: int) -> bool:
        return index in self._joined and not (pieces[index].bundle or pieces[index - 1].bundle)

    def _starts(self, pieces: Sequence[Piece]) -> list[int]:
        return [index for index in range(len(pieces)) if not self._shares(pieces, index)]

    def _make_room(self, pieces: Sequence[Piece]) -> None:
        """Merge many outputs at a time, so that a long run sends each step about twice, and not once for each step."""
        if len(starts := self._starts(pieces)) <= self._room:
            return
        newest = len(pieces) - 2  # The last two are the growing block and the footer.
        alone = [index for index in starts if index < newest and index + 1 not in self._joined]
        stages = [
            [index for index in alone if index - 1 in alone and index > 1],
            range(2, newest),
            range(2, len(pieces)),  # The header stays alone if it can, since it is kept for marking the run.
            range(1, len(pieces)),
        ]
        for stage in stages:
            self._joined.update(stage)
            if len(self._starts(pieces)) <= self._room - self._room // 8:
                return

    def _fill_spare_outputs(self, pieces: Sequence[Piece]) -> None:
        """VS Code shows an empty output as a blank row."""
        spare = len(self._ids) - len(self._starts(pieces))
        shared = [index for index in reversed(range(len(pieces))) if self._shares(pieces, index)]
        self._joined.difference_update(shared[: max(0, spare)])

    def _set(self, index: int, group: Group) -> int:
        known = index < len(self._ids)
        if known and self._groups[index] == group:
            return 0
        if not known:
            self._ids.append(os.urandom(8).hex())
            self._groups.append(())
            self.used += 1
        if any(piece.bundle for piece in self._groups[index]) and any(piece.bundle for piece in group):
            self._publish(NOTHING, {}, self._ids[index], True)  # JupyterLab would keep the old widget beside the new.
        self._groups[index] = group
        bundle = _bundle(group, with_style=all(not held or held[0].bundle for held in self._groups[:index]))
        if index == 0:
            self.first.display_id = self._ids[0]
            self.first.bundle = bundle
        try:
            self._publish(bundle, (group and group[0].metadata) or {}, self._ids[index], known)
        except (TypeError, ValueError) as error:  # A tool displayed something that JSON cannot hold.
            self._publish({"text/plain": f"This output cannot be shown: {error!a}"}, {}, self._ids[index], known)
        return len(bundle.get("text/html", ""))

    def trim(self) -> None:
        """Give up the empty outputs at the end, because something else is about to be shown after them."""
        while self._groups and not self._groups[-1]:
            self._groups.pop()
            self._ids.pop()

    def restart(self) -> None:
        """The outputs may have been cleared, so the next `draw` makes new ones."""
        self.draw([])
        self.trim()


def _bundle(group: Group, with_style: bool) -> Json:
    if not group:
        return NOTHING
    if group[0].bundle:
        return group[0].bundle
    page = _wrapped("".join(piece.html for piece in group))
    return {
        "text/html": html.style() + page if with_style else page,
        "text/plain": "\n".join(piece.plain for piece in group if piece.plain),
    }


def _wrapped(page: str) -> str:
    return html.tag("div", f"nbt {_NO_MATHJAX}", page)
