"""Ctrl-C for threads.

A signal reaches only the main thread. Work that runs elsewhere is put in a `scope`, and whatever
waits calls `check`, so every workflow has one thing to handle: `KeyboardInterrupt`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event

POLL_SECONDS = 0.05
"""The longest that anything should wait between two checks."""

_events: ContextVar[tuple[Event, ...]] = ContextVar("cancel", default=())


@contextmanager
def scope(event: Event) -> Iterator[None]:
    """Make `check` raise inside this block once `event` is set. Scopes nest."""
    token = _events.set((*_events.get(), event))
    try:
        yield
    finally:
        _events.reset(token)


def check() -> None:
    """Raise `KeyboardInterrupt` if any enclosing scope was cancelled."""
    if any(event.is_set() for event in _events.get()):
        raise KeyboardInterrupt
