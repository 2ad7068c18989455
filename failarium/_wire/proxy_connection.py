"""One client's connection to the proxy: as a proxy, as a base URL, or from `mcp wrap`."""

import base64
import hmac
import socket
import ssl
import struct
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from http import HTTPStatus
from itertools import chain
from typing import Any
from urllib.parse import SplitResult, unquote, urljoin, urlsplit

import attrs
import h11

from failarium._model.tape import Headers, Request, Response, TapeNote
from failarium._traffic import content_encoding
from failarium._traffic.recorder import HOP_BY_HOP, PendingExchange, without
from failarium._traffic.response_schedule import Head, Pause, ResponseSchedule
from failarium._traffic.session import TrafficSession, error
from failarium._wire import mcp_stdio, providers, tool_route, tool_session
from failarium._wire.http_connection import (
    READ,
    GoneError,
    HttpConnection,
    from_wire,
    splice,
    to_wire,
)
from failarium._wire.upstream import Upstream

_TLS_HANDSHAKE = b"\x16"
_ANONYMOUS = "+anonymous"
_CREDENTIALS = frozenset(("authorization", "cookie"))
_FOR_THE_PROXY = frozenset(("proxy-authorization", "proxy-connection", "expect"))
_STRAGGLER_SECONDS = 0.1
"""Clients leave once they have the status or the last event. The rest is awaited this long."""
_REASONS = {status.value: status.phrase for status in HTTPStatus}
_NO_LINGER = struct.pack("ii", 1, 0)
"""With this, closing a socket sends a reset."""
_BROKEN = (OSError, h11.ProtocolError)


