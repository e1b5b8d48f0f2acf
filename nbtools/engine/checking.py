"""The first thing that happens to a call: it must name a tool, and pass that tool's schema."""

from .._util.text import shorten
from ..events import CallFinished
from ..tools.tool import Tool
from . import shortening
from .call_state import CallState
from .context import Context
from .conversation import Conversation
from .run import Run


def valid_calls(context: Context, conversation: Conversation, run: Run) -> list[CallState]:
    """The pending calls that pass. The model is told what to mend in the others."""
    valid = []
    for call in run.pending:
        if problem := _problem(context, conversation, run, call):
            call.refuse(f"Not run. {problem}")
            context.emit(CallFinished(call.record))
        else:
            valid.append(call)
    return valid


def _problem(context: Context, conversation: Conversation, run: Run, call: CallState) -> str:
    name = call.record.name
    tool = context.tools.get(name) or (_reader(context, conversation) if name == shortening.READER else None)
    if tool is None:
        names = shorten(", ".join(context.tools), 1000) or "none"
        return f"There is no tool named {shorten(name, 100)}. The tools are: {names}."
    if call.problem:
        return call.problem
    try:
        call.check(tool, run.settled[-1].calls[call.index].arguments)
    except ValueError as error:
        return f"The arguments are invalid. {error}"
    return ""


def _reader(context: Context, conversation: Conversation) -> Tool:
    """It answers even when it is not on offer, since a replayed run needs no shortening and may still call it."""
    limit = context.settings.max_result_chars
    page = min(max(limit - 100, 100), context.window or limit)  # as many characters as tokens fill a quarter
    return shortening.reader(lambda: conversation.messages, page)
