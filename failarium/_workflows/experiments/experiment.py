"""Running one case many times, and judging each trial. Every experiment is made of this."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

import attrs

from failarium._archive import Archive, saved_runs
from failarium._archive.saved_runs import OutputStore, RunConditions, RunHeader, TrialRecord
from failarium._model.case import Case, Command, patterns, words
from failarium._model.outcome import STREAMS, Outcome
from failarium._model.predicates import Predicate, PredicateLike
from failarium._model.predicates.base import Doubt, storable
from failarium._model.predicates.consequences import fired
from failarium._model.predicates.process import nonzero_exit
from failarium._model.verdict import Verdict
from failarium._parallel.pool import Job, Pool
from failarium._report import progress
from failarium._runner.environment import find_runtimes
from failarium._runner.run import Program, RunSettings, check_runnable, run
from failarium._traffic.options import Matching, TrafficOptions
from failarium._util import atomic, limits
from failarium._util.errors import invalid, warn
from failarium._util.validators import check_count
from failarium._util.wording import some
from failarium._workflows.capture.capture import capture
from failarium._workflows.experiments.run_result import Run, ending, recorded
from failarium.sdk import Adapter

VerdictCounts = Counter[Verdict]
StoppingRule = Callable[[VerdictCounts], int]
"""How many trials there are to be in all, given the verdicts so far."""

_OUTPUT_BYTES = 16 * limits.MIB
_PILOT, _FLAKY_PILOT = 10, 50


@attrs.frozen(kw_only=True)
class TrialProgress:
    """A trial that has just ended."""

    stage: str
    """"trials", "baseline", "candidate", or a commit's hash."""
    done: int
    planned: int
    """For this stage."""
    trial: TrialRecord


def trial_line(at: TrialProgress, /) -> str:
    return f"{at.stage[:12]}: {at.done:,} of {at.planned:,}"


class TrialOptions(TypedDict, total=False):
    """The options that `repeat`, `bisect` and `verify_fix` share. `repeat` describes them."""

    predicate: PredicateLike | None
    checkpoint: str | Predicate | None
    healthy_exits: Iterable[int] | None
    inconclusive_exits: Iterable[int] | None
    program: Program | None
    adapters: Sequence[Adapter]
    isolate: bool
    clock: bool
    jobs: int | None
    executor: Executor | None
    max_output: int | None
    max_total_output: int | None
    capture: Mapping[str, Any] | None
    out: str | os.PathLike[str] | None
    on_trial: Callable[[TrialProgress], object] | None


def _exits(codes: Iterable[int] | None) -> tuple[int, ...] | None:
    if codes is None:
        return None
    listed: list[Any] = list(codes) if isinstance(codes, Iterable) else ["no list"]
    if any(type(code) is not int for code in listed):
        raise invalid(f"exit codes are given as a list of whole numbers, not as {codes!r}")
    return tuple(sorted(set(listed)))


def _place(path: str | os.PathLike[str] | None) -> Path | None:
    return None if path is None else Path(path).absolute()


def _name(function: object) -> str:
    return str(getattr(function, "__qualname__", type(function).__qualname__))


