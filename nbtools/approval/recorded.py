"""What a replay file may decide about a call."""

from dataclasses import dataclass
from typing import Literal

from .._util.text import Json, canonical
from ..storage.journal import Journal
from ..storage.replay import RecordedCall
from ..tools.tool import Tool


@dataclass(frozen=True)
class Recorded:
    """A replay file's line for a call. Anyone can write such a file, so it needs trust to run or release anything."""

    entry: RecordedCall
    tool: Tool
    journal: Journal
    trust_file: bool
    fits: bool  # the tool is bound to what it was then, and not to another customer, say

    @property
    def offers(self) -> Literal["nothing", "result", "approval"]:
        entry = self.entry
        if not self.fits:
            return "nothing"
        if entry.decision in ("rejected", "responded"):
            return "result"
        if self.tool.once:
            return "nothing" if entry.result.is_error else "result"  # after an error, the outcome is unknown
        return "approval" if entry.decision == "approved" and self._trusted(entry.approval_hash) else "nothing"

    @property
    def why_not(self) -> str:
        """For the person who is asked about a call that the file says was approved."""
        if self.entry.decision != "approved" or self.tool.once:
            return ""
        if not self.fits:
            return "The replay file's approval was for a tool whose object, closure or bound values held other data."
        if self.entry.source != self.tool.fingerprint:
            return "The tool's source has changed since this call was recorded."
        return "The replay file's approval of this call was not given on this machine."

    def has_review(self, arguments: Json) -> bool:
        """Whether its review holds for a call with these arguments."""
        entry = self.entry
        if not self.fits or entry.review == "none" or canonical(entry.arguments) != canonical(arguments):
            return False
        return entry.review != "approved" or self._trusted(entry.release_hash)

    def _trusted(self, hash: str) -> bool:
        return self.entry.source == self.tool.fingerprint and (self.trust_file or self.journal.trusts(hash))
