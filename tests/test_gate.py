"""The gate, as tables."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbtools import Approve, Result
from nbtools.approval.gate import Allow, Ask, Deny, Facts, UseRecorded, judge, judge_repeat
from nbtools.calls import Operation

UNKNOWN = Operation("id", 1, datetime(2027, 1, 1, tzinfo=UTC))
DONE = replace(UNKNOWN, result=Result("sent"))
MAYBE = replace(DONE, doubt="other words")


@pytest.mark.parametrize(
    ("facts", "verdict"),
    [
        (Facts("ask"), Ask()),
        (Facts("auto"), Allow("policy")),
        (Facts("deny"), Deny()),
        (Facts("ask", granted=True), Allow("always")),
        (Facts("auto", granted=True), Allow("policy")),
        (Facts("ask", recorded="approval"), Allow("replay")),
        (Facts("auto", recorded="approval"), Allow("replay")),
        (Facts("ask", recorded="result", earlier=DONE), UseRecorded()),
        (Facts("auto", earlier=DONE), Ask()),
        (Facts("auto", earlier=MAYBE), Ask()),
        (Facts("ask", granted=True, earlier=UNKNOWN), Ask()),
        (Facts("auto", must_ask="It was pending in a file."), Ask()),
        (Facts("ask", granted=True, already_asked=True), Ask()),
        (Facts("auto", runs_code=True, granted=True), Ask()),
        (Facts("ask", runs_code=True, recorded="approval"), Allow("replay")),
    ],
    ids=repr,
)
def test_the_verdict(facts, verdict):
    assert judge(facts) == verdict


@given(st.builds(Facts, earlier=st.sampled_from([None, DONE]), granted=..., runs_code=..., recorded=..., must_ask=...))
def test_nothing_lifts_deny_and_no_repeat_or_code_runs_unseen(facts):
    verdict = judge(facts)
    assert (verdict == Deny()) == (facts.rule == "deny")
    assert not (isinstance(verdict, Allow) and facts.earlier)
    assert not (facts.runs_code and verdict in (Allow("policy"), Allow("always")))


@pytest.mark.parametrize(
    ("seen", "now", "plain", "again", "reuse"),
    [
        (None, None, "run", "run", "run"),
        (DONE, DONE, "reuse", "run", "reuse"),
        (UNKNOWN, UNKNOWN, "undecided", "run", "undecided"),
        (MAYBE, MAYBE, "undecided", "run", "reuse"),
        (None, DONE, "ask again", "ask again", "ask again"),
        (MAYBE, DONE, "ask again", "ask again", "ask again"),
        (DONE, None, "ask again", "run", "ask again"),
    ],
)
def test_what_an_approval_of_a_once_call_comes_to(seen, now, plain, again, reuse):
    approvals = (Approve(), Approve(again=True), Approve(reuse=True))
    assert {judge_repeat(approval, seen, DONE, used_before=True) for approval in approvals} == {"reuse"}
    assert [judge_repeat(approval, seen, now) for approval in approvals] == [plain, again, reuse]
