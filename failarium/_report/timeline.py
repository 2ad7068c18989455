"""A conversation as a page shows it: a few turns in full, and the rest folded and shortened."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, islice
from typing import Any, NamedTuple

import attrs

from failarium._model.case import Case
from failarium._model.tape import NO_STATUS, Exchange, Response, Tape
from failarium._report import excerpts
from failarium._report.abridge import abridged
from failarium._report.excerpts import Excerpt
from failarium._report.failure import clues
from failarium._traffic import run_marks
from failarium._traffic.content_encoding import readable
from failarium._traffic.faults.injector import Injection, Injector
from failarium._traffic.interpret import interpreter
from failarium._traffic.options import TrafficOptions
from failarium._traffic.turns import Turn, turns
from failarium._util.blob import Blob
from failarium._util.errors import FailariumError
from failarium._util.wording import count, some
from failarium.sdk._adapter import Meaning
from failarium.sdk._frames import load_json

_ENDINGS = {"complete": "", "reset": "connection broken", "open": "unfinished"}
_WRAPPING = {"_meta", "isError", "resultType", "structuredContent"}
_FOLD = 100
_LINES_A_TURN, _RAW_A_TURN = 60, 5
_RARE = 5
"""What is in more turns than this points to none of them."""


class Room(NamedTuple):
    """How much of a conversation is shown."""

    first: int = 3
    last: int = 10
    troubled: int = 12
    """So many turns are in full: the first, the last, and those with a fault, an error, or
    something that the case's error quotes."""
    text: int = 4000
    """Characters for each text in those."""
    folded_lines: int = 10_000
    folded_text: int = 1_000_000
    """For all the other turns together."""


class Line(NamedTuple):
    role: str
    text: Excerpt
    name: str = ""
    """A tool's name, or a fault's."""


class TimelineEntry(NamedTuple):
    number: int
    title: str
    url: str
    trouble: str
    """How the recorded answer fell short, if it did."""
    tokens: int
    faulted: bool
    lines: list[Line]
    raw: list[Line]


class Stretch(NamedTuple):
    """Turns in a row that are shown alike. With no entries, they are left out."""

    first: int
    last: int
    folded: bool
    entries: list[TimelineEntry]


@attrs.frozen(kw_only=True)
class Timeline:
    turns: int
    stretches: list[Stretch]
    struck: Mapping[str, int]
    """For each fault that fires, the first turn in which it does."""
    problem: str = ""
    """Why the faults could not be placed."""