@attrs.frozen(kw_only=True)
class Experiment:
    """How trials are run, judged and kept."""

    predicate: PredicateLike | None = None
    checkpoint: str | Predicate | None = None
    healthy_exits: tuple[int, ...] | None = attrs.field(default=None, converter=_exits)
    inconclusive_exits: tuple[int, ...] | None = attrs.field(default=None, converter=_exits)
    program: Program | None = None
    adapters: Sequence[Adapter] = ()
    isolate: bool = False
    clock: bool = False
    jobs: int | None = None
    executor: Executor | None = None
    max_output: int | None = None
    max_total_output: int | None = None
    capture: Mapping[str, Any] | None = None
    out: Path | None = attrs.field(default=None, converter=_place)
    on_trial: Callable[[TrialProgress], object] | None = None
    matching: Matching = "strict"
    homes: Sequence[str | os.PathLike[str]] = ()
    """Folders that the user named, so that a sandbox may show the runtimes in them."""
    _warned: set[str] = attrs.field(factory=set, init=False)

    def __attrs_post_init__(self) -> None:
        check_count("max_output", self.max_output, most=limits.FILE_BYTES)
        check_count("max_total_output", self.max_total_output, most=1024 * limits.TOTAL_BYTES)
        if both := set(self.healthy_exits or ()).intersection(self.inconclusive_exits or ()):
            raise invalid(f"the exit code {min(both)} cannot be both healthy and inconclusive")
        if self.healthy_exits == ():
            raise invalid("healthy_exits is empty, so no trial could pass; name at least one code")
        self._pool(), self._trial()  # Each refuses what makes no sense to it.
        if self.out is not None:
            atomic.check_folder(self.out)

    def case(
        self,
        subject: Case | Command,
        root: str | os.PathLike[str],
        timeout: float | None = None,
        exclude: Iterable[str] = (),
    ) -> Case:
        """The case to try, holding the predicate and checkpoint that it is to be judged by.

        One that cannot run here is refused now, before any folder is made for its evidence.
        """
        changes: dict[str, Any] = {} if timeout is None else {"timeout": timeout}
        options = {"isolate": self.isolate, "clock": self.clock, **(self.capture or {}), **changes}
        options["exclude"] = [*patterns(options.get("exclude", ())), *exclude]
        case = as_case(subject, root, options)
        if self.capture and case is subject:
            raise invalid(
                f"only a plain command is captured, so a case takes no {some(self.capture)}"
            )
        if self.program is not None and not callable(self.program):
            changes["command"] = self.program
        if self.checkpoint is not None:
            changes["checkpoint"] = self.checkpoint
        if self.predicate is not None and storable(chosen := Predicate.of(self.predicate)):
            changes["predicate"] = chosen
        case = attrs.evolve(case, **changes) if changes else case
        if self.executor is None:  # or else the workers' machines are the ones that count
            check_runnable(case, self._trial())
        return case

    def conditions(self, case: Case) -> RunConditions:
        captured = max(case.expected.stream(stream).size for stream in STREAMS)
        return RunConditions(
            target=repr(case.target(self.predicate)),
            jobs=self._pool().jobs,
            max_output=self.max_output or min(max(_OUTPUT_BYTES, 2 * captured), limits.FILE_BYTES),
            matching=self.matching,
            program=_name(self.program) if callable(self.program) else None,
            isolated=self.isolate,
            clock=self.clock,
            healthy_exits=self.healthy_exits,
            inconclusive_exits=self.inconclusive_exits or (),
        )

    def judge(self, case: Case, outcome: Outcome) -> tuple[Verdict, Doubt | None]:
        """The case's own verdict, unless the run gives cause to doubt it."""
        if (code := outcome.exit_code) in (self.inconclusive_exits or ()):
            return Verdict.INCONCLUSIVE, Doubt("declared", f"exit {code} means inconclusive")
        target = case.target(self.predicate)
        if (verdict := target(outcome)) is Verdict.SEEN:
            return verdict, None
        doubts = list(target._doubts(outcome))
        # A run has notes if it lacked one of the case's runtimes, which is the likely cause then.
        healthy = self.healthy_exits or ((0,) if outcome.notes else None)
        unhealthy = healthy is not None and code not in healthy
        elsewhere = verdict is Verdict.NOT_SEEN or outcome.signature != case.expected.signature
        # A crash explains a missed checkpoint, but a report or a problem explains the crash.
        if unhealthy and elsewhere and all(doubt.kind == "checkpoint" for doubt in doubts):
            doubts = [Doubt("other_failure", f"it failed in another way: {ending(outcome)}")]
        if case.faults and not fired(outcome):
            doubts.append(Doubt("fault", "the case's fault never fired"))
        if verdict is Verdict.INCONCLUSIVE:
            doubts.append(Doubt("predicate", "the predicate could not judge the run"))
        return (Verdict.INCONCLUSIVE, doubts[0]) if doubts else (verdict, None)

    def sample(self, case: Case, plan: StoppingRule, stage: str | None = None) -> Run:
        """Run `case` as often as `plan` says. Ctrl-C gives the trials that had ended.

        A `stage` is saved under its own name inside `out`.
        """
        folder = self.out / stage if self.out and stage else self.out
        conditions, planned = self.conditions(case), plan(VerdictCounts())
        header = RunHeader(
            kind="repeat", case_id=case.id, name=case.name, planned=planned, conditions=conditions
        )
        if folder is not None:
            with atomic.new_folder(folder) as draft:
                Archive.write(case, draft / saved_runs.CASE)
                saved_runs.write_header(draft, header)
        store, tally, wanted = OutputStore(folder), VerdictCounts(), planned
        records: list[TrialRecord] = []
        most = self.max_total_output or 16 * conditions.max_output
        trial = attrs.evolve(
            self._trial(), max_output=conditions.max_output, trusted=self._trusted(case)
        )
        running: dict[Job[Outcome], int] = {}
        status: saved_runs.RunStatus = "limit"
        try:
            with self._pool() as pool, progress.or_shown(self.on_trial, trial_line) as on_trial:
                while len(records) < wanted and store.size <= most:
                    while len(running) < pool.jobs and (n := len(records) + len(running)) < wanted:
                        running[pool.submit(partial(run, case, attrs.evolve(trial, index=n)))] = n
                    for job in pool.wait(running):
                        self._warn_of(outcome := job.result())
                        verdict, doubt = self.judge(case, outcome)
                        record = recorded(running.pop(job), outcome, verdict, doubt, store)
                        if folder is not None:
                            saved_runs.write_trial(folder, record)
                        records.append(record)
                        tally[verdict] += 1
                        wanted = plan(tally)
                        if on_trial is not None:
                            counts = {"done": len(records), "planned": max(wanted, len(records))}
                            on_trial(TrialProgress(stage=stage or "trials", trial=record, **counts))
            if len(records) >= wanted:
                status = "complete" if len(records) >= planned else "stopped"
        except KeyboardInterrupt:
            status = "interrupted"
        planned = max(planned, wanted)
        if folder is not None:
            saved_runs.write_header(folder, attrs.evolve(header, status=status, planned=planned))
        return Run(
            case=case,
            trials=tuple(sorted(records, key=lambda record: record.index)),
            status=status,
            planned=planned,
            conditions=conditions,
            path=folder,
            store=store,
        )

    def begin(
        self, kind: saved_runs.RunKind, case: Case, rests_on: Path | None = None
    ) -> RunHeader:
        """Start to save an investigation, whose stages are then saved inside it."""
        refers = (os.path.relpath(rests_on, self.out),) if rests_on and self.out else ()
        header = RunHeader(kind=kind, case_id=case.id, name=case.name, refers=refers)
        if self.out is not None:
            with atomic.new_folder(self.out) as draft:
                saved_runs.write_header(draft, header)
        return header

    def finish(self, header: RunHeader, result: dict[str, Any]) -> None:
        if self.out is not None:
            status: saved_runs.RunStatus = (
                "interrupted" if result["status"] == "interrupted" else "complete"
            )
            saved_runs.write_header(self.out, attrs.evolve(header, status=status, result=result))

    def _warn_of(self, outcome: Outcome) -> None:
        for note in outcome.notes:
            if note not in self._warned:
                self._warned.add(note)
                warn(note)

    def _trial(self) -> RunSettings:
        play = TrafficOptions(matching=self.matching, adapters=tuple(self.adapters))
        function = self.program if callable(self.program) else None
        return RunSettings(play=play, program=function, isolate=self.isolate, clock=self.clock)

    def _trusted(self, case: Case) -> tuple[str, ...]:
        """A case names its runtimes, so each must be seen to be one, and not just any folder."""
        places = map(Path, find_runtimes(case).values())
        own = (p for p in places if any(map(p.is_relative_to, map(os.path.realpath, self.homes))))
        return tuple(str(p) for p in own if p.name == "node_modules" or (p / "pyvenv.cfg").exists())

    def _pool(self) -> Pool:
        return Pool(jobs=self.jobs, executor=self.executor)


def as_case(
    subject: Case | Command, root: str | os.PathLike[str], options: Mapping[str, Any]
) -> Case:
    """`subject`, or a capture of it if it is a plain command.

    The one captured run need not have failed, so a command's failure is any exit code but 0.
    """
    if isinstance(subject, Case):
        return subject
    if isinstance(subject, str | os.PathLike):
        raise invalid(f"give a case (see Archive.read) or a list of words, not {subject!r}")
    case = capture(words(subject), **{"root": root, **options})
    return case if "predicate" in options else attrs.evolve(case, predicate=nonzero_exit())


def measuring(tally: VerdictCounts) -> int:
    """The plan for a rate that other samples are sized from: longer, if the failure is flaky."""
    flaky = tally[Verdict.NOT_SEEN] and not tally[Verdict.INCONCLUSIVE]
    return _FLAKY_PILOT if flaky else _PILOT


def check_failure(case: Case, predicate: PredicateLike | None) -> None:
    """Refuse to look for a failure where none was named and none was captured."""
    if predicate is None and case.predicate is None and case.expected.exit_code == 0:
        raise invalid(
            "the case exits 0 and has no predicate, so it holds no failure to look for; say what "
            "counts as one, such as with --stdout-contains"
        )
