"""A tape's turns as lines of text: what was sent, said, called and returned."""

from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import attrs

from failarium._model.case import Case
from failarium._model.tape import NO_STATUS, Exchange, Response, Tape
from failarium._report import excerpts
from failarium._report.abridge import abridged
from failarium._report.requests import Additions
from failarium._report.said import Said, unwrapped
from failarium._traffic import run_marks
from failarium._traffic.faults.injector import Injection, Injector
from failarium._traffic.interpret import interpreter
from failarium._traffic.options import TrafficOptions
from failarium._traffic.turns import Turn, turns
from failarium._util.errors import FailariumError
from failarium._util.wording import count, some
from failarium.sdk._adapter import Meaning

_ENDINGS = {"complete": "", "reset": "connection broken", "open": "unfinished"}
_LINES_A_TURN, _RAW_A_TURN = 60, 5


def told_turns(tape: Tape, case: Case | None = None) -> tuple[list["ToldTurn"], str]:
    """The turns, with the faults of `case` where they fall, and why if they cannot be placed."""
    short, problem, injections = abridged(tape), "", {}
    tape = attrs.evolve(tape, adapters=short.adapters)
    try:
        injections = dict(_injections(case, short)) if case and case.faults else {}
    except FailariumError as error:  # A fault's plugin is missing, which spoils nothing else.
        problem = str(error)
    additions, told = Additions(interpreter(short)), []
    for number, turn in enumerate(turns(short), 1):
        sent = additions.of(number, turn, short[turn.position].request) if turn.by_model else []
        told.append(ToldTurn(tape, turn, number, sent, injections))
        told[-1].system = additions.system if turn.by_model else ""
    return told, problem


def _injections(case: Case, short: Tape) -> Iterator[tuple[int, Injection]]:
    """What the faults do to a program that sends the recorded requests in order."""
    if not any(fault.select.identity for fault in case.faults):  # which hashes a whole request
        case = attrs.evolve(case, tape=short)
    injector = Injector(case, TrafficOptions())
    for at, exchange in enumerate(case.tape):
        if not run_marks.was_answered(exchange.request):
            continue
        if injection := injector.inject(at, at, exchange):
            yield at, injection


class ToldTurn:
    """One turn as lines, before any is shortened."""

    def __init__(
        self,
        tape: Tape,
        turn: Turn,
        number: int,
        sent: list[Said],
        injections: Mapping[int, Injection],
    ) -> None:
        self.number, self.meaning, self.calls = number, turn.meaning, turn.calls
        self._tape, self._turn = tape, turn
        self._injections = {at: injections[at] for at in turn.positions if at in injections}
        self.faults = [fault for each in self._injections.values() for fault in each.faults]
        self.exchange = tape[turn.position]
        self.system = ""
        """The system prompt that is in force."""
        self.sets_system = any(line.role == "system" for line in sent)
        self.was_played = run_marks.was_sent(self.exchange.request)
        self.trouble = _trouble(self.exchange.response)
        """How the recorded answer fell short, if it did."""
        self.troubled = bool(self.trouble) or any(call.error for call in turn.calls)
        lines = self._lines()
        self.lines = [*self._mark(turn.position), *sent, *islice(lines, _LINES_A_TURN)]
        if more := sum(1 for _ in lines):
            self.lines.append(Said("note", f"{count(more, 'more line')} left out"))

    def matches(self, clues: Sequence[str], roles: Container[str] | None = None) -> int:
        """How often the clues occur in lines with these roles. A repeat does not count again."""
        own = (line for line in self.lines if not line.repeats and clues)
        texts = (line.text for line in own if roles is None or line.role in roles)
        return sum(text.count(clue) for text in texts for clue in clues)

    def raw(self) -> list[Said]:
        positions = sorted(self._turn.positions)[:_RAW_A_TURN] if self.meaning else []
        return [line for at in positions for line in _bodies(self._tape[at])]

    def orphans(self) -> list[Said]:
        """This reads the whole request, so it is for a few turns only."""
        whole = self.meaning and interpreter(self._tape).meaning(self.exchange)
        if not (whole and whole.orphans):
            return []
        return [Said("error", f"results sent with no call: {some(whole.orphans)}")]

    def _lines(self) -> Iterator[Said]:
        turn, meaning = self._turn, self._turn.meaning
        if meaning is None or (self.trouble and not (turn.by_model or turn.calls)):
            yield from _bodies(self.exchange)
        elif turn.by_model:
            if turn.position in self._injections:
                yield Said("note", "As recorded, before the fault below took its place:")
            if meaning.text:
                yield Said("model", meaning.text)
            if self.exchange.response.status >= 300:
                yield Said("error", self.exchange.response)
            elif not (meaning.text or turn.calls or self.trouble):
                yield Said("note", "The answer is empty.")
        for call in turn.calls:
            if call.exchange is not None and call.exchange != turn.position:
                yield from self._mark(call.exchange)
            yield Said("call", "" if call.arguments is None else call.arguments, call.tool)
            if call.delivered:
                yield Said("error" if call.error else "result", unwrapped(call.result))
            elif call.sent and call.exchange is not None:
                yield Said("error", _trouble(self._tape[call.exchange].response) or "no result")
            if call.exchange is not None and call.exchange != turn.position:
                yield from self._fault(call.exchange)
        yield from self._fault(turn.position)

    def _mark(self, at: int) -> Iterator[Said]:
        if note := run_marks.note(self._tape[at].request):
            yield Said("note", f"{note.capitalize()}:")

    def _fault(self, at: int) -> Iterator[Said]:
        """What the program gets in place of the recorded answer."""
        if injection := self._injections.get(at):
            response = injection.response
            got = _trouble(response) or self._gist(attrs.evolve(self._tape[at], response=response))
            late = ", late" * (injection.arrived is not None)
            yield Said("fault", got, f"{' + '.join(injection.faults)}{late}:")

    def _gist(self, exchange: Exchange) -> Any:
        match interpreter(self._tape).meaning(exchange):
            case Meaning(kind="tool", results=[*_, result]):
                return unwrapped(result.content)
            case Meaning(kind="model", text=text, calls=calls) if text or calls:
                asked = (f"{call.name} {excerpts.as_text(call.arguments)}" for call in calls)
                return "\n".join(filter(None, [text, *asked]))
        return exchange.response


def _trouble(response: Response) -> str:
    status = f"status {response.status}" * (response.status >= 300)
    answer = "no answer" if response.status == NO_STATUS else status
    return ", ".join(filter(None, [answer, _ENDINGS[response.ending]]))


def _bodies(exchange: Exchange) -> list[Said]:
    sides: dict[str, Any] = {"request": exchange.request, "response": exchange.response}
    return [Said(role, side) for role, side in sides.items() if side.size]
