"""The tape of a failing case: the recording, with what the failing run did besides."""

from collections import defaultdict
from collections.abc import Iterator

import attrs

from failarium._model.calls import Traffic
from failarium._model.tape import MAX_EXCHANGES, Exchange, Tape
from failarium._traffic.run_marks import marked
from failarium._util import limits


def failing_tape(recording: Tape, traffic: Traffic) -> Tape:
    """`recording` with the run's retries and misses in it, and marks on what the run left out.

    The recorded exchanges keep their order and content, so every program is answered as before.
    """
    room = min(limits.CALLS, MAX_EXCHANGES - len(recording))
    after: defaultdict[int, list[Exchange]] = defaultdict(list)
    played: set[int] = set()
    furthest = -1
    for exchange, position in _in_order(traffic):
        if position is not None and position not in played:
            played.add(position)
            furthest = max(furthest, position)
        elif room > 0:
            room -= 1
            after[furthest].append(marked(exchange, "missed" if position is None else "repeated"))
    exchanges = after[-1]
    for position, exchange in enumerate(recording):
        exchanges.append(marked(exchange, None if position in played else "unused"))
        exchanges += after[position]
    return attrs.evolve(recording, exchanges=exchanges)


def _in_order(traffic: Traffic) -> Iterator[tuple[Exchange, int | None]]:
    """Each request of the run, with the position on the recording that answered it."""
    refused: defaultdict[int, list[Exchange]] = defaultdict(list)
    for answered_before, exchange in traffic._refused:
        refused[answered_before].append(exchange)
    for number in range(len(traffic.tape) + 1):
        yield from ((exchange, None) for exchange in refused[number])
        if number < len(traffic.tape):
            yield traffic.tape[number], traffic.used[number]
