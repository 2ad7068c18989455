"""Minimize: take out of a case all that its failure does not need."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import attrs

from failarium import sdk
from failarium._archive import Archive
from failarium._cases.snapshot import globs
from failarium._model.calls import Traffic
from failarium._model.case import Case
from failarium._model.file_roles import is_program, named_files
from failarium._model.minimization import Minimization, thinned
from failarium._model.outcome import STREAMS, Outcome
from failarium._model.predicates import Predicate, PredicateLike
from failarium._model.predicates.base import storable
from failarium._model.predicates.process import SameFailure, same_failure
from failarium._model.tape import Exchange
from failarium._model.verdict import Verdict
from failarium._report import progress
from failarium._runner.run import NO_COMMAND, Program, RunSettings, run
from failarium._search.engine import search
from failarium._search.evaluations import OutOfCalls
from failarium._search.options import Effort, Observation, Reduction, SearchOptions, Step
from failarium._traffic.options import TrafficOptions
from failarium._traffic.turns import orphans, turns
from failarium._util import atomic
from failarium._util.errors import FailariumError, invalid
from failarium._util.limits import MIB
from failarium._util.validators import timeout_seconds
from failarium._workflows.minimize.best_so_far import BestSoFarWriter
from failarium._workflows.minimize.case_reducer import CaseReducer, WorkspaceReducer
from failarium._workflows.minimize.live_budget import Live
from failarium._workflows.minimize.result import Minimized
from failarium._workflows.minimize.tape_reducer import TapeReducer

_PATIENCE, _LEAST_PATIENCE_SECONDS = 10, 5.0
"""A candidate that takes this many times as long as the original is taken to hang."""
_OUTPUT_SLACK = 16 * MIB
_HELD = "the model's answers were held fixed: only a live run shows that it still gives them"


def minimize(
    case: Case,
    *,
    predicate: PredicateLike | None = None,
    program: Program | None = None,
    shrink: Iterable[str] = (),
    live: int | None = None,
    adapters: Iterable[sdk.Adapter] = (),
    isolate: bool = False,
    clock: bool = False,
    effort: Effort = "full",
    max_calls: int | None = None,
    timeout: float | None = None,
    jobs: int | None = None,
    executor: Executor | None = None,
    flaky: bool = False,
    quorum: tuple[int, int] | None = None,
    reducers: Sequence[str | sdk.Reducer[Any]] = (),
    out: str | os.PathLike[str] | None = None,
    force: bool = False,
    passphrase: str | bytes | None = None,
    on_step: Callable[[Step], object] | None = None,
) -> Minimized:
    """Shrink `case` for as long as it still fails. Ctrl-C returns the best so far.

    Whole files, variables and turns go, and data files and what was said shrink. Each candidate
    runs in a fresh workspace. The options not described here are those of `reduce`.

    Args:
        predicate: What counts as the failure. By default the case's own, or else the same exit
            code and error. The result stores it, unless it is a function of yours.
        program: A command, or a function of the case, to run in place of the case's command.
        shrink: Globs, in gitignore syntax, of source files that may be edited too.
        live: Ask the provider whatever the tape has no exact answer for, at most this many times
            in all. By default nothing is sent, and the model's answers are held fixed.
        adapters: Adapters that are not installed, to try first.
        isolate: Make every run in a sandbox, as `replay` does.
        clock: Start every run's clock at `case.captured_at`.
        timeout: Seconds for each run. By default, ten times what the original takes, within the
            case's own timeout.
        out: A file that always holds the best case so far. If the reduction is cut short, the same
            call goes on from there and repeats no run.
        force: Replace `out` if it exists.
        passphrase: Seal `out` with this.

    Raises:
        FailariumError: With the code `not_reproduced` if `case` itself does not fail here.
    """
    options = SearchOptions(
        effort=effort,
        max_calls=max_calls,
        jobs=jobs,
        executor=executor,
        flaky=flaky,
        quorum=quorum,
        reducers=reducers,
        on_step=on_step,
    )
    play = TrafficOptions(matching="loose", adapters=tuple(adapters))
    trial = RunSettings(watch=True, program=program, play=play, isolate=isolate, clock=clock)
    judge = CandidateRunner.of(case, predicate, trial, timeout)
    if live is not None:
        if not (executor is None or isinstance(executor, ThreadPoolExecutor)):
            raise invalid("live mode counts its calls in this process; use jobs, not an executor")
        judge.live = Live(live, play.adapters, afresh=flaky or quorum is not None)
        judge.timeout = judge.timeout or case.timeout  # A replay tells nothing of a model's pace.
    tape = TapeReducer(adapters=play.adapters, live=live is not None)
    reducer = CaseReducer(WorkspaceReducer(editable(case, shrink)), tape=tape)
    if out is None:
        return shrink_case(case, reducer, judge, options)
    write = partial(Archive.write, path=out, force=True, passphrase=passphrase)
    writer = BestSoFarWriter[Case](Path(out), case.id, write)
    atomic.check_file(Path(out), force=force or writer.resuming)
    return shrink_case(case, reducer, judge, options, writer)


def editable(case: Case, shrink: Iterable[str]) -> Callable[[str], bool]:
    """Which of the case's files may be edited: its inputs, and the sources that were named."""
    named = globs(shrink, "shrink")
    return cache(lambda path: named.match_file(path) or not is_program(case, path))


