"""Letting concurrent answers finish in their recorded order, without their recorded delays.

A recording marks each exchange that overlapped another with the times at which it began and ended.
On replay, the last piece of such an answer waits for those that ended while it was under way. A
changed program may never ask for one of them. So the wait for a request is short: about as long as
the recorded program took to send it.
"""

import re
import time
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property
from threading import Event
from typing import NamedTuple

import attrs

from failarium._model.tape import Exchange, Response, Tape
from failarium._traffic.recorder import without
from failarium._traffic.response_schedule import Pause

_HEADER = "Failarium-Overlap"
"""It is stored as a header of the answer, so that it stays with that through every edit."""
_MARK = re.compile(r"began=(\d{1,9}\.\d+); ended=(\d{1,9}\.\d+)")
_SPACING = 0.05
"""Seconds between two answers, at most, so that the program takes one in before the next comes."""
_PATIENCE, _MOST_PATIENCE = 0.25, 30.0
"""Seconds of silence, besides twice the recorded ones, after which a request is not coming."""


class Timing(NamedTuple):
    """When an exchange began and when its last piece came, in seconds from the run's start."""

    began: float
    ended: float


def marked(exchanges: Sequence[Exchange], spans: Sequence[Timing]) -> Iterator[Exchange]:
    """`exchanges`, which are in the order in which they began, with the marks that they need."""
    whole = [at for at, each in enumerate(exchanges) if each.response.ending != "open"]
    overlapping: set[int] = set()
    latest = None
    for at in whole:
        if latest is not None and spans[at].began < spans[latest].ended:
            overlapping |= {at, latest}
        if latest is None or spans[at].ended > spans[latest].ended:
            latest = at
    for at, exchange in enumerate(exchanges):
        if at in overlapping:
            mark = _HEADER, f"began={spans[at].began:.4f}; ended={spans[at].ended:.4f}"
            response = attrs.evolve(exchange.response, headers=(*exchange.response.headers, mark))
            exchange = attrs.evolve(exchange, response=response)
        yield exchange


def unmarked(response: Response) -> Response:
    if response.header(_HEADER) is None:
        return response
    return attrs.evolve(response, headers=without(response.headers, frozenset([_HEADER.lower()])))


class CompletionOrder:
    """The order of one run's answers."""

    def __init__(self, tape: Tape) -> None:
        marks = (_MARK.fullmatch(each.response.header(_HEADER) or "") for each in tape)
        self._spans = {at: Timing(float(m[1]), float(m[2])) for at, m in enumerate(marks) if m}
        self._by_end = sorted(self._spans, key=self._end)
        self._sent = {position: Event() for position in self._spans}
        self._sent_at: dict[int, float] = {}
        self._asked: set[int] = set()
        self._given_up: set[int] = set()
        self._active = time.monotonic()

    @property
    def has_overlaps(self) -> bool:
        return bool(self._spans)

    def turn(self, position: int) -> Iterator[Pause] | None:
        """What the last piece of an answer waits for. A transport sends it straight afterwards."""
        self._active = time.monotonic()
        self._asked.add(position)
        return self._wait(position) if position in self._spans else None

    def _wait(self, position: int) -> Iterator[Pause]:
        span, by_end = self._spans[position], self._by_end
        first, own = (bisect_left(by_end, moment, key=self._end) for moment in span)
        earlier = by_end[first:own]
        for other in reversed(earlier):
            while not (self._sent[other].is_set() or other in self._given_up):
                # One that was asked for may itself be waiting for a request.
                wait = self._longest_wait if other in self._asked else self._patience[other]
                if time.monotonic() >= (until := self._active + wait):
                    self._given_up.add(other)
                yield Pause(until, self._sent[other])
        if last := [other for other in earlier if other in self._sent_at][-1:]:
            gap = min(span.ended - self._end(last[0]), _SPACING)
            yield Pause(self._sent_at[last[0]] + gap)
        self._sent_at[position] = self._active = time.monotonic()
        self._sent[position].set()

    def _end(self, position: int) -> float:
        return self._spans[position].ended

    @cached_property
    def _longest_wait(self) -> float:
        return 2 * max(self._patience.values())

    @cached_property
    def _patience(self) -> dict[int, float]:
        """How long to wait for each request, going by the silence before it in the recording."""
        moments = sorted(moment for span in self._spans.values() for moment in span)
        waits = {}
        for position, span in self._spans.items():
            silence = span.began - moments[max(bisect_left(moments, span.began) - 1, 0)]
            waits[position] = min(_PATIENCE + 2 * silence, _MOST_PATIENCE)
        return waits
