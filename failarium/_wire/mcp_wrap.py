"""The process that stands where an MCP server would. It only moves lines: the proxy does the rest.

Clients start it for every session, so it imports next to nothing.
"""

import os
import re
import signal
import socket
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import PurePath
from urllib.parse import quote

from failarium._util.errors import FailariumError
from failarium._wire.tool_route import UNRECORDED_VARIABLE

RECORD, MUFFLE, REPLAY = b"record\n", b"muffle\n", b"replay\n"
"""The proxy's orders. To muffle is to record, and keep the server's log from standard error."""
NOTED = b"+"
FROM_CLIENT, FROM_SERVER, SERVER_QUIT = b">", b"<", b"!"

_LAST_WORDS_SECONDS = 0.2
_SIGNPOST = re.compile(r"/nonexistent/failarium-door/(\d+)/(\w+)")
_COMMON_NAMES = ("__main__", "app", "cli", "index", "main", "server")
_BUILD_FOLDERS = ("bin", "build", "dist", "lib", "src")
_LAUNCHERS = re.compile(
    r"(?:python|pypy)[\d.]*|node|npx|uvx?|pipx|deno|bunx?|run|exec|env|(?:ba)?sh"
)


def signpost(path: str | None, port: int, token: str) -> str:
    """`path` with a proxy's address as its last entry: MCP clients pass on few other variables."""
    return f"{path or os.defpath}:/nonexistent/failarium-door/{port}/{token}"


def server_name(command: Sequence[str]) -> str:
    """A name for a server that does not depend on where it, or its interpreter, is installed."""
    paths = (PurePath(word) for word in command if not word.startswith("-"))
    path = next((p for p in paths if p.name and not _LAUNCHERS.fullmatch(p.name)), PurePath("mcp"))
    folder = PurePath(os.path.abspath(path)).parent
    while folder.name in _BUILD_FOLDERS:
        folder = folder.parent
    # Half of all servers are called server.py or index.js, and only their folders tell them apart.
    telling = path.stem not in _COMMON_NAMES or PurePath(os.getcwd()).is_relative_to(folder)
    name = path.name if telling else f"{folder.name}/{path.name}"
    return re.sub(r"[^\w.@/-]+", "-", name, flags=re.ASCII)


def wrap(command: Sequence[str], name: str, path: str) -> int:
    """Serve on standard input and output as the proxy in `path` says, and give an exit code."""
    proxies = _SIGNPOST.findall(path)
    if not proxies or UNRECORDED_VARIABLE in os.environ:
        try:
            os.execvp(command[0], list(command))
        except OSError as error:
            raise _cannot_start(command, error) from error
    port, token = proxies[-1]
    try:
        proxy = socket.create_connection(("127.0.0.1", int(port)))
        proxy.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        request = f"STDIO /{token}/{quote(name, safe='')} HTTP/1.1\r\nHost: failarium\r\n\r\n"
        proxy.sendall(request.encode())
        order = proxy.recv(len(RECORD), socket.MSG_WAITALL)
    except OSError:
        order = b""
    if order not in (RECORD, MUFFLE, REPLAY):
        message = "the capture or replay that started this program is over; no server was started"
        raise FailariumError(message, code="execution_error")
    with proxy:
        return _replay(proxy) if order == REPLAY else _Tee(command, proxy, order == MUFFLE).run()


def _replay(proxy: socket.socket) -> int:
    def ask() -> None:
        with suppress(OSError):
            for line in _lines(0):
                proxy.sendall(line)
            proxy.shutdown(socket.SHUT_WR)

    _start(ask)
    with suppress(OSError):
        for line in _lines(proxy.fileno()):
            _write(1, line)
    return 0


class _Tee:
    """Runs the real server, and tells the proxy of every line on its way."""

    def __init__(self, command: Sequence[str], proxy: socket.socket, muffle: bool) -> None:
        self._proxy, self._lock = proxy, threading.Lock()
        self._client_done = threading.Event()
        self._last_logged = b""
        pipe = subprocess.PIPE
        try:
            self._server = subprocess.Popen(
                command,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe if muffle else None,
                bufsize=0,
                env={**os.environ, UNRECORDED_VARIABLE: "1"},  # No replay starts the server.
            )
        except OSError as error:
            raise _cannot_start(command, error) from error

    def run(self) -> int:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._stop)
        _start(self._ask)
        log = _start(self._read_log)
        assert self._server.stdout is not None
        with self._server.stdout as answers, suppress(OSError):
            for line in _lines(answers.fileno()):
                self._tell(FROM_SERVER, line)
                _write(1, line)
            if not self._client_done.is_set():
                log.join(_LAST_WORDS_SECONDS)
                self._tell(SERVER_QUIT, self._last_logged)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # The client sees the end as it comes.
        code = self._server.wait()
        return code if code >= 0 else 128 - code

    def _ask(self) -> None:
        assert self._server.stdin is not None
        with self._server.stdin as requests, suppress(OSError):
            for line in _lines(0):
                self._tell(FROM_CLIENT, line)
                with suppress(OSError):  # What the answer causes must follow it on the tape.
                    self._proxy.recv(len(NOTED))
                _write(requests.fileno(), line)
            self._client_done.set()

    def _read_log(self) -> None:
        for line in _lines(self._server.stderr.fileno()) if self._server.stderr else ():
            self._last_logged = line if line.strip() else self._last_logged

    def _tell(self, mark: bytes, line: bytes) -> None:
        with self._lock, suppress(OSError):  # The session matters more than its recording.
            self._proxy.sendall(mark + line.removesuffix(b"\n") + b"\n")

    def _stop(self, number: int, _: object) -> None:
        self._client_done.set()
        self._server.send_signal(number)


def _lines(descriptor: int) -> Iterator[bytes]:
    """Reads without a file object, whose lock a waiting thread would hold as the process ends."""
    start: list[bytes] = []
    while data := os.read(descriptor, 1 << 16):
        *whole, rest = data.split(b"\n")
        for line in whole:
            yield b"".join([*start, line, b"\n"])
            start = []
        start.append(rest)
    if any(start):
        yield b"".join(start)


def _write(descriptor: int, data: bytes) -> None:
    left = memoryview(data)
    while left:
        left = left[os.write(descriptor, left) :]


def _start(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


def _cannot_start(command: Sequence[str], error: OSError) -> FailariumError:
    message = f"cannot start the MCP server {command[0]!r}: {error.strerror}"
    return FailariumError(message, code="execution_error")
