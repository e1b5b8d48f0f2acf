"""The limit on a reply's tokens: the lowest of the user's, the budget's, and what the model accepts."""

from dataclasses import dataclass

from ..._util.text import Json
from ...errors import SettingError
from ..base import Request, Setup
from ..rules import Rules

LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
THINKING_BUDGETS = {"thinking": "budget_tokens", "reasoning": "max_tokens"}  # Anthropic's, and OpenRouter's
LEAST_THINKING = 1024  # Anthropic refuses a smaller budget


@dataclass
class Limit:
    """Writes the fields that may differ from one request to the next. They go last, after all that is cached."""

    setup: Setup
    rules: Rules
    given: Json  # the request's other fields, with the user's params in them
    field: str
    default: int | None = None  # for a format that insists on a limit
    least: int = 1

    names = (*LIMIT_FIELDS, *THINKING_BUDGETS)

    def __post_init__(self) -> None:
        self._users = self.setup.max_tokens
        if self.given.get(self.field, ...) is None:  # removed through params
            self._users = self.default = None
        for name in LIMIT_FIELDS:
            if (value := self.given.get(name)) is not None:
                if not isinstance(value, int):
                    raise SettingError(f"{name} in params must be a whole number, not {value!r}.")
                self._users = value
        self._thinking = {name: self.given[name] for name in THINKING_BUDGETS if self.given.get(name) is not None}

    def fields(self, request: Request) -> tuple[Json, int | None]:
        """The fields, and the limit in them if it is ours. The user's own is theirs to mend if it is refused."""
        budget = request.token_budget
        # To llama.cpp, a limit of -1 means none.
        if self._users is not None and (budget is None or 0 < self._users <= budget):
            limit = max(self._users, self.least) if self._users > 0 else self._users
            return {self.field: limit, **self._thinking_within(limit)}, None
        if (own := self._own(request)) is None:
            return dict(self._thinking), None
        return {self.field: own, **self._thinking_within(own)}, own

    def _own(self, request: Request) -> int | None:
        rules = self.rules
        limit = request.token_budget
        if self.default and self._users is None:
            wanted = self.default + sum(_budget(name, value) for name, value in self._thinking.items())
            limit = min(limit or wanted, wanted)
        if limit is None or (limit >= rules.max_output and not self.default):
            return None
        limit = min(limit, rules.highest_limit or limit)
        if rules.shared_window:
            room = rules.shared_window - request.size
            if limit >= room and not self.default:
                return None  # the server stops at the end of its window, which comes before the budget's
            # A tenth is spared for the error in our estimate of what is added later. With no room, the server decides.
            limit = min(limit, max(room * 9 // 10, LEAST_THINKING))
        return max(limit, self.least)

    def _thinking_within(self, limit: int) -> Json:
        """Thinking comes out of the same limit, and its budget must be the lower of the two."""
        fields = {}
        for name, value in self._thinking.items():
            if not 0 < limit <= _budget(name, value):
                fields[name] = value
            elif limit > LEAST_THINKING:
                fields[name] = value | {THINKING_BUDGETS[name]: max(limit // 2, LEAST_THINKING)}
        return fields


def _budget(name: str, value: object) -> int:
    budget = value.get(THINKING_BUDGETS[name]) if isinstance(value, dict) else None
    return budget if isinstance(budget, int) else 0
