"""Running the candidates of a minimization, and saying which still have the failure."""

import copy
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import attrs

from failarium._model.calls import Traffic
from failarium._model.case import Case
from failarium._model.file_roles import named_files
from failarium._model.judge import Judge, ending
from failarium._model.outcome import STREAMS, Outcome, raised_through, tails
from failarium._model.predicates.base import Predicate, storable
from failarium._model.predicates.process import SameFailure, same_failure
from failarium._model.predicates.tests import FailedTest
from failarium._model.signature.chain import complaints
from failarium._model.tape import Exchange
from failarium._model.verdict import Verdict
from failarium._runner.options import RunSettings, WarmPolicy, patience_for
from failarium._runner.run import NO_COMMAND, run
from failarium._search.evaluations import OutOfCalls
from failarium._search.options import Observation
from failarium._traffic.interpret import interpreter
from failarium._traffic.options import LivePolicy
from failarium._traffic.turns import orphans
from failarium._util import limits
from failarium._util.errors import invalid
from failarium._util.limits import MIB
from failarium._workflows.minimize.known_fix import KnownFix
from failarium._workflows.minimize.live_runs import ACCEPTED, LiveRuns
from failarium._workflows.minimize.refusals import unjudged

_OUTPUT_SLACK = 16 * MIB


@attrs.frozen
class AsWritten:
    """The result, to be run as whoever gets its file would run it."""

    case: Case


@attrs.frozen
class _Witness:
    """A run that showed the failure."""

    outcome: Outcome
    for_the_fix: tuple[Exchange, ...] = ()
    """Exchanges that only the known fix asks for."""


