"""Awaiting from code that is not async, even in a thread whose own event loop is running.

All of the process's async predicates and programs run on one loop. A client, lock or semaphore
holds on to the loop that it first ran in, so one at module level would fail on a second loop.
"""

import asyncio
import inspect
import os
import threading
from collections.abc import Awaitable
from concurrent import futures
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Generic, TypeVar

from failarium._parallel.program_loop import Leftovers, ProgramLoop, running_program
from failarium._util import cancel
from failarium._util.errors import warn

R = TypeVar("R")

GRACE_SECONDS = 1.0
"""How long a cancelled program gets to end. After that it is taken to have blocked its loop."""

_lock = threading.Lock()
_loops: dict[tuple[int, int], list[ProgramLoop]] = {}
"""By process, since a loop does not survive a fork, and by depth. The first is the usual one."""
_blocked: list[ProgramLoop] = []
_depth: ContextVar[int] = ContextVar("failarium_await_depth", default=0)
"""An async predicate that replays an async program blocks its loop, so that needs the next one."""


def resolve(answer: R | Awaitable[R]) -> R:
    """Return `answer`, or what it gives when awaited. Cancelling the caller cancels the task."""
    if not inspect.isawaitable(answer):
        return answer
    task = _LoopTask(answer, None)
    try:
        return task.result()
    finally:
        task.cancel()


def run_program(main: Awaitable[R]) -> R:
    """Await `main`, and end what it leaves behind, as `asyncio.run` would.

    It returns only when all of that has ended, even if the caller is cancelled.
    """
    leftovers = Leftovers()
    task = _LoopTask(main, leftovers)
    try:
        return task.result()
    finally:
        task.cancel()
        if not futures.wait([task.ended], GRACE_SECONDS).done:
            _blocked.append(task.loop)  # Nothing can stop that code, so later work goes round it.
            futures.wait([task.ended])
            _blocked.remove(task.loop)
        leftovers.threads.shutdown()


class _LoopTask(Generic[R]):
    """One awaitable on the shared loop, as another thread sees it."""

    def __init__(self, work: Awaitable[R], leftovers: Leftovers | None) -> None:
        self.loop = _shared_loop()
        self.ended: futures.Future[R] = futures.Future()
        self._task: asyncio.Task[None] | None = None
        self._cancelled = False
        # The caller's context goes along, and with it the playback that the work is part of.
        asyncio.run_coroutine_threadsafe(self._run(work, leftovers), self.loop)

    def result(self) -> R:
        while not futures.wait([self.ended], cancel.POLL_SECONDS).done:
            cancel.check()
        return self.ended.result()

    def cancel(self) -> None:
        self._cancelled = True
        self.loop.call_soon_threadsafe(lambda: self._task and self._task.cancel())

    async def _run(self, work: Awaitable[R], leftovers: Leftovers | None) -> None:
        running_program.set(leftovers)
        _depth.set(_depth.get() + 1)
        self._task = asyncio.current_task()
        if self._cancelled:
            self.cancel()
        try:
            settle = partial(self.ended.set_result, await work)
        except BaseException as error:  # SystemExit and Ctrl-C too: they would stop the loop.
            settle = partial(self.ended.set_exception, error)
        self._task = None  # From here on, a cancellation must not cut the cleaning up short.
        if leftovers:
            await leftovers.cancel()
        settle()


def _shared_loop() -> ProgramLoop:
    with _lock:
        loops = _loops.setdefault((os.getpid(), _depth.get()), [])
        loop = next((loop for loop in loops if loop not in _blocked), None)
        if loop is None:
            loops.append(loop := ProgramLoop())
            threading.Thread(target=_serve, args=[loop], name="failarium-loop", daemon=True).start()
    if loop is not loops[0]:
        warn(
            "a program that timed out still blocks the event loop, so this runs on another; "
            "a client or a lock that was used on the first will fail here"
        )
    return loop


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # A program's inner task may call `sys.exit`. The task keeps that as its result.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
