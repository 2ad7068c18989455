"""Requests that are sent while the program is already dying.

When one of several concurrent requests crashes a program, how many others were sent by then is a
matter of timing. A replay may send one more than the tape holds. Refused at once, it would raise an
error of its own before the real one came. So a refusal waits, to give the crash time to happen.
"""

import asyncio
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from weakref import WeakSet

from failarium._traffic.response_schedule import Pause

_GLANCE = 0.1
"""Seconds for which any miss waits, to see whether other requests come beside it."""
_TIME_TO_DIE = 2.0
"""Seconds after the latest answer, by which a program that it killed has ended."""


class Company:
    """Who is sending requests in one run: threads, which include connections, and tasks."""

    def __init__(self, *, was_concurrent: bool) -> None:
        """`was_concurrent` is said of the recorded run. Its siblings may all be over by now."""
        self._was_concurrent = was_concurrent
        self._callers: defaultdict[str, WeakSet[Any]] = defaultdict(WeakSet)
        self._requests = 0
        self._answered = 0.0

    def arrive(self, origin: str, *, answered: bool) -> None:
        self._callers[origin].add(_caller())
        self._requests += 1
        if answered or not self._answered:
            self._answered = time.monotonic()

    def wait_of_latest(self, origin: str) -> "Wait":
        others = (each for each in self._callers[origin] if each is not _caller())
        return Wait(self, self._requests, self._was_concurrent or any(map(_is_running, others)))

    def has_arrivals_since(self, number: int) -> bool:
        return self._requests > number

    def may_be_dying(self) -> bool:
        return time.monotonic() < self._answered + _TIME_TO_DIE


class Wait:
    """The time for which one miss is held back."""

    def __init__(self, company: Company, number: int, accompanied: bool) -> None:
        self._company, self._number, self._accompanied = company, number, accompanied

    @property
    def is_concurrent(self) -> bool:
        return self._accompanied or self._company.has_arrivals_since(self._number)

    def __iter__(self) -> Iterator[Pause]:
        yield Pause(time.monotonic() + _GLANCE)
        while self.is_concurrent and self._company.may_be_dying():
            yield Pause(time.monotonic() + _GLANCE)


def _caller() -> threading.Thread | asyncio.Task[Any]:
    try:
        return asyncio.current_task() or threading.current_thread()
    except RuntimeError:  # No loop runs in this thread.
        return threading.current_thread()


def _is_running(caller: threading.Thread | asyncio.Task[Any]) -> bool:
    return caller.is_alive() if isinstance(caller, threading.Thread) else not caller.done()
