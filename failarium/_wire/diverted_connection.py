"""The proxy's end of a connection that a client in this process believes goes to a server."""

import socket
from typing import Any
from weakref import WeakValueDictionary

import attrs
import h11

from failarium._model.tape import Headers, Request
from failarium._traffic.session import TrafficSession
from failarium._util import cancel
from failarium._wire.http_connection import GoneError, HttpConnection, from_wire
from failarium._wire.places import Place, request_url
from failarium._wire.proxy_connection import Address, ProxyConnection
from failarium._wire.upstream import Upstream


@attrs.define(eq=False)
class Diversion:
    """What the client believes of its connection."""

    session: TrafficSession
    place: Place
    secure: bool = False
    """Whether the client has asked for TLS. None is spoken, since the bytes stay on the machine."""


diversions: WeakValueDictionary[tuple[Any, Any], Diversion] = WeakValueDictionary()
"""By the addresses of the client's end and the proxy's, which outlast a socket's wrappers."""


class DivertedConnection(ProxyConnection):
    """Serves as the server that was asked for, or as the user's proxy on the way to it."""

    def __init__(
        self, sock: socket.socket, address: Address, diversion: Diversion, upstream: Upstream
    ) -> None:
        super().__init__(sock, address, diversion.session, upstream)
        self._diversion = diversion

    def _next_request(self) -> Any:
        try:
            return super()._next_request()
        except h11.RemoteProtocolError:
            what = "a connection that carries no readable HTTP/1"
            self._passes(what, "CONNECT", f"//{self._diversion.place}")
            raise

    def _route(self, head: h11.Request) -> bool:
        method, target = head.method.decode(), head.target.decode("latin-1")
        if method == "CONNECT":
            self._client.receive()
            self._diversion.place = Place.of_url(f"//{target}") or self._diversion.place
            self._client.send(h11.Response(status_code=200, headers=[], reason="Connected"))
        elif head.http_version not in (b"1.0", b"1.1"):
            self._passes("gRPC or HTTP/2", "CONNECT", f"//{self._diversion.place}")
            return False
        else:
            headers = from_wire(head.headers.raw_items())
            host = Request(url="", headers=headers).header("host") or str(self._diversion.place)
            url = request_url(target, host, secure=self._diversion.secure)
            self._exchange(method, url, headers, False)
            if self._client.http.our_state is not h11.MUST_CLOSE or _asks_to_close(head):
                return False
        # The client was told to close, but one that keeps no pool may go on without looking.
        unread, ended = self._client.http.trailing_data
        self._client = HttpConnection(self._client.sock, h11.SERVER)
        if unread:
            self._client.http.receive_data(unread)
        return not ended

    def _wait(self, seconds: float) -> None:
        # No one can kill a program that has timed out in a thread, so it must be let go.
        if self._session.closed.is_set():
            raise GoneError
        super()._wait(min(seconds, cancel.POLL_SECONDS))

    def _response_headers(self, headers: Headers) -> Headers:
        # No pool may keep this connection, for its next user may want the real server.
        return (*super()._response_headers(headers), ("Connection", "close"))


def _asks_to_close(head: h11.Request) -> bool:
    options = b",".join(value for name, value in head.headers if name == b"connection")
    return head.http_version == b"1.0" or b"close" in options.lower()
