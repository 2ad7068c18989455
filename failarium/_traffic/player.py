"""The one player: which recorded exchange answers a request.

A program never sends quite the same bytes twice, and under `minimize` or a fix it sends different
requests on purpose. So matching is a list of steps, from the most exact to the most lenient. The
first step that finds an exchange wins, and that exchange is then used up.

    equal     An unused request means the same. Its adapter leaves out what never counts, such as
              a JSON-RPC id, and the tape or a plan may name more.
    alike     An unused request differs only in what differs between any two runs, such as a
              temporary path. A model's request may also differ in times and UUIDs.
    fresh     An unused request is equal or alike but for ids that the program makes anew in each
              run. `fresh_ids` says which those are.
    loose     Only if asked for, and only for a model: the one answer that was recorded for these
              words of the user's. Or else the answer that is due next in the same conversation,
              whatever the request now says.

A program that meets a fault tries again, so a case under stress has more steps:

    owed      First of all: a fault kept this request's answer back, so its retry gets that answer.
    rule      If one of the plan's rules is about this request, the rule alone decides.
    again     Before `loose`: the request was answered before, and no unused recording is left.
              A real server would answer a second refund too, and the ledger must count it.

A tape from a trace has the program's requests only by meaning, so `imported` first writes a model's
request as that tape has them. Then, unless strict matching was asked for, it always has `loose`:

    traced    After `fresh`: the user and the tools said the same as in an imported call. Or a
              `@tool` function is called as a model asked, and `imported_results` has its result.

The run that checks a new capture has one more, `varying`: any request may differ in times,
durations and ids. The case then stores what did, to be ignored.

A request that no step answers is a miss. It is never sent on, and `explain` says what is nearest.
The player does no I/O and changes no response. The session around it does both.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property, partial
from itertools import islice

import attrs

from failarium._model.calls import Difference, Miss
from failarium._model.rules import MatchRule, PlanMatching
from failarium._model.tape import NO_STATUS, Request, Response, Tape
from failarium._traffic import differences, match_rules
from failarium._traffic.differences import FieldChange
from failarium._traffic.fresh_ids import FreshIds, IdPairs
from failarium._traffic.imported import ImportedCalls
from failarium._traffic.imported_results import ImportedResults
from failarium._traffic.interpret import Interpreter, RequestKey
from failarium._traffic.location import STDIO
from failarium._traffic.match_rules import ANY_SERVER, BODY_UNKNOWN
from failarium._traffic.options import TrafficOptions
from failarium._traffic.tape_index import MOST_COMPARED, TapeIndex
from failarium._traffic.threads import Threads, parents
from failarium._traffic.variations import variations_in
from failarium._util import wording

_MOST_RIVALS = 64
"""How far past a request that is alike to look for one that is more so."""
_MOST_REPORTED = 3


@attrs.frozen
class Match:
    position: int
    tolerated: tuple[Difference, ...] = ()
    loose: bool = False
    rebound: IdPairs | None = None
    """The fresh ids without which it would not have matched."""
    told: Response | None = None
    """A function's result from a trace. The exchange at `position` then only asked for the call."""


MatchStep = Callable[[Request, RequestKey], Match | None]


