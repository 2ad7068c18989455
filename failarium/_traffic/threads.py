"""Which model exchange goes on from which. One tape may hold many conversations at once.

A request quotes the ids of the calls in its history, so its parent is the latest exchange that
issued one of them. That is enough where ids are unique. Some servers call every first call
"call_0", and some protocols have no ids. Then several exchanges could be the parent, and it is the
one whose own request has the most in common with this one.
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
        self._count = 0

    def add(self, position: int, key: RequestKey, meaning: Meaning | None) -> None:
        """Note that the exchange at `position` answered a request with this key."""
        if meaning is None or meaning.kind != "model":
            return
        self._count += 1
        for id in set(meaning.issued or [_NO_ID] * bool(meaning.calls)):
            self._issuers[id].append(_Issuer(self._count, position, key))

    def parent(self, key: RequestKey) -> int | None:
        """The position of the exchange that a request goes on from. None if it begins a thread."""
        ids = [id for id in key.quoted if id in self._issuers]
        if not ids and key.has_results and _NO_ID in self._issuers:
            ids = [_NO_ID]
        if not ids:
            return None
        rivals = {each.order: each for id in ids for each in self._issuers[id][-_MOST_RIVALS:]}
        latest_first = [rivals[order] for order in sorted(rivals, reverse=True)[:_MOST_RIVALS]]
        latest = latest_first[0]
        if all(len(self._issuers[id]) == 1 for id in ids):
            return latest.position
        outline = key.outline
        if latest.key.outline <= outline:  # The usual case, which spares the other comparisons.
            return latest.position
        return max(latest_first, key=lambda each: len(each.key.outline & outline)).position


def parents(tape: Tape, interpreter: Interpreter) -> dict[int, int]:
    """For each model exchange that goes on from an earlier one, the position of that one."""
    threads, found = Threads(), {}
    for position, exchange in enumerate(tape):
        key = interpreter.key(exchange.request)
        if key.kind == "model":
            parent = threads.parent(key)
            if parent is not None:
                found[position] = parent
            threads.add(position, key, interpreter.meaning(exchange))
    return found
