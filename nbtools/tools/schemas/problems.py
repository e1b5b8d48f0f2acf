"""Words jsonschema's errors so that a model, or a person at a card, can mend the call."""

from itertools import groupby
from typing import Any

from ..._util.text import shorten

Problem = tuple[str, str]
"""The argument at fault ("" for the call as a whole), and what is wrong with it."""


def explain(error: Any) -> Problem:
    from jsonschema.exceptions import best_match

    best: Any = best_match([_by_tag(error) or error])
    name, *inner = list(best.absolute_path) or [""]
    text = best.message
    if best.context:
        options = [option.message.rpartition(" is not ")[2] for option in best.context]
        text = f"{best.instance!r} is not {' or '.join(dict.fromkeys(options))}"
    if len(text) > 300:  # The value comes first, and the complaint last.
        text = f"{shorten(text, 80)} {text[-200:]}"
    return str(name), f"at {'.'.join(map(str, inner))}: {text}" if inner else text


def _by_tag(error: Any) -> Any:
    """In a tagged union, the error of the member that the tag chose. None if the error is of no such union."""
    context = [inner for inner in error.context if inner.relative_schema_path]  # A member that is `false` has none.
    members = [list(errors) for _, errors in groupby(context, lambda inner: inner.relative_schema_path[0])]
    members = [errors for errors in members if not any(e.validator == "type" and not e.path for e in errors)]
    if len(members) == 1:  # The union may be inside an Optional.
        return _by_tag(members[0][0])
    # The tag is the field that rules out the most members. A member may have other constant fields too.
    fields = [e.path[0] for errors in members for e in errors if _is_wrong_tag(e)]
    if not fields:
        return None
    tag = max(fields, key=fields.count)
    wrong_tags = [next((e for e in errors if _is_wrong_tag(e) and e.path[0] == tag), None) for errors in members]
    chosen = [errors for errors, wrong in zip(members, wrong_tags, strict=True) if wrong is None]
    if chosen:
        return _by_tag(chosen[0][0]) or chosen[0][0]
    tags = [value for wrong in wrong_tags for value in _allowed(wrong)]
    first: Any = wrong_tags[0]
    first.message = f"{first.instance!r} is not one of {tags!r}"
    return first


def _is_wrong_tag(error: Any) -> bool:
    return error.validator in ("const", "enum") and len(error.path) == 1


def _allowed(error: Any) -> list[Any]:
    return [error.validator_value] if error.validator == "const" else list(error.validator_value)
