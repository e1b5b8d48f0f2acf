"""The tool-calling loop: ask the model, answer its calls, and go round until it has no more."""

from itertools import groupby

from ..errors import LimitReached, resume_command
from ..events import CallProposed, Replied
from ..messages import Message
from .checking import valid_calls
from .clearance import Clearance
from .context import Context
from .conversation import Conversation
from .endings import end_or_remind, take_typed_answer
from .execution import Execution
from .layers import layered
from .requests import next_request
from .response import Responder
from .run import Reply, Run


async def converse(context: Context, conversation: Conversation, run: Run) -> Reply:
    """Carry a run on, from wherever it is, until the model has answered."""
    model = layered(context, conversation, run)
    await answer_calls(context, conversation, run)  # any that were open when the run last stopped
    for _ in range(context.settings.max_iterations):
        message = await ask_model(model, context, conversation, run)
        if not message.calls:
            end_or_remind(context, run, message)
        if run.reply:
            return run.reply
        await answer_calls(context, conversation, run)
    raise LimitReached(
        f"The model had not finished after max_iterations ({context.settings.max_iterations}).\n"
        f"Resume ({resume_command()}) for as many again, or raise max_iterations."
    )


async def ask_model(model: Responder, context: Context, conversation: Conversation, run: Run) -> Message:
    """Add the model's next message to the run."""
    context.raise_if_stopped()
    response = await model.respond(next_request(context, conversation, run))
    run.add_message(response, conversation.call_ids)
    take_typed_answer(context, run, response.message)
    proposed = run.pending  # a typed answer is a call too, but it is over by now, and is not listed with the others
    run.calls += proposed
    context.memory.ledger.calls += proposed
    context.emit(Replied(response.message))
    for call in proposed:
        context.emit(CallProposed(call.record))
    return response.message


async def answer_calls(context: Context, conversation: Conversation, run: Run) -> None:
    """Give each open call of the latest reply its one result, in order."""
    calls = valid_calls(context, conversation, run)
    with Clearance(context, run, calls) as clearance, Execution(context, run, clearance) as execution:
        await execution.finish_reviews()
        await clearance.apply_late_rejections_and_answers()
        still_open = [call for call in calls if call.status == "pending"]
        for parallel, neighbours in groupby(still_open, execution.may_overlap):
            if parallel:
                await execution.together(neighbours)
            else:
                await execution.one_by_one(neighbours)
