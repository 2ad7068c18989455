"""Taking whole parts out of a case."""

from collections.abc import Iterable, Set
from fnmatch import fnmatchcase
from typing import get_args

import attrs

from failarium._cases.snapshot import globs
from failarium._cases.walk import CasePart, PartKind, host
from failarium._model.case import Case
from failarium._model.outcome import STREAMS
from failarium._model.predicates.process import exit_code, same_failure, timed_out
from failarium._model.tape import Exchange, Headers, Tape
from failarium._util.errors import invalid


def select(selectors: Iterable[str], parts: list[CasePart]) -> set[CasePart]:
    """The parts that these name. One that names none is refused, since a typo would be a leak."""
    chosen: set[CasePart] = set()
    for selector in selectors:
        kind, _, pattern = selector.partition(":")
        if kind not in get_args(PartKind):
            kind, pattern = "file", selector
        if kind == "command":
            raise invalid("the command cannot be left out, though text in it can be redacted")
        candidates = [part for part in parts if part.kind == kind]
        if kind == "file" and pattern:
            spec = globs([pattern], "leave_out")
            found = [p for p in candidates if p.name == pattern or spec.match_file(p.name)]
        else:
            pattern = (pattern.lower() if kind == "header" else pattern) or "*"
            found = [p for p in candidates if p.name == pattern or fnmatchcase(p.name, pattern)]
        if not found:
            raise invalid(f"nothing in the case matches {selector!r}, so it cannot be left out")
        chosen.update(found)
    return chosen


def without(case: Case, gone: Set[CasePart]) -> Case:
    """`case` less these parts. Variables stay, since the proof needs their values."""

    def has(kind: PartKind, name: str = "") -> bool:
        return CasePart(kind, name) not in gone

    files = case.files
    return attrs.evolve(
        case,
        files=files.only(path for path in [*files, *files.folders] if has("file", path)),
        exclude=case.exclude if has("exclude") else (),
        stdin=case.stdin if has("stdin") else None,
        tape=_tape(case.tape, gone),
        varies=case.varies if has("matching") else (),
        faults=[fault for fault in case.faults if has("fault", fault.id)],
        rules=case.rules if has("rules") else None,
        minimization=case.minimization if has("minimization") else None,
        parent=case.parent if has("parent") else None,
        name=case.name if has("name") else "case",
        description=case.description if has("description") else "",
        runtimes={f: origin for f, origin in case.runtimes.items() if has("runtime", f)},
        machine=case.machine if has("machine") else None,
        captured_at=case.captured_at if has("time") else None,
    )


def output_is_all(case: Case) -> bool:
    """Whether nothing but its exact output says what is wrong with a run."""
    return case.predicate is None and case.expected.exit_code == 0


def without_evidence(case: Case, gone: Set[CasePart]) -> Case:
    """`case` less its output and predicate where they are to go, and still able to judge a run."""
    if CasePart("predicate") in gone:
        case = attrs.evolve(case, predicate=None, checkpoint=None)
    blank = {stream: b"" for stream in STREAMS if CasePart(stream) in gone}
    expected = attrs.evolve(case.expected, **blank)  # type: ignore[arg-type]
    if expected == case.expected:
        return case
    if output_is_all(case):
        raise invalid("the command exits 0, so its output is all that shows the failure; keep it")
    predicate = same_failure() if case.predicate is None else case.predicate
    if expected.signature != case.expected.signature:
        # The error itself was in what goes. A stored predicate that needs it will quote it.
        ending = timed_out() if expected.exit_code is None else exit_code(expected.exit_code)
        predicate = ending if case.predicate is None else case.failure()
    return attrs.evolve(case, expected=expected, predicate=predicate)


def _tape(tape: Tape, gone: Set[CasePart]) -> Tape:
    def headers(pairs: Headers) -> Headers:
        return tuple(pair for pair in pairs if CasePart("header", pair[0].lower()) not in gone)

    if CasePart("matching") in gone:
        tape = attrs.evolve(tape, ignore=(), adapters=())
    return attrs.evolve(
        tape,
        exchanges=[
            Exchange(
                request=attrs.evolve(e.request, headers=headers(e.request.headers)),
                response=attrs.evolve(e.response, headers=headers(e.response.headers)),
            )
            for e in tape
            if host(e.request.url) not in gone
        ],
        base_urls=[(name, url) for name, url in tape.base_urls if host(url) not in gone],
        notes=tuple(note for note in tape.notes if host(note.url) not in gone),
    )
