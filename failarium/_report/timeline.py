"""A conversation as a page shows it: a few turns in full, and the rest folded and shortened."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby, islice
from typing import NamedTuple

import attrs

from failarium._model.case import Case
from failarium._model.tape import Tape
from failarium._report import excerpts
from failarium._report.excerpts import Excerpt
from failarium._report.failure import clues_of
from failarium._report.said import Said
from failarium._report.suspect import Suspect, suspect
from failarium._report.told import ToldTurn, told_turns
from failarium._util.limits import MIB

_FOLD = 100
_RARE = 5
"""What is in more turns than this points to none of them."""
_REPEAT_CHARACTERS = 160
"""Enough to know a text by, where an earlier turn shows it in full."""


class Room(NamedTuple):
    """How much of a conversation is shown."""

    first: int = 3
    last: int = 10
    troubled: int = 12
    """So many turns are in full: the first, the last, and those with a fault, an error, or
    something that the case's error quotes."""
    text: int = 4000
    """Characters for each text in those."""
    folded_lines: int = 14_000
    folded_text: int = 1_000_000
    """For all the other turns together."""


class Line(NamedTuple):
    role: str
    text: Excerpt
    name: str
    repeats: int | None


class TimelineEntry(NamedTuple):
    number: int
    title: str
    url: str
    trouble: str
    tokens: int
    faulted: bool
    sets_system: bool
    lines: list[Line]
    raw: list[Line]


class Stretch(NamedTuple):
    """Turns in a row that are shown alike. With no entries, they are left out."""

    first: int
    last: int
    folded: bool
    matches: int
    """How often the clues occur in these turns."""
    entries: list[TimelineEntry]


@attrs.frozen(kw_only=True)
class Timeline:
    turns: int
    stretches: list[Stretch]
    struck: Mapping[str, int]
    """For each fault that fires, the first turn in which it does."""
    suspect: Suspect | None
    clues: Sequence[str]
    """What is worth marking in the turns."""
    problem: str = ""
    """Why the faults could not be placed."""


def timeline(
    tape: Tape, room: Room, case: Case | None = None, *, wanted: Iterable[int | None] = ()
) -> Timeline:
    """The turns of `tape`, with the faults of `case`. The `wanted` turns are shown in full."""
    told, problem = told_turns(tape, case)
    clues = clues_of(case) if case else []
    guess = suspect(case, told, clues) if case else None
    clues = [clue for clue in clues if not guess or clue != guess.lacks]
    matches = {turn: turn.matches(clues) for turn in told}
    in_question = {*wanted, guess and guess.turn}
    full = _in_full(told, matches, room, in_question)

    folded, lines = set(), 0
    for turn in reversed(told):  # The nearer to the failure, the more a turn is worth.
        if turn not in full and lines < room.folded_lines:
            folded.add(turn)
            lines += len(turn.lines) + 1
    share = min(room.text, room.folded_text // max(lines, 1))

    def manner(turn: ToldTurn) -> tuple[bool, int | None]:
        return turn in full, (turn.number - 1) // _FOLD if turn in folded else None

    stretches = []
    for (in_full, fold), group in groupby(told, manner):
        run, most = list(group), room.text if in_full else share
        shown = run if in_full or fold is not None else []
        entries = [
            _entry(turn, most, clues, in_full=in_full, with_system=turn.number in in_question)
            for turn in shown
        ]
        found = sum(matches[turn] for turn in run)
        stretches.append(Stretch(run[0].number, run[-1].number, not in_full, found, entries))
    return Timeline(
        turns=len(told),
        stretches=stretches,
        struck={fault: turn.number for turn in reversed(told) for fault in turn.faults},
        suspect=guess,
        clues=clues,
        problem=problem,
    )


def _in_full(
    told: Sequence[ToldTurn], matches: Mapping[ToldTurn, int], room: Room, wanted: set[int | None]
) -> set[ToldTurn]:
    ends = {*told[: room.first], *told[-room.last :]}
    if len(told) <= len(ends) + 2:
        return set(told)
    latest_first = told[::-1]
    quoting = [turn for turn in latest_first if matches[turn]]
    prompting = [turn for turn in latest_first if turn.sets_system]
    telling = [
        *(turn for turn in latest_first if turn.faults),
        *(quoting if len(quoting) <= _RARE else []),
        *(turn for turn in latest_first if turn.troubled),
        *(prompting if len(prompting) <= _RARE else []),
    ]
    asked_for = (turn for turn in told if turn.number in wanted)
    return {*ends, *asked_for, *islice(dict.fromkeys(telling), room.troubled)}


def _entry(
    turn: ToldTurn, most: int, clues: Sequence[str], *, in_full: bool, with_system: bool
) -> TimelineEntry:
    meaning, request = turn.meaning, turn.exchange.request
    usage = meaning and meaning.usage
    lines = [*turn.orphans(), *turn.lines] if in_full else turn.lines
    if (
        with_system
        and turn.system
        and not any(line.content == turn.system and not line.repeats for line in lines)
    ):
        lines = [Said("system", turn.system, "in force:"), *lines]
    return TimelineEntry(
        number=turn.number,
        title=(meaning and meaning.route) or request.method,
        url=request.url,
        trouble=turn.trouble,
        tokens=usage.input_tokens + usage.output_tokens if usage else 0,
        faulted=bool(turn.faults),
        sets_system=turn.sets_system,
        lines=[_line(said, most, clues) for said in lines],
        raw=[_line(said, most, ()) for said in turn.raw()] if in_full else [],
    )


def _line(said: Said, most: int, clues: Sequence[str]) -> Line:
    if said.repeats:
        text = excerpts.of_value(said.text, min(most, _REPEAT_CHARACTERS))
    elif (body := said.body) and body.size > MIB and excerpts.is_text(body):
        text = excerpts.of_blob(body, most)  # `said.text` would not know how much is missing.
    else:
        text = excerpts.of_value(said.text, most, clues)
    return Line(said.role, text, said.name, said.repeats)
