"""Following an event loop's transport, which is written to but delivers what it reads.

What it reads goes to its protocol. So while there is something to hear, a listener stands in as the
protocol, and passes everything on.
"""

import asyncio
import socket
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from failarium._wire.bypass import bypassed
from failarium._wire.diverted_connection import Diversion
from failarium._wire.http_connection import READ
from failarium._wire.sockets.blocking import as_bytes
from failarium._wire.sockets.connection import Connection


class _TransportConnection(Connection):
    def __init__(self, transport: Any) -> None:
        super().__init__(transport.get_extra_info("socket"), transport.get_extra_info("ssl_object"))
        self.detour: _Detour | None = None


_connections: WeakKeyDictionary[Any, _TransportConnection] = WeakKeyDictionary()


def _connection_of(transport: Any) -> _TransportConnection:
    if isinstance(transport, WatchedTransport):
        return transport.connection
    connection = _connections.get(transport)
    if connection is None:
        connection = _connections[transport] = _TransportConnection(transport)
    return connection


def diversion_under(transport: Any) -> Diversion | None:
    protocol = transport.get_protocol()
    if isinstance(protocol, _Listener):
        return protocol.connection.diversion
    return _TransportConnection(transport).diversion


def write(transport: Any, data: Any, send: Callable[[Any], None]) -> None:
    """Write to `transport`, whose own way of doing that is `send`."""
    if transport.is_closing():
        send(data)
        return
    connection = _connection_of(transport)
    data = connection.route(as_bytes(data), partial(_start_detour, transport, connection))
    if connection.tap or connection.detour:
        _listen(transport, connection)
    if connection.tap:
        connection.tap.sent(bytes(data))
    (connection.detour.write if connection.detour else send)(data)


def leave(transport: Any) -> None:
    """The client is closing `transport`. A response under way stays on the tape as unfinished."""
    if connection := _connections.get(transport):
        connection.tap = None


def _listen(transport: Any, connection: _TransportConnection) -> None:
    protocol = transport.get_protocol()
    if not isinstance(protocol, _Listener):
        kind = _BufferedListener if _is_buffered(protocol) else _Listener
        transport.set_protocol(kind(transport, protocol, connection))


class WatchedTransport:
    """A transport whose class cannot be patched, such as uvloop's, as its protocol gets it."""

    def __init__(self, inner: Any) -> None:
        self.inner = inner
        self.connection = _TransportConnection(inner)

    def write(self, data: Any) -> None:
        write(self, data, self.inner.write)

    def writelines(self, pieces: Iterable[Any]) -> None:
        self.write(b"".join(pieces))

    def close(self) -> None:
        self.connection.tap = None
        self.inner.close()

    def abort(self) -> None:
        self.connection.tap = None
        self.inner.abort()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)


def is_watched(transport: Any) -> bool:
    """Whether the hooks see a transport's writes. One that is written in Python ends in them."""
    return transport is None or isinstance(transport, asyncio.BaseTransport | WatchedTransport)


def watched(transport: Any) -> Any:
    return transport if is_watched(transport) else WatchedTransport(transport)


class Introducer:
    """A new connection's first protocol. It hands the real one a watched transport, and leaves."""

    def __init__(self, protocol: Any) -> None:
        self.protocol = protocol
        self.transport: Any = None

    def connection_made(self, transport: Any) -> None:
        self.transport = watched(transport)
        transport.set_protocol(self.protocol)
        self.protocol.connection_made(self.transport)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.protocol, name)


class _Listener:
    def __init__(self, transport: Any, protocol: Any, connection: _TransportConnection) -> None:
        self._transport, self._protocol, self.connection = transport, protocol, connection

    def data_received(self, data: bytes) -> None:
        self._hear(bytes(data))
        self._protocol.data_received(data)

    def eof_received(self) -> Any:
        self._hear(b"")
        return self._protocol.eof_received()

    def connection_lost(self, error: Exception | None) -> None:
        if detour := self.connection.detour:
            detour.close()
            error = error or detour.error
        if error is None:  # uvloop says no more than this when TLS ends without a goodbye.
            self.connection.received(b"")
        self.connection.broke()
        self._protocol.connection_lost(error)

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()

    def _hear(self, data: bytes) -> None:
        self.connection.received(data)
        if not (self.connection.tap or self.connection.detour):
            self._transport.set_protocol(self._protocol)


class _BufferedListener(_Listener, asyncio.BufferedProtocol):
    def get_buffer(self, sizehint: int) -> Any:
        self._buffer = self._protocol.get_buffer(sizehint)
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        self._hear(bytes(as_bytes(self._buffer)[:nbytes]))
        del self._buffer  # Its owner cannot resize it while there is a view of it.
        self._protocol.buffer_updated(nbytes)


def _is_buffered(protocol: Any) -> bool:
    return isinstance(protocol, asyncio.BufferedProtocol)


def _start_detour(transport: Any, connection: _TransportConnection, sock: socket.socket) -> None:
    if connection.detour:
        connection.detour.close()
    connection.detour = _Detour(transport, sock)


class _Detour:
    """Carries a transport's bytes by a diverted socket, while its own connection lies idle.

    The socket under a transport cannot be swapped, since the loop is waiting on it.
    """

    def __init__(self, transport: Any, sock: socket.socket) -> None:
        self._transport, self._sock = transport, sock
        self._loop = asyncio.get_running_loop()
        self.error: OSError | None = None
        sock.setblocking(True)
        transport.pause_reading()  # The real server may close an idle connection at any time.
        self._loop.add_reader(sock.fileno(), self._read)

    def write(self, data: Any) -> None:
        # This hardly waits, as the proxy's thread reads a request whole before all else.
        with suppress(OSError), bypassed():
            self._sock.sendall(data)

    def close(self) -> None:
        if self._transport is not None:
            self._transport = None
            self._loop.remove_reader(self._sock.fileno())
            self._sock.close()

    def _read(self) -> None:
        transport, protocol = self._transport, self._transport.get_protocol()
        try:
            if transport.is_closing():
                self.close()
            elif self._deliver(protocol):
                return
            else:
                protocol.eof_received()
        except OSError as error:
            self.error = error
        self.close()
        transport.abort()

    def _deliver(self, protocol: Any) -> bool:
        if _is_buffered(protocol):
            count = self._sock.recv_into(protocol.get_buffer(-1))
            if count:
                protocol.buffer_updated(count)
            return count > 0
        if data := self._sock.recv(READ):
            protocol.data_received(data)
        return bool(data)
