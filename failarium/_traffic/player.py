"""The one player: which recorded exchange answers a request."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, cached_property, partial
from itertools import islice
from urllib.parse import urlsplit

import attrs

from failarium._model.calls import Difference, Miss
from failarium._model.tape import NO_STATUS, Request, Tape
from failarium._traffic import differences
from failarium._traffic.interpret import Interpreter, RequestKey
from failarium._traffic.options import Matching
from failarium._util import wording

_MOST_COMPARED = 200
"""How many recorded requests are compared with one request in full, which bounds a miss's cost."""
_MOST_RIVALS = 64
"""How far past a request that is alike to look for one that is more so."""
_MOST_REPORTED = 3
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


@attrs.frozen
class Match:
    position: int
    tolerated: tuple[Difference, ...] = ()
    loose: bool = False


class Player:
    """Gives out each exchange of a tape once. It is for one run, and one thread at a time."""

    def __init__(self, tape: Tape, interpreter: Interpreter, matching: Matching) -> None:
        self.tape = tape
        self._interpreter = interpreter
        self._loose = matching == "loose"
        self._used: set[int] = set()
        self._asked: Counter[tuple[str, bytes]] = Counter()
        # The index grows only as far as requests need it: a replay in order never waits for it.
        self._questions: list[RequestKey] = []
        self._unused: defaultdict[bytes, list[int]] = defaultdict(list)

    def match(self, request: Request) -> Match | None:
        """The exchange that answers `request`, which is then used up."""
        asked = self._interpreter.question(request)
        self._asked[asked.origin, asked.fingerprint] += 1
        found = self._find(request, asked)
        if found is not None and found.position not in self._used:
            self._used.add(found.position)
            self._unused[self._questions[found.position].fingerprint].remove(found.position)
        return found

    def explain(self, request: Request) -> Miss:
        """Why `match` found nothing, with the nearest recorded request and how it differs."""
        asked = self._interpreter.question(request)
        miss = Miss(method=request.method, url=request.url, reason="the tape holds nothing like it")
        if equal := self._all_equal(asked):
            times = self._asked[asked.origin, asked.fingerprint]
            reason = f"recorded {wording.times(len(equal))}, asked {wording.times(times)}"
            if times <= len(equal):
                reason = "its recorded answer went to a similar request"
            return attrs.evolve(miss, reason=reason, nearest=equal[-1])
        candidates = (
            [p for p in self._at(asked) if self._questions[p].route == asked.route]
            or list(self._at(asked))
            or [p for p, known in enumerate(self._questions) if known.origin == asked.origin]
            or list(range(len(self.tape)))
        )
        if not candidates:
            return miss
        nearest = min(self._nearest(request, asked, candidates), key=self._used.__contains__)
        recorded = self.tape[nearest].request
        was, now = (
            {"method": r.method, "url": r.url.partition("?")[0], **self._interpreter.content(r)}
            for r in (recorded, request)
        )
        model = asked.kind == "model"
        found = sorted(
            differences.changes(was, now), key=lambda c: differences.is_volatile(c, model=model)
        )
        return attrs.evolve(
            miss,
            reason=f"not recorded; the nearest is exchange {nearest + 1}",
            nearest=nearest,
            differences=tuple(map(differences.report, found[:_MOST_REPORTED])),
        )

    def quotes(self, issued: str) -> bool:
        """Whether any recorded request refers to this id."""
        self._read_all()
        return any(issued in known.quoted for known in self._questions if known.kind != "model")

    def _find(self, request: Request, asked: RequestKey) -> Match | None:
        found = self._equal(asked) or self._alike(request, asked)
        return self._loosely(request, asked) if found is None and self._loose else found

    def _read_next(self) -> bool:
        position = len(self._questions)
        if position < len(self.tape):
            self._questions.append(self._interpreter.question(self.tape[position].request))
            self._unused[self._questions[-1].fingerprint].append(position)
        return position < len(self.tape)

    def _read_all(self) -> None:
        while self._read_next():
            pass

    def _equal(self, asked: RequestKey) -> Match | None:
        waiting = self._unused[asked.fingerprint]
        while True:
            for position in waiting:
                if self._questions[position].origin == asked.origin:
                    return Match(position)
            known = len(waiting)
            while len(waiting) == known:
                if not self._read_next():
                    return None

    def _all_equal(self, asked: RequestKey) -> list[int]:
        return [p for p in self._at(asked) if self._questions[p].fingerprint == asked.fingerprint]

    def _at(self, asked: RequestKey) -> Iterator[int]:
        """The exchanges at the same endpoint. A local server may be on another port by now."""
        self._read_all()
        origins = {asked.origin}
        if asked.origin not in self._origins and _is_local(asked.origin):
            origins = set(filter(_is_local, self._origins))
        for position, known in enumerate(self._questions):
            if known.endpoint == asked.endpoint and known.origin in origins:
                yield position

    @cached_property
    def _origins(self) -> set[str]:
        return {known.origin for known in self._questions}

    def _alike(self, request: Request, asked: RequestKey, *, used: bool = False) -> Match | None:
        """The unused (or used) exchange that differs in volatile values alone, and the fewest."""
        candidates = (
            position
            for position in self._at(asked)
            if (position in self._used) == used
            and self._questions[position].route == asked.route
            and self._questions[position].parts == asked.parts
        )
        content = cache(partial(self._interpreter.content, request))

        def alike(positions: Iterable[int]) -> Iterator[tuple[int, list[differences.FieldChange]]]:
            for position in positions:
                recorded = self._interpreter.content(self.tape[position].request)
                found = list(differences.changes(recorded, content()))
                if all(differences.is_volatile(c, model=asked.kind == "model") for c in found):
                    yield position, found

        def apart(position: int) -> int:
            return len(asked.outline ^ self._questions[position].outline)

        if (first := next(alike(islice(candidates, _MOST_COMPARED)), None)) is None:
            return None
        # Concurrent requests may share a clock in their prompts, and differ only in a date or id.
        most = apart(first[0])
        rivals = alike(p for p in islice(candidates, _MOST_RIVALS) if apart(p) <= most)
        position, found = min([first, *rivals], key=lambda pair: differences.drift(pair[1]))
        if (origin := self._questions[position].origin) != asked.origin:
            found.append(("origin", origin, asked.origin))
        return Match(position, tuple(map(differences.report, found)))

    def _loosely(self, request: Request, asked: RequestKey) -> Match | None:
        if asked.kind == "tool_list":  # Clients list tools again whenever they see fit.
            return next(map(Match, reversed(self._all_equal(asked))), None)
        if asked.kind != "model":
            return None
        # An error is evidence about one request only, so it answers no other.
        waiting = [
            position
            for position in self._at(asked)
            if position not in self._used
            and self._questions[position].kind == "model"
            and NO_STATUS < self.tape[position].response.status < 400
        ]
        anchor = self._issuer(asked)
        due = [p for p in waiting if self._parents[p] is None or self._parents[p] in self._used]
        candidates = [p for p in due if self._parents[p] == anchor]
        if anchor is not None:
            candidates = (
                candidates
                or [p for p in due if self._root(p) == self._root(anchor)]
                or [p for p in due if self._parents[p] is None]
            )
        else:
            candidates = candidates or due
        nearest = self._nearest(request, asked, candidates)
        if len({self._questions[position].fingerprint for position in nearest}) != 1:
            return None
        return Match(nearest[0], loose=True)

    def _nearest(self, request: Request, asked: RequestKey, candidates: list[int]) -> list[int]:
        """Those that differ in the fewest messages and fields, and then in the fewest words."""
        if len(candidates) > 1:
            outline = asked.outline
            candidates = _least({p: len(outline ^ self._questions[p].outline) for p in candidates})
        if len(candidates) > 1:
            sent = request.url, self._interpreter.content(request)
            recorded = ((p, self.tape[p].request) for p in candidates[:_MOST_COMPARED])
            candidates = _least(
                {
                    position: differences.distance((r.url, self._interpreter.content(r)), sent)
                    for position, r in recorded
                }
            )
        return candidates

    @cached_property
    def _issuers(self) -> dict[str, int]:
        """Where each id came from. One that a server gave out twice tells nothing."""
        issuers: defaultdict[str, set[int]] = defaultdict(set)
        for position, known in enumerate(self._questions):
            meaning = known.kind == "model" and self._interpreter.meaning(self.tape[position])
            for issued in meaning.issued if meaning else ():
                issuers[issued].add(position)
        return {issued: min(places) for issued, places in issuers.items() if len(places) == 1}

    def _issuer(self, question: RequestKey) -> int | None:
        """The latest exchange that a request refers to, of those that the tape still holds."""
        known = (self._issuers[id] for id in reversed(question.quoted) if id in self._issuers)
        return next(known, None)

    @cached_property
    def _parents(self) -> list[int | None]:
        issuers = enumerate(map(self._issuer, self._questions))
        return [None if issuer is None or issuer >= at else issuer for at, issuer in issuers]

    def _root(self, position: int) -> int:
        while (parent := self._parents[position]) is not None:
            position = parent
        return position


def _least(scores: dict[int, int]) -> list[int]:
    best = min(scores.values())
    return [position for position, score in scores.items() if score == best]


def _is_local(origin: str) -> bool:
    return urlsplit(origin).hostname in _LOOPBACK
