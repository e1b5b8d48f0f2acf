"""A typed answer. The model gives it by calling one more tool, which every provider can do beside other tools."""

import re
import sys
from typing import Any

from .._util.text import parse
from ..messages import FINAL_ANSWER
from ..tools.results.render import render
from ..tools.tool import Tool

REQUEST = f"When you have the answer, give it by calling {FINAL_ANSWER}, with no other call beside it."


class Output:
    """The type that an answer must have, as the tool that takes it."""

    def __init__(self, kind: Any) -> None:
        from ..tools.functions.signature import of_output

        schema, self.wrapped = of_output(kind)
        self.tool = Tool(dict, schema=schema, name=FINAL_ANSWER, description="Give your final answer.", source="")
        # A pydantic model's fields may go by aliases in its schema.
        names = getattr(kind, "model_fields", None) or self.tool.definition["parameters"]["properties"]
        self.fields = [] if self.wrapped else list(names)

    def read(self, arguments: Any) -> Any:
        """The value, or a ValueError that says what is wrong."""
        value = self.tool.schema.check(self.tool.schema.mend(arguments) if isinstance(arguments, dict) else arguments)
        return value["value"] if self.wrapped else value

    def read_text(self, text: str) -> Any:
        """For a model that wrote its JSON as text."""
        data = parse(re.sub(r"\A```\w*|```\Z", "", text.strip()))
        wrap = self.wrapped and not (isinstance(data, dict) and data.keys() == {"value"})
        return self.read({"value": data} if wrap else data)

    def as_text(self, value: Any) -> str:
        return render(value, sys.maxsize).text
