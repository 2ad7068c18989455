"""The `record` and `playback` blocks that are open in this process, and who is in which."""

import asyncio
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from failarium._model.tape import TapeNote
from failarium._traffic.session import TrafficSession
from failarium._util.errors import FailariumError
from failarium._wire import tool_route
from failarium._wire.destinations import Destinations
from failarium._wire.patches import Patches
from failarium._wire.proxy_server import ProxyServer
from failarium._wire.upstream import Upstream


class Block:
    def __init__(self, session: TrafficSession, patch: bool, around: "Block | None") -> None:
        self.session = session
        self.patch = patch
        self.around = None if around and around.is_aside else around
        """For a recording inside another block: that block, by which its requests go on."""
        self.is_aside: bool = False
        """Whether it stands for a tool's body, of which `session` is to record nothing."""
        self.player: Block | None = around and around.player if session.options.record else self
        """The playback that it is, or that it is inside."""
        self.is_over = False
        """Whether it has ended. A playback then stays in `opened`, to refuse its `work`."""
        self.work: WeakSet[Any] = WeakSet()
        """The unfinished threads, tasks and pool jobs that were started under a playback."""
        self.backlog: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        """For each queue that others have fed since the end: how many items are ahead of theirs."""
        self.strangers: WeakSet[threading.Thread] = WeakSet()
        """The threads that are doing work for live code."""
        self.loops: WeakSet[Any] = WeakSet(filter(None, [_callers_loop()]))
        """The event loop that it was opened on, and those that were started while it was open."""
        self.destinations = Destinations(session)
        self._thread = threading.current_thread()
        self._proxy: ProxyServer | None = None

    def is_plainly_not_callers(self) -> bool:
        """Whether a caller from outside every block cannot be a worker that acts for this one."""
        thread, loop = threading.current_thread(), _callers_loop()
        if thread is self._thread:
            return False
        is_on_another_loop = loop is not None and loop not in self.loops
        return thread is threading.main_thread() or thread in self.strangers or is_on_another_loop

    def outward(self) -> Iterator["Block"]:
        """This block, and each open one that its requests go through. Only the last can play."""
        block: Block | None = self
        while block is not None and block in opened:
            yield block
            block = block.around

    def proxy(self) -> ProxyServer:
        """Its server, which is started for the first `mcp wrap` or diverted connection."""
        with lock:
            if self.is_over or self not in opened:
                raise ConnectionRefusedError("failarium's block has ended")
            self._proxy = self._proxy or ProxyServer(self.session, Upstream.like({}))
            return self._proxy

    def close(self) -> None:
        if self.player is self:
            self.session.closed.set()
        self.is_over = True
        release(self, self)
        self.around = None
        self.destinations.close()
        if self._proxy:
            self._proxy.close()


lock = threading.RLock()
patches = Patches()
opened: dict[Block, None] = {}
here: ContextVar[Block | None] = ContextVar("failarium_block", default=None)
started_in: WeakKeyDictionary[threading.Thread, Block] = WeakKeyDictionary()


def release(block: Block, work: object) -> None:
    """Note that `work` is done. Drop each ended block that has none left, and then the patches."""
    with lock:
        block.work.discard(work)
        for ended in [each for each in opened if each.is_over and not each.work]:
            del opened[ended]
            tool_route.listeners.remove(ended)
        if not any(each.patch for each in opened):
            patches.undo()


def own() -> Block | None:
    """The open block that the caller is in, or that started its task or thread."""
    # This takes no lock, because each write to a socket asks, even from a signal handler.
    block = here.get()
    if block in opened:
        return block
    if block and block.player in opened:  # It has outlived a recording inside a playback.
        return block.player
    block = started_in.get(threading.current_thread())
    return block if block and block in opened and not block.is_over else None


def own_player() -> Block | None:
    """The playback that the caller is under, even if that has ended."""
    block = own()
    return block.player if block else None


def _callers_loop() -> object:
    thread = threading.current_thread()
    # FastAPI runs a sync endpoint in one of AnyIO's threads, each of which serves one loop.
    is_anyios = type(thread).__module__.startswith("anyio.")
    return asyncio._get_running_loop() or (getattr(thread, "loop", None) if is_anyios else None)


def running(*, patched: bool = True) -> list[Block]:
    """The blocks that a caller from outside them all may be acting for."""
    live = [b for b in opened.copy() if not (b.is_aside or b.session.closed.is_set())]
    live = [b for b in live if b.patch or not patched]
    return [b for b in live if not (b.player and b.player.is_plainly_not_callers())]


def current(*, patched: bool = True) -> Block | None:
    """The block that the caller is in. A thread from outside belongs to the only one there is."""
    if block := own():
        return block if (block.patch or not patched) and not block.is_aside else None
    return only(running(patched=patched))


def only(blocks: list[Block]) -> Block | None:
    """Which of `blocks` gets a request from outside them all. With a playback, none is an error."""
    if len(blocks) > 1 and not all(block.session.options.record for block in blocks):
        raise FailariumError(
            "several playbacks are running, and this thread was started in none of them; "
            "run its work with contextvars.copy_context().run, or use jobs=1",
            code="conflict_error",
        )
    return blocks[0] if len(blocks) == 1 else None


def note_outsider(host: str, *, patched: bool = True) -> None:
    """Tell each recording of a request that may have been made for it, and that it lacks."""
    what = "a request from a thread outside every recording"
    for block in running(patched=patched):
        if block.session.options.record:
            block.session.note(TapeNote(kind="unrecorded", what=what, url=f"//{host}"))


@contextmanager
def set_aside(session: TrafficSession) -> Iterator[None]:
    """Record nothing inside this block, nor in its tasks and threads for as long as it lasts."""
    aside, outer = Block(session, patch=False, around=None), here.get()
    aside.is_aside, aside.player = True, None
    with lock:
        opened[aside] = None
    here.set(aside)
    try:
        yield
    finally:
        here.set(outer)
        with lock:
            opened.pop(aside, None)


def _after_fork() -> None:
    """A child has one thread, so the blocks of the others would never end in it."""
    lock.release()
    block = own()
    kept = list(block.outward()) if block else []
    opened.clear()
    for block in reversed(kept):
        opened[block] = None
        block._proxy = None  # Its threads stayed in the parent.


os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=_after_fork)
