"""Makes a case's faults happen, between the player's match and the delivery."""

from collections import Counter
from threading import Event

import attrs

from failarium._model.case import Case
from failarium._model.faults import Fault, Select
from failarium._model.rules import Effect, Rules
from failarium._model.tape import NO_STATUS, Exchange, Frame, Request, Response, Tape
from failarium._traffic import run_marks
from failarium._traffic.faults import actions
from failarium._traffic.faults.selectors import Facts, reader_for
from failarium._traffic.location import STDIO
from failarium._traffic.options import TrafficOptions
from failarium._util import limits
from failarium.sdk._adapter import Editor, Meaning
from failarium.sdk._faults import Delivery, Target
from failarium.sdk._frames import dump_json
from failarium.sdk._session import SessionAdapter

HEADER = "X-Failarium-Fault"
_LEAST_CALLS, _CALLS_PER_EXCHANGE = 64, 4
_GATEWAY_TIMEOUT = Response(
    status=504,
    headers=[("Content-Type", "application/json")],
    frames=(Frame(dump_json({"error": {"type": "injected_fault", "message": "timed out"}})),),
)


@attrs.define(kw_only=True)
class Injection:
    """What faults made of one answer."""

    faults: tuple[str, ...]
    response: Response
    """As a transport is to send it."""
    status: int
    """What the response means, even over stdio, which has no status."""
    committed: bool
    sent: bool
    owed: bool
    """Whether the program is still waiting for the answer, so that a retry should get it."""
    abort: bool
    arrived: Event | None
    """For a late answer: set if the client was still there to take it."""

    @property
    def delivered(self) -> bool:
        return self.sent and (self.arrived is None or self.arrived.is_set())


class Injector:
    """The faults of one run. Like the player, it is for one thread at a time."""

    def __init__(self, case: Case, options: TrafficOptions) -> None:
        self.tape = case.tape
        self.rules = case.rules or Rules()
        self.interpreter = reader_for(case.tape, self.rules, options.adapters)
        self.rules = attrs.evolve(self.rules, effects=self._effects(case.tape))
        self.injections: dict[int, Injection] = {}
        """By their request's place in the run."""
        self._latest: dict[int, Injection] = {}
        self._faults = case.faults
        self._matches: Counter[int] = Counter()
        recorded = sum(run_marks.is_recorded(exchange.request) for exchange in case.tape)
        usual = min(max(_LEAST_CALLS, _CALLS_PER_EXCHANGE * recorded), limits.CALLS)
        self._most_calls = self.rules.limits.max_calls or usual
        self.exceeded: dict[str, None] = {}
        actions.check(case.faults)

    @classmethod
    def of(cls, case: Case, options: TrafficOptions) -> "Injector | None":
        """None for a case that is not under stress."""
        return cls(case, options) if case._faulted and not options.record else None

    def facts(self, exchange: Exchange) -> Facts:
        return Facts.of(exchange, self.interpreter, self.rules.providers)

    def _effects(self, tape: Tape) -> list[Effect]:
        """The plan's effects, and one for each other tool whose calls say that they are effects."""
        effects = list(self.rules.effects)
        for facts in map(self.facts, tape):
            is_marked = facts.meaning.effect and facts.tool
            if is_marked and not any(facts.commits(e) or e.name == facts.tool for e in effects):
                select = Select(kind=facts.kind, tool=facts.tool)
                effects.append(Effect(name=str(facts.tool), select=select))
        return effects

    def excess(self, number: int, request: Request, answer: Response | None) -> str | None:
        """The plan's limit that a run passes with its nth exchange, from 0."""
        most, why = self.rules.limits.max_body_bytes, None
        if number >= self._most_calls:
            why = f"the run made more than {self._most_calls:,} requests (limits.max_calls)"
        elif max(request.size, answer.size if answer else 0) > most:
            why = f"a body has more than {most:,} bytes (limits.max_body_bytes)"
        if why:
            self.exceeded[why] = None
        return why

    def inject(self, number: int, position: int, played: Exchange) -> Injection | None:
        """What the faults that are due make of the run's nth exchange, if any fires."""
        if not self._faults:
            return None
        if (earlier := self._latest.pop(position, None)) and not earlier.delivered:
            earlier.sent = False  # Asked again while it was on its way, so given up on.
        facts, delivery, fired = self.facts(played), Delivery(played.response), []
        for at, fault in enumerate(self._faults):
            # Once one fault has kept the answer back, the others wait for the retry.
            if delivery.ending == "complete" and self._aims_at(fault, facts, position):
                self._matches[at] += 1
                if fault.select._due(self._matches[at]):
                    now = self.facts(attrs.evolve(played, response=delivery.response))
                    if after := actions.carry_out(fault, delivery, target(now, fault)):
                        delivery = after
                        fired.append(fault.id)
        if not fired:
            return None
        status = 504 if delivery.ending == "timeout" else delivery.response.status
        sent = delivery.ending == "complete" and status >= 200
        self.injections[number] = self._latest[position] = Injection(
            faults=tuple(fired),
            response=_on_the_wire(delivery, facts, "+".join(fired)),
            status=status if sent or delivery.ending == "timeout" else NO_STATUS,
            committed=delivery.committed,
            sent=sent and delivery.response.ending != "reset",
            owed=not sent or status >= 300,
            abort=delivery.ending == "reset",
            arrived=Event() if delivery.delay else None,
        )
        return self.injections[number]

    def _aims_at(self, fault: Fault, facts: Facts, position: int) -> bool:
        # A model that names the tool commits nothing, so its answer is not the one to lose.
        if facts.kind == "llm_response" and fault._loses_a_commit():
            return False
        select = fault.select
        if facts.selected(select):
            return True
        if not (select.identity and facts.selected(attrs.evolve(select, identity=None))):
            return False
        # The request may differ from the recorded one in a fresh key, and still be that call.
        recorded = self.facts(self.tape[position])
        return recorded.stable_identity(self.interpreter).startswith(select.identity)


def target(facts: Facts, fault: Fault) -> Target:
    """What an action is told of the exchange."""
    known = {field.name: getattr(facts.meaning, field.name) for field in attrs.fields(Meaning)}
    editor = facts.adapter if isinstance(facts.adapter, Editor) else None
    return Target(**known, call=facts.call(fault.select), editor=editor)


def _on_the_wire(delivery: Delivery, facts: Facts, label: str) -> Response:
    request, response, ending = facts.exchange.request, delivery.response, delivery.ending
    over_stdio = request.method == STDIO
    if ending == "timeout" and not over_stdio:
        response = _GATEWAY_TIMEOUT
    elif ending != "complete" or response.status < 200:
        stays = ending == "hang" or (over_stdio and ending != "reset")
        response = Response(status=NO_STATUS, ending="open" if stays else "reset")
    elif over_stdio and response.status >= 300 and isinstance(facts.adapter, SessionAdapter):
        response = facts.adapter.refuse(request, f"injected fault: status {response.status}")
    first, *rest = response.frames or [Frame(b"")]
    frames = (Frame(first.data, first.delay + delivery.delay), *rest)
    return attrs.evolve(response, frames=frames, headers=(*response.headers, (HEADER, label)))
