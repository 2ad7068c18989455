"""A guess at the turn that caused a failure, from the text alone. Nothing is run."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from failarium._model.calls import Traffic
from failarium._model.case import Case
from failarium._model.outcome import Outcome
from failarium._model.predicates.base import Predicate, parts_of
from failarium._model.predicates.calls import CallRepeated, ToolCalled, ToolFailed
from failarium._report.told import ToldTurn
from failarium._util import json_tree
from failarium._util.wording import brief
from failarium.sdk._frames import load_json

_MISSING_KEY = re.compile(r"""KeyError: (['"])(.+)\1$""", re.MULTILINE)
_RECEIVED = ("result", "error", "response", "model", "call")
"""The roles of what came to the program from outside, unlike its own prompts."""


class Suspect(NamedTuple):
    turn: int
    why: str
    lacks: str | None = None
    """The key that it lacks. Where other turns have that key, they are the sound ones."""


class _Datum(NamedTuple):
    number: int
    what: str
    """Such as "the result of lookup". Those with the same one should have the same shape."""
    value: Any


def suspect(case: Case, told: Sequence[ToldTurn], clues: Sequence[str]) -> Suspect | None:
    return next(_suspects(case, [turn for turn in told if turn.was_played], clues), None)


def _suspects(case: Case, told: Sequence[ToldTurn], clues: Sequence[str]) -> Iterator[Suspect]:
    """The best guess first."""
    for turn in told:
        if turn.faults:
            yield Suspect(turn.number, f"the fault {' + '.join(turn.faults)} strikes there")
    signature = case.expected.signature
    missing = _MISSING_KEY.search("\n".join([signature.error, *(signature.causes or ())]))
    data = list(_data(told)) if missing else []
    if missing and (lacking := list(_unlike_their_kind(data, missing[2]))):
        yield _lack(_likeliest(lacking, told), missing[2])
    for clue in clues:
        if quoting := [turn for turn in told if turn.matches([clue], _RECEIVED)]:
            yield Suspect(_likeliest(quoting, told).number, f"it holds {brief(clue, 80)!r}")
    yield from _by_predicate(case, told)
    if missing and (objects := [datum for datum in data if isinstance(datum.value, dict)]):
        yield _lack(objects[-1], missing[2])
    if told and told[-1].troubled:
        yield Suspect(told[-1].number, "it is the last, and ends in an error")
    elif told and signature.exit_code != 0:
        yield Suspect(told[-1].number, "it is the last before the failure")


def _likeliest(candidates: Sequence[Any], told: Sequence[ToldTurn]) -> Any:
    """A program fails at once on what it was just given, or later on the first that it kept."""
    return candidates[-1] if candidates[-1].number == told[-1].number else candidates[0]


def _lack(datum: _Datum, key: str) -> Suspect:
    return Suspect(datum.number, f"{datum.what} lacks {brief(key, 80)!r}", key)


def _data(told: Sequence[ToldTurn]) -> Iterator[_Datum]:
    for turn in told:
        tool = "a tool"
        for line in turn.lines:
            tool = line.name if line.role == "call" else tool
            kinds = {
                "call": f"the call of {tool}",
                "result": f"the result of {tool}",
                "error": f"the result of {tool}",
                "model": "the model's answer",
                "response": "the response",
            }
            if line.role in kinds and isinstance(value := load_json(line.text), dict | list):
                yield _Datum(turn.number, kinds[line.role], value)


def _unlike_their_kind(data: Sequence[_Datum], key: str) -> Iterator[_Datum]:
    """Those that lack `key` in a place where another of their kind, or their own list, has it."""
    places = [dict(_objects(datum.value, key)) for datum in data]
    usual: defaultdict[str, set[json_tree.Path]] = defaultdict(set)
    for datum, objects in zip(data, places, strict=True):
        usual[datum.what].update(_any_item(path) for path, has in objects.items() if has)
    for datum, objects in zip(data, places, strict=True):
        there = [has for path, has in objects.items() if _any_item(path) in usual[datum.what]]
        if usual[datum.what] and not (there and all(there)):
            yield datum


def _objects(value: Any, key: str) -> Iterator[tuple[json_tree.Path, bool]]:
    return ((path, key in item) for path, item in json_tree.walk(value) if isinstance(item, dict))


def _any_item(path: json_tree.Path) -> json_tree.Path:
    return tuple(0 if isinstance(step, int) else step for step in path)


def _by_predicate(case: Case, told: Sequence[ToldTurn]) -> Iterator[Suspect]:
    """The turn by which a predicate over calls has come to hold."""

    def holds_after(part: Predicate, last: int) -> bool:
        calls = tuple(call for turn in told[: last + 1] for call in turn.calls)
        return bool(part.holds(Outcome(exit_code=0, traffic=Traffic(calls=calls))))

    for part in () if case.predicate is None else parts_of(case.predicate):
        if isinstance(part, ToolCalled | CallRepeated | ToolFailed):
            first = bisect_left(range(len(told)), True, key=partial(holds_after, part))
            for turn in told[first : first + 1]:
                yield Suspect(turn.number, "its call is the one that counts as the failure")
