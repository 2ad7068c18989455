"""A tool's call as an exchange of a session: in this process, or for a child, in the proxy."""

import socket
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from weakref import WeakKeyDictionary

from failarium._model.tape import NO_STATUS, TapeNote
from failarium._traffic import imported
from failarium._traffic.faults.injector import HEADER
from failarium._traffic.recorder import PendingExchange
from failarium._traffic.response_schedule import Head, Pause, ResponseSchedule
from failarium._traffic.session import MISS_STATUS, TrafficSession, error
from failarium._util import cancel
from failarium._wire.tool_route import BROKEN, METHOD, Aside, FrameConnection, ToolReply

_JSON = ("Content-Type", "application/json")
_EFFECT = ("Failarium-Effect", "true")
_OVER = ToolReply(MISS_STATUS, error(MISS_STATUS, "the playback is over").body)

_ports_in_tools: WeakKeyDictionary[TrafficSession, set[int]] = WeakKeyDictionary()


class SessionRoute:
    """The route of a call to a session of this process."""

    def __init__(self, session: TrafficSession, url: str, aside: Aside = nullcontext) -> None:
        self._session, self._url, self.aside = session, url, aside
        self._answer: ResponseSchedule | PendingExchange | None = None
        self.reply = ToolReply(BROKEN)

    def begin(self, arguments: bytes, *, effect: bool) -> bool:
        headers = (_JSON, _EFFECT) if effect else (_JSON,)
        self._answer = self._session.begin(METHOD, self._url, headers, arguments)
        return isinstance(self._answer, ResponseSchedule)

    def wait(self) -> Iterator[float]:
        assert isinstance(self._answer, ResponseSchedule)
        head, body = Head(NO_STATUS, ()), b""
        for step in self._answer.steps():
            if isinstance(step, Pause):
                while seconds := step.left():
                    if self._session.closed.is_set():
                        self.reply = _OVER
                        return
                    yield min(seconds, cancel.POLL_SECONDS)
            elif isinstance(step, Head):
                head = step
            else:
                body += step
        if self._answer.ending != "reset":
            marks = dict(head.headers)
            self.reply = ToolReply(head.status, body, HEADER in marks, imported.HEADER in marks)

    def end(self, reply: ToolReply) -> None:
        pending = self._answer
        assert isinstance(pending, PendingExchange)
        if reply.status != BROKEN:
            pending.head(reply.status, (_JSON,))
            pending.data(reply.body)
        pending.end("reset" if reply.status == BROKEN else "complete")

    def lacks(self, what: str) -> None:
        if self._session.options.record:
            self._session.note(TapeNote(kind="unrecorded", what=what, url=self._url))
        else:
            self._session.refuse(METHOD, self._url, f"the tape lacks {what}")

    def close(self) -> None:
        pass


def ports_in_tools(session: TrafficSession) -> set[int]:
    """The client ports of the connections to the proxy that a tool's body is using just now."""
    return _ports_in_tools.setdefault(session, set())


def serve(sock: socket.socket, session: TrafficSession) -> None:
    """Be the proxy's end of one connection from `tool_route`."""
    connection, most = FrameConnection(sock), session.options.max_body + 1
    try:
        connection.send({"recording": session.options.record})
        message, body = connection.receive(most)
        with suppress(KeyError, TypeError):
            if "call" in message:
                route = SessionRoute(session, str(message["call"]))
                is_answered = route.begin(body, effect=bool(message["effect"]))
                return _play(route, connection) if is_answered else _record(route, connection, most)
            if "lacks" in message:
                SessionRoute(session, str(message["url"])).lacks(str(message["lacks"]))
            elif message["inside"]:
                ports_in_tools(session).add(message["port"])
            else:
                ports_in_tools(session).discard(message["port"])
            connection.send({})
    finally:
        connection.close()
    return None


def _record(route: SessionRoute, connection: FrameConnection, most: int) -> None:
    connection.send({"order": "run"})
    message, body = connection.receive(most)
    route.end(ToolReply(int(message["status"]), body))
    connection.send({})


def _play(route: SessionRoute, connection: FrameConnection) -> None:
    """The child does the waiting and asks again, so that its event loop is never held up."""
    for _ in route.wait():
        connection.send({"order": "wait"})
        connection.receive(0)
    reply = route.reply
    marks = {"faulted": reply.faulted, "imported": reply.imported}
    connection.send({"order": "take", "status": reply.status, **marks}, reply.body)
