"""Learning what varies from run to run, by holding a second run against the captured one."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import attrs

from failarium._cases.output_diff import comparable
from failarium._model.calls import Difference
from failarium._model.case import Case, Note
from failarium._model.outcome import STREAMS, Outcome, Stream
from failarium._model.signature.masks import mask
from failarium._model.tape import Request
from failarium._traffic import differences, ignore
from failarium._traffic.differences import FieldChange
from failarium._traffic.fresh_ids import FreshIds
from failarium._traffic.interpret import interpreter
from failarium._traffic.variations import (
    Variation,
    field_name,
    measurements,
    variations,
    variations_in,
)
from failarium._util import json_tree, limits
from failarium._util.wording import brief

_MOST_PATTERNS = 100
_MOST_LINES = 20_000
_LONGEST_PATTERN = 500
_WHAT = {"time": "a time", "duration": "a duration", "id": "an id", "path": "a temporary path"}


class Period(NamedTuple):
    """The time within which the captured run took place, in seconds since 1970."""

    start: float
    end: float

    def holds(self, text: str) -> bool:
        """Whether a time, as a program wrote it, is one of this period and not a piece of data."""
        if re.fullmatch(r"\d{10,}(?:\.\d+)?", text):
            return self.start - 1 <= int(text[:10]) <= self.end
        form = "%H:%M" if ":" in text else "%Y-%m-%d"
        moments = [*range(int(self.start), int(self.end), 60), self.end]
        clocks = (clock(moment) for moment in moments for clock in (time.gmtime, time.localtime))
        return any(time.strftime(form, moment) in text for moment in clocks)


def learned(case: Case, second: Outcome, period: Period) -> Case:
    """`case`, set to pass over what varies, with a note on each such thing."""
    entries = dict(islice(_in_requests(case, second, period).items(), _MOST_PATTERNS))
    tape = attrs.evolve(case.tape, ignore=ignore.entries([*case.tape.ignore, *entries]))
    case = attrs.evolve(case, tape=tape) if entries else case
    found = (each for stream in STREAMS for each in _in_output(case, second, stream, period))
    by_pattern = {each.pattern: each for each in found if len(each.pattern) <= _LONGEST_PATTERN}
    patterns = dict(islice(by_pattern.items(), _MOST_PATTERNS))
    said = [
        *(f"{_WHAT[each.kind]} in a request: {entry}" for entry, each in entries.items()),
        *(f"{_WHAT[v.kind]} in the output, such as {_sample(v)}" for v in patterns.values()),
    ]
    notes = (*case.notes, *(Note("varies", text) for text in said))
    return attrs.evolve(case, varies=[*case.varies, *patterns], notes=notes)


def unlearned(case: Case, second: Outcome) -> Iterator[Difference]:
    """What was let pass in the second run's requests, and would still be a miss in a replay."""
    for position, sent in _answered(second):
        yield from map(differences.report, _changes(case, case.tape[position].request, sent))


def _answered(second: Outcome) -> Iterator[tuple[int, Request]]:
    pairs = zip(second.traffic.used, second.traffic.tape, strict=True)
    return ((position, sent.request) for position, sent in pairs if position is not None)


def _changes(case: Case, recorded: Request, sent: Request) -> Iterator[FieldChange]:
    if (recorded.url, recorded._body) == (sent.url, sent._body):
        return iter(())
    reader = interpreter(case.tape)
    to_model = reader.key(recorded).kind == "model"
    found = differences.changes(reader.summary(recorded), reader.summary(sent))
    return (change for change in found if not differences.is_volatile(change, model=to_model))


def _sample(variation: Variation) -> str:
    return repr(brief((variation.lead + variation.was).strip(), 60))


def _is_by_chance(found: Variation, period: Period) -> bool:
    """Whether a value in which both runs agree will be another in a later run."""
    return found.kind != "time" or period.holds(found.was)


def _in_output(case: Case, second: Outcome, stream: Stream, period: Period) -> Iterator[Variation]:
    texts = (blob.read(0, limits.REGEX_BYTES) for blob in comparable(case, second, stream))
    old, new = (text.decode(errors="replace").split("\n")[:_MOST_LINES] for text in texts)
    raised = {error.message.partition("\n")[0] for error in case.expected._chain if error.frames}
    for was, now in zip(old, new, strict=True) if len(old) == len(new) else ():
        if was != now and mask(was.strip()) not in raised:
            yield from variations(was, now) or ()
    for line in old:
        found = [each for each in measurements(line) if _is_by_chance(each, period)]
        yield from found if found and mask(line.strip()) not in raised else ()


def _in_requests(case: Case, second: Outcome, period: Period) -> dict[str, Variation]:
    """Entries for `ignore`: a field's name where that is safe, and otherwise a pattern."""
    reader = interpreter(case.tape)
    ids = FreshIds(case.tape, reader, case)
    fields: defaultdict[str, dict[str, Variation]] = defaultdict(dict)
    entries: dict[str, Variation] = {}
    for position, sent in _answered(second):
        for path, value, found in _varying(case, case.tape[position].request, sent):
            is_real = found.was != found.now or _is_by_chance(found, period)
            if not (is_real and ids.is_own(found.was, found.now, position)):
                continue
            if value == found.was:
                fields[field_name(path)][value] = found
            elif re.search(r"\w", found.lead) or found.kind == "duration":
                entries[f"/{found.pattern}/"] = found
    for name, values in fields.items():
        # A name such as "id" may also stand for the order that is to be refunded.
        if all(value in values for value in _values_of(case, name)):
            entries[name] = next(iter(values.values()))
    return entries


def _varying(case: Case, recorded: Request, sent: Request) -> Iterator[tuple[str, str, Variation]]:
    """What may vary in a request, and would make it a miss, with its field's path and value."""
    for change in _changes(case, recorded, sent):
        yield from ((change[0], str(change[1]), v) for v in variations_in(change) or ())
    reader = interpreter(case.tape)
    to_model = reader.key(recorded).kind == "model"  # which may be sent any time already
    for path, value in () if to_model else json_tree.walk(reader.content(recorded)):
        if type(value) in (str, int, float):
            name = next(step for step in reversed(path) if isinstance(step, str))
            times = (found for found in measurements(str(value)) if found.kind == "time")
            yield from ((name, str(value), found) for found in times)


def _values_of(case: Case, name: str) -> Iterator[str]:
    reader = interpreter(case.tape)
    for exchange in case.tape:
        if name.encode() in exchange.request.body or name in exchange.request.url:
            for path, value in json_tree.walk(reader.content(exchange.request)):
                is_leaf = not isinstance(value, list)
                if is_leaf and [step for step in path if isinstance(step, str)][-1:] == [name]:
                    yield str(value)
