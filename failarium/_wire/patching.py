"""Leading this process's own traffic to a session, for the length of a block.

httpx is caught at its transports, where requests are whole and its own errors can be raised again.
Every other client is caught at its connections: see `sockets`.

Nothing is patched before the first block begins, or after the last one ends. A playback counts
until the work that was started under it has ended too: see `handover`.
"""

import importlib
import os
import subprocess
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Self

from failarium._traffic.session import TrafficSession
from failarium._wire import blocks, handover, httpx_transport, sockets, tool_route
from failarium._wire.blocks import Block
from failarium._wire.bypass import bypassed

_LIBRARIES = ("httpx", "httpx2")

_lent: Counter[str] = Counter()


@contextmanager
def attached(session: TrafficSession, *, patch: bool = True) -> Iterator[None]:
    """Send traffic to `session` inside this block, and in the tasks and threads that it starts."""
    # Blocks side by side stay apart: a service's live run must not nest in another's playback.
    block = Block(session, patch, blocks.own() if session.options.record else None)
    outer = blocks.here.get()
    try:
        with blocks.lock:
            if patch:
                _install()
            blocks.opened[block] = None
            tool_route.listeners.append(block)
        blocks.here.set(block)
        yield
    finally:
        blocks.here.set(outer)  # not by token: a fixture may end its block in another context
        block.close()


@contextmanager
def lending(variables: Mapping[str, str]) -> Iterator[None]:
    """Set those of `variables` that are not set, until the last block that needs each has ended."""
    with blocks.lock:
        names = [name for name in variables if name not in os.environ or _lent[name]]
        for name in names:
            os.environ.setdefault(name, variables[name])
        _lent.update(names)
    try:
        yield
    finally:
        with blocks.lock:
            _lent.subtract(names)
            for name in names:
                if not _lent[name]:
                    os.environ.pop(name, None)


def in_playback() -> bool:
    """Whether the caller's requests are answered from a tape."""
    block = blocks.own()
    return block is not None and any(not b.session.options.record for b in block.outward())


class Transport:
    """An httpx or httpx2 transport, sync or async, that serves whichever block it is used in."""

    def __init__(self, inner: Any = None) -> None:
        self._inner = inner

    def handle_request(self, request: Any) -> Any:
        self._inner = self._inner or httpx_transport.library_of(request).HTTPTransport()
        return _send_sync(request, self._inner.handle_request, patched=False)

    async def handle_async_request(self, request: Any) -> Any:
        self._inner = self._inner or httpx_transport.library_of(request).AsyncHTTPTransport()
        return await _send_async(request, self._inner.handle_async_request, patched=False)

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


def _send_sync(request: Any, send: Any, *, patched: bool = True) -> Any:
    def unwatched(request: Any) -> Any:
        with bypassed():  # Or the socket hooks would record the request a second time.
            return send(request)

    return _send(request, unwatched, httpx_transport.handle, patched)


async def _send_async(request: Any, send: Any, *, patched: bool = True) -> Any:
    async def unwatched(request: Any) -> Any:
        with bypassed():
            return await send(request)

    return await _send(request, unwatched, httpx_transport.handle_async, patched)


def _send(request: Any, send: Any, handle: Callable[..., Any], patched: bool) -> Any:
    if httpx_transport.PASSING in request.extensions:
        return send(request)
    block = blocks.current(patched=patched)
    if block is None and blocks.own() is None:
        blocks.note_outsider(request.url.netloc.decode(), patched=patched)
    return _through(block, handle, send, request)


def _through(block: Block | None, handle: Callable[..., Any], send: Any, request: Any) -> Any:
    if block is None:
        return send(request)
    around = block.around if block.around in blocks.opened else None
    return handle(block.session, request, partial(_through, around, handle, send))


def _install() -> None:
    if not any(block.patch for block in blocks.opened):
        for name in _LIBRARIES:
            with suppress(ImportError):
                library = importlib.import_module(name)
                blocks.patches.wrap(library.HTTPTransport, "handle_request", _handle)
                blocks.patches.wrap(
                    library.AsyncHTTPTransport, "handle_async_request", _handle_async
                )
        handover.install(blocks.patches)
        blocks.patches.wrap(subprocess.Popen, "__init__", _start_process)
    sockets.install(blocks.patches)


def _handle(real: Any, transport: Any, request: Any) -> Any:
    return _send_sync(request, partial(real, transport))


async def _handle_async(real: Any, transport: Any, request: Any) -> Any:
    return await _send_async(request, partial(real, transport))


def _start_process(real: Any, process: Any, args: Any, *rest: Any, **options: Any) -> None:
    words = args if isinstance(args, list | tuple) else [args]
    if "mcp wrap" in " ".join(map(str, words)) and (block := blocks.current()):
        env = os.environ if options.get("env") is None else options["env"]
        options["env"] = {**env, "PATH": block.proxy().signposted(env.get("PATH"))}
    real(process, args, *rest, **options)
