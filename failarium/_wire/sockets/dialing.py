"""What happens as a client looks a name up and connects, whatever its way of waiting."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from failarium._wire import blocks
from failarium._wire.blocks import Block
from failarium._wire.bypass import is_bypassed
from failarium._wire.diverted_connection import Diversion
from failarium._wire.places import Place

_http_place: ContextVar[Place | None] = ContextVar("failarium_http_place", default=None)


@contextmanager
def speaking_http(place: Place | None) -> Iterator[None]:
    """Say that the caller is about to connect to `place`, and will speak HTTP there."""
    token = _http_place.set(place)
    try:
        yield
    finally:
        _http_place.reset(token)


def callers_blocks() -> list[Block]:
    """The blocks that the caller's connections go through, from the inside out."""
    block = None if is_bypassed() else blocks.own()
    return list(block.outward()) if block and block.patch else []


def player_for(place: Place | None, *, http: bool = False) -> Block | None:
    """The playback that must answer the caller in place of `place`, if there is one."""
    if place is None or is_bypassed():
        return None
    place = _intended(place)
    http = http or place == _http_place.get()
    if blocks.own() is None:
        # A worker that was started earlier may be acting for a playback, and must not get out.
        return blocks.only([block for block in _players() if block.destinations.is_answered(place)])
    for block in callers_blocks():
        places = block.destinations
        if not block.session.options.record and (
            http or places.is_answered(place) or places.is_proxy(place)
        ):
            return block
    return None


def dial(player: Block, place: Place, *, secure: bool = False) -> socket.socket:
    """Connect to `player` in place of a server. One that was down for the recording still is."""
    place = _intended(place)
    if player.destinations.was_unreachable(place):
        raise ConnectionRefusedError(f"{place} could not be reached when the tape was recorded")
    return divert(player, place, secure=secure)


def divert(block: Block, place: Place, *, secure: bool) -> socket.socket:
    return block.proxy().divert(Diversion(block.session, block.destinations.named(place), secure))


def swap(sock: socket.socket, replacement: socket.socket) -> None:
    """Put `replacement` under `sock`. Whatever `sock` was connected to is closed."""
    with replacement:
        replacement.setblocking(os.get_blocking(sock.fileno()))
        os.dup2(replacement.fileno(), sock.fileno(), inheritable=False)


def place_to_connect(sock: socket.socket, address: Any) -> Place | None:
    return Place.of_address(address) if sock.type == socket.SOCK_STREAM else None


@contextmanager
def connecting(place: Place | None) -> Iterator[None]:
    """Tell the caller's blocks if the real connection that is tried meanwhile fails."""
    try:
        yield
    except BlockingIOError:  # It is under way, and how it ends is only seen if it is written to.
        connected(place, None)
        raise
    except OSError as error:
        failed(place, error)
        raise


def connected(place: Place | None, peer: Any) -> None:
    """Tell the caller's blocks of a real connection. `peer` is its address, if that is known."""
    if place is None:
        return
    reached = Place.of_address(peer) or place
    for block in callers_blocks():
        block.destinations.resolved(_intended(place).host, [reached.host])
        block.destinations.opened(reached)


def failed(place: Place | None, error: OSError) -> None:
    if place is not None:
        for block in callers_blocks():
            block.destinations.failed(_intended(place), error)


class LookUp:
    """One call of `getaddrinfo`, which under playback must not depend on there being DNS.

    The stand-in for an address is the name itself, which `connect` takes as well. A made-up number
    would stay in the client's cache, and misdirect it after the block.
    """

    def __init__(self, host: Any, port: Any, family: int = 0, *_: Any, **__: Any) -> None:
        number = int(port) if isinstance(port, str | bytes) and port.isdigit() else port
        self._place = Place.of_address((host, number or 0))
        self._family = family or socket.AF_INET

    def is_needless(self) -> bool:
        """Whether it is for a connection that will be diverted. Other callers may want numbers."""
        intended = _http_place.get()
        return intended is not None and intended == self._place and self._is_answered()

    def stand_in(self) -> list[Any]:
        assert self._place is not None
        scope = (0, 0) if self._family == socket.AF_INET6 else ()
        return [(self._family, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (*self._place, *scope))]

    def found(self, answers: list[Any]) -> list[Any]:
        if self._place is not None:
            # A playback must also know the addresses to which a thread from outside connects.
            for block in callers_blocks() or _players():
                block.destinations.resolved(self._place.host, (a[4][0] for a in answers))
        return answers

    def not_found(self, error: socket.gaierror) -> list[Any]:
        if self._is_answered():
            return self.stand_in()
        if self._place is not None and self._place.port:
            failed(self._place, error)
        raise error

    def _is_answered(self) -> bool:
        return player_for(self._place) is not None


def _players() -> list[Block]:
    return [block for block in blocks.running() if not block.session.options.record]


def _intended(place: Place) -> Place:
    """`place` by its name. Only ports are compared, as a client may have cached the address."""
    intended = _http_place.get()
    return intended if intended is not None and intended.port == place.port else place


def peer_of(sock: Any) -> Any:
    try:
        return sock.getpeername()
    except OSError:
        return None
