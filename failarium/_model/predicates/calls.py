"""Predicates over tool calls, for failures that a framework swallows before it exits with 0."""

import json
import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import attrs

from failarium._model.calls import Call
from failarium._model.outcome import Outcome
from failarium._model.predicates.base import Predicate
from failarium._util import validators
from failarium._util.errors import invalid

_COUNT = [validators.required, validators.between(1, math.inf)]


def tool_called(
    tool: str | None = None, *, arguments: Mapping[str, Any] | None = None, times: int = 1
) -> Predicate:
    """A predicate: a tool was called `times` times or more with at least these arguments.

    Objects match if they have the given members, at any depth. All else must be equal.
    """
    try:
        text = json.dumps({**(arguments or {})}, sort_keys=True, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise invalid(f"arguments must be a JSON object, not {arguments!r}") from error
    return ToolCalled(tool, text, times)


def call_repeated(times: int, *, tool: str | None = None) -> Predicate:
    """A predicate: one tool was called `times` times or more with the same arguments.

    With `tool`, only that tool counts.
    """
    return CallRepeated(tool, times)


def tool_failed(tool: str | None = None, *, containing: str = "") -> Predicate:
    """A predicate: a tool returned an error that contains this text. By default, any tool."""
    return ToolFailed(tool, containing)


def _a_name(_: Any, __: Any, tool: Any) -> None:
    if not (tool is None or (isinstance(tool, str) and tool)):
        raise invalid(f"a tool is given by its name, or by None for any, not {tool!r}")


@attrs.frozen(repr=False)
class _OverCalls(Predicate):
    tool: str | None = attrs.field(validator=_a_name)

    def _calls(self, outcome: Outcome) -> list[Call]:
        return [call for call in outcome.calls if self.tool in (None, call.tool)]

    def _spelled(self, first: object, **options: object) -> str:
        given = [f"{name}={value!r}" for name, value in options.items() if value]
        return f"{self.kind}({', '.join([repr(first), *given] if first else given)})"


@attrs.frozen(repr=False)
class ToolCalled(_OverCalls):
    kind = "tool_called"
    arguments: str = attrs.field()
    """A JSON object, as text so that it cannot change."""
    times: int = attrs.field(validator=_COUNT)

    @arguments.validator
    def _an_object(self, _: Any, text: str) -> None:
        if not isinstance(json.loads(text), dict):
            raise invalid(f"arguments must be a JSON object, not {text}")

    def holds(self, outcome: Outcome) -> bool:
        wanted = json.loads(self.arguments)
        hits = [not wanted or _includes(call.arguments, wanted) for call in self._calls(outcome)]
        return sum(hits) >= self.times

    def __repr__(self) -> str:
        times = self.times if self.times > 1 else None
        return self._spelled(self.tool, arguments=json.loads(self.arguments), times=times)


@attrs.frozen(repr=False)
class CallRepeated(_OverCalls):
    kind = "call_repeated"
    times: int = attrs.field(validator=_COUNT)

    def holds(self, outcome: Outcome) -> bool:
        counts = Counter(call.identity for call in self._calls(outcome))
        return max(counts.values(), default=0) >= self.times

    def __repr__(self) -> str:
        return self._spelled(self.times, tool=self.tool)


@attrs.frozen(repr=False)
class ToolFailed(_OverCalls):
    kind = "tool_failed"
    containing: str = attrs.field()

    @containing.validator
    def _text(self, _: Any, text: object) -> None:
        if not isinstance(text, str):
            raise invalid(f"the text to look for must be a string, not {text!r}")

    def holds(self, outcome: Outcome) -> bool:
        return bool(self.failed_calls(outcome))

    def failed_calls(self, outcome: Outcome) -> list[Call]:
        failed = (call for call in self._calls(outcome) if call.error)
        return [c for c in failed if not self.containing or _mentions(c.result, self.containing)]

    def __repr__(self) -> str:
        return self._spelled(self.tool, containing=self.containing)


def _includes(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict) and isinstance(value, dict):
        return all(key in value and _includes(value[key], item) for key, item in wanted.items())
    if isinstance(wanted, list) and isinstance(value, list):
        return len(value) == len(wanted) and all(map(_includes, value, wanted))
    return bool(value == wanted) and isinstance(value, bool) == isinstance(wanted, bool)


def _mentions(value: Any, text: str) -> bool:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return any(_mentions(item, text) for item in items)
    return text in (value if isinstance(value, str) else json.dumps(value))
