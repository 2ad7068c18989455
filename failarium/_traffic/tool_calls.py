"""The tool calls of a run, each counted once however many messages tell of it."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from itertools import repeat
from typing import Any

import attrs

from failarium._model.calls import Call
from failarium.sdk._adapter import Meaning, ToolResult


class _CallLinker:
    def __init__(self) -> None:
        self.calls: list[Call] = []
        self._unsent: defaultdict[str, deque[int]] = defaultdict(deque)
        self._unheard: defaultdict[str | None, deque[int]] = defaultdict(deque)

    def model(self, position: int | None, meaning: Meaning) -> None:
        for result in meaning.results:
            self._hear(result)
        for asked in meaning.calls:
            call = Call(
                tool=asked.name,
                arguments=asked.arguments,
                id=asked.id,
                exchange=position,
                asked=position,
            )
            self._unsent[_arguments(call)].append(len(self.calls))
            self._unheard[call.id].append(len(self.calls))
            self.calls.append(call)

    def tool(self, position: int | None, meaning: Meaning, marks: Mapping[str, Any]) -> None:
        for made in meaning.calls:
            call = Call(tool=made.name, arguments=made.arguments)
            waiting = self._unsent[_arguments(call)]
            # Frameworks show a server's tools to the model under a prefix, as in shop__refund.
            name = re.compile(rf"(?:.*[\W_])?{re.escape(call.tool)}")
            at = next((at for at in waiting if name.fullmatch(self.calls[at].tool)), None)
            if at is None:
                at = len(self.calls)
                self.calls.append(call)
            else:
                waiting.remove(at)
            self.calls[at] = attrs.evolve(
                self.calls[at],
                tool=call.tool,
                exchange=position,
                sent=True,
                missed=position is None,
                **marks,
            )
            if meaning.results and position is not None:
                self._settle(at, meaning.results[-1])

    def _hear(self, result: ToolResult) -> None:
        """Without ids, results are told apart by their tool's name and their order."""
        waiting = self._unheard[result.id]
        named = (at for at in waiting if result.id or result.name in (None, self.calls[at].tool))
        if (at := next(named, None)) is not None:
            waiting.remove(at)
            if not self.calls[at].sent:
                self._unsent[_arguments(self.calls[at])].remove(at)
                self._settle(at, result)

    def _settle(self, at: int, result: ToolResult) -> None:
        self.calls[at] = attrs.evolve(
            self.calls[at], delivered=True, result=result.content, error=result.error
        )


def _arguments(call: Call) -> str:
    return attrs.evolve(call, tool="", arguments=call.arguments or {}).identity


def tool_calls(
    meanings: Iterable[tuple[int | None, Meaning]], marks: Iterable[Mapping[str, Any]] = repeat({})
) -> tuple[Call, ...]:
    """The calls in a run, given each exchange's position (None for a miss) and meaning.

    `marks` has, for each exchange, more fields for the call that it sends.
    """
    ledger = _CallLinker()
    for (position, meaning), its_marks in zip(meanings, marks, strict=False):
        if meaning.kind == "model":
            ledger.model(position, meaning)
        elif meaning.kind == "tool":
            ledger.tool(position, meaning, its_marks)
    return tuple(ledger.calls)
