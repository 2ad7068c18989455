"""Which model exchange goes on from which. One tape may hold many conversations at once.

A request quotes the ids of the calls in its history, so its parent is the latest exchange that
issued one of them. That is enough where ids are unique. Some servers call every first call
"call_0", and some protocols have no ids. Then several exchanges could be the parent. It is one
that nothing has gone on from yet, and of those, the one whose own request is most like this one.
"""

from collections import defaultdict
from typing import NamedTuple

from failarium._model.tape import Tape
from failarium._traffic.interpret import Interpreter, RequestKey
from failarium.sdk._adapter import Meaning

_NO_ID = ""
"""Stands for the id of every call that has none."""
_MOST_RIVALS = 64
"""How far back to look among exchanges that issued one id: as many conversations as run at once."""


class _Issuer(NamedTuple):
    order: int
    position: int
    key: RequestKey


class Threads:
    """The exchanges so far, by the ids that their answers issued."""

    def __init__(self) -> None:
        self._issuers: defaultdict[str, list[_Issuer]] = defaultdict(list)
        self._continued: set[int] = set()
        """The exchanges, by order, that a later answer has gone on from."""
        self._count = 0

    def add(self, position: int, key: RequestKey, meaning: Meaning | None) -> int | None:
        """Note that the exchange at `position` answered a request, and return its parent."""
        parent = self._find(key)
        # An error gives no answer, so the retry still goes on from the same place.
        if meaning is not None and (meaning.calls or meaning.text or meaning.issued):
            self._count += 1
            for id in set(meaning.issued or [_NO_ID] * bool(meaning.calls)):
                self._issuers[id].append(_Issuer(self._count, position, key))
            if parent is not None:
                self._continued.add(parent.order)
        return None if parent is None else parent.position

    def parent(self, key: RequestKey) -> int | None:
        """The position of the exchange that a request goes on from. None if it begins a thread."""
        found = self._find(key)
        return None if found is None else found.position

    def _find(self, key: RequestKey) -> _Issuer | None:
        ids = [id for id in key.quoted if id in self._issuers]
        if not ids and key.has_results and _NO_ID in self._issuers:
            ids = [_NO_ID]
        if not ids:
            return None
        rivals = {each.order: each for id in ids for each in self._issuers[id][-_MOST_RIVALS:]}
        if all(len(self._issuers[id]) == 1 for id in ids):
            return rivals[max(rivals)]
        open_ends = sorted(rivals.keys() - self._continued or rivals.keys(), reverse=True)
        if len(open_ends) == 1:
            return rivals[open_ends[0]]
        outline = key.outline
        latest_first = (rivals[order] for order in open_ends[:_MOST_RIVALS])
        return min(latest_first, key=lambda each: len(each.key.outline ^ outline))


def parents(tape: Tape, interpreter: Interpreter) -> dict[int, int]:
    """For each model exchange that goes on from an earlier one, the position of that one."""
    threads, found = Threads(), {}
    for position, exchange in enumerate(tape):
        key = interpreter.key(exchange.request)
        if key.kind == "model":
            parent = threads.add(position, key, interpreter.meaning(exchange))
            if parent is not None:
                found[position] = parent
    return found
