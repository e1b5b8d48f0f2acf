"""The decisions that are typed at a prompt, where they differ from one kind of question to another."""

from datetime import datetime

import pytest

from nbtools import Approve, tool
from nbtools.calls import Operation, ToolCall
from nbtools.messages import Result
from nbtools.ui.base import Question
from nbtools.ui.terminal import Terminal


@tool
def mail(body: str):
    return "sent"


def question(body, earlier=None):
    return Question(ToolCall("id", "mail", {"body": body}, earlier), mail)


@pytest.fixture
def answer(monkeypatch):
    def answer(questions, *lines):
        left = list(lines)
        monkeypatch.setattr("builtins.input", lambda prompt: left.pop(0))
        terminal = Terminal(person=True, transcript=True)
        for each in questions:
            terminal.show(each)
        terminal.wait_for(questions[0])
        assert not left
        return terminal

    return answer


@pytest.mark.parametrize(("typed", "how"), [("reuse", {"reuse": True}), ("run", {"again": True})])
def test_a_call_that_may_be_a_repeat_is_not_decided_by_yes(answer, capsys, typed, how):
    earlier = Operation("op", 1, datetime.now(), result=Result("sent"), arguments={"body": "Hi"}, doubt="other words.")
    asked = question("Hello", earlier)
    answer([asked], "y", "a", typed)
    assert asked.answer == Approve({"body": "Hello"}, **how)
    assert '"body": "Hi"\n}\nThey differ in: body' in capsys.readouterr().out


def test_an_edit_outlives_a_stop(answer):
    asked = question("Hello")
    assert answer([asked], "e", "body=Привет", "s").stopped and asked.answer is None
    answer([asked], "y")
    assert asked.answer == Approve({"body": "Привет"})


def test_always_allow_is_on_record_for_the_others_and_passes_over_a_repeat(answer):
    asked = [question("a"), question("b"), question("c", Operation("op", 1, datetime.now()))]
    answer(asked, "a")
    assert [(bool(each.answer), each.by) for each in asked] == [(True, "person"), (True, "always"), (False, "person")]
