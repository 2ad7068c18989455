"""The tape that tells of one run: the recording, with what the run did besides."""

from collections import defaultdict
from collections.abc import Iterator

import attrs

from failarium._model.calls import Traffic
from failarium._model.tape import MAX_EXCHANGES, Exchange, Tape
from failarium._traffic.interpret import Interpreter
from failarium._traffic.run_marks import marked
from failarium._traffic.turns import numbers_by_position, turns_read_by
from failarium._util import limits

_Placed = tuple[Exchange, int | None]
"""An exchange, and which request of the run it is, if any."""


def run_tape(recording: Tape, traffic: Traffic) -> Tape:
    """`recording` with the run's retries and misses in it, and marks on what the run left out.

    The recorded exchanges keep their order and content, so every program is answered as before.
    """
    return attrs.evolve(recording, exchanges=[each for each, _ in _laid_out(recording, traffic)])


def turn_numbers(recording: Tape, traffic: Traffic, reader: Interpreter) -> dict[int, int]:
    """For the nth request of the run, counted from 0, the number of its turn on `run_tape`."""
    laid_out = _laid_out(recording, traffic)
    tape = attrs.evolve(recording, exchanges=[exchange for exchange, _ in laid_out])
    numbered = numbers_by_position(turns_read_by(tape, reader))
    return {nth: numbered[at] for at, (_, nth) in enumerate(laid_out) if nth is not None}


def _laid_out(recording: Tape, traffic: Traffic) -> list[_Placed]:
    room = min(limits.CALLS, MAX_EXCHANGES - len(recording))
    after: defaultdict[int, list[_Placed]] = defaultdict(list)
    played: dict[int, int] = {}
    furthest = -1
    for nth, (exchange, position) in enumerate(_in_order(traffic)):
        if position is not None and position not in played:
            played[position] = nth
            furthest = max(furthest, position)
        elif room > 0:
            room -= 1
            after[furthest].append(
                (marked(exchange, "missed" if position is None else "repeated"), nth)
            )
    exchanges = after[-1]
    for position, exchange in enumerate(recording):
        exchanges.append(
            (marked(exchange, None if position in played else "unused"), played.get(position))
        )
        exchanges += after[position]
    return exchanges


def _in_order(traffic: Traffic) -> Iterator[tuple[Exchange, int | None]]:
    """Each request of the run, with the position on the recording that answered it."""
    refused: defaultdict[int, list[Exchange]] = defaultdict(list)
    for answered_before, exchange in traffic._refused:
        refused[answered_before].append(exchange)
    for number in range(len(traffic.tape) + 1):
        yield from ((exchange, None) for exchange in refused[number])
        if number < len(traffic.tape):
            yield traffic.tape[number], traffic.used[number]
