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
from typing import Any, Generic, TypeVar

from failarium._util import cancel

R = TypeVar("R")

GRACE_SECONDS = 1.0
"""How long a cancelled program gets to end. After that it is taken to have blocked its loop."""

_lock = threading.Lock()
_loops: dict[tuple[int, int], asyncio.AbstractEventLoop] = {}
"""By process, since a loop does not survive a fork, and by depth."""
_depth: ContextVar[int] = ContextVar("failarium_await_depth", default=0)
"""An async predicate that replays an async program blocks its loop, so that needs the next one."""
_started: ContextVar[set[asyncio.Task[Any]] | None] = ContextVar("failarium_tasks", default=None)
"""The tasks of the program that is running, if one is."""


def resolve(answer: R | Awaitable[R]) -> R:
    """Return `answer`, or what it gives when awaited. Cancelling the caller cancels the task."""
    if not inspect.isawaitable(answer):
        return answer
    task = _LoopTask(answer, whole_program=False)
    try:
        return task.result()
    finally:
        task.cancel()


def run_program(main: Awaitable[R]) -> R:
    """Await `main`, and end the tasks that it leaves behind, as `asyncio.run` would.

    It returns only when they have all ended, even if the caller is cancelled. A task that outlived
    its trial would take the next trial's answers, or reach real servers.
    """
    task = _LoopTask(main, whole_program=True)
    try:
        return task.result()
    finally:
        task.cancel()
        if not futures.wait([task.ended], GRACE_SECONDS).done:
            _retire(task.loop)
            futures.wait([task.ended])


class _LoopTask(Generic[R]):
    """One awaitable on the shared loop, as another thread sees it."""

    def __init__(self, work: Awaitable[R], *, whole_program: bool) -> None:
        self.loop = _shared_loop()
        self.ended: futures.Future[R] = futures.Future()
        self._task: asyncio.Task[None] | None = None
        self._cancelled = False
        # The caller's context goes along, and with it the playback that the work is part of.
        asyncio.run_coroutine_threadsafe(self._run(work, whole_program), self.loop)

    def result(self) -> R:
        while not futures.wait([self.ended], cancel.POLL_SECONDS).done:
            cancel.check()
        return self.ended.result()

    def cancel(self) -> None:
        self._cancelled = True
        self.loop.call_soon_threadsafe(lambda: self._task and self._task.cancel())

    async def _run(self, work: Awaitable[R], whole_program: bool) -> None:
        started: set[asyncio.Task[Any]] = set()
        _started.set(started if whole_program else None)
        _depth.set(_depth.get() + 1)
        self._task = asyncio.current_task()
        if self._cancelled:
            self.cancel()
        try:
            settle = partial(self.ended.set_result, await work)
        except BaseException as error:  # SystemExit and Ctrl-C too: they would stop the loop.
            settle = partial(self.ended.set_exception, error)
        self._task = None  # From here on, a cancellation must not cut the cleaning up short.
        while running := [task for task in started if not task.done()]:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)
        settle()


def _shared_loop() -> asyncio.AbstractEventLoop:
    key = os.getpid(), _depth.get()
    with _lock:
        if key not in _loops:
            _loops[key] = loop = asyncio.new_event_loop()
            loop.set_task_factory(_noted_task)
            threading.Thread(target=_serve, args=[loop], name="failarium-loop", daemon=True).start()
        return _loops[key]


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # A program's inner task may call `sys.exit`. The task keeps that as its result.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


def _retire(loop: asyncio.AbstractEventLoop) -> None:
    """Give later work a new loop. Nothing can stop the code that blocks this one."""
    with _lock:
        for key in [key for key, known in _loops.items() if known is loop]:
            del _loops[key]


def _noted_task(loop: asyncio.AbstractEventLoop, work: Any, /, **options: Any) -> asyncio.Task[Any]:
    task = asyncio.Task(work, loop=loop, **options)
    started = _started.get()
    if started is not None:
        started.add(task)
        task.add_done_callback(started.discard)
    return task
