"""What `resume` is given: decisions that came later, and the type of a loaded run's answer."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .._util.text import shorten
from ..calls import Decision
from ..errors import SettingError, spell
from ..settings import Settings, by_name
from . import answers
from .run import Run


def reopen(run: Run, settings: Settings, decisions: Mapping[str, Any], output: Any) -> None:
    """Check that a stopped run can go on as it was asked, and give it these decisions, all or none."""
    if output is not None and not (run.output or run.missing_output):
        raise SettingError("This run did not ask for a typed answer, so resume it without output.")
    if output is not None:
        run.output = answers.Output(output)
        run.task = replace(run.task, output=output)
        run.missing_output = None
    if run.missing_output:
        how = spell("chat.resume(output=...)", "%chat resume --output TYPE")
        raise SettingError(f"This run wants a typed answer. Give {run.missing_output} again: {how}")
    if run.loaded_from_file and (lacking := set(run.task.only or ()) - by_name(settings.tools).keys()):
        raise SettingError(f"This run was asked with the tool {shorten(min(lacking), 80)}. Add it to the chat's tools.")
    waiting = {call.record.id: call for call in run.pending}
    for id_, decision in decisions.items():
        if id_ not in waiting:
            ids = shorten(", ".join(waiting), 300) or "none"
            raise SettingError(f"No call with the id {shorten(repr(id_), 80)} is waiting. Those that wait are: {ids}.")
        if not isinstance(decision, Decision):
            raise SettingError(f"A decision is Approve(), Reject() or Respond(...), not {shorten(repr(decision), 80)}.")
    for id_, decision in decisions.items():
        waiting[id_].given = decision
