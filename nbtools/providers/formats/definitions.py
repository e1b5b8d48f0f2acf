"""Tool definitions as one endpoint accepts them. Calls are still checked against the tools' own schemas."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..._util.text import Json, digest, dumps
from ...messages import Proposal
from ...tools.names import accepted_name
from ..rules import Rules

_PLAIN_KEY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
# llama.cpp cannot use a pattern that is not anchored or has a class such as \d. OpenAI refuses \p{L} and lookarounds.
_PLAIN_PATTERN = re.compile(r"(?!.*(\\[A-Za-z0]|\(\?[^:]))\^.*\$")


class Definitions:
    """Gives aliases to parameters whose names would be refused, and puts such patterns into words."""

    def __init__(self, tools: Sequence[Json], rules: Rules) -> None:
        self._rules = rules
        self._real_names: dict[str, str] = {}
        self.sent = [tool | {"parameters": self._schema(tool["parameters"])} for tool in tools]

    def restore(self, calls: tuple[Proposal, ...]) -> tuple[Proposal, ...]:
        """The calls with real names in place of the aliases."""
        restored = []
        for call in calls:
            if any(alias in call.arguments for alias in self._real_names):
                call = replace(call, arguments=dumps(self._renamed(json.loads(call.arguments))))
            restored.append(call)
        return tuple(restored)

    def _schema(self, node: Any) -> Any:
        """Only the keywords that tools/schemas/portable.py leaves can hold another schema."""
        if not isinstance(node, dict):
            return node
        schema = dict(node)
        for name in ("items", "additionalProperties"):
            if name in node:
                schema[name] = self._schema(node[name])
        if "anyOf" in node:
            schema["anyOf"] = [self._schema(option) for option in node["anyOf"]]
        if "properties" in node:
            schema["properties"] = dict(self._property(*pair) for pair in node["properties"].items())
        if isinstance(node.get("required"), list):
            schema["required"] = [self._alias(key) for key in node["required"]]
        if "pattern" in node and not (self._rules.takes_patterns and _PLAIN_PATTERN.fullmatch(str(node["pattern"]))):
            schema = _noted(schema, f"must match the regular expression {schema.pop('pattern')}")
        return schema

    def _property(self, key: str, node: Any) -> tuple[str, Any]:
        alias, schema = self._alias(key), self._schema(node)
        return alias, schema if alias == key else _noted(schema, f"stands for {dumps(key)}")

    def _alias(self, key: str) -> str:
        if self._rules.takes_any_key or _PLAIN_KEY.fullmatch(key):
            return key
        # The hash sets it apart from every other key, so it can be renamed wherever it turns up in a call.
        alias = f"{accepted_name(key)[: min(len(key), 50)].strip('_') or 'key'}_{digest(key)[:8]}"
        self._real_names[alias] = key
        return alias

    def _renamed(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._renamed(item) for item in value]
        if not isinstance(value, dict):
            return value
        renamed = {}
        for key, child in value.items():
            real = self._real_names.get(key, key)
            renamed[key if real in value else real] = self._renamed(child)  # given both, neither is lost
        return renamed


def _noted(schema: Json, note: str) -> Json:
    return schema | {"description": f"{schema.get('description', '')} ({note})".lstrip()}
