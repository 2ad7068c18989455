"""The `record` and `playback` blocks that are open in this process, and who is in which."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

from failarium._model.tape import TapeNote
from failarium._traffic.session import TrafficSession
from failarium._util.errors import FailariumError
from failarium._wire.destinations import Destinations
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
        self.destinations = Destinations(session)
        self._proxy: ProxyServer | None = None

    def outward(self) -> Iterator["Block"]:
        """This block, and each open one that its requests go through. Only the last can play."""
        block: Block | None = self
        while block is not None and block in opened:
            yield block
            block = block.around

    def proxy(self) -> ProxyServer:
        """Its server, which is started for the first `mcp wrap` or diverted connection."""
        with lock:
            if self not in opened:
                raise ConnectionRefusedError("failarium's block has ended")
            self._proxy = self._proxy or ProxyServer(self.session, Upstream.like({}))
            return self._proxy

    def close(self) -> None:
        self.around = None
        self.destinations.close()
        if self._proxy:
            self._proxy.close()


lock = threading.RLock()
opened: dict[Block, None] = {}
here: ContextVar[Block | None] = ContextVar("failarium_block", default=None)
_started_in: WeakKeyDictionary[threading.Thread, Block] = WeakKeyDictionary()


def own() -> Block | None:
    """The open block that the caller is in, or that started its task or thread."""
    # This takes no lock, because each write to a socket asks, even from a signal handler.
    if (block := here.get()) in opened:
        return block
    block = _started_in.get(threading.current_thread())
    return block if block in opened else None


def running(*, patched: bool = True) -> list[Block]:
    live = [b for b in opened.copy() if not (b.is_aside or b.session.closed.is_set())]
    return [b for b in live if b.patch or not patched]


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
    aside.is_aside = True
    with lock:
        opened[aside] = None
    here.set(aside)
    try:
        yield
    finally:
        here.set(outer)
        with lock:
            opened.pop(aside, None)


def start_thread(real: Any, thread: threading.Thread) -> None:
    if block := here.get() or _started_in.get(threading.current_thread()):
        _started_in[thread] = block
    real(thread)


def submit(real: Any, pool: Any, work: Any, /, *args: Any, **options: Any) -> Any:
    """A pool's threads serve every block, whichever one happened to start them."""
    block = own()

    def within() -> Any:
        # Work from outside must not fall to the block in which this thread was started.
        _started_in.pop(threading.current_thread(), None)
        token = here.set(block)
        try:
            return work(*args, **options)
        finally:
            here.reset(token)

    return real(pool, within)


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
