"""Leading this process's own traffic to a session, for the length of a block.

Nothing is patched before the first block begins or after the last one ends.
"""

import http.client
import importlib
import os
import subprocess
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, Self
from weakref import WeakKeyDictionary

from failarium._model.tape import TapeNote
from failarium._traffic.session import TrafficSession
from failarium._util.errors import FailariumError
from failarium._wire import httpx_transport
from failarium._wire.proxy_server import ProxyServer
from failarium._wire.upstream import Upstream

_LIBRARIES = ("httpx", "httpx2")


class _Attachment:
    def __init__(self, session: TrafficSession, patch: bool, around: "_Attachment | None") -> None:
        self.session = session
        self.patch = patch
        self.around = around
        """For a recording inside another block: that block, by which its requests go on."""
        self.proxy: ProxyServer | None = None
        """Opened only once an MCP server is started through `mcp wrap`."""


_lock = threading.RLock()
_blocks: list[_Attachment] = []
_here: ContextVar[_Attachment | None] = ContextVar("failarium_block", default=None)
_started_in: WeakKeyDictionary[threading.Thread, _Attachment] = WeakKeyDictionary()
_patches = ExitStack()
_lent: Counter[str] = Counter()


@contextmanager
def attached(session: TrafficSession, *, patch: bool = True) -> Iterator[None]:
    """Send traffic to `session` inside this block, and in the tasks and threads that it starts."""
    block, outer = (
        _Attachment(session, patch, _around() if session.options.record else None),
        _here.get(),
    )
    with _lock:
        if patch and not any(other.patch for other in _blocks):
            _install()
        _blocks.append(block)
    _here.set(block)
    try:
        yield
    finally:
        _here.set(outer)  # not by token: a fixture may end its block in another context
        with _lock:
            _blocks.remove(block)
            block.around = None
            if not any(other.patch for other in _blocks):
                _patches.close()
        if block.proxy:
            block.proxy.close()


@contextmanager
def lending(variables: Mapping[str, str]) -> Iterator[None]:
    """Set those of `variables` that are not set, until the last block that needs each has ended."""
    with _lock:
        names = [name for name in variables if name not in os.environ or _lent[name]]
        for name in names:
            os.environ.setdefault(name, variables[name])
        _lent.update(names)
    try:
        yield
    finally:
        with _lock:
            _lent.subtract(names)
            for name in names:
                if not _lent[name]:
                    os.environ.pop(name, None)


def in_playback() -> bool:
    """Whether the caller's requests are answered from a tape."""
    block = _around()
    while block and block.session.options.record:
        block = block.around
    return block is not None


def _around() -> _Attachment | None:
    """The block around one that the caller opens. Recordings side by side stay apart."""
    block = _current(patched=False)
    return block if block and (block is _own() or not block.session.options.record) else None


def _own() -> _Attachment | None:
    with _lock:
        blocks = _here.get(), _started_in.get(threading.current_thread())
        return next((block for block in blocks if block in _blocks), None)


def _open(patched: bool) -> list[_Attachment]:
    with _lock:
        return [b for b in _blocks if b.patch or not patched if not b.session.closed.is_set()]


def _current(*, patched: bool = True) -> _Attachment | None:
    """The block that the caller is in. A thread from outside belongs to the only one there is."""
    with _lock:
        if block := _own():
            return block if block.patch or not patched else None
        blocks = _open(patched)
    if len(blocks) > 1 and not all(block.session.options.record for block in blocks):
        raise FailariumError(
            "several playbacks are running, and this thread was started in none of them; "
            "run its work with contextvars.copy_context().run, or use jobs=1",
            code="conflict_error",
        )
    return blocks[0] if len(blocks) == 1 else None


