"""A conversation and its ledger, to a saved chat's fields and back."""

from dataclasses import replace

from .._util.text import digest, parse
from ..calls import CallRecord
from ..messages import Message, Shortening
from ..settings import by_name
from ..storage.saved import Saved, SavedRun
from ..usage.ledger import Ledger
from . import answers
from .call_state import CallState
from .conversation import Conversation
from .run import Origin, Run, Task


def to_saved(conversation: Conversation, ledger: Ledger, model: str | None, system: str | None) -> Saved:
    unfinished = conversation.stopped in conversation.runs
    runs = [_describe(run) for run in conversation.runs]
    return Saved(model, system, unfinished, conversation.messages, ledger.usage, ledger.records, runs)


def _describe(run: Run) -> SavedRun:
    task = run.task
    names = task.only if task.tools is None else by_name(task.tools)
    output = run.missing_output if task.output is None else getattr(task.output, "__name__", str(task.output))
    return SavedRun(
        run.number, run.id, None if names is None else list(names), task.tool_choice, output, run.shortening
    )


def from_saved(saved: Saved) -> tuple[Conversation, Ledger]:
    calls = [CallState.restored(record) for record in saved.calls]
    numbers = [m.run for m in saved.messages] + [u.run for u in saved.usage] + [c.run for c in saved.calls]
    ledger = Ledger(max(numbers, default=0), saved.usage, list(calls))
    described = {run.number: run for run in saved.runs}
    runs = [_run(messages, described.get(messages[0].run), saved) for messages in _by_run(saved.messages)]
    if not (saved.unfinished and runs):
        return Conversation(runs), ledger
    _reopen(runs[-1], ledger)
    return Conversation(runs, runs[-1]), ledger


def _by_run(messages: list[Message]) -> list[list[Message]]:
    groups: list[list[Message]] = []
    for message in messages:
        if not groups or (message.role == "user" and message.run != groups[-1][0].run):
            groups.append([message])
        else:
            groups[-1].append(replace(message, run=groups[-1][0].run))
    return groups


def _run(messages: list[Message], about: SavedRun | None, saved: Saved) -> Run:
    first = messages[0]
    if about is None:  # version 1 has only the messages
        typed = "the type that it was asked for" if first.text.endswith(answers.REQUEST) else None
        started = next((row.started.isoformat() for row in saved.usage if row.run == first.run), "")
        about = SavedRun(first.run, digest(first.digest, started), output=typed)
    run = Run(Task(only=about.tools, tool_choice=about.tool_choice), Origin(), messages, number=first.run, id=about.id)
    run.iteration = sum(message.role == "assistant" for message in messages)
    run.missing_output = about.output
    run.shortening = about.shortening if about.shortening and _fits(about.shortening, saved.messages) else None
    return run


def _fits(shortening: Shortening, messages: list[Message]) -> bool:
    """A damaged one is dropped, which loses nothing: the messages are all there."""
    start, end = shortening.summary_before, shortening.stubs_before
    return start <= end <= len(messages) and start < len(messages) and messages[start].role != "tool"


def _reopen(run: Run, ledger: Ledger) -> None:
    """Give the last reply its calls back. What is pending is taken from the model's message, and from nowhere else."""
    run.loaded_from_file = True
    run.usage = [row for row in ledger.usage if row.run == run.number]
    places = {call.record.key: place for place, call in enumerate(ledger.calls)}
    last = run.settled.pop() if run.settled[-1].role == "tool" else Message("tool")
    for index, (proposal, result) in enumerate(zip(last.calls, last.results, strict=True)):
        id_ = run.distinct_id(proposal.id)
        id_ = id_ if (run.number, run.iteration, id_) in places else proposal.id
        proposed = None if proposal.problem else parse(proposal.arguments)
        fresh = CallRecord(run.number, run.iteration, id_, proposal.name, proposed)
        place = places.get(fresh.key)
        call = CallState(fresh, index, proposal.problem)
        if place is None:  # a typed answer that was not accepted
            call.refuse(result.text)
        elif (record := ledger.calls[place].record).status != "pending":
            call = CallState(replace(record, sent=result), index)
        run.latest_calls.append(call)
        if place is not None:
            ledger.calls[place] = call
    run.calls = [call for call in ledger.calls if isinstance(call, CallState) and call.record.run == run.number]