@attrs.frozen(kw_only=True)
class Address:
    """Where a proxy is, and the token that keeps other users of the machine from relaying by it."""

    port: int
    token: str = attrs.field(repr=False)

    @property
    def origin(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def proxy_url(self) -> str:
        return f"http://failarium:{self.token}@127.0.0.1:{self.port}"

    def leading_to(self, url: str, *, anonymous: bool = False) -> str:
        """The URL that a client which ignores proxies asks for in place of `url`."""
        scheme, _, rest = url.partition("://")
        return f"{self.origin}/{self.token}/{scheme}{_ANONYMOUS * anonymous}/{rest}"

    def aliases(self) -> dict[str, str]:
        """What a program may print of this address, and what it would have printed without it."""
        names = {self.leading_to(f"{s}://"): f"{s}://" for s in ("http", "https")}
        return names | {self.token: "failarium", f"127.0.0.1:{self.port}": "127.0.0.1:0"}

    def admits(self, token: str) -> bool:
        token = token.removesuffix(tool_route.IN_TOOL)
        return hmac.compare_digest(token.encode(errors="replace"), self.token.encode())


_SENT_SINGLY, _BATCH = 1000, 64
"""Each piece of an answer gets a write of its own, up to more than most answers have.

Later pieces share writes, which saves a system call for each. They stay chunks of their own.
"""


class ProxyConnection:
    """Serves requests on one connection until either side is done with it."""

    def __init__(
        self, sock: socket.socket, address: Address, session: TrafficSession, upstream: Upstream
    ) -> None:
        self._client = HttpConnection(sock, h11.SERVER)
        self._address = address
        self._session = session
        self._upstream = upstream
        self._tunnel: str | None = None
        self._servers: dict[tuple[str, str], HttpConnection] = {}
        self._port = _peer_port(sock)
        self._of_a_tool = False
        """Whether the client is a process that a tool's body started."""

    def serve(self) -> None:
        try:
            with suppress(*_BROKEN, GoneError, ValueError):
                while isinstance(head := self._next_request(), h11.Request) and self._route(head):
                    pass
        finally:
            tool_session.ports_in_tools(self._session).discard(self._port)
            for link in (self._client, *self._servers.values()):
                link.sock.close()

    def _next_request(self) -> Any:
        return self._client.receive()

    def _route(self, head: h11.Request) -> bool:
        """Deal with one request, and say whether another may follow."""
        method, target = head.method.decode(), head.target.decode("latin-1")
        headers = from_wire(head.headers.raw_items())
        url = (self._tunnel or self._address.origin) + target if target[0] == "/" else target
        marked = self._address.token + tool_route.IN_TOOL
        self._of_a_tool |= marked in target or marked == _password(headers)
        if admitted := self._address.admits(_password(headers)):
            # It is no secret of the user's, and a redactor that learns one builds a new pattern.
            headers = without(headers, frozenset(["proxy-authorization"]))
        if direct := url.startswith(self._address.origin + "/"):
            token, scheme, rest = [*url.split("/", 5)[3:], "", ""][:3]
            if not self._address.admits(token):
                return self._reject(
                    error(403, f"{target} is not under the base URL that was given")
                )
            if method == mcp_stdio.METHOD:
                mcp_stdio.serve(self._client.sock, unquote(scheme), self._session)
                return False
            if method == tool_route.METHOD:
                tool_session.serve(self._client.sock, self._session)
                return False
            if scheme.endswith(_ANONYMOUS):
                headers = without(headers, _CREDENTIALS)
            url = f"{scheme.removesuffix(_ANONYMOUS)}://{rest}"
        elif self._tunnel is None and not admitted:
            response = error(407, "this proxy serves only the program that is being run")
            challenge = ("Proxy-Authenticate", 'Basic realm="failarium"')
            return self._reject(attrs.evolve(response, headers=(*response.headers, challenge)))
        if method == "CONNECT":
            return self._connect(target)
        if not (url.startswith(("http://", "https://")) and urlsplit(url).hostname):
            return self._reject(error(400, f"{url} is not an HTTP or HTTPS address"))
        self._exchange(method, url, headers, direct)
        return self._client.next_cycle()

    def _reject(self, response: Response) -> bool:
        for _ in self._body():
            pass
        self._deliver(ResponseSchedule(response))
        return self._client.next_cycle()

    def _connect(self, target: str) -> bool:
        """Open a tunnel, and go on reading HTTP inside it if that is what it carries."""
        self._client.receive()
        self._client.send(h11.Response(status_code=200, headers=[], reason="Connected"))
        sock, url = self._client.sock, urlsplit(f"https://{target}")
        hello = sock.recv(READ, socket.MSG_PEEK)
        if not hello:
            return False
        if protocol := _foreign(hello):
            if self._passes(protocol, "CONNECT", url.geturl()) is None:
                with self._upstream.tunnel(url) as server:
                    splice(sock, server)
            return False
        self._tunnel = f"http://{target.removesuffix(':80')}"
        if hello.startswith(_TLS_HANDSHAKE):
            from failarium._wire.certificates import authority

            self._tunnel = f"https://{target.removesuffix(':443')}"
            try:
                sock = authority().context(url.hostname or "").wrap_socket(sock, server_side=True)
            except ssl.SSLError:
                what = "TLS from a client that does not trust the recorder's certificate"
                self._passes(what, "CONNECT", self._tunnel)
                return False
        self._client = HttpConnection(sock, h11.SERVER)
        return True

    def _passes(self, what: str, method: str, url: str) -> ResponseSchedule | None:
        """Report what cannot be recorded. Outside a recording, this gives its refusal."""
        if not self._session.options.record:
            return self._session.refuse(method, url, f"{what} cannot be recorded or replayed")
        if not self._is_in_a_tool():
            self._session.note(TapeNote(kind="unrecorded", what=what, url=url))
        return None

    def _is_in_a_tool(self) -> bool:
        """Whether a tool's body is the client. It will not run on replay, so it is not recorded."""
        inside = self._of_a_tool or self._port in tool_session.ports_in_tools(self._session)
        return inside and self._session.options.record

    def _body(self) -> Iterator[bytes]:
        if self._client.http.they_are_waiting_for_100_continue:
            self._client.send(h11.InformationalResponse(status_code=100, headers=[]))
        return self._client.body()

    def _exchange(self, method: str, url: str, headers: Headers, direct: bool) -> None:
        rest, chunks, size = self._body(), [], 0
        while size <= self._session.options.max_body and (chunk := next(rest, None)):
            chunks.append(chunk)
            size += len(chunk)
        body = b"".join(chunks)
        if _is_websocket(headers):
            answer: ResponseSchedule | PendingExchange | None = self._passes(
                "a WebSocket", method, url
            )
        elif self._is_in_a_tool():
            self._session.redactor.learn(headers, url)
            answer = None
        else:
            answer = self._session.begin(method, url, headers, body)
        via = url if direct else None
        if isinstance(answer, ResponseSchedule):
            for _ in rest:
                pass
            self._deliver(answer, via, silent=method == "HEAD")
            return
        if not self._session.options.record:
            onward = self._session.onward(method, url, headers, body)
            url, headers, body = onward.url, onward.headers, onward.body
        elif direct:
            headers = providers.with_host(headers, url)
        pending = answer or PendingExchange(lambda: Request(url=url), self._session.redactor, 0)
        self._forward(method, urlsplit(url), headers, chain([body], rest), pending, via)
        pending.settle()

    def _deliver(
        self, delivery: ResponseSchedule, via: str | None = None, *, silent: bool = False
    ) -> None:
        waiting: list[h11.Data] = []
        for count, step in enumerate(delivery.steps()):
            if isinstance(step, Head):
                self._send_head(step.status, step.headers, via)
            elif isinstance(step, bytes) and not silent:
                waiting.append(h11.Data(data=step))
            if waiting and (count < _SENT_SINGLY or count % _BATCH == 0 or isinstance(step, Pause)):
                self._client.send(*waiting)
                waiting = []
            while isinstance(step, Pause) and (seconds := step.left()):
                self._wait(seconds)
        if waiting:
            self._client.send(*waiting)
        if delivery.ending == "complete":
            self._client.send(h11.EndOfMessage())
        elif delivery.abort:
            self._client.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _NO_LINGER)

    def _wait(self, seconds: float) -> None:
        self._client.wait(seconds)

    def _send_head(self, status: int, headers: Headers, via: str | None) -> None:
        if via is not None:
            headers = tuple(
                (name, self._relocate(via, value) if name.lower() == "location" else value)
                for name, value in headers
            )
        wire, reason = to_wire(self._response_headers(headers)), _REASONS.get(status, "")
        self._client.send(h11.Response(status_code=status, headers=wire, reason=reason))

    def _response_headers(self, headers: Headers) -> Headers:
        return without(headers, HOP_BY_HOP)

    def _relocate(self, url: str, location: str) -> str:
        """Keep a redirected client at the proxy, and its credentials from any other host."""
        target = urljoin(url, location)
        if not target.startswith(("http://", "https://")):
            return location
        return self._address.leading_to(target, anonymous=urlsplit(target)[:2] != urlsplit(url)[:2])

    def _forward(
        self,
        method: str,
        url: SplitResult,
        headers: Headers,
        body: Iterable[bytes],
        pending: PendingExchange,
        via: str | None,
    ) -> None:
        try:
            server = self._ask(method, url, headers, body)
        except (*_BROKEN, ValueError) as problem:
            # The client loses its connection, much as it would have without a proxy.
            self._session.note(TapeNote(kind="unreachable", what=str(problem), url=url.geturl()))
            pending.end("reset")
            return
        try:
            self._relay(server, pending, via)
        except GoneError:
            with suppress(*_BROKEN, GoneError):
                _record_the_rest(server, pending)
        except _BROKEN:
            pending.end("reset")

    def _ask(
        self, method: str, url: SplitResult, headers: Headers, body: Iterable[bytes]
    ) -> HttpConnection:
        server = self._servers.get(url[:2])
        if server and not (server.next_cycle() and not server.has_left()):
            server.sock.close()
            server = None
        server = self._servers[url[:2]] = server or self._upstream.open(url)
        target, extra = self._upstream.address(url)
        sent = content_encoding.with_known_offer(without(headers, _FOR_THE_PROXY))
        if not any(name.lower() == "host" for name, _ in sent):  # HTTP/1.0 needs none
            sent = providers.with_host(sent, url.geturl())
        server.send(h11.Request(method=method, target=target, headers=to_wire((*sent, *extra))))
        with suppress(ConnectionError):  # A server may refuse an upload early, and say why.
            for chunk in body:
                server.send(h11.Data(data=chunk))
            server.send(h11.EndOfMessage())
        return server

    def _relay(self, server: HttpConnection, pending: PendingExchange, via: str | None) -> None:
        while not isinstance(event := server.receive(self._client), h11.EndOfMessage):
            if isinstance(event, h11.ConnectionClosed):
                raise ConnectionError
            try:
                if isinstance(event, h11.Response):
                    headers = from_wire(event.headers.raw_items())
                    if any(name == b"transfer-encoding" for name, _ in event.headers):
                        headers = without(headers, frozenset(["content-length"]))
                    pending.head(event.status_code, headers)
                    self._send_head(event.status_code, headers, via)
                elif isinstance(event, h11.Data):
                    pending.data(bytes(event.data))
                    self._client.send(h11.Data(data=event.data))
                elif event.status_code == HTTPStatus.SWITCHING_PROTOCOLS:
                    pending.head(event.status_code, from_wire(event.headers.raw_items()))
                    self._client.send(event)
                    self._client.sock.sendall(server.http.trailing_data[0])
                    splice(self._client.sock, server.sock)
                    return
            except OSError:
                raise GoneError from None
        pending.end("complete")
        with suppress(OSError):
            self._client.send(h11.EndOfMessage())


