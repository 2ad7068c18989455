"""One of the program's connections, and what is to become of each write to it."""

import re
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from failarium._traffic import content_encoding
from failarium._traffic.ignore import ignoring, is_telemetry
from failarium._wire import blocks
from failarium._wire.blocks import Block
from failarium._wire.bypass import is_bypassed
from failarium._wire.diverted_connection import Diversion, diversions
from failarium._wire.places import Place, request_url
from failarium._wire.sockets import dialing
from failarium._wire.sockets.tap import ConnectionTap

# These only pick a route before the first bytes are let go. h11 reads the request afterwards.
_REQUEST = re.compile(rb"([A-Z-]+) (\S+) HTTP/1\.[01]\r?\n(?:[^\r\n]+\r?\n)*")
_HOST = re.compile(rb"\nhost:[ \t]*(\S+)", re.IGNORECASE)
_WEBSOCKET = re.compile(rb"\nupgrade:[ \t]*websocket", re.IGNORECASE)
_CODINGS = re.compile(rb"\naccept-encoding:([^\r\n]*)", re.IGNORECASE)
_REQUEST_START = re.compile(rb"(?:GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS) (?:/|https?:)")
_LONGEST_START = len("OPTIONS https:")

Reroute = Callable[[socket.socket], None]
"""Makes a connection's bytes go by another socket from now on."""


class Connection:
    """Its owner calls `route` before each write, and shows `tap` whatever then passes."""

    def __init__(self, sock: Any = None, tls: Any = None) -> None:
        """`sock` is asked for its addresses. Without one, the connection is left alone."""
        self.tap: ConnectionTap | None = None
        self.diversion: Diversion | None = None
        self._peer: Place | None = None
        self._secure = tls is not None
        self._server_name: str | None = getattr(tls, "server_hostname", None)
        self._speaks_http: bool | None = None
        self._opening = b""
        """The first bytes that began no request. A request may have been written in pieces."""
        self._is_reported = True
        with suppress(OSError):
            if sock is not None and sock.type == socket.SOCK_STREAM:
                self._look_at(sock, tls)

    def _look_at(self, sock: Any, tls: Any) -> None:
        if not getattr(tls, "server_side", False):
            self._peer = Place.of_address(sock.getpeername())
            self.diversion = diversion_of(sock)
            # No call says who opened a connection. But an accepted socket inherits this option,
            # which servers set and clients have no use for.
            self._is_reported = not sock.getsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR)

    def route(self, data: Any, reroute: Reroute) -> Any:
        """Get ready for `data` to be written, and return what to write. It has the same length."""
        if self._peer is None or not data or (self.tap and self.tap.is_sending):
            return data
        if is_bypassed():
            self._is_reported = False  # HTTP/2 also writes while a response is being read.
            return data
        head = _REQUEST.match(data) if self._speaks_http is not False else None
        if head is None:
            self._route_other(data)
            return data
        self._speaks_http = True
        self._route_request(head, reroute)
        return _with_known_offer(head, data) if self.tap and self.tap.is_sending else data

    def received(self, data: bytes) -> None:
        if tap := self.tap:
            if not tap.is_over:
                tap.received(data)
            if tap.is_over:
                self.tap = None

    def broke(self) -> None:
        tap, self.tap = self.tap, None
        if tap and not tap.is_over:
            tap.broke()

    def _place(self) -> Place:
        assert self._peer is not None
        if self.diversion:
            return self.diversion.place
        return Place(self._server_name or self._peer.host, self._peer.port)

    def _route_other(self, data: Any) -> None:
        """Bytes that begin no request: another protocol's, or a body that no block records."""
        through = dialing.callers_blocks() if self.diversion is None else []
        if not through:
            return
        if self._speaks_http is None:
            self._speaks_http = False  # From now on, a value that reads like a request is none.
        place = self._place()
        self._opening += data[: _LONGEST_START - len(self._opening)]
        # The whole line is not waited for, since a server may act on one that is cut short.
        if player := dialing.player_for(place, http=bool(_REQUEST_START.match(self._opening))):
            reason = "a connection that carries no readable HTTP/1 cannot be recorded or replayed"
            player.session.refuse("CONNECT", f"//{player.destinations.named(place)}", reason)
            raise ConnectionResetError(f"failarium refused to send to {place}: {reason}")
        for block in through if self._is_reported else ():
            self._account_for(block)
            block.destinations.passed(place)

    def _route_request(self, head: re.Match[bytes], reroute: Reroute) -> None:
        through = dialing.callers_blocks()
        place = through[0].destinations.named(self._place()) if through else self._place()
        secure = self.diversion.secure if self.diversion else self._secure
        url = _url(head, place, secure)
        answering = self._answering(through, url, Place.of_url(url) or place)
        if answering and not (self.diversion and self.diversion.session is answering.session):
            replacement = dialing.divert(answering, place, secure=secure)
            self.diversion = diversion_of(replacement)
            reroute(replacement)
        for block in through:
            self._account_for(block)
        recordings = through[: through.index(answering)] if answering in through else through
        if not (through or answering or blocks.own() or is_telemetry(url)):
            blocks.note_outsider(str(Place.of_url(url) or place))
        if head[1] == b"CONNECT":  # What the tunnel carries comes by here in its turn.
            recordings = []
        elif _WEBSOCKET.search(head[0]):
            for block in recordings:
                block.destinations.passed(self._place(), "a WebSocket")
            recordings = []
        sessions = [block.session for block in recordings]
        if not (self.tap and self.tap.expect_request(sessions)):
            self.tap = ConnectionTap(sessions, place, secure) if sessions else None

    def _answering(self, through: list[Block], url: str, place: Place) -> Block | None:
        """The block that keeps a request from its server. A recording does if it ignores it."""
        for block in through:
            if ignoring(block.session.tape.ignore).blocks(url):
                return block
            if self.diversion and self.diversion.session is block.session:
                return block
        return dialing.player_for(place, http=True)

    def _account_for(self, block: Block) -> None:
        assert self._peer is not None
        block.destinations.accounted_for(self._peer)


def diversion_of(sock: Any) -> Diversion | None:
    try:
        return diversions.get((sock.getsockname(), sock.getpeername())) if diversions else None
    except OSError:
        return None


def _url(head: re.Match[bytes], place: Place, secure: bool) -> str:
    target = head[2].decode("latin-1")
    if head[1] == b"CONNECT":
        return f"//{target}"
    host = _HOST.search(head[0])
    return request_url(target, host[1].decode("latin-1") if host else str(place), secure=secure)


def _with_known_offer(head: re.Match[bytes], data: Any) -> Any:
    """`data`, less the offer of codings that a tape cannot undo. Spaces make up the length."""
    found = _CODINGS.search(head[0])
    if found is None:
        return data
    offer = found[1].decode("latin-1")
    [(_, known)] = content_encoding.with_known_offer((("accept-encoding", offer),))
    if known == offer.strip():
        return data
    # An empty offer means the same as "identity", for which there may be no room.
    value = (f" {known}" if len(known) < len(offer) else "").ljust(len(offer))
    return b"".join((data[: found.start(1)], value.encode("latin-1"), data[found.end(1) :]))
