"""The hooks on `socket` and `ssl`, for clients that read and write their sockets themselves."""

import errno
import ipaddress
import os
import socket
import ssl
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from failarium._wire.patches import Patches
from failarium._wire.places import Place
from failarium._wire.sockets import dialing
from failarium._wire.sockets.connection import Connection, diversion_of

_LEFT_ALONE = Connection()
_connections: weakref.WeakKeyDictionary[socket.socket, Connection] = weakref.WeakKeyDictionary()
_NOT_READY = (BlockingIOError, TimeoutError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


def install(patches: Patches) -> None:
    patches.wrap(socket, "getaddrinfo", _getaddrinfo)
    patches.wrap(socket, "create_connection", _create_connection)
    patches.wrap(socket.socket, "accept", _accept)
    patches.wrap(socket.socket, "connect", _connect)
    patches.wrap(socket.socket, "connect_ex", _connect_ex)
    patches.wrap(socket.socket, "send", _send)
    patches.wrap(socket.socket, "sendall", _send)
    patches.wrap(socket.socket, "sendmsg", _sendmsg)
    patches.wrap(socket.socket, "sendfile", _sendfile)
    patches.wrap(socket.socket, "recv", _recv)
    patches.wrap(socket.socket, "recv_into", _recv_into)
    # A TLS socket's other ways to read and write all end in these.
    patches.wrap(ssl.SSLSocket, "do_handshake", _do_handshake)
    patches.wrap(ssl.SSLSocket, "send", _send)
    patches.wrap(ssl.SSLSocket, "write", _send)
    patches.wrap(ssl.SSLSocket, "read", _read)


def leave_alone(sock: socket.socket) -> None:
    _connections[sock] = _LEFT_ALONE


def _getaddrinfo(real: Any, /, *args: Any, **options: Any) -> Any:
    look_up = dialing.LookUp(*args, **options)
    if look_up.is_needless():
        return look_up.stand_in()
    try:
        return look_up.found(real(*args, **options))
    except socket.gaierror as error:
        return look_up.not_found(error)


def _create_connection(real: Any, /, address: Any, *args: Any, **options: Any) -> Any:
    place = Place.of_address(address)
    if dialing.player_for(place) is None:
        return real(address, *args, **options)
    with dialing.speaking_http(place):  # which spares it the look-up
        return real(address, *args, **options)


def _accept(real: Any, listener: socket.socket) -> Any:
    sock, address = real(listener)
    leave_alone(sock)
    return sock, address


def _connect(real: Any, sock: socket.socket, address: Any) -> None:
    place = dialing.place_to_connect(sock, address)
    _connections.pop(sock, None)
    if place and (player := dialing.player_for(place)):
        dialing.swap(sock, dialing.dial(player, place))
        return
    with dialing.connecting(place):
        real(sock, address)
    dialing.connected(place, dialing.peer_of(sock))


def _connect_ex(real: Any, sock: socket.socket, address: Any) -> int:
    def connect(sock: socket.socket, address: Any) -> None:
        if code := real(sock, address):
            raise OSError(code, os.strerror(code))

    try:
        _connect(connect, sock, address)
    except socket.gaierror:
        raise
    except OSError as error:
        return error.errno or errno.ECONNREFUSED
    return 0


def _do_handshake(real: Any, sock: ssl.SSLSocket, /, *args: Any, **options: Any) -> None:
    if diversion := diversion_of(sock):
        diversion.secure = True
        _skip_tls(sock)
    else:
        real(sock, *args, **options)


def _connection(sock: socket.socket) -> Connection:
    connection = _connections.get(sock)
    if connection is None:
        tls = sock if isinstance(sock, ssl.SSLSocket) else None
        connection = Connection(sock, tls)
        # One that is still connecting has no peer to tell of, and is looked at again.
        if sock.type != socket.SOCK_STREAM or dialing.peer_of(sock) is not None:
            _connections[sock] = connection
    return connection


def _send(real: Any, sock: socket.socket, /, data: Any, *args: Any, **options: Any) -> Any:
    connection = _connection(sock)
    if connection is _LEFT_ALONE:
        return real(sock, data, *args, **options)
    data = connection.route(as_bytes(data), partial(_reroute, sock))
    tap = connection.tap
    if tap is None:
        return real(sock, data, *args, **options)
    try:
        count = real(sock, data, *args, **options)
    except _NOT_READY:
        raise
    except OSError:
        tap.stopped_sending()
        raise
    tap.sent(bytes(data[:count]))  # `sendall` counts None, which is all of it
    return count


def _sendmsg(real: Any, sock: socket.socket, buffers: Any, /, *args: Any) -> Any:
    if _connection(sock) is _LEFT_ALONE or sock.type != socket.SOCK_STREAM:
        return real(sock, buffers, *args)
    return _send(lambda sock, data: real(sock, [data], *args), sock, b"".join(buffers))


def _sendfile(real: Any, sock: Any, /, *args: Any, **options: Any) -> Any:
    if _connection(sock).tap is None:
        return real(sock, *args, **options)
    return sock._sendfile_use_send(*args, **options)  # The kernel's way would pass the tap by.


def _recv(real: Any, sock: socket.socket, size: int, flags: int = 0, /) -> Any:
    connection = _connections.get(sock)
    if connection is None or connection.tap is None or not size or flags & socket.MSG_PEEK:
        return real(sock, size, flags)
    data = _reading(connection, partial(real, sock, size, flags))
    connection.received(data)
    return data


def _recv_into(
    real: Any, sock: socket.socket, /, buffer: Any, nbytes: int = 0, flags: int = 0
) -> Any:
    connection = _connections.get(sock)
    if connection is None or connection.tap is None or flags & socket.MSG_PEEK:
        return real(sock, buffer, nbytes, flags)
    count = _reading(connection, partial(real, sock, buffer, nbytes, flags))
    if len(buffer):
        connection.received(bytes(as_bytes(buffer)[:count]))
    return count


def _read(real: Any, sock: ssl.SSLSocket, /, len: int = 1024, buffer: Any = None) -> Any:
    connection = _connections.get(sock)
    if connection is None or connection.tap is None:
        return real(sock, len, buffer)
    result = _reading(connection, partial(real, sock, len, buffer))
    if result or len:
        connection.received(result if buffer is None else bytes(as_bytes(buffer)[:result]))
    return result


def _reading(connection: Connection, read: Callable[[], Any]) -> Any:
    try:
        return read()
    except _NOT_READY:  # A response that timed out stays on the tape as one that never ended.
        raise
    except OSError:
        connection.broke()
        raise


def as_bytes(data: Any) -> Any:
    """`data` as something whose items are bytes, without copying it."""
    return data if isinstance(data, bytes | bytearray) else memoryview(data).cast("B")


def _reroute(sock: socket.socket, replacement: socket.socket) -> None:
    dialing.swap(sock, replacement)
    if isinstance(sock, ssl.SSLSocket):
        _skip_tls(sock)


def _skip_tls(sock: Any) -> None:
    sock._sslobj = _NoTls(sock)


class _NoTls:
    """Stands where an `SSLSocket` keeps OpenSSL's state, and passes bytes as they are.

    Real TLS would need the client to trust our authority, and its context serves others too.
    """

    def __init__(self, sock: ssl.SSLSocket) -> None:
        self._sock = weakref.ref(sock)
        self._host = sock.server_hostname or ""
        self._plain: Any = socket.socket.__base__  # whose methods have no hooks

    def write(self, data: Any) -> Any:
        try:
            return self._plain.send(self._sock(), data)
        except BlockingIOError:
            raise ssl.SSLWantWriteError(ssl.SSL_ERROR_WANT_WRITE, "not ready") from None

    def read(self, size: int, buffer: Any = None) -> Any:
        try:
            if buffer is None:
                return self._plain.recv(self._sock(), size)
            return self._plain.recv_into(self._sock(), buffer, min(size, len(as_bytes(buffer))))
        except BlockingIOError:
            raise ssl.SSLWantReadError(ssl.SSL_ERROR_WANT_READ, "not ready") from None

    def getpeercert(self, binary_form: bool = False) -> Any:
        """As much of a certificate as a client needs that checks the host's name itself."""
        try:
            name = "IP Address", str(ipaddress.ip_address(self._host))
        except ValueError:
            name = "DNS", self._host
        return b"" if binary_form else {"subjectAltName": (name,)}

    def pending(self) -> int:
        return 0

    def shutdown(self) -> Any:
        return self._sock()

    def __getattr__(self, name: str) -> Callable[..., None]:
        """The cipher, the protocol and the rest are all None, as they are before a handshake."""
        return lambda *_: None
