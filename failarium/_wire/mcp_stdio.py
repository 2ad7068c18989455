"""The proxy's side of a JSON-RPC session on standard input and output.

Each line from the client is a request, and the server's lines about it are its response's frames.
"""

import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from os.path import basename
from typing import Any

from failarium._model.tape import Tape, TapeNote
from failarium._traffic.recorder import PendingExchange
from failarium._traffic.response_schedule import Head, Pause, ResponseSchedule
from failarium._traffic.session import TrafficSession
from failarium._wire import mcp_wrap
from failarium.sdk._frames import load_json

METHOD = "STDIO"
_ORIGIN = "stdio://mcp/"
_ASKED = (("Content-Type", "application/json"),)
_ANSWERED = (("Content-Type", "application/x-ndjson"),)


def servers(tape: Tape) -> list[str]:
    """The names of the stdio servers on a tape."""
    return sorted({e.request.url.removeprefix(_ORIGIN) for e in tape if e.request.method == METHOD})


def serve(sock: socket.socket, name: str, session: TrafficSession) -> None:
    lines = _lines(sock, session.options.max_body + 2)
    if session.options.record:
        # A capture compares standard error with a replay's, in which no server is there to log.
        sock.sendall(mcp_wrap.RECORD if session.tape.mode == "in-process" else mcp_wrap.MUFFLE)
        StdioRecorder(session, _ORIGIN + name).record(lines, sock)
    else:
        sock.sendall(mcp_wrap.REPLAY)
        _StdioPlayer(session, _ORIGIN + _as_recorded(name, session.tape), sock).play(lines)


def _as_recorded(name: str, tape: Tape) -> str:
    """A server's folder may have another name by now, which is fine if its script is unique."""
    alike = [known for known in servers(tape) if basename(known) == basename(name)]
    return alike[0] if len(alike) == 1 else name


def _lines(sock: socket.socket, longest: int) -> Iterator[bytes]:
    """Each line, or as much of it as shows that it is too long."""
    with sock.makefile("rb") as stream:
        while line := stream.readline(longest + 1):
            rest = line
            while rest and not rest.endswith(b"\n"):
                rest = stream.readline(longest)
            yield line


class StdioRecorder:
    """Pairs what a server says with what it was asked, in whatever order the answers come."""

    def __init__(self, session: TrafficSession, url: str) -> None:
        self._session = session
        self._url = url
        self._unanswered: dict[str, tuple[PendingExchange, Any]] = {}
        self._last: PendingExchange | None = None
        self._early: list[bytes] = []

    def record(self, lines: Iterator[bytes], sock: socket.socket | None = None) -> None:
        for line in lines:
            mark, line = line[:1], line[1:]
            if mark == mcp_wrap.FROM_CLIENT:
                if line.strip():
                    self._asked(line)
                if sock:
                    with suppress(OSError):
                        sock.sendall(mcp_wrap.NOTED)
            elif mark == mcp_wrap.FROM_SERVER:
                self._said(line)
            elif mark == mcp_wrap.SERVER_QUIT:
                self._quit(line.decode(errors="replace").strip())

    def _quit(self, last_words: str) -> None:
        if self._last:
            self._last.end("reset")
        if last_words:
            what = f"the log of a server that quit, which ended: {last_words}"
            self._session.note(TapeNote(kind="unrecorded", what=what, url=self._url))

    def _asked(self, line: bytes) -> None:
        pending = self._session.begin(METHOD, self._url, _ASKED, line.rstrip(b"\r\n"))
        assert isinstance(pending, PendingExchange)
        pending.head(200, _ANSWERED)
        while self._early:
            pending.data(self._early.pop(0))
        message, self._last = _object(load_json(line)), pending
        if "method" in message and "id" in message:
            token = _object(_object(message.get("params")).get("_meta")).get("progressToken")
            self._unanswered[repr(message["id"])] = pending, token
        else:
            pending.end("complete")

    def _said(self, line: bytes) -> None:
        message = _object(load_json(line))
        if "method" not in message and repr(message.get("id")) in self._unanswered:
            pending, _ = self._unanswered.pop(repr(message.get("id")))
            pending.data(line)
            pending.end("complete")
            return
        token = _object(message.get("params")).get("progressToken")
        waiting = list(self._unanswered.values())[::-1]
        about = [pending for pending, its in waiting if token is None or its == token]
        if latest := about[0] if about else self._last:
            latest.data(line)
        else:
            self._early.append(line)


class _StdioPlayer:
    """Answers from the tape. An answer that has to wait does not hold up the others."""

    def __init__(self, session: TrafficSession, url: str, sock: socket.socket) -> None:
        self._session = session
        self._url = url
        self._sock = sock
        self._writing = threading.Lock()
        self._input_over = threading.Event()

    def play(self, lines: Iterator[bytes]) -> None:
        waiting = []
        try:
            for line in filter(bytes.strip, lines):
                delivery = self._session.begin(METHOD, self._url, _ASKED, line.rstrip(b"\r\n"))
                assert isinstance(delivery, ResponseSchedule)
                is_delayed = any(frame.delay for frame in delivery.response.frames)
                if delivery.gates or delivery.held or delivery.turn or is_delayed:
                    waiting.append(threading.Thread(target=self._say, args=[delivery], daemon=True))
                    waiting[-1].start()
                else:
                    self._say(delivery)
        finally:
            self._input_over.set()
            for thread in waiting:
                thread.join()

    def _say(self, delivery: ResponseSchedule) -> None:
        held = b""
        # An answer that never ends is simply one whose last line never comes.
        for step in delivery.steps(hold=False):
            if isinstance(step, Pause):
                while seconds := step.left():
                    over = self._session.closed if step.unless is None else self._input_over
                    if over.wait(seconds):
                        break
            elif not isinstance(step, Head):
                whole, end, held = (held + step).rpartition(b"\n")
                self._write(whole + end)
        self._write(held and held + b"\n")
        if delivery.ending == "reset":
            with suppress(OSError):
                self._sock.shutdown(socket.SHUT_WR)

    def _write(self, lines: bytes) -> None:
        with self._writing, suppress(OSError):
            self._sock.sendall(lines)


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
