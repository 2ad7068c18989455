"""Blocking work, awaited from the user's own event loop."""

import asyncio
import sys
from collections.abc import Callable
from typing import TypeVar

R = TypeVar("R")


async def in_thread(work: Callable[[], R]) -> R:
    """Do `work` in a thread, under asyncio or Trio. Cancelling the caller does not stop it."""
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        trio = sys.modules.get("trio")
        if trio is None:
            return work()
        with trio.CancelScope(shield=True):
            result: R = await trio.to_thread.run_sync(work)
        return result
    try:
        done = loop.run_in_executor(None, work)
    except RuntimeError:  # The loop is shutting down, and takes no more work.
        return work()
    return await asyncio.shield(done)
