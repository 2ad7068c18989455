"""One HTTP/1.1 connection, from either end."""

import select
import socket
import ssl
import time
from collections.abc import Iterator
from typing import Any

import h11

from failarium._model.tape import Headers

READ = 1 << 18
_LONGEST_HEAD = 1 << 20


class GoneError(Exception):
    """The client left while its answer was awaited."""


class HttpConnection:
    """A socket and the state of HTTP on it."""

    def __init__(self, sock: socket.socket, role: Any) -> None:
        self.sock = sock
        self.http = parser(role)

    def send(self, *events: Any) -> None:
        self.sock.sendall(b"".join(self.http.send(event) or b"" for event in events))

    def receive(self, client: "HttpConnection | None" = None, seconds: float | None = None) -> Any:
        """The next event. The wait ends in `GoneError` if `client` leaves or time is up."""
        while (event := self.http.next_event()) is h11.NEED_DATA:
            while not self.fill():
                ready = readable([self.sock, *([client.sock] if client else [])], seconds)
                if self.sock not in ready and (client is None or client.has_left()):
                    raise GoneError
        return event

    def body(self) -> Iterator[bytes]:
        while isinstance(event := self.receive(), h11.Data):
            yield bytes(event.data)

    def fill(self) -> bool:
        """Take in what has arrived, the end of the stream included, without waiting for any."""
        self.sock.setblocking(False)
        try:
            self.http.receive_data(self.sock.recv(READ))
        except (BlockingIOError, ssl.SSLWantReadError):
            return False
        finally:
            self.sock.setblocking(True)
        return True

    def has_left(self) -> bool:
        try:
            self.fill()
        except OSError:
            return True
        return self.http.trailing_data[1]

    def wait(self, seconds: float) -> None:
        """Let time pass, unless the peer leaves first."""
        until = time.monotonic() + min(seconds, 3600)
        while readable([self.sock], max(until - time.monotonic(), 0)):
            if self.has_left():
                raise GoneError

    def next_cycle(self) -> bool:
        """Get ready for another exchange, if the last one left the connection fit for it."""
        fit = self.http.our_state is h11.DONE and self.http.their_state is h11.DONE
        if fit:
            self.http.start_next_cycle()
        return fit


def parser(role: Any) -> h11.Connection:
    return h11.Connection(role, max_incomplete_event_size=_LONGEST_HEAD)


def readable(sockets: list[socket.socket], seconds: float | None) -> list[socket.socket]:
    poll = select.poll()
    for sock in sockets:
        poll.register(sock, select.POLLIN)
    ready = {number for number, _ in poll.poll(None if seconds is None else seconds * 1000)}
    return [sock for sock in sockets if sock.fileno() in ready]


def splice(one: socket.socket, other: socket.socket) -> None:
    """Copy bytes both ways, unread, until either side closes."""
    while True:
        for sock in readable([one, other], None):
            sock.setblocking(False)
            try:
                data = sock.recv(READ)
            except (BlockingIOError, ssl.SSLWantReadError):
                continue
            finally:
                sock.setblocking(True)
            if not data:
                return
            (other if sock is one else one).sendall(data)


def from_wire(pairs: Any) -> Headers:
    return tuple((name.decode("latin-1"), value.decode("latin-1")) for name, value in pairs)


def to_wire(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(n.encode("latin-1", "replace"), v.encode("latin-1", "replace")) for n, v in headers]