def _record_the_rest(server: HttpConnection, pending: PendingExchange) -> None:
    until = time.monotonic() + _STRAGGLER_SECONDS
    while server.http.their_state is h11.SEND_BODY and (left := until - time.monotonic()) > 0:
        event = server.receive(seconds=left)
        if isinstance(event, h11.Data):
            pending.data(bytes(event.data))
        else:
            pending.end("complete")


def _peer_port(sock: socket.socket) -> int:
    with suppress(OSError, IndexError):  # The client has gone already, or has no port.
        return int(sock.getpeername()[1])
    return 0


def _password(headers: Headers) -> str:
    offered = Request(url="", headers=headers).header("proxy-authorization") or ""
    try:
        return base64.b64decode(offered.partition(" ")[2]).decode().partition(":")[2]
    except ValueError:
        return ""


def _is_websocket(headers: Headers) -> bool:
    return any((name.lower(), value.lower()) == ("upgrade", "websocket") for name, value in headers)


def _foreign(hello: bytes) -> str | None:
    """The name of the protocol that opens with these bytes, unless it may be HTTP/1.1."""
    if hello.startswith(_TLS_HANDSHAKE):
        return "gRPC or HTTP/2" if _offers_only_http2(hello) else None
    if hello.startswith(b"PRI * HTTP/2"):
        return "gRPC or HTTP/2"
    word = hello.partition(b" ")[0]
    return None if word.isalpha() and word.isupper() else "a protocol other than HTTP"


def _offers_only_http2(hello: bytes) -> bool:
    offers = (
        b"\x00\x10\x00\x05\x00\x03\x02h2",
        b"\x08grpc-exp",
    )  # as the ALPN extension lists them
    return any(offer in hello for offer in offers) and b"\x08http/1.1" not in hello
