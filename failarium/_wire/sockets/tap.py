"""Recording the exchanges on one connection from a copy of its bytes. There is no I/O here."""

from collections import deque
from collections.abc import Sequence
from http import HTTPStatus

import h11

from failarium._model.tape import Request, TapeNote
from failarium._traffic.recorder import PendingExchange, without
from failarium._traffic.session import TrafficSession
from failarium._wire.http_connection import from_wire, parser
from failarium._wire.places import Place, request_url


class ConnectionTap:
    """Follows requests until each has its answer. It raises nothing into the client."""

    def __init__(self, sessions: Sequence[TrafficSession], place: Place, secure: bool) -> None:
        self._sessions, self._place, self._secure = sessions, place, secure
        self._requests = parser(h11.SERVER)
        self._awaited: deque[_TappedExchange] = deque()
        self._is_sending = True

    @property
    def is_sending(self) -> bool:
        """Whether the next bytes to be written are the rest of a request."""
        return self._is_sending and not self.is_over

    @property
    def is_over(self) -> bool:
        idle = not (self._is_sending or self._awaited)
        return idle or all(session.closed.is_set() for session in self._sessions)

    def expect_request(self, sessions: Sequence[TrafficSession]) -> bool:
        """Take one more request before the last has its answer, if it is for the same sessions."""
        if self.is_over or sessions != self._sessions:
            return False
        self._is_sending = True
        return True

    def sent(self, data: bytes) -> None:
        try:
            while data and self._is_sending:
                data = self._read_request(data)
        except Exception as error:
            self._give_up("a request", error)

    def received(self, data: bytes) -> None:
        """Take the bytes that the client has read. None at all are the end of the stream."""
        try:
            while self._awaited and (rest := self._awaited[0].read(data)) is not None:
                if not self._awaited.popleft().is_sent:  # The rest of its body will not follow.
                    self._is_sending = False
                if data and not rest:
                    return
                data = rest
        except Exception as error:
            if data:
                self._give_up("a response", error)
            else:
                self.broke()

    def stopped_sending(self) -> None:
        """A write has failed. A server may refuse an upload early, so an answer can still come."""
        self._is_sending = False

    def broke(self) -> None:
        self._is_sending = False
        while self._awaited:
            self._awaited.popleft().broke()

    def _read_request(self, data: bytes) -> bytes:
        """Parse up to the end of a request, and return what follows it."""
        self._requests.receive_data(data)
        while (event := self._requests.next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.Request):
                exchange = _TappedExchange(self._sessions, event, self._place, self._secure)
                self._awaited.append(exchange)
            elif isinstance(event, h11.Data):
                self._awaited[-1].add_to_request(event.data)
            else:
                self._awaited[-1].request_ended()
                rest = self._requests.trailing_data[0]
                self._requests, self._is_sending = parser(h11.SERVER), bool(rest)
                return rest
        return b""

    def _give_up(self, side: str, error: Exception) -> None:
        # h11's messages quote the bytes, which may hold a secret that no redactor has seen.
        what = f"{side} that could not be read ({type(error).__name__})"
        for session in self._sessions:
            session.note(TapeNote(kind="unrecorded", what=what, url=f"//{self._place}"))
        self.broke()


class _TappedExchange:
    def __init__(
        self, sessions: Sequence[TrafficSession], head: h11.Request, place: Place, secure: bool
    ) -> None:
        self._sessions = sessions
        self._method, self._headers = head.method.decode(), from_wire(head.headers.raw_items())
        host = Request(url="", headers=self._headers).header("host") or str(place)
        self._url = request_url(head.target.decode("latin-1"), host, secure=secure)
        self._body = bytearray()
        self._max_body = max(session.options.max_body for session in sessions)
        self._pending: list[PendingExchange] | None = None
        self.is_sent = False
        # How a response is framed depends only on its request's method and offer of an upgrade.
        offer = [pair for pair in head.headers if pair[0] == b"upgrade"]
        self._response = parser(h11.CLIENT)
        self._response.send(
            h11.Request(method=head.method, target="/", headers=[(b"Host", b"-"), *offer])
        )

    def add_to_request(self, data: bytes) -> None:
        if len(self._body) <= self._max_body:
            self._body += data

    def request_ended(self) -> None:
        self.is_sent = True
        self._begun()

    def read(self, data: bytes) -> bytes | None:
        """Parse more of the response. Once it has ended, return what follows it."""
        self._response.receive_data(data)
        while (event := self._response.next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.Response):
                self._head(event)
            elif isinstance(event, h11.Data):
                for pending in self._begun():
                    pending.data(bytes(event.data))
            elif isinstance(event, h11.EndOfMessage):
                for pending in self._begun():
                    pending.end("complete")
                return self._response.trailing_data[0]
            elif not isinstance(event, h11.InformationalResponse):
                raise ConnectionError
            elif event.status_code == HTTPStatus.SWITCHING_PROTOCOLS:
                self._head(event)
                return b""
        return None

    def broke(self) -> None:
        for pending in self._pending or ():
            pending.end("reset")

    def _head(self, response: h11.Response | h11.InformationalResponse) -> None:
        headers = from_wire(response.headers.raw_items())
        if any(name == b"transfer-encoding" for name, _ in response.headers):
            headers = without(headers, frozenset(["content-length"]))
        if not self.is_sent:
            what = "the body of a request that was answered before it was sent"
            for session in self._sessions:
                session.note(TapeNote(kind="unrecorded", what=what, url=self._url))
        for pending in self._begun():
            pending.head(response.status_code, headers)

    def _begun(self) -> list[PendingExchange]:
        if self._pending is None:
            request = self._method, self._url, self._headers, bytes(self._body)
            answers = [session.begin(*request) for session in self._sessions]
            self._pending = [answer for answer in answers if isinstance(answer, PendingExchange)]
            self._body.clear()
        return self._pending
