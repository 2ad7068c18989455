"""Awaiting from code that is not async, even in a thread whose own event loop is running."""

import asyncio
import inspect
import os
import threading
from collections.abc import Awaitable
from concurrent import futures
from functools import cache
from typing import TypeVar

from failarium._util import cancel

R = TypeVar("R")

_starting = threading.Lock()


def resolve(answer: R | Awaitable[R]) -> R:
    """`answer` itself, or what it gives when awaited. Cancelling the caller cancels the task."""
    if not inspect.isawaitable(answer):
        return answer

    async def outcome() -> futures.Future[R]:
        result: futures.Future[R] = futures.Future()
        try:
            result.set_result(await answer)
        except (KeyboardInterrupt, SystemExit) as error:  # asyncio would let these stop the loop
            result.set_exception(error)
        return result

    with _starting:
        loop = _loop(os.getpid())
    task = asyncio.run_coroutine_threadsafe(outcome(), loop)
    try:
        while not futures.wait([task], cancel.POLL_SECONDS).done:
            cancel.check()
        return task.result().result()
    finally:
        task.cancel()


@cache
def _loop(_process: int) -> asyncio.AbstractEventLoop:
    """One loop for each process, since async clients hold on to the loop they first ran in."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="failarium-loop", daemon=True).start()
    return loop
