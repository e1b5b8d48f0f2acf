"""Whether a message ends its run. A model may stop too soon, or write its call or its typed answer as text."""

import re
from contextlib import suppress

from .._util.text import parse, shorten
from ..errors import NbtoolsError
from ..events import Notice
from ..messages import FINAL_ANSWER, Message
from . import answers
from .context import Context
from .requests import owed_call, tool_choice
from .run import Run

CALL_PROPERLY = "You wrote a tool call as text, so nothing ran. If you want the tool, make a real call to it."
_WRAPPING = re.compile(r"\A(```\w*|<tool_call>|\[)+|(```|</tool_call>|\])+\Z")


def take_typed_answer(context: Context, run: Run, message: Message) -> None:
    """End the run if the message calls `final_answer` rightly, or tell the model what is wrong with that call."""
    for call in run.latest_calls if run.output else ():
        if call.record.name != FINAL_ANSWER:
            continue
        assert run.output
        try:
            if call.problem or len(message.calls) > 1:
                raise ValueError(call.problem or answers.REQUEST)
            if owed := owed_call(context, run):
                raise ValueError(f"You must call {owed} before you answer.")
            value = run.output.read(call.record.proposed)
        except ValueError as error:
            call.refuse(f"Not accepted. {error}")
        else:
            call.accept_as_answer()
            run.end(message, value)


def end_or_remind(context: Context, run: Run, message: Message) -> None:
    """For a message with no calls: end the run, or remind the model of what is missing."""
    whole = message.finish_reason == "stop"
    if message.finish_reason == "pause":  # the provider's own tools need more time
        return
    if whole and (owed := owed_call(context, run)) and owed != FINAL_ANSWER:
        _demand_call(run, "a tool" if owed == "required" else owed, message)
    elif run.output:
        _read_typed_text(run, run.output, message)
    elif whole and (name := _written_call(context, run, message.text)):
        again = run.was_reminded(CALL_PROPERLY)
        advice = "This model may not support tools." if again else "Asking it for a real call."
        context.emit(Notice(f"The model wrote a call to {name} as text, so nothing ran. {advice}"))
        if again:
            run.end(message)
        else:
            run.add_reminder(CALL_PROPERLY)
    else:
        run.end(message)


def _demand_call(run: Run, wanted: str, message: Message) -> None:
    reminder = f"You must call {wanted} before you answer."
    again = run.was_reminded(reminder)
    run.add_reminder(reminder)
    if again:
        said = shorten(message.text, 300)
        raise NbtoolsError(f"tool_choice demands {wanted}, and the model twice answered without calling it. {said}")


def _read_typed_text(run: Run, output: answers.Output, message: Message) -> None:
    with suppress(ValueError):
        if message.finish_reason == "stop":
            run.end(message, output.read_text(message.text))
            return
    run.add_reminder(answers.REQUEST)
    if message.finish_reason != "stop":
        said = shorten(message.text, 300)
        raise NbtoolsError(f"The model gave no typed answer: it ended by {message.finish_reason}. {said}")


def _written_call(context: Context, run: Run, text: str) -> str | None:
    """The name of the tool, if the whole text is a call to one that is on offer."""
    if '"name"' not in text[:200] or tool_choice(context, run) == "none":
        return None
    with suppress(ValueError):
        data = parse(_WRAPPING.sub("", text.strip()))
        match data.get("function", data) if isinstance(data, dict) else None:
            case {"name": str(name), **rest} if rest.keys() & {"arguments", "parameters", "input"}:
                return name if name in context.tools else None
    return None
