"""The hooks that follow work from one thread or task to another.

A playback must outlast the threads, tasks and pool jobs that were started under it, or they would
go on for real. So each is noted in `Block.work`, and released when it ends.

A worker may be started under a playback only because that was the first to need it. So an ended
playback goes by the caller's context and never by its thread, and it lets go of a worker that takes
someone else's item from a queue.
"""

import asyncio
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from failarium._wire import blocks
from failarium._wire.blocks import Block
from failarium._wire.patches import Patches

_POOL_PACKAGES = ("concurrent", "multiprocessing", "failarium")
"""Their threads have no work of their own, and may last as long as the process."""


def install(patches: Patches) -> None:
    patches.wrap(threading.Thread, "start", _start_thread)
    patches.wrap(ThreadPoolExecutor, "submit", _submit)
    # A `LifoQueue` overrides these. That suits us, as urllib3 keeps connections in one, not work.
    for kind in (queue.Queue, asyncio.Queue):
        patches.wrap(kind, "_put", _put)
        patches.wrap(kind, "_get", _get)


def _start_thread(real: Any, thread: threading.Thread) -> None:
    if block := blocks.here.get() or blocks.started_in.get(threading.current_thread()):
        blocks.started_in[thread] = block
    for other in _playbacks_of_others():
        other.strangers.add(thread)
    player = blocks.own_player()
    if player is None or thread.ident is not None or _is_a_pools(thread):
        real(thread)
        return
    run, block = thread.run, blocks.own()

    def within() -> None:
        blocks.here.set(block)
        try:
            run()
        finally:
            blocks.release(player, thread)

    thread.run = within  # type: ignore[method-assign]
    player.work.add(thread)
    real(thread)


def _is_a_pools(thread: threading.Thread) -> bool:
    code = getattr(thread, "_target", None) or type(thread)
    return str(getattr(code, "__module__", "")).partition(".")[0] in _POOL_PACKAGES


def _submit(real: Any, pool: Any, work: Any, /, *args: Any, **options: Any) -> Any:
    """A pool's threads serve every block, whichever one happened to start them."""
    block, player, others = blocks.own(), blocks.own_player(), _playbacks_of_others()

    def within() -> Any:
        thread = threading.current_thread()
        # Work from outside must not fall to the block in which this thread was started.
        blocks.started_in.pop(thread, None)
        token = blocks.here.set(block)
        for other in others:
            other.strangers.add(thread)
        try:
            return work(*args, **options)
        finally:
            blocks.here.reset(token)
            for other in others:
                other.strangers.discard(thread)
            if player:  # Now, since whoever waits for the result may end the block at once.
                blocks.release(player, within)

    if player is None:
        return real(pool, within)
    player.work.add(within)
    future = real(pool, within)
    future.add_done_callback(lambda _: blocks.release(player, within))  # It may be cancelled.
    return future


def create_task(real: Any, loop: Any, /, *args: Any, **options: Any) -> Any:
    if not loop.is_running():  # as in `asyncio.run`, which a worker may call for each job
        for block in blocks.running():
            block.loops.add(loop)
    task = real(loop, *args, **options)
    if player := blocks.own_player():
        player.work.add(task)
        task.add_done_callback(lambda done: blocks.release(player, done))
    return task


def _playbacks_of_others() -> list[Block]:
    """The playbacks that the caller is plainly not acting for. Nor then is work that it starts."""
    if blocks.own() is not None:
        return []
    return [b for b in blocks.opened.copy() if b.player is b and b.is_plainly_not_callers()]


def _put(real: Any, items: Any, item: Any) -> None:
    for block in _ended():
        if block is not blocks.own_player():
            waiting = items.queue if isinstance(items, queue.Queue) else items._queue
            block.backlog.setdefault(items, len(waiting))
    real(items, item)


def _get(real: Any, items: Any) -> Any:
    for block in _ended():
        if block.backlog.get(items):
            block.backlog[items] -= 1
        elif items in block.backlog and block is blocks.own_player():
            blocks.here.set(None)
            block.work.discard(_worker())  # No lock is taken here, since the queue holds its own.
    return real(items)


def _ended() -> list[Block]:
    return [block for block in blocks.opened.copy() if block.is_over]


def _worker() -> object:
    with suppress(RuntimeError):  # There is no event loop.
        return asyncio.current_task() or threading.current_thread()
    return threading.current_thread()
