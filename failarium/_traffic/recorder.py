"""Taking down exchanges as they happen. All stays in memory until it has been redacted."""

import time
from collections.abc import Callable, Iterator
from http import HTTPStatus

import attrs

from failarium._model.tape import (
    NO_STATUS,
    Exchange,
    Frame,
    Headers,
    Request,
    Response,
    ResponseEnding,
    TapeNote,
)
from failarium._redact.messages import MessageRedactor, is_text
from failarium._traffic import content_encoding

HOP_BY_HOP = frozenset(
    ("connection", "keep-alive", "proxy-authorization", "proxy-connection", "transfer-encoding")
)
_OF_THE_MOMENT = HOP_BY_HOP | {"host", "content-length", "expect"}


def without(headers: Headers, names: frozenset[str]) -> Headers:
    return tuple(pair for pair in headers if pair[0].lower() not in names)


def plain_request(method: str, url: str, headers: Headers, body: bytes, most: int) -> Request:
    """A request as a tape holds it, though not yet redacted."""
    headers, frames = content_encoding.decode(without(headers, _OF_THE_MOMENT), [Frame(body)], most)
    return Request(method=method, url=url, headers=headers, body=b"".join(f.data for f in frames))


def unscanned(exchange: Exchange) -> Iterator[TapeNote]:
    """A note for each body in which the redactor could not see everything."""
    url, scanned = exchange.request.url, content_encoding.readable(exchange.response)
    for side, message in (("request", exchange.request), ("response", scanned)):
        if coding := message.header(content_encoding.KEPT):
            yield TapeNote(kind="unscanned", what=f"a {side} body coded as {coding}", url=url)
        elif not is_text(message.body):
            yield TapeNote(kind="unscanned", what=f"a binary {side} body", url=url)


class PendingExchange:
    """One exchange with a real server. The transport reports the response as it passes."""

    def __init__(
        self, request: Callable[[], Request], redactor: MessageRedactor, max_body: int
    ) -> None:
        self._request: Request | Callable[[], Request] = request
        self.size = 0
        self.on_end: Callable[[PendingExchange], None] | None = None
        self._redactor = redactor
        self._max_body = max_body
        self._response = Response(status=NO_STATUS, ending="open")
        self._frames: list[Frame] = []
        self.began = self.heard = self._last = time.monotonic()
        """When the request came, and when the latest part of the answer did."""

    @property
    def upgrade(self) -> str | None:
        """The protocol that the server switched to, if it did."""
        if self._response.status != HTTPStatus.SWITCHING_PROTOCOLS:
            return None
        return self._response.header("upgrade") or "another protocol"

    def settle(self) -> Request:
        """Cut the request into shared pieces. That takes time, so it waits for the answer's end."""
        request = self._request
        self._request = request = request if isinstance(request, Request) else request()
        return request

    def head(self, status: int, headers: Headers) -> None:
        self.heard = time.monotonic()
        self._redactor.learn(headers)
        self._response = Response(
            status=status, headers=without(headers, HOP_BY_HOP), ending="open"
        )

    def data(self, data: bytes) -> None:
        self.size += len(data)
        if self.size <= self._max_body:
            last, self._last = self._last, time.monotonic()
            self.heard = self._last
            self._frames.append(Frame(data, round(self._last - last, 3)))

    def end(self, ending: ResponseEnding) -> None:
        self._response = attrs.evolve(self._response, ending=ending)
        self._redactor.learn_exchange(self.settle(), self._decoded())
        self.conclude()

    def conclude(self) -> None:
        on_end, self.on_end = self.on_end, None
        if on_end:
            on_end(self)

    def exchange(self) -> Exchange:
        """What has passed so far, redacted."""
        response = self._decoded()
        self.size = max(self.size, response.size)
        request, redacted = self._redactor.request(self.settle()), self._redactor.response(response)
        coded = attrs.evolve(self._response, frames=tuple(self._frames))
        if content_encoding.is_download(request, coded) and redacted.body == response.body:
            redacted = self._redactor.response(content_encoding.kept(coded))
        return Exchange(request=request, response=redacted)

    def _decoded(self) -> Response:
        response = self._response
        headers, frames = content_encoding.decode(
            response.headers, list(self._frames), self._max_body
        )
        return attrs.evolve(response, headers=headers, frames=tuple(frames))
