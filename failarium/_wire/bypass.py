"""Keeping the socket hooks away from traffic that a session already knows of."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_bypassing = ContextVar("failarium_bypassing", default=False)
is_bypassed = _bypassing.get


@contextmanager
def bypassed() -> Iterator[None]:
    """What the caller connects to and sends meanwhile is neither recorded nor answered."""
    token = _bypassing.set(True)
    try:
        yield
    finally:
        _bypassing.reset(token)
