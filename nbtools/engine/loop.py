"""The tool-calling loop: ask the model, answer its calls, and go round until it has no more."""

from contextlib import suppress
from itertools import groupby

from .._util.interrupts import take_interrupt
from .._util.text import parse, shorten
from ..errors import LimitReached, NbtoolsError
from ..events import CallFinished, CallProposed, Replied
from ..messages import Message, Result
from . import answers as output
from .approval import Gate
from .context import Context, Step
from .execution import Execution
from .requester import Requester
from .run import Reply, Run


async def converse(context: Context, requester: Requester, run: Run) -> Reply:
    await answer_calls(context, run)  # any that were pending when the run last stopped
    for _ in range(limit := context.settings.max_iterations):
        take_interrupt()
        message = await requester.next(run)
        run.add(message)
        reply = take_answer(run, message)
        calls = [record for record in run.latest if record.status == "pending"]
        run.calls += calls
        context.ledger.calls += calls
        context.emit(Replied(message))
        if reply:
            return reply
        for record in calls:
            context.emit(CallProposed(record))
        await answer_calls(context, run)
    raise LimitReached(
        f"The model had not finished after max_iterations ({limit}).\n"
        "Resume (%chat resume, or chat.resume()) for as many again, or raise max_iterations."
    )


async def answer_calls(context: Context, run: Run) -> None:
    """Give each pending call of the last reply its one result, in order."""
    steps: list[Step] = []
    gate = Gate(context, run, steps)
    execution = Execution(gate)
    try:
        steps += checked(context, run)
        for step in steps:
            step.recorded = gate.recording.find(step)
        for overlaps, neighbours in groupby(steps, lambda step: step.overlaps):
            allowed = []
            for step in neighbours:
                take_interrupt()
                if not await gate.allows(step):
                    gate.recording.write(step)
                elif overlaps:
                    allowed.append(step)
                else:
                    await execution.alone(step)
                if step not in allowed[-1:]:
                    await gate.asker.after(step)
            if allowed:
                await execution.together(allowed)
                for step in allowed:
                    await gate.asker.after(step)
    finally:
        stopped = [step.record for step in steps if step.record.status == "running"]
        for record in stopped:
            record.status = "interrupted"
        run.sync()
        gate.asker.close()
        for record in stopped:
            context.emit(CallFinished(record))


def checked(context: Context, run: Run) -> list[Step]:
    """The pending calls that name a tool and pass its schema. The others are told what to mend."""
    steps = []
    for index, record in enumerate(run.latest):
        if record.status != "pending":
            continue
        proposal = run.messages[-1].calls[index]
        problem, tool = proposal.problem, context.tools.get(record.name)
        if tool is None:
            names = shorten(", ".join(context.tools), 1000) or "none"
            problem = f"There is no tool named {shorten(record.name, 100)}. The tools are: {names}."
        elif not problem:
            try:
                arguments = parse(proposal.arguments)
                steps.append(Step(index, record, tool, arguments, tool.schema.check(arguments)))
            except ValueError as error:
                problem = f"The arguments are invalid. {error}"
        if problem:
            context.settle(record, "invalid", Result(f"Not run. {problem}", is_error=True))
    return steps


def take_answer(run: Run, message: Message) -> Reply | None:
    """The run's reply, if this message ends it."""
    if run.output is None:
        return None if message.calls else run.end(message)
    for record, proposal in zip(run.latest, message.calls, strict=True):
        if record.name == output.NAME:
            try:
                if proposal.problem or len(message.calls) > 1:
                    raise ValueError(proposal.problem or output.REQUEST)
                run.end(message, run.output.read(record.proposed))
                record.status, record.sent = "ok", Result("Accepted.")
            except ValueError as error:
                record.status, record.sent = "invalid", Result(f"Not accepted. {error}", is_error=True)
            run.sync()
    if not message.calls:
        with suppress(ValueError):
            if message.finish_reason == "stop":
                return run.end(message, run.output.read_text(message.text))
        run.messages.append(Message("user", output.REQUEST, run=run.number))
        if message.finish_reason != "stop":
            said = shorten(message.text, 300)
            raise NbtoolsError(f"The model gave no typed answer: it ended by {message.finish_reason}. {said}")
    return run.reply