@attrs.define(kw_only=True)
class CandidateRunner:
    """Runs candidates and judges them. It is sent to workers, so it holds no candidate."""

    judge: Judge
    stored: Predicate | None
    """What the result is to store as its predicate."""
    statement: str
    """The source line that must be the one to fail, where the same failure is being kept."""
    keeps_trail: bool = False
    """Whether the error must come through the same lines of the program as the original's did."""
    keeps_cause: bool = False
    """Whether a candidate may show no error that the original did not. A framework that logs an
    error and goes on can end in the same way for quite another reason."""
    settings: RunSettings
    timeout: float | None
    """Seconds for each run. None until the first run has shown how long one takes."""
    orphans: int
    """How many results the original sends without their calls. No candidate may add one."""
    unchecked: frozenset[str]
    """The files that the command may need, where a function runs in its place."""
    live: LiveRuns | None = None
    fix: KnownFix | None = None
    warm: WarmPolicy | None = None
    otherwise: str = ""
    """How the latest run that did not show the failure ended."""
    fix_failure: str | None = None
    """Why the known fix did not pass, the last time that it did not."""
    _past_the_original: bool = False
    _trail: str | None = None
    _complaints: frozenset[str] | None = None
    _misses_can_cause_it: bool | None = None
    _seen_cold: Case | None = None
    """The latest result that has shown the failure in a cold run."""

    @classmethod
    def of(cls, case: Case, judge: Judge, settings: RunSettings) -> "CandidateRunner":
        chosen, timeout = case.failure(judge.predicate), settings.timeout
        statement = ""
        if isinstance(chosen, SameFailure) and (signature := chosen.signature):
            if signature.exit_code == 0:
                raise invalid(
                    "the command exits 0, so there is no crash to keep; say what counts as the "
                    "failure with a predicate, such as --stdout-contains"
                )
            if signature.where.partition(" in ")[0] in case.files:
                statement = case.expected.signature.statement
        if timeout is None and "timeout" in chosen.expected_problems():
            timeout = case.timeout
        output = max(case.expected.stream(stream).size for stream in STREAMS)
        most = settings.max_output or min(2 * output + _OUTPUT_SLACK, limits.FILE_BYTES)
        stored = same_failure() if chosen == same_failure(case.expected) else chosen
        unchecked = (named_files(case) or case.files) if callable(settings.program) else ()
        return cls(
            judge=attrs.evolve(judge, predicate=chosen),
            stored=stored if storable(stored) else None,
            statement=statement,
            keeps_cause=isinstance(chosen, SameFailure | FailedTest),
            settings=attrs.evolve(settings, max_output=most, timeout=None),
            timeout=timeout,
            orphans=len(orphans(case.tape, settings.traffic.adapters)),
            unchecked=frozenset(unchecked),
        )

    def __call__(self, case: Case | AsWritten, index: int) -> Observation:
        if isinstance(case, AsWritten):
            return self._check_result(case.case, index)
        attempt = partial(self._run, index)
        outcome = self.live.run(case, attempt) if self.live else attempt(case, None)
        if outcome is None:
            self.otherwise = f"an answer: {ACCEPTED}"
            return Observation(Verdict.NOT_SEEN)
        if self._complains_anew(outcome):
            self.otherwise = f"{ending(outcome)}, and an error that the original does not show"
            return Observation(Verdict.NOT_SEEN)
        return self._observe(case, outcome, index)

    def hint(self, case: Case, evidence: dict[str, Any]) -> Case | None:
        """The case less what its run did not use. The first run also sets up the later ones."""
        if not self._past_the_original:
            self._learn_from_original(case, evidence)
        paths = list(case.files)
        kept = [*(paths[at] for at in evidence["used"]), *case.files.folders]
        unplayed = set(evidence["unplayed"])
        played = (exchange for at, exchange in enumerate(case.tape) if at not in unplayed)
        tape = attrs.evolve(case.tape, exchanges=played)
        return attrs.evolve(case, files=case.files.only(kept), tape=tape)

    def finish(self, original: Case, case: Case, witness: _Witness | None) -> Case:
        """A candidate as a case in its own right, which expects what its own run gave."""
        # A journal knows that a candidate fails, but not the requests that its tape must store.
        if witness is None and case is not original and case.tape:
            with suppress(OutOfCalls):
                witness = self(case, 0).witness
        if witness is not None:
            case = _as_played(case, witness)
        if not self.unchecked.issubset(case.files):
            case = attrs.evolve(case, command=[NO_COMMAND], cwd=".", runtimes={})
        case = self.judge.stored_in(case)
        return attrs.evolve(case, predicate=self.stored, minimization=None, parent=None, notes=())

    def go_home(self) -> None:
        """Use the real home folder from now on."""
        self.settings = attrs.evolve(self.settings, own_home=False)
        if self.fix:
            settings = attrs.evolve(self.fix.settings, own_home=False)
            self.fix = attrs.evolve(self.fix, settings=settings)

    def _learn_from_original(self, case: Case, evidence: dict[str, Any]) -> None:
        self._past_the_original = True
        if self.timeout is None:
            self.timeout = patience_for(case, evidence["seconds"])
        self._trail = evidence.get("trail")
        if self.keeps_cause and "complaints" in evidence:
            self._complaints = frozenset([*evidence["complaints"], *_complaints_of(case.expected)])
        if not evidence.get("stand_ins"):  # Or stand-ins would take the place of real answers.
            traffic = attrs.evolve(self.settings.traffic, finish=False)
            self.settings = attrs.evolve(self.settings, traffic=traffic)

    def _run(self, index: int, case: Case, live: LivePolicy | None, **how: Any) -> Outcome:
        traffic = attrs.evolve(self.settings.traffic, live=live, **how)
        settings = attrs.evolve(self.settings, index=index, traffic=traffic, timeout=self.timeout)
        return run(case, attrs.evolve(settings, warm=self.warm))

    def _check_result(self, case: Case, index: int) -> Observation:
        """A cold run has the last word, so the checks are cold until one has shown the failure."""
        if self.warm is None or self._seen_cold is case:
            return self._run_as_written(case, index)
        cold = copy.copy(self)
        cold.warm = None
        observation = cold._run_as_written(case, index)
        if observation.verdict is Verdict.SEEN:
            self._seen_cold = case
        return observation

    def _run_as_written(self, case: Case, index: int) -> Observation:
        outcome = self._run(index, case, None, matching=None)
        misses = [doubt for doubt in self.judge(case, outcome).doubts if doubt.kind == "miss"]
        if misses:
            return Observation(Verdict.INCONCLUSIVE, {"missed": misses[0].message})
        if self.live and self.live.afresh:
            return self(case, index)
        return self._observe(case, outcome, index)

    def _observe(self, case: Case, outcome: Outcome, index: int) -> Observation:
        judgement = self.judge(case, outcome)
        if judgement.verdict is not Verdict.SEEN:
            doubts = (doubt.message for doubt in judgement.doubts)
            self.otherwise = "; ".join(dict.fromkeys([ending(outcome), *doubts, *outcome.notes]))
            return Observation(judgement.verdict, self._why_unjudged(case, outcome))
        if self._has_another_cause(case, outcome, index):
            self.otherwise = ending(outcome)
            return Observation(Verdict.NOT_SEEN)

        touched = set(case.files if outcome.touched is None else outcome.touched)
        asks_anew = self.live and not self.live.holds_answers
        played = set(range(len(case.tape)) if asks_anew else outcome.traffic.used)
        unplayed = [at for at in range(len(case.tape)) if at not in played]
        witness = _Witness(outcome)
        if self.fix:
            offered = _as_played(case, _Witness(outcome, tuple(case.tape[at] for at in unplayed)))
            fixed, failure = self.fix.check(offered, index, self.warm)
            if failure:
                self.fix_failure = failure
                return Observation(Verdict.NOT_SEEN)
            first = len(offered.tape) - len(unplayed)
            wanted = [at for n, at in enumerate(unplayed, first) if n in fixed.traffic.used]
            witness = _Witness(outcome, tuple(case.tape[at] for at in wanted))
            unplayed = [at for at in unplayed if at not in wanted]
            touched.update(case.files if fixed.touched is None else fixed.touched)
        evidence = {
            # Positions, not names: the journal is in the clear even when the case is sealed.
            "used": [at for at, path in enumerate(case.files) if path in touched],
            "unplayed": unplayed,
            "seconds": outcome.seconds,
            "trail": self._trail_of(outcome),
            "complaints": _complaints_of(outcome),
            "stand_ins": outcome.traffic.stand_ins,
        }
        return Observation(Verdict.SEEN, evidence, witness)

    def _complains_anew(self, outcome: Outcome) -> bool:
        # A refused request has an error of its own, and the judge deals with such a run.
        if self._complaints is None or outcome.problems or outcome.misses:
            return False
        return not self._complaints.issuperset(_complaints_of(outcome))

    def _trail_of(self, outcome: Outcome) -> str | None:
        """A hash of the program's lines in the traceback. One helper may fail for many callers."""
        if not self.keeps_trail:
            return None
        lines = raised_through(outcome, innermost=self.settings.program is not None)
        return hashlib.sha256(ascii(sorted(lines)).encode()).hexdigest()

    def _why_unjudged(self, case: Case, outcome: Outcome) -> dict[str, str] | None:
        traffic = self.settings.traffic
        reader = interpreter(case.tape, traffic.adapters)
        why = unjudged(case.tape, outcome.traffic, reader, strict=traffic.matching == "strict")
        return {"unjudged": why} if why and not self.live else None

    def _has_another_cause(self, case: Case, outcome: Outcome, index: int) -> bool:
        """Whether a run that looks like the failure may have got there in a way of its own."""
        if self.statement not in ("", outcome.signature.statement):
            return True
        if self._trail not in (None, self._trail_of(outcome)):
            return True
        if len(orphans(outcome.traffic.tape, self.settings.traffic.adapters)) > self.orphans:
            return True
        excused = outcome.misses and all(problem.kind != "miss" for problem in outcome.problems)
        if not (excused and self._past_the_original):
            return False
        if self._misses_can_cause_it is None:
            # Some programs end in one way whichever of their requests failed.
            empty = attrs.evolve(case, tape=attrs.evolve(case.tape, exchanges=()))
            verdict = self.judge.regardless(case, self._run(index, empty, None))
            self._misses_can_cause_it = verdict is Verdict.SEEN
        return self._misses_can_cause_it


def _complaints_of(outcome: Outcome) -> list[str]:
    """As hashes, since they go into the journal."""
    found = complaints(*tails(outcome))
    return sorted(hashlib.sha256(ascii(text).encode()).hexdigest()[:16] for text in found)


def _as_played(case: Case, witness: _Witness) -> Case:
    """The tape as played replays strictly, where the candidate's needed loose matching."""
    exchanges = [*_once_each(witness.outcome.traffic), *witness.for_the_fix]
    tape = attrs.evolve(case.tape, exchanges=exchanges)
    return attrs.evolve(case, tape=tape, expected=attrs.evolve(witness.outcome, traffic=Traffic()))


def _once_each(traffic: Traffic) -> Iterator[Exchange]:
    """What was played, less the retries: a second copy would answer a later request."""
    seen = set()
    for exchange, position in zip(traffic.tape, traffic.used, strict=True):
        if position is None or position not in seen:
            yield exchange
        seen.add(position)
