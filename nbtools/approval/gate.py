"""May this call run? The gate is told the facts, returns a verdict, and changes nothing."""

from dataclasses import dataclass
from typing import Literal

from ..calls import Approve, Decider, Operation
from ..tools.tool import Rule


@dataclass(frozen=True)
class Facts:
    """All that bears on one call whose arguments passed the schema."""

    rule: Rule  # what the tool's policy says of it
    runs_code: bool = False  # its argument is code that the model wrote
    granted: bool = False  # the person chose Always allow for its tool
    earlier: Operation | None = None  # the `once` call that it repeats, or may repeat
    recorded: Literal["nothing", "result", "approval"] = "nothing"  # what the replay file has that holds here
    must_ask: str = ""  # a reason that rules out every standing approval
    already_asked: bool = False  # it is before someone, or has been answered ahead of its turn


@dataclass(frozen=True)
class Deny:
    """The call does not run, whatever anyone says."""


@dataclass(frozen=True)
class UseRecorded:
    """The call does not run, and takes its result from the replay file."""


@dataclass(frozen=True)
class Allow:
    """The call runs, and nobody is asked."""

    by: Decider


@dataclass(frozen=True)
class Ask:
    """Someone must decide."""


Verdict = Deny | UseRecorded | Allow | Ask


def judge(facts: Facts) -> Verdict:
    """The first rule that applies decides."""
    if facts.rule == "deny":
        return Deny()
    if facts.recorded == "result":
        return UseRecorded()
    if facts.earlier or facts.must_ask or facts.already_asked:
        return Ask()
    if facts.recorded == "approval":
        return Allow("replay")
    if facts.runs_code:
        return Ask()
    if facts.rule == "auto":
        return Allow("policy")
    return Allow("always") if facts.granted else Ask()


def judge_repeat(
    approval: Approve, seen: Operation | None, now: Operation | None, used_before: bool = False
) -> Literal["run", "reuse", "ask again", "undecided"]:
    """What an approval of a `once` call comes to. Its decider was shown `seen`, and the journal says `now`.

    An approval that came with a saved chat may have been `used_before`, on the same text.
    """
    if used_before:
        return "reuse" if now and now.result else "undecided"
    if now is None:
        # Whoever approved a repeat without `again` meant to reuse a result, not to run an edited call.
        return "run" if approval.again or not seen else "ask again"
    if now != seen:
        return "ask again"
    if approval.again:
        return "run"
    return "reuse" if now.result and (approval.reuse or not now.doubt) else "undecided"