class Player:
    """Gives out the exchanges of a tape. It is for one run, and one thread at a time."""

    def __init__(
        self,
        tape: Tape,
        interpreter: Interpreter,
        ids: FreshIds,
        options: TrafficOptions,
        plan: PlanMatching | None = None,
    ) -> None:
        """`plan` is given for a case under stress."""
        self.tape = tape
        self._interpreter, self._ids, self._plan = interpreter, ids, plan
        self._finish = options.finish
        self._index = TapeIndex(tape, interpreter)
        self._used: set[int] = set()
        self._asked: Counter[tuple[str, bytes]] = Counter()
        self._given: dict[tuple[str, bytes], Match] = {}
        self._owed: Counter[int] = Counter()
        self._threads = Threads()
        self._unthreaded: list[tuple[int, RequestKey]] = []
        """Answers that `_threads` has not been told of. Only a loose match needs to know."""

        self.imported = ImportedCalls(tape, interpreter, self._index, self._used)
        self._results = ImportedResults(tape, interpreter, self.imported.positions)
        is_imported = bool(self.imported.positions)
        # A trace never has a request exactly, just as no recording has one that follows a fault.
        self._is_loose = options.matching_for(faulted=plan is not None or is_imported) == "loose"

        self._steps: list[MatchStep] = [self._equal, self._alike, self._fresh]
        if is_imported:
            self._steps.append(self._traced)
        if plan is not None:
            self._steps.insert(0, self._owed_answer)
            self._steps += [self._body_unknown, self._again, partial(self._alike, used=True)]
        if options.live:
            self._steps.append(self._tool_again)
        if options.learning:
            self._steps.append(self._varying)
        if self._is_loose:
            self._steps += [self._listed_again, self._same_prompt, self._next_in_thread]

    def match(self, request: Request) -> Match | None:
        """The exchange that answers `request`, which is then used up."""
        if request.method == STDIO and self._answers_any_server:
            request = attrs.evolve(request, url=ANY_SERVER)
        request = self.imported.translate(request)
        asked = self._interpreter.key(request)
        self._asked[asked.identity] += 1
        for step in self._steps_for(request):
            if found := step(request, asked):
                self._used.add(found.position)
                self._given[asked.identity] = found
                self._unthreaded.append((found.position, asked))
                return found
        return None

    def owe(self, position: int) -> None:
        """Note that an answer did not arrive, so its retry gets it before any later recording."""
        self._owed[position] += 1

    def explain(self, request: Request) -> Miss:
        """Why `match` found nothing, with the nearest recorded request and how it differs."""
        miss = Miss(method=request.method, url=request.url, reason="")
        request = self.imported.translated(request)
        asked, index = self._interpreter.key(request), self._index
        if equal := index.equal_at_endpoint(asked):
            times = self._asked[asked.identity]
            reason = f"recorded {wording.times(len(equal))}, asked {wording.times(times)}"
            if times <= len(equal):
                reason = "its recorded answer went to a similar request"
            return attrs.evolve(miss, reason=reason, nearest=equal[-1])
        candidates = (
            [at for at in index.at_endpoint(asked) if index[at].route == asked.route]
            or list(index.at_endpoint(asked))
            or [at for at, known in enumerate(index) if known.origin == asked.origin]
            or list(range(len(self.tape)))
        )
        if not candidates:
            return attrs.evolve(miss, reason="the case holds no request, so none is sent")
        nearest = min(index.nearest(request, candidates), key=self._used.__contains__)
        was, now = (self._interpreter.summary(r) for r in (self.tape[nearest].request, request))
        is_volatile = partial(differences.is_volatile, model=asked.kind == "model")
        real_first = sorted(differences.changes(was, now), key=is_volatile)
        return attrs.evolve(
            miss,
            reason=f"not recorded; the nearest is exchange {nearest + 1}",
            nearest=nearest,
            differences=tuple(map(differences.report, real_first[:_MOST_REPORTED])),
        )

    def holds(self, request: Request) -> bool:
        """Whether the tape has this request, or one that is alike, and has given its answer."""
        request = self.imported.translated(request)
        asked = self._interpreter.key(request)
        return bool(self._index.equal_at_endpoint(asked) or self._alike(request, asked, used=True))

    def same_route(self, request: Request) -> Match | None:
        """The first answer that the same server gave to this kind of request, used or not."""
        asked, index = self._interpreter.key(request), self._index
        found = next(
            (at for at in index.at_endpoint(asked) if index[at].route == asked.route), None
        )
        self._used.update(() if found is None else [found])
        return None if found is None else Match(found)

    def thread_of(self, request: Request) -> int | None:
        """Where the conversation begins that `request` goes on from, if it goes on from one."""
        parent = self._parent(self._interpreter.key(self.imported.translated(request)))
        return None if parent is None else self.root(parent)

    def root(self, position: int) -> int:
        while position in self._parents:
            position = self._parents[position]
        return position

    def quotes(self, issued: str) -> bool:
        """Whether any recorded request refers to this id."""
        return any(issued in known.quoted for known in self._index if known.kind != "model")

    def _steps_for(self, request: Request) -> list[MatchStep]:
        for rule in self._plan.rules if self._plan else ():
            if match_rules.applies(rule, request):
                admitted = match_rules.admits(rule, request)
                return [self._owed_answer, partial(self._by_rule, rule)] if admitted else []
        return self._steps

    @cached_property
    def _answers_any_server(self) -> bool:
        return self._plan is not None and any(e.request.url == ANY_SERVER for e in self.tape)

    def _equal(self, request: Request, asked: RequestKey) -> Match | None:
        unused: Iterable[int] = (at for at in self._index.equal(asked) if at not in self._used)
        if asked.literal:  # What a plan ignores may still say which of several was meant.
            unused = sorted(unused, key=lambda at: self._index[at].literal != asked.literal)
        return next(map(Match, unused), None)

    def _alike(self, request: Request, asked: RequestKey, *, used: bool = False) -> Match | None:
        """The unused (or used) exchange that differs in volatile values alone, and the fewest."""
        index = self._index
        candidates = (
            at
            for at in index.at_endpoint(asked)
            if (at in self._used) == used
            and index[at].route == asked.route
            and index[at].parts == asked.parts
        )
        content = cache(partial(self._interpreter.content, request))

        def alike(positions: Iterable[int]) -> Iterator[tuple[int, list[FieldChange]]]:
            for position in positions:
                recorded = self._interpreter.content(self.tape[position].request)
                found = list(differences.changes(recorded, content()))
                if all(differences.is_volatile(c, model=asked.kind == "model") for c in found):
                    yield position, found

        def apart(position: int) -> int:
            return len(asked.outline ^ index[position].outline)

        first = next(alike(islice(candidates, MOST_COMPARED)), None)
        if first is None:
            return None
        # Concurrent requests may share a clock in their prompts, and differ only in a date or id.
        most = apart(first[0])
        rivals = alike(at for at in islice(candidates, _MOST_RIVALS) if apart(at) <= most)
        position, found = min([first, *rivals], key=lambda pair: differences.drift(pair[1]))
        if index[position].origin != asked.origin:
            found.append(("origin", index[position].origin, asked.origin))
        return Match(position, tuple(map(differences.report, found)))

    def _fresh(self, request: Request, asked: RequestKey) -> Match | None:
        for position in self._unused_of_the_kind(asked):
            if pairs := self._ids.pairs(position, request, quoted_only=False):
                restored = self._ids.as_recorded(request, pairs)
                key = self._interpreter.key(restored)
                if found := self._equal(restored, key) or self._alike(restored, key):
                    return attrs.evolve(found, rebound=pairs)
        return None

    def _traced(self, request: Request, asked: RequestKey) -> Match | None:
        if result := self._results.take(request):
            return Match(result[0], told=result[1])
        same = self.imported.same_conversation(request, exact=not self._is_loose)
        return same and Match(same[0], loose=same[1])

    def _varying(self, request: Request, asked: RequestKey) -> Match | None:
        sent = self._interpreter.summary(request)
        for position in self._unused_of_the_kind(asked):
            recorded = self._interpreter.summary(self.tape[position].request)
            found = [variations_in(change) for change in differences.changes(recorded, sent)]
            values = (value for some in found for value in some or ())
            if None not in found and all(self._ids.is_own(v.was, v.now, position) for v in values):
                return Match(position)
        return None

    def _unused_of_the_kind(self, asked: RequestKey) -> Iterator[int]:
        """The first few that have as many fields and messages. An id may stand in their paths."""

        def kind(key: RequestKey) -> object:
            return key.kind, key.endpoint[0], key.endpoint[1].count("/"), key.parts

        index = self._index
        found = (at for at in index.at_origin(asked) if kind(index[at]) == kind(asked))
        return islice((at for at in found if at not in self._used), _MOST_RIVALS)

    def _owed_answer(self, request: Request, asked: RequestKey) -> Match | None:
        earlier = self._given.get(asked.identity)
        if earlier is None or not self._owed[earlier.position]:
            return None
        self._owed[earlier.position] -= 1
        return earlier

    def _again(self, request: Request, asked: RequestKey) -> Match | None:
        return self._given.get(asked.identity)

    def _tool_again(self, request: Request, asked: RequestKey) -> Match | None:
        """A live model may repeat a call that the recorded one made once."""
        return None if asked.kind == "model" else self._again(request, asked)

    def _by_rule(self, rule: MatchRule, request: Request, asked: RequestKey) -> Match | None:
        return self._best_under(rule, request, asked, range(len(self.tape)))

    def _body_unknown(self, request: Request, asked: RequestKey) -> Match | None:
        """An imported request whose body was not logged is compared by its URL alone."""
        unknown = [at for at, each in enumerate(self.tape) if each.request.header(BODY_UNKNOWN)]
        return self._best_under(MatchRule(), request, asked, unknown)

    def _best_under(
        self, rule: MatchRule, request: Request, asked: RequestKey, positions: Iterable[int]
    ) -> Match | None:
        """Of those that fit: an equal one if any, the first that is unused, or else the last."""
        comparison = match_rules.comparison(rule, self.tape.ignore, self._plan or PlanMatching())
        fitting = [at for at in positions if comparison.equal(self.tape[at].request, request)]

        def rank(position: int) -> tuple[bool, bool, int]:
            known, used = self._index[position], position in self._used
            equal = (known.fingerprint, known.literal) == (asked.fingerprint, asked.literal)
            return not equal, used, -position if used else position

        return Match(min(fitting, key=rank)) if fitting else None

    def _listed_again(self, request: Request, asked: RequestKey) -> Match | None:
        """Clients list a server's tools again whenever they see fit."""
        equal = self._index.equal_at_endpoint(asked) if asked.kind == "tool_list" else []
        return Match(equal[-1]) if equal else None

    def _same_prompt(self, request: Request, asked: RequestKey) -> Match | None:
        """When an earlier question is left out of a chat, each later one keeps its own answer."""
        if asked.prompt is None:
            return None
        index = self._index
        same = [at for at in index.at_endpoint(asked) if index[at].prompt == asked.prompt]
        if len(same) != 1 or same[0] in self._used or not self._is_answer(same[0]):
            return None
        return Match(same[0], loose=True)

    def _is_answer(self, position: int) -> bool:
        """An error is evidence about one request only, so it answers no other."""
        return NO_STATUS < self.tape[position].response.status < 400

    def _next_in_thread(self, request: Request, asked: RequestKey) -> Match | None:
        if asked.kind != "model":
            return None
        index, parent_of = self._index, self._parents.get
        due = [
            at
            for at in index.at_endpoint(asked)
            if (at not in self._used or self._owed[at])  # A retry may give another tool result.
            and index[at].kind == "model"
            and self._is_answer(at)
            and (parent_of(at) is None or parent_of(at) in self._used)
        ]
        anchor = self._parent(asked)
        candidates = [at for at in due if parent_of(at) == anchor]
        if anchor is None:
            candidates = candidates or due
        else:
            candidates = (
                candidates
                or [at for at in due if self.root(at) == self.root(anchor)]
                # A stand-in does better than the opening of another conversation.
                or [at for at in due if parent_of(at) is None and not self._finish]
            )
        nearest = index.nearest(request, candidates)
        if len({index[at].fingerprint for at in nearest}) != 1:  # none, or a guess
            return None
        self._owed -= Counter(nearest[:1])
        return Match(nearest[0], loose=True)

    def _parent(self, asked: RequestKey) -> int | None:
        """The exchange, of those given out in this run, that a request goes on from."""
        for position, key in self._unthreaded:
            if key.kind == "model":
                self._threads.add(position, key, self._interpreter.meaning(self.tape[position]))
        self._unthreaded.clear()
        return self._threads.parent(asked)

    @cached_property
    def _parents(self) -> dict[int, int]:
        return parents(self.tape, self._interpreter)
