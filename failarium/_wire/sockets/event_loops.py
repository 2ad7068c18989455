"""The hooks on asyncio and uvloop, for clients that leave their sockets to an event loop."""

import asyncio
import socket
from asyncio import selector_events, sslproto
from collections.abc import Iterable
from functools import cache, partial
from typing import Any

from failarium._wire import handover
from failarium._wire.bypass import bypassed
from failarium._wire.patches import Patches
from failarium._wire.places import Place
from failarium._wire.sockets import blocking, dialing, transports
from failarium._wire.sockets.connection import diversion_of

_SOCKET_TRANSPORT = selector_events._SelectorSocketTransport  # type: ignore[attr-defined]
_OF_TLS = ("ssl", "server_hostname", "ssl_handshake_timeout", "ssl_shutdown_timeout")
_OF_DIALING = ("family", "proto", "flags", "local_addr", "happy_eyeballs_delay", "interleave")


def install(patches: Patches) -> None:
    for loop in _loop_classes():
        patches.wrap(loop, "getaddrinfo", _getaddrinfo)
        patches.wrap(loop, "sock_connect", _sock_connect)
        patches.wrap(loop, "create_connection", _create_connection)
        patches.wrap(loop, "start_tls", _start_tls)
        patches.wrap(loop, "create_task", handover.create_task)
    for transport in (_SOCKET_TRANSPORT, sslproto._SSLProtocolTransport):
        patches.wrap(transport, "write", _write)
        patches.wrap(transport, "writelines", _writelines)
        patches.wrap(transport, "close", _close)
        patches.wrap(transport, "abort", _close)
    for method in ("write", "writelines", "close"):
        patches.wrap(asyncio.StreamWriter, method, _use_stream)


@cache
def _loop_classes() -> list[type]:
    # uvloop is imported now. Were the program to import it later, its requests would get out.
    try:
        import uvloop
    except ImportError:
        return [selector_events.BaseSelectorEventLoop]
    return [selector_events.BaseSelectorEventLoop, uvloop.Loop]


async def _getaddrinfo(real: Any, loop: Any, /, *args: Any, **options: Any) -> Any:
    look_up = dialing.LookUp(*args, **options)
    if look_up.is_needless():
        return look_up.stand_in()
    try:
        return look_up.found(await real(loop, *args, **options))
    except socket.gaierror as error:
        return look_up.not_found(error)


async def _sock_connect(real: Any, loop: Any, /, sock: socket.socket, address: Any) -> None:
    place = dialing.place_to_connect(sock, address)
    if place and (player := dialing.player_for(place)):
        dialing.swap(sock, dialing.dial(player, place))
        return
    with dialing.connecting(place), bypassed():  # The socket's own hook cannot see how it ends.
        await real(loop, sock, address)
    dialing.connected(place, dialing.peer_of(sock))


async def _create_connection(
    real: Any,
    loop: Any,
    /,
    protocol_factory: Any,
    host: Any = None,
    port: Any = None,
    **options: Any,
) -> Any:
    place = Place.of_address((host, port))
    if place and (player := dialing.player_for(place)):
        options = _without(options, _OF_DIALING) | {"sock": dialing.dial(player, place)}
        place = host = port = None
    if options.get("sock") is not None and (diversion := diversion_of(options["sock"])):
        diversion.secure = diversion.secure or bool(options.get("ssl"))
        options = _without(options, _OF_TLS)
    with dialing.connecting(place):
        if isinstance(loop, asyncio.BaseEventLoop) or not dialing.callers_blocks():
            transport, protocol = await real(loop, protocol_factory, host, port, **options)
        else:
            _, introducer = await real(
                loop, lambda: transports.Introducer(protocol_factory()), host, port, **options
            )
            transport, protocol = introducer.transport, introducer.protocol
    dialing.connected(place, transport.get_extra_info("peername"))
    return transport, protocol


async def _start_tls(
    real: Any, loop: Any, /, transport: Any, protocol: Any, *args: Any, **options: Any
) -> Any:
    is_wrapped = isinstance(transport, transports.WatchedTransport)
    inner = transport.inner if is_wrapped else transport
    if diversion := transports.diversion_under(inner):
        diversion.secure = True
        inner.set_protocol(protocol)
        return transport
    secured = await real(loop, inner, protocol, *args, **options)
    return transports.watched(secured) if is_wrapped else secured


def _write(real: Any, transport: Any, /, data: Any) -> None:
    if _is_left_alone(transport):
        real(transport, data)
    else:
        transports.write(transport, data, partial(real, transport))


def _writelines(real: Any, transport: Any, /, list_of_data: Iterable[Any]) -> None:
    if _is_left_alone(transport):
        real(transport, list_of_data)
    else:
        transport.write(b"".join(list_of_data))


def _close(real: Any, transport: Any) -> None:
    transports.leave(transport)
    real(transport)


def _is_left_alone(transport: Any) -> bool:
    """Whether a transport is a server's, or carries another one's TLS, whose text is seen there."""
    if not isinstance(transport, _SOCKET_TRANSPORT):
        return False
    if transport._sock is not None:
        blocking.leave_alone(transport._sock)  # or each write would be seen there again
    is_accepted = transport._server is not None
    return is_accepted or isinstance(transport.get_protocol(), sslproto.SSLProtocol)


def _use_stream(real: Any, writer: Any, /, *args: Any, **options: Any) -> None:
    """A stream that uvloop opened outside a block has a transport that is not watched."""
    transport = writer._transport
    if transports.is_watched(transport):
        real(writer, *args, **options)
        return
    watched = getattr(writer, "_failarium_watched", None)
    if getattr(watched, "inner", None) is not transport:
        watched = writer._failarium_watched = transports.watched(transport)
    writer._transport = watched
    try:
        real(writer, *args, **options)
    finally:  # Once the hooks are gone, uvloop's `start_tls` would reject a wrapper.
        writer._transport = transport


def _without(options: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in names}