class Transport:
    """An httpx or httpx2 transport, sync or async, that serves whichever block it is used in."""

    def __init__(self, inner: Any = None) -> None:
        self._inner = inner

    def handle_request(self, request: Any) -> Any:
        self._inner = self._inner or httpx_transport.library_of(request).HTTPTransport()
        return _send(request, self._inner.handle_request, httpx_transport.handle, patched=False)

    async def handle_async_request(self, request: Any) -> Any:
        self._inner = self._inner or httpx_transport.library_of(request).AsyncHTTPTransport()
        send = self._inner.handle_async_request
        return await _send(request, send, httpx_transport.handle_async, patched=False)

    def close(self) -> None:
        if self._inner:
            self._inner.close()

    async def aclose(self) -> None:
        if self._inner:
            await self._inner.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _send(request: Any, send: Any, handle: Callable[..., Any], *, patched: bool = True) -> Any:
    if httpx_transport.PASSING in request.extensions:
        return send(request)
    block = _current(patched=patched)
    if block is None and _own() is None:
        what = "a request from a thread outside every recording"
        note = TapeNote(kind="unrecorded", what=what, url=f"//{request.url.netloc.decode()}")
        for unsure in _open(patched):
            unsure.session.note(note)
    return _through(block, handle, send, request)


def _through(block: _Attachment | None, handle: Callable[..., Any], send: Any, request: Any) -> Any:
    if block is None:
        return send(request)
    around = block.around if block.around in _blocks else None
    return handle(block.session, request, partial(_through, around, handle, send))


def _install() -> None:
    def sync(real: Any, self: Any, request: Any) -> Any:
        return _send(request, real.__get__(self), httpx_transport.handle)

    def asynchronous(real: Any, self: Any, request: Any) -> Any:
        return _send(request, real.__get__(self), httpx_transport.handle_async)

    for name in _LIBRARIES:
        with suppress(ImportError):
            library = importlib.import_module(name)
            _wrap(library.HTTPTransport, "handle_request", sync)
            _wrap(library.AsyncHTTPTransport, "handle_async_request", asynchronous)
    _wrap(threading.Thread, "start", _start_thread)
    _wrap(ThreadPoolExecutor, "submit", _submit)
    _wrap(subprocess.Popen, "__init__", _start_process)
    _wrap(http.client.HTTPConnection, "putrequest", _ask_otherwise)


def _wrap(owner: type, name: str, hook: Callable[..., Any]) -> None:
    real = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: hook(real, *args, **kwargs))
    _patches.callback(setattr, owner, name, real)


def _start_thread(real: Any, thread: threading.Thread) -> None:
    with _lock:
        if block := _here.get() or _started_in.get(threading.current_thread()):
            _started_in[thread] = block
    real(thread)


def _submit(real: Any, pool: Any, work: Any, /, *args: Any, **options: Any) -> Any:
    """A pool's threads serve every block, whichever one happened to start them."""
    block = _own()

    def within() -> Any:
        token = _here.set(block)
        try:
            return work(*args, **options)
        finally:
            _here.reset(token)

    return real(pool, within) if block else real(pool, work, *args, **options)


def _start_process(real: Any, process: Any, args: Any, *rest: Any, **options: Any) -> None:
    words = args if isinstance(args, list | tuple) else [args]
    if "mcp wrap" in " ".join(map(str, words)) and (block := _current()):
        with _lock:
            block.proxy = block.proxy or ProxyServer(block.session, Upstream({}))
        env = os.environ if options.get("env") is None else options["env"]
        options["env"] = {**env, "PATH": block.proxy.signposted(env.get("PATH"))}
    real(process, args, *rest, **options)


def _ask_otherwise(real: Any, connection: Any, method: str, *rest: Any, **options: Any) -> None:
    if block := _current():
        what, url = "a request by urllib or requests", f"//{connection.host}:{connection.port}"
        if not block.session.options.record:
            block.session.refuse(method, url, f"{what} cannot be replayed in process")
            raise ConnectionRefusedError(f"failarium cannot replay {what} in process")
        block.session.note(TapeNote(kind="unrecorded", what=what, url=url))
    real(connection, method, *rest, **options)
