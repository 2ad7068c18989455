"""One run's traffic: each request, from any transport, is answered from a tape or recorded."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import attrs

from failarium._model.calls import Miss, Traffic
from failarium._model.tape import (
    MAX_EXCHANGES,
    Exchange,
    Frame,
    Headers,
    Request,
    Response,
    Tape,
    TapeNote,
)
from failarium._redact.messages import MessageRedactor, is_text
from failarium._redact.paths import PathMask
from failarium._redact.secrets import Redactor
from failarium._traffic import content_encoding, tool_calls
from failarium._traffic.faults import ledger
from failarium._traffic.faults.injector import Injection, Injector
from failarium._traffic.ignore import ignoring, is_telemetry
from failarium._traffic.interpret import interpreter
from failarium._traffic.options import TrafficOptions
from failarium._traffic.player import Match, Player
from failarium._traffic.recorder import PendingExchange, plain_request
from failarium._traffic.response_schedule import ResponseSchedule, instant
from failarium._util.errors import FailariumError
from failarium.sdk._adapter import Meaning
from failarium.sdk._frames import dump_json
from failarium.sdk._session import SessionAdapter

MISS_STATUS = 424
"""Failed Dependency: no SDK retries it, and no provider sends it."""

_LoggedExchange = tuple[Exchange, Match | Miss | None]
"""An exchange, and where its answer came from: the tape, nowhere, or a real server."""


class TrafficSession:
    """The traffic of one run. Transports call `begin` from any thread, and the runner `finish`."""

    def __init__(
        self,
        tape: Tape,
        options: TrafficOptions,
        redactor: Redactor,
        paths: PathMask,
        injector: Injector | None = None,
    ) -> None:
        self.tape = tape
        self.options = options
        self.redactor = MessageRedactor(redactor, paths)
        self._injector = injector
        self._interpreter = (
            injector.interpreter if injector else interpreter(tape, options.adapters)
        )
        matching = options.matching_for(faulted=injector is not None)
        plan = injector.rules.matching if injector else None
        self._player = Player(tape, self._interpreter, matching, plan)
        self._lock = threading.Lock()
        self._log: list[PendingExchange | _LoggedExchange] = []
        self._notes: dict[TapeNote, None] = {}
        self._awaited: defaultdict[tuple[str, str], list[threading.Event]] = defaultdict(list)
        self._error: FailariumError | None = None
        self.closed = threading.Event()
        """Set once the run is over, so that no transport keeps a client waiting."""

    def begin(
        self, method: str, url: str, headers: Headers, body: bytes
    ) -> ResponseSchedule | PendingExchange:
        """Return the response to send, or start recording one from the real server.

        A transport may cut a body short once it is past `options.max_body`.
        """
        self.redactor.learn(headers, url)
        if ignoring(self.tape.ignore).blocks(url):
            return ResponseSchedule(error(404, "failarium was told to ignore this URL"))
        plain = partial(plain_request, method, url, headers, body, self.options.max_body)
        if self.options.record:
            return self._start_recording(plain)
        if self.closed.is_set():
            return self.refuse(method, url, "the run is over")
        request = self.redactor.request(plain())
        try:
            with self._lock:
                answer = self._answer(request)
        except Exception as fault:  # An adapter's fault must not pass for the program's.
            known = isinstance(fault, FailariumError)
            return self.refuse(method, url, str(fault) if known else f"unexpected {fault!r}")
        return answer or self._start_recording(lambda: request)

    def refuse(self, method: str, url: str, reason: str) -> ResponseSchedule:
        """Count as a miss something that no tape could answer."""
        miss = Miss(method=method, url=self.redactor.url(url), reason=reason)
        return self._miss(Request(method=method, url=miss.url), miss, None)

    def note(self, note: TapeNote) -> None:
        what, url = self.redactor.text(note.what), self.redactor.url(note.url)
        self._notes[attrs.evolve(note, what=what, url=url)] = None

    def finish(self) -> Traffic:
        """All that happened. A recording that went past a limit is an error, not a part of one."""
        self.closed.set()
        with self._lock:
            log = list(self._log)
        entries = [(self._recorded(e), None) if isinstance(e, PendingExchange) else e for e in log]
        if self._error is not None:
            raise self._error
        answered = [(e, how) for e, how in entries if not isinstance(how, Miss)]
        matches = [how for _, how in answered if isinstance(how, Match)]
        notes = (*self.tape.notes, *self._notes)
        traffic = Traffic(
            tape=attrs.evolve(
                self.tape, exchanges=(e for e, _ in answered), notes=tuple(dict.fromkeys(notes))
            ),
            used=tuple(how.position if isinstance(how, Match) else None for _, how in answered),
            calls=() if self._injector else tool_calls.tool_calls(self._meanings(entries)),
            misses=tuple(how for _, how in entries if isinstance(how, Miss)),
            tolerated=tuple(dict.fromkeys(d for match in matches for d in match.tolerated)),
            loose=sum(match.loose for match in matches),
        )
        if self._injector is None:
            return traffic
        asked = ((exchange, isinstance(how, Miss)) for exchange, how in entries)
        return ledger.account(traffic, self._injector, asked)

    def forget(self) -> None:
        """Let go of the traffic. A thread or a task may well outlive the run that it knows."""
        self.closed.set()
        with self._lock:
            self._log.clear()

    def _answer(self, request: Request) -> ResponseSchedule | None:
        key = self._interpreter.key(request)
        rpc = key.adapter if isinstance(key.adapter, SessionAdapter) else None
        for quoted in key.quoted if self._awaited else ():
            if waiting := self._awaited.get((request.url, quoted)):
                waiting.pop(0).set()

        match = self._player.match(request)
        answer = self.tape[match.position].response if match else None
        if why := self._injector and self._injector.excess(len(self._log), request, answer):
            return self._miss(
                request, Miss(method=request.method, url=request.url, reason=why), rpc
            )
        if match is None:
            if rpc and (improvised := rpc.improvise(request)):
                return ResponseSchedule(improvised)
            if is_telemetry(request.url):
                return ResponseSchedule(Response(status=204))
            if key.kind == "model" and self.options.live and self.options.live():
                return None
            return self._miss(request, self._player.explain(request), rpc)

        recorded = self.tape[match.position]
        response = recorded.response
        if rpc:
            response = rpc.readdress(response, recorded.request, request)
        played = Exchange(request=request, response=response)
        self._log.append((recorded if played == recorded else played, match))
        response = response if self.options.realtime else instant(response)
        arrived, abort = None, False
        if fault := self._inject(match, Exchange(request=request, response=response)):
            response, arrived, abort = fault.response, fault.arrived, fault.abort
            played = attrs.evolve(played, response=response)
            if fault.owed:
                self._player.owe(match.position)
        response = self.redactor.localise(response)
        return ResponseSchedule(response, self._gates(played) if rpc else {}, arrived, abort)

    def _inject(self, match: Match, played: Exchange) -> Injection | None:
        if self._injector is None:
            return None
        try:
            return self._injector.inject(len(self._log) - 1, match.position, played)
        except FailariumError as error:  # A broken action says nothing about the program.
            self._error = self._error or error
            return None

    def _gates(self, played: Exchange) -> dict[int, list[threading.Event]]:
        """Hold back what a server said after a request of its own until that has its reply."""

        def issued(frames: int) -> set[str]:
            part = attrs.evolve(played.response, frames=played.response.frames[:frames])
            meaning = self._interpreter.meaning(attrs.evolve(played, response=part))
            return set(meaning.issued if meaning else ())

        gates: dict[int, list[threading.Event]] = {}
        count = len(played.response.frames)
        pending = set(filter(self._player.quotes, issued(count))) if count > 1 else set()
        for position in range(1, count):
            for asked in pending and pending & issued(position):
                pending.remove(asked)
                gates.setdefault(position, []).append(event := threading.Event())
                self._awaited[played.request.url, asked].append(event)
        return gates

    def _miss(self, request: Request, miss: Miss, rpc: SessionAdapter | None) -> ResponseSchedule:
        message = f"failarium has no recorded answer for {miss}"
        response = rpc.refuse(request, message) if rpc else error(MISS_STATUS, message)
        self._log.append((Exchange(request=request, response=response), miss))
        return ResponseSchedule(response)

    def _start_recording(self, request: Callable[[], Request]) -> PendingExchange:
        pending = PendingExchange(request, self.redactor, self.options.max_body)
        with self._lock:
            if len(self._log) < MAX_EXCHANGES:
                self._log.append(pending)
            else:
                self._fail(f"the run made more than {MAX_EXCHANGES:,} requests, which is the limit")
        return pending

    def _recorded(self, pending: PendingExchange) -> Exchange:
        exchange = pending.exchange()
        url = exchange.request.url
        if pending.settle().size > self.options.max_body:
            self._too_large("request to", url)
        if pending.size > self.options.max_body:
            self._too_large("response from", url)
        for side, message in (("request", exchange.request), ("response", exchange.response)):
            if coding := message.header(content_encoding.KEPT):
                self.note(
                    TapeNote(kind="unscanned", what=f"a {side} body coded as {coding}", url=url)
                )
            elif not is_text(message.body):
                self.note(TapeNote(kind="unscanned", what=f"a binary {side} body", url=url))
        return exchange

    def _too_large(self, side: str, url: str) -> None:
        self._fail(
            f"the {side} {self.redactor.url(url)} is past the limit of {self.options.max_body:,} "
            "bytes for a body; raise max_body (--max-body)"
        )

    def _fail(self, message: str) -> None:
        self._error = self._error or FailariumError(message, code="limit_exceeded")

    def _meanings(self, entries: Sequence[_LoggedExchange]) -> Iterator[tuple[int | None, Meaning]]:
        position = -1
        for exchange, how in entries:
            missed = isinstance(how, Miss)
            position += not missed
            if meaning := self._interpreter.meaning(exchange):
                yield None if missed else position, meaning


def error(status: int, message: str) -> Response:
    """A response of our own, in the shape from which SDKs print the message and do not retry."""
    body = dump_json({"error": {"type": "failarium", "message": message}})
    headers = {
        "Content-Type": "application/json",
        "Content-Length": str(len(body)),
        "X-Should-Retry": "false",
    }
    return Response(status=status, headers=headers.items(), frames=(Frame(body),))
