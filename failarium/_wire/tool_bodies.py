"""In a child that is being recorded: keeping what a tool's body does off the tape.

The body will not run on replay, so its requests would be left over, and could be given to other
requests that look like them. The proxy cannot tell them by their time, since other tasks send
theirs meanwhile. Nor can it tell them by their connection, since clients share those.

So whenever a connection to the proxy passes between a body and the rest of the program, the proxy
is told before the next byte is sent. That works for any client on Python's sockets. A process that
a body starts gets another form of the token, which says the same for all of its connections.

The patches go in when the first body runs, and stay: the whole process is the recording's.
"""

import functools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any
from weakref import WeakSet

from failarium._wire.patches import Patches
from failarium._wire.tool_route import IN_TOOL, UNRECORDED_VARIABLE, Proxy

_body: ContextVar[threading.Event | None] = ContextVar("failarium_tool_body", default=None)
"""Set once the body is over. A worker that it started then belongs to the program."""
_ours: ContextVar[bool] = ContextVar("failarium_tool_hook", default=False)
"""Whether a hook is at work. The sockets and threads that it uses are not the body's."""
_inside: WeakSet[Any] = WeakSet()
_patches = Patches()
_lock = threading.Lock()


def is_inside() -> bool:
    """Whether the caller is a tool's body, or a task or a thread of one."""
    over = _body.get()
    return over is not None and not over.is_set()


@contextmanager
def running(proxy: Proxy) -> Iterator[None]:
    """Run a tool's body in this block."""
    with _lock:
        _install(proxy)
    over = threading.Event()
    token = _body.set(over)
    try:
        yield
    finally:
        over.set()
        with suppress(ValueError):  # An abandoned coroutine is closed in another context.
            _body.reset(token)


def _install(proxy: Proxy) -> None:
    import socket
    import ssl
    import subprocess
    from concurrent.futures import ThreadPoolExecutor

    for name in ("send", "sendall", "sendmsg"):
        _patches.wrap(socket.socket, name, functools.partial(_send, proxy))
    _patches.wrap(ssl.SSLSocket, "send", functools.partial(_send, proxy))
    _patches.wrap(subprocess.Popen, "__init__", functools.partial(_start_process, proxy))
    _patches.wrap(threading.Thread, "start", _start_thread)
    _patches.wrap(ThreadPoolExecutor, "submit", _submit)


def _send(proxy: Proxy, real: Any, sock: Any, /, *args: Any, **options: Any) -> Any:
    inside = is_inside()
    if inside != (sock in _inside) and not _ours.get():
        (_inside.add if inside else _inside.discard)(sock)
        token = _ours.set(True)
        try:
            with suppress(OSError):
                if sock.getpeername()[:2] == ("127.0.0.1", proxy.port):
                    proxy.tell(port=sock.getsockname()[1], inside=inside)
        finally:
            _ours.reset(token)
    return real(sock, *args, **options)


def _start_process(proxy: Proxy, real: Any, /, *args: Any, **options: Any) -> None:
    if is_inside():
        given = os.environ if options.get("env") is None else options["env"]
        env = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
        env = {name: v.replace(proxy.token, proxy.token + IN_TOOL) for name, v in env.items()}
        options["env"] = {**env, UNRECORDED_VARIABLE: "1"}
    real(*args, **options)


def _as_caller(work: Callable[..., Any]) -> Callable[..., Any]:
    """`work`, to be done in another thread on behalf of the caller."""
    over = _body.get()

    def within(*args: Any, **options: Any) -> Any:
        token = _body.set(over)
        try:
            return work(*args, **options)
        finally:
            _body.reset(token)

    return within


def _start_thread(real: Any, thread: threading.Thread) -> None:
    if is_inside() and not _ours.get():
        thread.run = _as_caller(thread.run)  # type: ignore[method-assign]
    real(thread)


def _submit(real: Any, pool: Any, work: Any, /, *args: Any, **options: Any) -> Any:
    """A pool's threads serve the whole program, even those that start for a body's work."""
    if not is_inside():
        return real(pool, work, *args, **options)
    token = _ours.set(True)
    try:
        return real(pool, _as_caller(work), *args, **options)
    finally:
        _ours.reset(token)
