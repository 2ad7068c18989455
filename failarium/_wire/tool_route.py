"""The way from a tool's call to a session, and the child process's end of it.

In a child, each call opens a connection to the run's proxy, so that threads, tasks and forks need
no care. After an HTTP request line with the token, both sides send frames: a line of JSON, and then
as many bytes as it says. The proxy's end is in `tool_session`.

Every program that has a tool imports this, so it imports next to nothing.
"""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from io import BufferedIOBase
from typing import Any, NamedTuple, Protocol

from failarium._util.errors import FailariumError
from failarium._wire.bypass import bypassed

METHOD, ORIGIN = "CALL", "tool://program/"
BROKEN = 0
"""The status of a call whose connection broke."""
UNRECORDED_VARIABLE = "FAILARIUM_UNRECORDED"
"""Set for a process that no replay will start. Its tools are plain calls."""
IN_TOOL = "_in_tool"
"""Follows the proxy's token in the variables of a process that a tool's body started."""

_ADDRESSES = {
    "PATH": r"/nonexistent/failarium-door/(?P<port>\d+)/(?P<token>\w+)",
    "HTTPS_PROXY": r"^http://failarium:(?P<token>\w+)@127\.0\.0\.1:(?P<port>\d+)$",
}
"""A program may have replaced either variable for its subprocess."""
_NAP_SECONDS = 0.005
_PIECE = 1 << 20

Aside = Callable[[], AbstractContextManager[None]]

listeners: list[object] = []
"""Each open block of this process, and its run's proxy. With none, a tool is a plain call."""


class ToolReply(NamedTuple):
    """What a call gave."""

    status: int
    body: bytes = b""
    faulted: bool = False
    imported: bool = False
    """Whether it is from a trace, which has every result as text."""


class Route(Protocol):
    """One call on its way to one session. In a recording, nothing here raises."""

    aside: Aside
    """Inside this, the session records nothing that the caller does."""
    reply: ToolReply
    """The tape's answer, once `wait` is over."""

    def begin(self, arguments: bytes, *, effect: bool) -> bool:
        """Announce the call, and return whether the session will answer it."""

    def wait(self) -> Iterator[float]:
        """Give seconds to sleep, until the answer is due."""

    def end(self, reply: ToolReply) -> None:
        """Record what the call gave."""

    def lacks(self, what: str) -> None:
        """Report what is not on the tape: as a note in a recording, and otherwise as a miss."""

    def close(self) -> None: ...


class Proxy:
    """The proxy of the run that this process is part of."""

    def __init__(self, port: int, token: str) -> None:
        self.port, self.token = port, token
        self.is_recording = False
        """Whether it has said so. Until then, a failure to reach it must not run a body."""

    def connect(self) -> "FrameConnection":
        import socket

        with bypassed():
            sock = socket.create_connection(("127.0.0.1", self.port))
        connection = FrameConnection(sock)
        try:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.write(f"{METHOD} /{self.token} HTTP/1.1\r\nHost: failarium\r\n\r\n".encode())
            self.is_recording = connection.receive()[0]["recording"]
        except OSError:
            connection.close()
            raise
        return connection

    def tell(self, **message: Any) -> None:
        """Send a message, and wait until the proxy has taken it in."""
        with suppress(OSError):
            connection = self.connect()
            try:
                connection.send(message)
                connection.receive()
            finally:
                connection.close()


def look_for_proxy() -> None:
    """Start to use the proxy that this process's variables name, if there is one."""
    if UNRECORDED_VARIABLE in os.environ or any(isinstance(each, Proxy) for each in listeners):
        return
    for variable, pattern in _ADDRESSES.items():
        value = os.environ.get(variable, "")
        found = list(re.finditer(pattern, value)) if "failarium" in value else []
        if found:
            listeners.append(Proxy(int(found[-1]["port"]), found[-1]["token"]))
            return


class FrameConnection:
    """Sends and receives frames on a socket."""

    def __init__(self, sock: Any) -> None:
        self.sock = sock
        self._file: BufferedIOBase = sock.makefile("rb")

    def write(self, data: bytes) -> None:
        with bypassed():  # A block in this process must not take it for the program's request.
            self.sock.sendall(data)

    def send(self, message: dict[str, Any], body: bytes = b"") -> None:
        self.write(json.dumps({**message, "size": len(body)}).encode() + b"\n" + body)

    def receive(self, most: int | None = None) -> tuple[dict[str, Any], bytes]:
        """The next message, and no more than `most` bytes of its body."""
        try:
            message = json.loads(self._file.readline(_PIECE))
            left = int(message["size"])
        except (ValueError, TypeError, KeyError) as error:
            raise ConnectionError("the other side has gone") from error
        body = bytearray()
        while left > 0:
            piece = self._file.read(min(left, _PIECE))
            if not piece:
                raise ConnectionError("the other side has gone")
            left -= len(piece)
            body += piece if most is None else piece[: most - len(body)]
        return message, bytes(body)

    def close(self) -> None:
        self._file.close()
        self.sock.close()


class ProxyRoute:
    """The route of a call in a child process."""

    def __init__(self, proxy: Proxy, url: str, aside: Aside) -> None:
        self._proxy, self._url, self.aside = proxy, url, aside
        self._connection: FrameConnection | None = None
        self._is_due = False
        self.reply = ToolReply(BROKEN)

    def begin(self, arguments: bytes, *, effect: bool) -> bool:
        try:
            self._connection = self._proxy.connect()
            self._connection.send({"call": self._url, "effect": effect}, arguments)
            return self._hear() != "run"
        except OSError:
            if self._proxy.is_recording:
                return False
        raise self._over()

    def wait(self) -> Iterator[float]:
        while not self._is_due:
            yield _NAP_SECONDS
            assert self._connection
            try:
                self._connection.send({})
                self._hear()
            except OSError:
                raise self._over() from None

    def _hear(self) -> str:
        assert self._connection
        message, body = self._connection.receive()
        if message["order"] == "take":
            marks = message["faulted"], message.get("imported", False)
            self.reply, self._is_due = ToolReply(message["status"], body, *marks), True
        return str(message["order"])

    def end(self, reply: ToolReply) -> None:
        with suppress(OSError):
            if self._connection:
                self._connection.send({"status": reply.status}, reply.body)
                self._connection.receive()  # The redactor must see a secret before it is printed.

    def lacks(self, what: str) -> None:
        self._proxy.tell(lacks=what, url=self._url)

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def _over(self) -> FailariumError:
        message = (
            f"the capture or replay that started this program is over; {self._url} did not run"
        )
        return FailariumError(message, code="execution_error")
