"""Running the candidates of a minimization, and saying which still have the failure."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import attrs

from failarium._model.calls import Traffic
from failarium._model.case import Case
from failarium._model.file_roles import named_files
from failarium._model.judge import Judge, ending
from failarium._model.outcome import STREAMS, Outcome
from failarium._model.predicates.base import Predicate, storable
from failarium._model.predicates.process import SameFailure, same_failure
from failarium._model.tape import Exchange
from failarium._model.verdict import Verdict
from failarium._runner.options import RunSettings
from failarium._runner.run import NO_COMMAND, run
from failarium._search.options import Observation
from failarium._traffic.turns import orphans
from failarium._util import limits
from failarium._util.errors import invalid
from failarium._util.limits import MIB
from failarium._workflows.minimize.live_budget import Live

_PATIENCE, _LEAST_PATIENCE_SECONDS = 10, 5.0
"""A candidate that takes this many times as long as the original is taken to hang."""
_OUTPUT_SLACK = 16 * MIB


@attrs.define(kw_only=True)
class CandidateRunner:
    """Runs candidates and judges them. It is sent to workers, so it holds no case."""

    judge: Judge
    stored: Predicate | None
    """What the result is to store as its predicate."""
    statement: str
    """The source line that must be the one to fail, where the same failure is being kept."""
    settings: RunSettings
    timeout: float | None
    """Seconds for each run. None until the first run has shown how long one takes."""
    orphans: int
    """How many results the original sends without their calls. No candidate may add one."""
    unchecked: frozenset[str]
    """The files that the command may need, where a function runs in its place."""
    live: Live | None = None
    otherwise: str = ""
    """How the latest run that did not show the failure ended."""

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
            settings=attrs.evolve(settings, max_output=most, timeout=None),
            timeout=timeout,
            orphans=len(orphans(case.tape, settings.traffic.adapters)),
            unchecked=frozenset(unchecked),
        )

    def __call__(self, case: Case, index: int) -> Observation:
        timed = attrs.evolve(case, timeout=self.timeout) if self.timeout else case
        attempt = partial(self._run, index)
        outcome = self.live.run(timed, attempt) if self.live else attempt(timed, None)
        judgement = self.judge(case, outcome)
        verdict = judgement.verdict
        if verdict is Verdict.SEEN and self.statement not in ("", outcome.signature.statement):
            verdict = Verdict.NOT_SEEN
        tape, adapters = outcome.traffic.tape, self.settings.traffic.adapters
        if verdict is Verdict.SEEN and len(orphans(tape, adapters)) > self.orphans:
            verdict = Verdict.NOT_SEEN
        if verdict is not Verdict.SEEN:
            doubts = (doubt.message for doubt in judgement.doubts)
            self.otherwise = "; ".join(dict.fromkeys([ending(outcome), *doubts, *outcome.notes]))
            return Observation(verdict)
        # Positions, not names: the journal is in the clear even when the case is sealed.
        touched = case.files if outcome.touched is None else outcome.touched
        used = [at for at, path in enumerate(case.files) if path in touched]
        played = set(range(len(case.tape)) if self.live else outcome.traffic.used)
        unplayed = [at for at in range(len(case.tape)) if at not in played]
        evidence = {"used": used, "unplayed": unplayed, "seconds": outcome.seconds}
        return Observation(verdict, evidence, witness=outcome)

    def _run(self, index: int, case: Case, live: Callable[[], bool] | None) -> Outcome:
        traffic = attrs.evolve(self.settings.traffic, live=live)
        return run(case, attrs.evolve(self.settings, index=index, traffic=traffic))

    def hint(self, case: Case, evidence: dict[str, Any]) -> Case | None:
        """The case less what its run did not use. The first run also shows how long one takes."""
        if self.timeout is None:
            patience = max(_PATIENCE * evidence["seconds"], _LEAST_PATIENCE_SECONDS)
            self.timeout = min(patience, case.timeout)
        paths = list(case.files)
        kept = [*(paths[at] for at in evidence["used"]), *case.files.folders]
        unplayed = set(evidence["unplayed"])
        played = (exchange for at, exchange in enumerate(case.tape) if at not in unplayed)
        tape = attrs.evolve(case.tape, exchanges=played)
        return attrs.evolve(case, files=case.files.only(kept), tape=tape)

    def finish(self, case: Case, outcome: Outcome | None) -> Case:
        """A candidate as a case in its own right, which expects what its own run gave."""
        if outcome is not None:
            # The tape as played replays strictly, where the candidate's needed loose matching.
            tape = attrs.evolve(case.tape, exchanges=_once_each(outcome.traffic))
            case = attrs.evolve(case, tape=tape, expected=attrs.evolve(outcome, traffic=Traffic()))
        if not self.unchecked.issubset(case.files):
            case = attrs.evolve(case, command=[NO_COMMAND], cwd=".", runtimes={})
        case = self.judge.stored_in(case)
        return attrs.evolve(case, predicate=self.stored, minimization=None, notes=())


def _once_each(traffic: Traffic) -> Iterator[Exchange]:
    """What was played, less the retries: a second copy would answer a later request."""
    seen = set()
    for exchange, position in zip(traffic.tape, traffic.used, strict=True):
        if position is None or position not in seen:
            yield exchange
        seen.add(position)
