"""One run's traffic: each request, from any transport, is answered from a tape or recorded."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from typing import Final, Literal

import attrs

from failarium._model.calls import Miss, Traffic
from failarium._model.case import Case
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
from failarium._redact.messages import MessageRedactor
from failarium._redact.paths import PathMask
from failarium._redact.secrets import Redactor
from failarium._traffic import tool_calls
from failarium._traffic.completion_order import CompletionOrder, Timing, marked, unmarked
from failarium._traffic.faults import ledger
from failarium._traffic.faults.injector import Injection, Injector
from failarium._traffic.fresh_ids import FreshIds
from failarium._traffic.ignore import ignoring, is_telemetry
from failarium._traffic.interpret import interpreter
from failarium._traffic.options import TrafficOptions
from failarium._traffic.player import Match, Player
from failarium._traffic.readdress import Readdresser
from failarium._traffic.recorder import PendingExchange, plain_request, unscanned
from failarium._traffic.response_schedule import Pause, ResponseSchedule, instant
from failarium._traffic.siblings import Company, Wait
from failarium._traffic.stand_in import StandIns
from failarium._util.errors import FailariumError
from failarium.sdk._adapter import Meaning
from failarium.sdk._frames import dump_json
from failarium.sdk._session import SessionAdapter

MISS_STATUS = 424
"""Failed Dependency: no SDK retries it, and no provider sends it."""

_PAST_THE_END = (
    "the tape ends where the program died, and this run got further and asked for one more answer; "
    "pass --finish (finish=True) to close the conversation with a stand-in, or --live N to ask"
)
_STAND_IN: Final = "stand-in"

_LoggedExchange = tuple[Exchange, Match | Miss | Literal["stand-in"] | None]
"""An exchange, and where its answer came from: the tape, nowhere, a stand-in or a real server."""


class TrafficSession:
    """The traffic of one run. Transports call `begin` from any thread, and the runner `finish`."""

    def __init__(
        self,
        tape: Tape,
        options: TrafficOptions,
        redactor: Redactor,
        paths: PathMask,
        injector: Injector | None = None,
        case: Case | None = None,
    ) -> None:
        """`case` is the one that is being run: it says what the input was, and how it ended."""
        self.tape = tape
        self.options = options
        self.redactor = MessageRedactor(redactor, paths)
        self._injector = injector
        self._interpreter = (
            injector.interpreter if injector else interpreter(tape, options.adapters)
        )
        plan = injector.rules.matching if injector else None
        self._ids = FreshIds(tape, self._interpreter, case)
        self._player = Player(tape, self._interpreter, self._ids, options, plan)
        self._stand_ins = StandIns(tape, self._interpreter, self._player)
        self._readdresser = Readdresser(self._interpreter)
        self._crash = case.expected.signature if case and case.expected.exit_code else None
        self._order = CompletionOrder(tape)
        self._company = Company(was_concurrent=self._order.has_overlaps)
        self._started = time.monotonic()
        self._lock = threading.Lock()
        self._log: list[PendingExchange | _LoggedExchange] = []
        self._notes: dict[TapeNote, None] = {}
        self._awaited: defaultdict[tuple[str, str], list[threading.Event]] = defaultdict(list)
        self._error: FailariumError | None = None
        self.connections: dict[str, None] = {}
        """Where a playback's program connected to, past the tape. It is an ordered set."""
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
                request = self._ids.as_recorded(request)
                answer = self._answer(request)
        except Exception as fault:  # An adapter's fault must not pass for the program's.
            known = isinstance(fault, FailariumError)
            return self.refuse(method, url, str(fault) if known else f"unexpected {fault!r}")
        return answer or self._start_recording(lambda: request)

    def onward(self, method: str, url: str, headers: Headers, body: bytes) -> Request:
        """A request of a replay that `begin` let through, as it is to be sent."""
        assert self.options.live
        request = Request(method=method, url=url, headers=headers, body=body)
        return self.options.live.outgoing(request, self.tape, self._interpreter)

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
            log = [entry for entry in self._log if not self._was_upgraded(entry)]
        entries = [(self._recorded(e), None) if isinstance(e, PendingExchange) else e for e in log]
        for entry in log:
            if isinstance(entry, PendingExchange):
                entry.conclude()  # A client may leave a stream before its end.
        if self._error is not None:
            raise self._error
        if self.options.record:
            spans = [self._span(entry) for entry in log]
            exchanges = marked([exchange for exchange, _ in entries], spans)
            entries = [(e, how) for e, (_, how) in zip(exchanges, entries, strict=True)]
        answered = [(e, how) for e, how in entries if _is_real(how)]
        matches = [how for _, how in answered if isinstance(how, Match)]
        notes = (*self.tape.notes, *self._notes)
        tolerated = [*(d for match in matches for d in match.tolerated), *self._ids.differences()]
        traffic = Traffic(
            tape=attrs.evolve(
                self.tape, exchanges=(e for e, _ in answered), notes=tuple(dict.fromkeys(notes))
            ),
            used=tuple(how.position if isinstance(how, Match) else None for _, how in answered),
            calls=() if self._injector else tool_calls.tool_calls(self._meanings(entries)),
            misses=tuple(how for _, how in entries if isinstance(how, Miss)),
            tolerated=tuple(dict.fromkeys(tolerated)),
            loose=sum(match.loose for match in matches),
            stand_ins=tuple(self._stand_ins.given),
            connections=tuple(self.connections),
        )
        if self._injector is None:
            return traffic
        asked = ((exchange, isinstance(how, Miss), _is_real(how)) for exchange, how in entries)
        return ledger.account(traffic, self._injector, asked)

    def forget(self) -> None:
        """Let go of the traffic. A thread or a task may well outlive the run that it knows."""
        self.closed.set()
        with self._lock:
            self._log.clear()

    def _answer(self, request: Request) -> ResponseSchedule | None:
        for expected in self.tape[len(self._log) : len(self._log) + 1]:
            if expected.request == request:
                self._interpreter.read_ahead(expected)
        key = self._interpreter.key(request)
        rpc = key.adapter if isinstance(key.adapter, SessionAdapter) else None
        for quoted in key.quoted if self._awaited else ():
            if waiting := self._awaited.get((request.url, quoted)):
                waiting.pop(0).set()

        match = self._player.match(request)
        if self._crash:
            self._company.arrive(key.origin, answered=match is not None)
        answer = self.tape[match.position].response if match else None
        if why := self._injector and self._injector.excess(len(self._log), request, answer):
            return self._miss(
                request, Miss(method=request.method, url=request.url, reason=why), rpc
            )
        return self._play(match, request, rpc) if match else self._unanswered(request, rpc)

    def _unanswered(self, request: Request, rpc: SessionAdapter | None) -> ResponseSchedule | None:
        """The one policy for a request that the tape lacks: go live, stand in, or refuse."""
        key = self._interpreter.key(request)
        if rpc and (improvised := rpc.improvise(request)):
            return ResponseSchedule(improvised)
        if is_telemetry(request.url):
            return ResponseSchedule(Response(status=204))
        live = self.options.live
        why_not = live and live.refusal(request, self.tape, self._interpreter)
        if live and why_not is None:
            return None
        if self._earns_stand_in(request):
            answer = self._stand_ins.answer(request)
            if isinstance(answer, Match):
                return self._play(answer, request, rpc)
            self._log.append((Exchange(request=request, response=answer), _STAND_IN))
            return ResponseSchedule(answer)
        miss = self._player.explain(request) if why_not else self._explained(request)
        if why_not:
            miss = attrs.evolve(miss, reason=f"not recorded, and {why_not}", differences=())
        if self._crash is None:
            return self._miss(request, miss, rpc)
        # If the run ends during the wait, the program never heard of the miss.
        refusal = self._miss(request, attrs.evolve(miss, sibling=True), rpc)
        held = self._hold(len(self._log) - 1, self._company.wait_of_latest(key.origin))
        return attrs.evolve(refusal, held=held)

    def _hold(self, number: int, wait: Wait) -> Generator[Pause, None, ResponseSchedule | None]:
        """Hold a refusal back. Meanwhile, its siblings may earn the request a stand-in."""
        exchange, miss = self._log[number]  # type: ignore[misc]
        for pause in wait:
            yield pause
            with self._lock:
                if self.closed.is_set():
                    return None
                if self._earns_stand_in(exchange.request):
                    answer = self._stand_ins.answer(exchange.request)
                    assert isinstance(answer, Response)
                    self._log[number] = attrs.evolve(exchange, response=answer), _STAND_IN
                    return ResponseSchedule(answer)
        # Without a stack trace, an error that the refusal caused could pass for the recorded one.
        sibling = wait.is_concurrent and bool(self._crash and self._crash.where)
        with self._lock:
            if not self.closed.is_set() and isinstance(miss, Miss):
                self._log[number] = exchange, attrs.evolve(miss, sibling=sibling)
        return None

    def _earns_stand_in(self, request: Request) -> bool:
        stand_ins = self._stand_ins
        applies = self.options.finish and stand_ins.applies_to(request)
        return applies and stand_ins.obstacle(request) is None

    def _explained(self, request: Request) -> Miss:
        miss = self._player.explain(request)
        if not self._stand_ins.applies_to(request):
            return miss
        if (obstacle := self._stand_ins.obstacle(request)) and self.options.finish:
            return attrs.evolve(miss, reason=f"{miss.reason}; it gets no stand-in, as {obstacle}")
        if obstacle or not self._crash:
            return miss
        if self._interpreter.key(request).kind != "model":
            return attrs.evolve(miss, reason=f"{miss.reason}; --finish (finish=True) answers it")
        return attrs.evolve(miss, reason=_PAST_THE_END, differences=())

    def _play(self, match: Match, request: Request, rpc: SessionAdapter | None) -> ResponseSchedule:
        recorded, imported = self.tape[match.position], self._player.imported
        response = match.told or imported.response(recorded, request)
        alike = recorded.request if match.told else imported.translated(request)
        if pairs := match.rebound or self._ids.pairs(match.position, alike, quoted_only=True):
            self._ids.bind(pairs)
            request = self._ids.as_recorded(request, pairs)
            others = (d for d in match.tolerated if not any(id in str(d.recorded) for id in pairs))
            match = attrs.evolve(match, tolerated=tuple(others))  # The pair says it better.
        self._stand_ins.note(match, request)
        if rpc:
            response = self._readdresser.response(rpc, recorded, request)
        played = Exchange(request=request, response=response)
        source = None if match.told else match  # Such a result is at no position of the tape.
        self._log.append((recorded if played == recorded else played, source))
        response = unmarked(response if self.options.realtime else instant(response))
        arrived, abort = None, False
        if fault := self._inject(match, Exchange(request=request, response=response)):
            response, arrived, abort = fault.response, fault.arrived, fault.abort
            played = attrs.evolve(played, response=response)
            if fault.owed:
                self._player.owe(match.position)
        response = self.redactor.localise(self._ids.for_this_run(response))
        gates = self._gates(played) if rpc else {}
        turn = None if self.options.realtime else self._order.turn(match.position)
        return ResponseSchedule(response, gates, arrived, abort, turn=turn)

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
        if self.options.live:
            pending.on_end = self._settle
        with self._lock:
            if len(self._log) < MAX_EXCHANGES:
                self._log.append(pending)
            else:
                self._fail(f"the run made more than {MAX_EXCHANGES:,} requests, which is the limit")
        return pending

    def _settle(self, pending: PendingExchange) -> None:
        assert self.options.live
        exchange = self._ids.for_the_tape(pending.exchange())
        self.options.live.settle(exchange, self._interpreter.meaning(exchange))

    def _was_upgraded(self, entry: PendingExchange | _LoggedExchange) -> bool:
        """Report a request that was answered in another protocol. It stays off the tape."""
        if not (isinstance(entry, PendingExchange) and entry.upgrade):
            return False
        what = f"a connection that was upgraded to {entry.upgrade}"
        self.note(TapeNote(kind="unrecorded", what=what, url=entry.settle().url))
        return True

    def _recorded(self, pending: PendingExchange) -> Exchange:
        exchange = self._ids.for_the_tape(pending.exchange())
        url = exchange.request.url
        if pending.settle().size > self.options.max_body:
            self._too_large("request to", url)
        if pending.size > self.options.max_body:
            self._too_large("response from", url)
        for note in unscanned(exchange):
            self.note(note)
        return exchange

    def _span(self, entry: PendingExchange | _LoggedExchange) -> Timing:
        if isinstance(entry, PendingExchange):
            return Timing(entry.began - self._started, entry.heard - self._started)
        return Timing(0, 0)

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
            position += _is_real(how)
            if meaning := self._interpreter.meaning(exchange):
                yield position if _is_real(how) else None, meaning


def _is_real(how: object) -> bool:
    """Whether a server gave the answer, now or when it was recorded."""
    return not isinstance(how, Miss) and how != _STAND_IN


def error(status: int, message: str) -> Response:
    """A response of our own, in the shape from which SDKs print the message and do not retry."""
    body = dump_json({"error": {"type": "failarium", "message": message}})
    headers = {
        "Content-Type": "application/json",
        "Content-Length": str(len(body)),
        "X-Should-Retry": "false",
    }
    return Response(status=status, headers=headers.items(), frames=(Frame(body),))
