"""The tool calls of a run, each counted once however many messages tell of it."""

import re
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import attrs

from failarium._model.calls import Call
from failarium._traffic.converted_arguments import became
from failarium.sdk._adapter import Meaning, ToolCall, ToolResult

_RANDOM_ID = 16
"""An id of this length is used once. A shorter one, such as "call_0", may come in every turn."""


class CallLinker:
    """Joins a model's call, the requests that carry it out, and the result that goes back."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.more_exchanges: defaultdict[int, list[int]] = defaultdict(list)
        """For a call that took several requests, the positions of all but its own `exchange`."""
        self._unsent: defaultdict[str, deque[int]] = defaultdict(deque)
        self._unheard: defaultdict[str | None, deque[int]] = defaultdict(deque)
        self._latest: dict[str | None, int] = {}
        """The latest call that a model gave each id."""
        self._told: set[str] = set()
        """The ids of the results that a model has been given."""
        self._suspended: defaultdict[str, deque[int]] = defaultdict(deque)
        self._answers: defaultdict[Hashable, set[int]] = defaultdict(set)
        """For each request to a model, the calls in its answers so far."""

    def add(
        self,
        position: int | None,
        meaning: Meaning,
        request: Hashable = None,
        marks: Mapping[str, Any] = {},
    ) -> list[int]:
        """Add an exchange. Return the calls that ran in the program, and whose results it holds.

        Args:
            request: Equal for requests that ask the same. It tells a retry from the next turn
                where calls have no ids, or the same id in every turn.
            marks: More fields for the call of a tool's exchange.
        """
        if meaning.kind == "model":
            return self._model(position, meaning, request)
        queues = (self._suspended[name] for name in meaning.resumes)
        resumed = next((queue.popleft() for queue in queues if queue), None)
        if meaning.kind == "tool":
            for made in meaning.calls:
                at = self._asked_for(made, meaning) if resumed is None else resumed
                self._send(at, position, tool=made.name, **marks)
                if position is not None:
                    self._answered(at, meaning)
        elif resumed is not None and position is not None:
            self.more_exchanges[resumed].append(position)
            self._answered(resumed, meaning)
        return []

    def _model(self, position: int | None, meaning: Meaning, request: Hashable) -> list[int]:
        own = set() if request is None else self._answers[request]
        untold = [r for r in meaning.earlier_results if r.id and r.id not in self._told]
        heard = [self._hear(result, own) for result in (*untold, *meaning.results)]
        asked = self._fetched(position, meaning.calls) if meaning.resumes else meaning.calls
        new = range(len(self.calls), len(self.calls) + len(asked))
        self.calls += [
            Call(tool=c.name, arguments=c.arguments, id=c.id, exchange=position, asked=position)
            for c in asked
        ]
        # A program that asks again acts on the newest answer, so those calls go first.
        add = deque.appendleft if own else deque.append
        for at in reversed(new) if own else new:
            add(self._unsent[_arguments(self.calls[at])], at)
            add(self._unheard[self.calls[at].id], at)
            self._latest[self.calls[at].id] = at
        own.update(new)
        for result in meaning.hosted_results:
            self._hear(result, set())
        return [at for at in heard if at is not None]

    def _fetched(self, position: int | None, calls: tuple[ToolCall, ...]) -> tuple[ToolCall, ...]:
        """Return the new calls of an answer that is fetched, perhaps not for the first time.

        If it says more than it did before, the calls that were known move here and are made whole.
        """
        known = {self._latest[c.id]: c for c in calls if c.id and c.id in self._latest}
        new = tuple(call for call in calls if call not in known.values())
        if new or any(self.calls[at].arguments != call.arguments for at, call in known.items()):
            for at, call in known.items():
                old = self.calls[at]
                exchange = old.exchange if old.sent else position
                self.calls[at] = attrs.evolve(
                    old, arguments=call.arguments, asked=position, exchange=exchange
                )
                if not (old.sent or old.delivered):
                    _take(self._unsent, _arguments(old), at)
                    self._unsent[_arguments(self.calls[at])].append(at)
        return new

    def _asked_for(self, made: ToolCall, meaning: Meaning) -> int:
        """The model's call that a request to a tool carries out, or else a new one."""
        call = Call(tool=made.name, arguments=made.arguments)
        waiting: Iterable[int] = self._unsent.get(_arguments(call), ())
        # Only a function says whether it is an effect. It alone gets converted arguments.
        if meaning.effect is not None:
            others = (at for each in self._unsent.values() for at in each)
            converted = (at for at in others if became(self.calls[at].arguments, call.arguments))
            waiting = chain(waiting, converted)
        at = next((at for at in waiting if is_name_for(self.calls[at].tool, call.tool)), None)
        if at is None:
            self.calls.append(call)
            return len(self.calls) - 1
        _take(self._unsent, _arguments(self.calls[at]), at)
        return at

    def _send(self, at: int, position: int | None, **fields: Any) -> None:
        call = self.calls[at]
        if call.sent and call.exchange is not None:
            self.more_exchanges[at].append(call.exchange)
        self.calls[at] = attrs.evolve(
            call, exchange=position, sent=True, missed=position is None, **fields
        )

    def _answered(self, at: int, meaning: Meaning) -> None:
        if meaning.suspended:
            self._suspended[meaning.suspended].append(at)
        elif meaning.results:
            self._settle(at, meaning.results[-1])

    def _hear(self, result: ToolResult, own: set[int]) -> int | None:
        """`own` are the calls in earlier answers to this very request, which it cannot answer."""
        at = next((at for at in self._candidates(result) if at not in own), None)
        if result.id:
            self._told.add(result.id)
        if at is None:
            return None
        _take(self._unheard, self.calls[at].id, at)
        if self.calls[at].sent:
            return None
        _take(self._unsent, _arguments(self.calls[at]), at)
        self._settle(at, result)
        return at

    def _candidates(self, result: ToolResult) -> Iterator[int]:
        """The calls that a result may belong to, the likeliest first.

        Where ids are optional, a client may make one up for a call that had none, or leave out the
        one that it had. Results are then told apart by their tool's name and their order.
        """
        id, name = result.id, result.name
        if id and id in self._latest:
            yield from self._unheard.get(id, ())
        elif not (id and id in self._told and len(id) >= _RANDOM_ID):
            without_ids = self._unheard.get(None, ())
            yield from (at for at in without_ids if name in (None, self.calls[at].tool))
        if name and not id:
            unheard = (at for waiting in self._unheard.values() for at in waiting)
            yield from (at for at in unheard if self.calls[at].tool == name)

    def _settle(self, at: int, result: ToolResult) -> None:
        self.calls[at] = attrs.evolve(
            self.calls[at], delivered=True, result=result.content, error=result.error
        )


def is_name_for(shown: str, tool: str) -> bool:
    """Whether a model may know `tool` as `shown`. Frameworks add a prefix, as in shop__refund."""
    return re.fullmatch(rf"(?:.*[\W_])?{re.escape(tool)}", shown) is not None


def _take(queues: dict[Any, deque[int]], key: Hashable, at: int) -> None:
    """Remove a call from its queue. An empty queue goes too, since some searches visit them all."""
    queues[key].remove(at)
    if not queues[key]:
        del queues[key]


def _arguments(call: Call) -> str:
    return attrs.evolve(call, tool="", arguments=call.arguments or {}).identity


def linked(meanings: Iterable[tuple[int | None, Meaning]]) -> CallLinker:
    """The calls in a run, given each exchange's position (None for a miss) and meaning."""
    linker = CallLinker()
    for position, meaning in meanings:
        linker.add(position, meaning)
    return linker


def tool_calls(meanings: Iterable[tuple[int | None, Meaning]]) -> tuple[Call, ...]:
    return tuple(linked(meanings).calls)