def shrink_case(
    case: Case,
    reducer: CaseReducer,
    judge: "CandidateRunner",
    options: SearchOptions,
    writer: BestSoFarWriter[Case] | None = None,
) -> Minimized:
    started = time.monotonic()

    def finish(best: Case, outcome: Outcome | None) -> Case:
        # A journal knows that a candidate fails, but not the requests that its tape must store.
        if outcome is None and best is not case and best.tape:
            with suppress(OutOfCalls):
                outcome = judge(best, 0).witness
        return judge.finish(best, outcome)

    def go(options: SearchOptions, identity: object = None) -> Reduction[Case]:
        try:
            return search(
                case, reducer, judge, options, hint=judge.hint, finish=finish, identity=identity
            )
        except FailariumError as error:
            if error.code != "not_reproduced" or not judge.otherwise:
                raise
            message = f"{error}. The last run ended with {judge.otherwise}"
            raise FailariumError(message, code=error.code) from None

    with progress.or_shown(options.on_step, progress.step_line) as on_step:
        options = attrs.evolve(options, on_step=on_step)
        if writer is None:
            found = _recorded(go(options), case, reducer, judge)
        else:
            with writer:
                kept = attrs.evolve(options, journal=writer.journal, on_best=writer.offer)
                question = case.id, judge.target, judge.trial, judge.timeout, judge.live is None
                found = _recorded(go(kept, identity=question), case, reducer, judge)
                writer.finish(found)
    return Minimized(
        **attrs.asdict(found, recurse=False),
        original=case,
        seconds=time.monotonic() - started,
        path=writer.out.absolute() if writer else None,
        notes=tuple(_notes(found.value, judge)),
        live_calls=None if judge.live is None else judge.live.calls,
        isolated=judge.trial.isolate,
    )


def _notes(case: Case, judge: "CandidateRunner") -> Iterator[str]:
    for id, at in orphans(case.tape, judge.trial.play.adapters).items():
        yield f"exchange {at + 1} sends the result of {id} without its call"
    if case.minimization and case.minimization.answers_held_fixed:
        yield _HELD


def _recorded(
    found: Reduction[Case], original: Case, reducer: CaseReducer, judge: "CandidateRunner"
) -> Reduction[Case]:
    """`found` with its true size, and with a case that remembers how it was made."""
    # The result holds its requests as last sent, which the search never saw.
    size, (start, *gains) = reducer.measure(found.value)[0], found.curve
    curve = (start, *((calls, size if best == found.size else best) for calls, best in gains))
    by_model = (turn.by_model for turn in turns(found.value.tape, judge.trial.play.adapters))
    record = Minimization(
        answers_held_fixed=judge.live is None and any(by_model),
        status=found.status,
        before=original._extent(),
        after=found.value._extent(),
        curve=thinned(curve),
    )
    case = attrs.evolve(found.value, minimization=record.following(original.minimization))
    return attrs.evolve(found, value=case, size=size, curve=curve)


@attrs.define(kw_only=True)
class CandidateRunner:
    """Runs candidates and judges them. It is sent to workers, so it holds no case."""

    target: Predicate
    stored: Predicate | None
    """What the result is to store as its predicate."""
    statement: str
    """The source line that must be the one to fail, where the same failure is being kept."""
    trial: RunSettings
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
    def of(
        cls, case: Case, predicate: PredicateLike | None, trial: RunSettings, timeout: float | None
    ) -> "CandidateRunner":
        chosen = case.failure(predicate)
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
        most = min(trial.max_output, 2 * output + _OUTPUT_SLACK)
        stored = same_failure() if chosen == same_failure(case.expected) else chosen
        unchecked = (named_files(case) or case.files) if callable(trial.program) else ()
        return cls(
            target=case.target(chosen),
            stored=stored if storable(stored) else None,
            statement=statement,
            trial=attrs.evolve(trial, max_output=most),
            timeout=None if timeout is None else timeout_seconds(timeout),
            orphans=len(orphans(case.tape, trial.play.adapters)),
            unchecked=frozenset(unchecked),
        )

    def __call__(self, case: Case, index: int) -> Observation:
        timed = attrs.evolve(case, timeout=self.timeout) if self.timeout else case
        attempt = partial(self._run, index)
        outcome = self.live.run(timed, attempt) if self.live else attempt(timed, None)
        verdict = self.target(outcome)
        if verdict is Verdict.SEEN and self.statement not in ("", outcome.signature.statement):
            verdict = Verdict.NOT_SEEN
        tape, adapters = outcome.traffic.tape, self.trial.play.adapters
        if verdict is Verdict.SEEN and len(orphans(tape, adapters)) > self.orphans:
            verdict = Verdict.NOT_SEEN
        if verdict is not Verdict.SEEN:
            problems = (problem.message for problem in outcome.problems)
            self.otherwise = "; ".join([str(outcome.signature), *problems, *outcome.notes])
            return Observation(verdict)
        # Positions, not names: the journal is in the clear even when the case is sealed.
        touched = case.files if outcome.touched is None else outcome.touched
        used = [at for at, path in enumerate(case.files) if path in touched]
        played = set(range(len(case.tape)) if self.live else outcome.traffic.used)
        unplayed = [at for at in range(len(case.tape)) if at not in played]
        evidence = {"used": used, "unplayed": unplayed, "seconds": outcome.seconds}
        return Observation(verdict, evidence, witness=outcome)

    def _run(self, index: int, case: Case, live: Callable[[], bool] | None) -> Outcome:
        play = attrs.evolve(self.trial.play, live=live)
        return run(case, attrs.evolve(self.trial, index=index, play=play))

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
        return attrs.evolve(case, predicate=self.stored, minimization=None, notes=())


def _once_each(traffic: Traffic) -> Iterator[Exchange]:
    """What was played, less the retries: a second copy would answer a later request."""
    seen = set()
    for exchange, position in zip(traffic.tape, traffic.used, strict=True):
        if position is None or position not in seen:
            yield exchange
        seen.add(position)
