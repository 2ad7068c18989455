"""The tool calls of a run, each counted once however many messages tell of it."""

import re
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping
from itertools import chain
from typing import Any

import attrs

from failarium._model.calls import Call
from failarium._traffic.converted_arguments import became
from failarium.sdk._adapter import Meaning, ToolResult


class CallLinker:
    """Joins a model's call, the request that carries it out, and the result that goes back."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self._unsent: defaultdict[str, deque[int]] = defaultdict(deque)
        self._unheard: defaultdict[str | None, deque[int]] = defaultdict(deque)
        self._answers: defaultdict[Hashable, set[int]] = defaultdict(set)
        """For each request to a model, the calls in its answers so far."""

    def model(self, position: int | None, meaning: Meaning, request: Hashable = None) -> list[int]:
        """Add a model's exchange. Return the calls that its results end, and that sent nothing.

        `request` is equal for requests that ask the same. It tells a retry from the next turn
        where calls have no ids, or the same id in every turn.
        """
        earlier = set() if request is None else self._answers[request]
        heard = [self._hear(result, earlier) for result in meaning.results]
        new = range(len(self.calls), len(self.calls) + len(meaning.calls))
        self.calls += [
            Call(tool=c.name, arguments=c.arguments, id=c.id, exchange=position, asked=position)
            for c in meaning.calls
        ]
        # A program that asks again acts on the newest answer, so those calls go first.
        add = deque.appendleft if earlier else deque.append
        for at in reversed(new) if earlier else new:
            add(self._unsent[_arguments(self.calls[at])], at)
            add(self._unheard[self.calls[at].id], at)
        earlier.update(new)
        return [at for at in heard if at is not None]

    def tool(self, position: int | None, meaning: Meaning, marks: Mapping[str, Any]) -> None:
        """Add a tool's exchange. `marks` are more fields for its call."""
        for made in meaning.calls:
            call = Call(tool=made.name, arguments=made.arguments)
            # Only a function says whether it is an effect. It alone gets converted arguments.
            at = self._asker(call, is_function=meaning.effect is not None)
            if at is None:
                at = len(self.calls)
                self.calls.append(call)
            else:
                self._no_longer_unsent(at)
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

    def _asker(self, made: Call, *, is_function: bool) -> int | None:
        """The model's call that `made` carries out, if there is one."""
        waiting: Iterable[int] = self._unsent.get(_arguments(made), ())
        if is_function:
            others = (at for each in self._unsent.values() for at in each)
            converted = (at for at in others if became(self.calls[at].arguments, made.arguments))
            waiting = chain(waiting, converted)
        return next((at for at in waiting if is_name_for(self.calls[at].tool, made.tool)), None)

    def _no_longer_unsent(self, at: int) -> None:
        arguments = _arguments(self.calls[at])
        self._unsent[arguments].remove(at)
        if not self._unsent[arguments]:
            del self._unsent[arguments]

    def _hear(self, result: ToolResult, own: set[int]) -> int | None:
        """Without ids, results are told apart by their tool's name and their order.

        `own` are the calls in earlier answers to this very request, which it cannot be answering.
        """
        waiting = self._unheard[result.id]
        named = (at for at in waiting if result.id or result.name in (None, self.calls[at].tool))
        at = next((at for at in named if at not in own), None)
        if at is None:
            return None
        waiting.remove(at)
        if self.calls[at].sent:
            return None
        self._no_longer_unsent(at)
        self._settle(at, result)
        return at

    def _settle(self, at: int, result: ToolResult) -> None:
        self.calls[at] = attrs.evolve(
            self.calls[at], delivered=True, result=result.content, error=result.error
        )


def is_name_for(shown: str, tool: str) -> bool:
    """Whether a model may know `tool` as `shown`. Frameworks add a prefix, as in shop__refund."""
    return re.fullmatch(rf"(?:.*[\W_])?{re.escape(tool)}", shown) is not None


def _arguments(call: Call) -> str:
    return attrs.evolve(call, tool="", arguments=call.arguments or {}).identity


def tool_calls(meanings: Iterable[tuple[int | None, Meaning]]) -> tuple[Call, ...]:
    """The calls in a run, given each exchange's position (None for a miss) and meaning."""
    linker = CallLinker()
    for position, meaning in meanings:
        if meaning.kind == "model":
            linker.model(position, meaning)
        elif meaning.kind == "tool":
            linker.tool(position, meaning, {})
    return tuple(linker.calls)
