"""Showing long work as it goes: one line, kept up to date in a notebook, a terminal or a log."""

import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, ParamSpec

from failarium._search.options import Step
from failarium._util.wording import CLEAR_LINE, count, safe, size

P = ParamSpec("P")
Show = Callable[[str], None]

_LOG_SECONDS, _NOTEBOOK_SECONDS, _TERMINAL_SECONDS = 2.0, 0.25, 0.05
_notebook_line = threading.Lock()
"""Held by the outermost work, so that a predicate that itself runs trials adds no lines."""


def step_line(step: Step, /) -> str:
    move = f": {step['move']}" if sys.stderr.isatty() or _in_notebook() else ""
    return f"{size(step['best'])} after {count(step['call'], 'call')}{move}"


def reading_line(path: Path, left: int, /) -> str:
    return f"reading {path.name}, {left:,} to go"


@contextmanager
def showing(line: Callable[P, str], *, eager: bool = True) -> Iterator[Callable[P, None]]:
    """A callback that shows what `line` makes of each event. If `eager`, a log gets the first."""
    place = _notebook() if _in_notebook() else _terminal() if sys.stderr.isatty() else _log(eager)
    with place as show:

        def callback(*event: P.args, **more: P.kwargs) -> None:
            show(safe(line(*event, **more)))

        yield callback


@contextmanager
def or_shown(
    callback: Callable[P, object] | None, line: Callable[P, str]
) -> Iterator[Callable[P, object] | None]:
    """The caller's callback. In a notebook, and only there, having none shows progress."""
    if callback is not None or not _in_notebook() or not _notebook_line.acquire(blocking=False):
        yield callback
        return
    try:
        with showing(line) as shown:
            yield shown
    finally:
        _notebook_line.release()


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def _paced(show: Show, *, first: float, then: float) -> Show:
    """`show` with the time taken added, from `first` seconds on, and `then` seconds apart."""
    started = time.monotonic()
    due = started + first

    def paced(line: str) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            show(f"{line}, {now - started:.0f} s")
            due = now + then

    return paced


@contextmanager
def _log(eager: bool) -> Iterator[Show]:
    write = partial(print, file=sys.stderr, flush=True)
    yield _paced(write, first=0 if eager else _LOG_SECONDS, then=_LOG_SECONDS)


@contextmanager
def _terminal() -> Iterator[Show]:
    def show(line: str) -> None:
        # A line that wraps could not be written over.
        fitting = line[: shutil.get_terminal_size().columns - 1]
        print(f"{CLEAR_LINE}{fitting}", end="\r", file=sys.stderr, flush=True)

    try:
        show("starting")
        yield _paced(show, first=0, then=_TERMINAL_SECONDS)
    finally:
        show("")


@contextmanager
def _notebook() -> Iterator[Show]:
    """Quick work shows nothing, and a finished line is cleared, so a cell keeps only its result."""
    handle: Any = None

    def show(line: str) -> None:
        nonlocal handle
        if handle is None:
            display = sys.modules["IPython"].display.display
            handle = display({"text/plain": line}, raw=True, display_id=True)
        else:
            handle.update({"text/plain": line}, raw=True)

    try:
        yield _paced(show, first=_NOTEBOOK_SECONDS, then=_NOTEBOOK_SECONDS)
    finally:
        if handle is not None:
            show("")
