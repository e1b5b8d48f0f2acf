"""A question put as text, with the same decisions as a card."""

from collections.abc import Callable, Sequence

from .._util.interrupts import interruptible
from .._util.text import Json, count, dumps, parse, pretty, visible
from ..calls import Approve, Reject, Respond, changed
from .base import Question, approve_together


class Prompt:
    """Asks one question until it is answered. `others` are those that wait behind it."""

    def __init__(self, question: Question, others: Sequence[Question], say: Callable[[str], None]) -> None:
        self._question = question
        self._others = [other for other in others if other.routine and other is not question and question.routine]
        self._say = say

    def ask(self) -> bool:
        """Whether there is an answer. If not, the person wants to stop."""
        for other in self._others:
            self._say(f"Then {describe(other)}")
        try:
            while self._question.answer is None:
                if (choice := self._choose()) == "s":
                    return False
                self._act(choice)
        except EOFError:
            return False
        return True

    def _menu(self) -> dict[str, str]:
        question = self._question
        if question.result:
            return {"y": "send", "e": "send other text", "n": "withhold", "s": "stop"}
        menu = {}
        if earlier := question.call.earlier:
            if earlier.result:
                menu["reuse" if earlier.doubt else "y"] = "reuse result"  # In doubt, a habitual "y" decides nothing.
            menu["run" if earlier.doubt else "again"] = "run" if earlier.doubt else "run again"
        else:
            menu["y"] = "approve"
            if not question.tool.runs_code:
                menu["a"] = "always allow"
        if self._others:
            menu["all"] = "approve all"
        return menu | {"e": "edit", "n": "reject", "r": "answer in its place", "v": "view source", "s": "stop"}

    def _choose(self) -> str:
        """A key or its whole label. Anything else, an empty line too, decides nothing."""
        menu = self._menu()
        typed = _input(", ".join(f"[{key}] {label}" for key, label in menu.items()) + ": ").strip().lower()
        typed = {"yes": "y", "no": "n"}.get(typed, typed)
        if not (choice := next((key for key, label in menu.items() if typed in (key, label)), "")):
            self._say(f"Type one of: {', '.join(menu)}.")
        return choice

    def _act(self, choice: str) -> None:
        question = self._question
        match choice:
            case "y" if question.result:
                question.decide(Approve())
            case "e" if question.result:
                question.decide(Respond(_input("Text to send: ")))
            case "y" | "reuse":
                question.decide(Approve(question.arguments, reuse=question.call.earlier is not None))
            case "again" | "run":
                question.decide(Approve(question.arguments, again=True))
            case "a":
                question.decide(Approve(question.arguments), always=True)
                approve_together(self._others, always_allowed=question.tool)
            case "all":
                approve_together([question, *self._others])
            case "e":
                self._edit()
            case "n":
                question.decide(Reject(_input("Reason (optional): ").strip()))
            case "r":
                question.decide(Respond(_input("Your answer: ")))
            case "v":
                self._say(visible(question.tool.source))

    def _edit(self) -> None:
        question = self._question
        try:
            edited = self._read(_input('name=value, or all the arguments as {"JSON": ...}: ').strip())
            problems = question.problems(edited)
        except ValueError as error:
            problems = [("", str(error))]
        for name, problem in problems:
            self._say(f"Not changed. {name} {problem}")
        if not problems:
            question.draft = edited
            self._say(visible(f"Before: {dumps(question.call.arguments)}\nAfter:  {dumps(edited)}"))

    def _read(self, text: str) -> Json:
        if text.startswith("{"):
            return dict(parse(text))
        name, equals, value = (part.strip() for part in text.partition("="))
        if not equals:
            raise ValueError("Write the argument's name, then =, then its value.")
        schema = self._question.tool.definition["parameters"]["properties"].get(name, {})
        return self._question.arguments | {name: _value(value, schema)}


def _value(text: str, schema: Json) -> object:
    """Text for an argument that takes text, and JSON for any other."""
    if schema.get("type") == "string" and not text.startswith('"'):
        return text
    try:
        return parse(text)
    except ValueError:
        return text


def _input(prompt: str) -> str:
    with interruptible():
        return input(prompt)


def describe(question: Question) -> str:
    call = question.call
    arguments = question.arguments
    if result := question.result:
        lines = [f"Review what {call.name} gave for {dumps(call.arguments)}, before it is sent:"]
        lines += [question.printed, result.text]
        if result.images:
            lines.append(f"(and {count(len(result.images), 'image')})")
    elif question.tool.runs_code:
        lines = [f"{call.name} wants to run:", *map(str, arguments.values())]
    else:
        lines = [f"{call.name} wants to run with {pretty(arguments)}"]
    if (earlier := call.earlier) and not result:
        lines.append(str(earlier))
        if earlier.doubt and earlier.arguments is not None:
            different = ", ".join(changed(earlier.arguments, arguments)) or "nothing"
            lines += [f"That call had {pretty(earlier.arguments)}", f"They differ in: {different}"]
    return visible("\n".join(filter(None, [question.note, *lines])))