def timeline(tape: Tape, room: Room, case: Case | None = None) -> Timeline:
    """The turns of `tape`, with the faults of `case` where they fall."""
    short, problem, injections = abridged(tape), "", {}
    tape = attrs.evolve(tape, adapters=short.adapters)
    try:
        injections = dict(_injections(case, short)) if case and case.faults else {}
    except FailariumError as error:  # A fault's plugin is missing, which spoils nothing else.
        problem = str(error)
    told = [_Told(tape, turn, number, injections) for number, turn in enumerate(turns(short), 1)]
    ends = {*told[: room.first], *told[-room.last :]}
    telling = _telling(told[::-1], clues(case) if case else ())
    full = (
        {*ends, *islice(dict.fromkeys(telling), room.troubled)}
        if len(told) > len(ends) + 2
        else set(told)
    )

    folded, lines = set(), 0
    for turn in reversed(told):  # The nearer to the failure, the more a turn is worth.
        if turn not in full and lines < room.folded_lines:
            folded.add(turn)
            lines += len(turn.lines) + 1
    share = min(room.text, room.folded_text // max(lines, 1))

    def manner(turn: _Told) -> tuple[bool, int | None]:
        return turn in full, (turn.number - 1) // _FOLD if turn in folded else None

    stretches = []
    for (in_full, fold), group in groupby(told, manner):
        run = list(group)
        shown = run if in_full or fold is not None else []
        entries = [turn.entry(room.text if in_full else share, raw=in_full) for turn in shown]
        stretches.append(Stretch(run[0].number, run[-1].number, not in_full, entries))
    struck = {fault: turn.number for turn in reversed(told) for fault in turn.faults}
    return Timeline(turns=len(told), stretches=stretches, struck=struck, problem=problem)


def _telling(told: Sequence["_Told"], clues: Sequence[str]) -> list["_Told"]:
    """The turns that may explain the failure, the likeliest first."""
    quoting = [turn for turn in told if turn.has(clues)]
    rare = quoting if len(quoting) <= _RARE else []
    return [*(turn for turn in told if turn.faults), *rare, *(t for t in told if t.troubled)]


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


class _Told:
    """One turn as lines, before any is shortened."""

    def __init__(
        self, tape: Tape, turn: Turn, number: int, injections: Mapping[int, Injection]
    ) -> None:
        self.number, self._tape, self._turn = number, tape, turn
        self._injections = {at: injections[at] for at in turn.positions if at in injections}
        self.faults = [fault for each in self._injections.values() for fault in each.faults]
        self._exchange = tape[turn.position]
        self._trouble = _trouble(self._exchange.response)
        failed = any(call.error for call in turn.calls)
        self.troubled = bool(self._trouble or failed)
        lines = self._lines()
        self.lines = list(islice(lines, _LINES_A_TURN))
        if more := sum(1 for _ in lines):
            self.lines.append(("note", f"{count(more, 'more line')} left out", ""))

    def has(self, clues: Sequence[str]) -> bool:
        texts = (str(said) for _, said, _ in self.lines if not attrs.has(type(said)))
        return any(clue in text for text in texts for clue in clues)

    def entry(self, most: int, *, raw: bool) -> TimelineEntry:
        meaning, request = self._turn.meaning, self._exchange.request
        usage = meaning and meaning.usage
        lines, bodies = self.lines, []
        if raw and meaning:
            positions = sorted(self._turn.positions)[:_RAW_A_TURN]
            bodies = [line for at in positions for line in _bodies(self._tape[at])]
            whole = interpreter(self._tape).meaning(self._exchange)  # `meaning` is abridged.
            if whole and whole.orphans:
                lines = [("error", f"results sent with no call: {some(whole.orphans)}", ""), *lines]
        return TimelineEntry(
            number=self.number,
            title=(meaning and meaning.route) or request.method,
            url=request.url,
            trouble=self._trouble,
            tokens=usage.input_tokens + usage.output_tokens if usage else 0,
            faulted=bool(self.faults),
            lines=[Line(role, _excerpt(said, most), name) for role, said, name in lines],
            raw=[Line(role, _excerpt(said, most)) for role, said, _ in bodies],
        )

    def _lines(self) -> Iterator[tuple[str, Any, str]]:
        turn, meaning = self._turn, self._turn.meaning
        yield from self._mark(turn.position)
        if meaning is None or (self._trouble and not (turn.by_model or turn.calls)):
            yield from _bodies(self._exchange)
        elif turn.by_model:
            said = [("user", meaning.prompt, ""), ("model", meaning.text, "")]
            yield from (line for line in said if line[1])
            if self._exchange.response.status >= 300:
                yield "error", self._exchange.response, ""
            elif not (meaning.text or turn.calls or self._trouble):
                yield "note", "The answer is empty.", ""
        for call in turn.calls:
            if call.exchange is not None and call.exchange != turn.position:
                yield from self._mark(call.exchange)
            yield "call", "" if call.arguments is None else call.arguments, call.tool
            if call.delivered:
                yield "error" if call.error else "result", _unwrapped(call.result), ""
            elif call.sent and call.exchange is not None:
                yield "error", _trouble(self._tape[call.exchange].response) or "no result", ""
            if call.exchange is not None and call.exchange != turn.position:
                yield from self._fault(call.exchange)
        yield from self._fault(turn.position)

    def _mark(self, at: int) -> Iterator[tuple[str, Any, str]]:
        if note := run_marks.note(self._tape[at].request):
            yield "note", f"{note.capitalize()}:", ""

    def _fault(self, at: int) -> Iterator[tuple[str, Any, str]]:
        """What the program gets in place of the recorded answer."""
        if injection := self._injections.get(at):
            response = injection.response
            got = _trouble(response) or self._gist(attrs.evolve(self._tape[at], response=response))
            late = ", late" * (injection.arrived is not None)
            yield "fault", got, f"{' + '.join(injection.faults)}{late}:"

    def _gist(self, exchange: Exchange) -> Any:
        match interpreter(self._tape).meaning(exchange):
            case Meaning(kind="tool", results=[*_, result]):
                return _unwrapped(result.content)
            case Meaning(kind="model", text=text, calls=calls) if text or calls:
                asked = (f"{call.name} {excerpts.as_text(call.arguments)}" for call in calls)
                return "\n".join(filter(None, [text, *asked]))
        return exchange.response


def _unwrapped(result: Any) -> Any:
    """The text of a tool's result, where its wrapping says nothing more."""
    match result:
        case [{"type": "text", "text": str(text)}]:
            return text
        case [{"text": str(text), **rest}] if not rest:
            return text
        case {"content": [{"type": "text", "text": str(text)}], **rest} if rest.keys() <= _WRAPPING:
            copy = rest.get("structuredContent")
            if copy is None or copy in (load_json(text), {"result": text}):
                return text
    return result


def _trouble(response: Response) -> str:
    status = f"status {response.status}" * (response.status >= 300)
    answer = "no answer" if response.status == NO_STATUS else status
    return ", ".join(filter(None, [answer, _ENDINGS[response.ending]]))


def _bodies(exchange: Exchange) -> list[tuple[str, Any, str]]:
    sides: dict[str, Any] = {"request": exchange.request, "response": exchange.response}
    return [(role, side, "") for role, side in sides.items() if side.size]


def _excerpt(said: Any, most: int) -> Excerpt:
    """Of a JSON value, or of a message, whose body is joined only now that it is to be shown."""
    if not attrs.has(type(said)):
        return excerpts.of_value(said, most)
    body = Blob.of((readable(said) if isinstance(said, Response) else said).body)
    return excerpts.of_blob(body, most) if excerpts.is_text(body) else Excerpt("(not text)")
