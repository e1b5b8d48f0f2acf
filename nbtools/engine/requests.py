"""A run's next request."""

from .._util.text import Json, shorten
from ..errors import SettingError
from ..messages import FINAL_ANSWER
from ..providers.base import Request
from ..providers.choices import for_iteration, forced_tool
from .context import Context
from .conversation import Conversation
from .run import Run


def next_request(context: Context, conversation: Conversation, run: Run) -> Request:
    run.close_step()
    choice = tool_choice(context, run)
    if run.output and choice == "none":  # no tool may run, but the answer is itself a call
        choice = FINAL_ANSWER
    only_answer = run.output and not context.tools and choice == "auto"
    return Request(context.setup, conversation.messages, choice, FINAL_ANSWER if only_answer else "")


def tool_choice(context: Context, run: Run) -> str | Json:
    """Forcing holds until the call has come, and no longer, or the model could never answer."""
    asked = run.task.tool_choice or context.settings.tool_choice
    return for_iteration(asked, 0 if owed_call(context, run) else run.iteration)


def owed_call(context: Context, run: Run) -> str:
    """The tool that `tool_choice` demands and the model has not yet called; "required" for any."""
    if not (demanded := forced_tool(for_iteration(run.task.tool_choice or context.settings.tool_choice, 0))):
        return ""
    names = (call.name for message in run.settled for call in message.calls)
    return "" if any(demanded in (name, "required") for name in names) else demanded


def check_tool_choice(context: Context, run: Run) -> None:
    offered = [tool.name for tool in context.offered]
    if (owed := owed_call(context, run)) and (not offered or owed not in ("required", *offered)):
        names = shorten(", ".join(offered), 300) or "none"
        raise SettingError(f"tool_choice is {owed!r}, which no tool can meet. The tools are: {names}.")
