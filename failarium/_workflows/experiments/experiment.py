"""Running one case many times, and judging each trial. Every experiment is made of this."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import Any, Self

import attrs

from failarium._archive import Archive, saved_runs
from failarium._archive.paid_answers import PaidAnswers
from failarium._archive.saved_runs import OutputStore, RunConditions, RunHeader, TrialRecord
from failarium._cases.load import CaseLike, load_case
from failarium._model.case import Case, Command, patterns, words
from failarium._model.judge import Judge
from failarium._model.outcome import STREAMS, Outcome
from failarium._model.predicates import PredicateLike
from failarium._model.predicates.process import nonzero_exit
from failarium._model.verdict import Verdict
from failarium._parallel.pool import Job, Pool
from failarium._report import progress
from failarium._runner.environment import find_runtimes
from failarium._runner.options import RunSettings, VerdictOptions, judge_of
from failarium._runner.precautions import for_changed_runs
from failarium._runner.run import check_runnable, run
from failarium._runner.warm.runs import warmed
from failarium._traffic.options import Matching
from failarium._util import atomic, limits
from failarium._util.errors import invalid, warn
from failarium._util.public import public
from failarium._util.validators import check_count
from failarium._util.wording import some
from failarium._workflows.capture.capture import capture
from failarium._workflows.experiments.run_result import Run, recorded

Subject = CaseLike | Run | Command
"""What an experiment takes: a case or a saved run, the path of either, or a command to capture."""

VerdictCounts = Counter[Verdict]
StoppingRule = Callable[[VerdictCounts], int]
"""How many trials there are to be in all, given the verdicts so far."""

_OUTPUT_BYTES = 16 * limits.MIB
_PILOT, _FLAKY_PILOT = 10, 50


@public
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


@public
class TrialOptions(VerdictOptions, total=False):
    """`VerdictOptions`, and those that `repeat`, `bisect` and `verify_fix` share."""

    jobs: int | None
    """How many trials run at once."""
    executor: Executor | None
    """Runs the trials, in place of threads."""
    warm: bool | None
    """Import a Python program's packages once, and fork for each trial but a job's first."""
    max_total_output: int | None
    """Bytes of distinct output after which a run ends with the status "limit". By default, 16
    times `max_output`, which here is 16 MiB or twice what was captured."""
    capture: Mapping[str, Any] | None
    """For a plain command: options of `capture`, such as `{"env": ["MODEL"]}`."""
    out: str | os.PathLike[str] | None
    """A new or empty folder to save the evidence in. Each trial is there as soon as it ends."""
    on_trial: Callable[[TrialProgress], object] | None
    """Called as each trial ends."""


def _place(path: str | os.PathLike[str] | None) -> Path | None:
    return None if path is None else Path(path).absolute()


def _name(function: object) -> str:
    return str(getattr(function, "__qualname__", type(function).__qualname__))


@attrs.frozen(kw_only=True)
class Experiment:
    """How trials are run, judged and kept."""

    settings: RunSettings
    judge: Judge
    jobs: int | None = None
    executor: Executor | None = None
    warm: bool | None = None
    max_total_output: int | None = None
    capture: Mapping[str, Any] | None = None
    out: Path | None = attrs.field(default=None, converter=_place)
    on_trial: Callable[[TrialProgress], object] | None = None
    homes: Sequence[str | os.PathLike[str]] = ()
    """Folders that the user named, so that a sandbox may show the runtimes in them."""
    _warned: set[str] = attrs.field(factory=set, init=False)

    def __attrs_post_init__(self) -> None:
        check_count("max_total_output", self.max_total_output, most=1024 * limits.TOTAL_BYTES)
        self._pool()  # It refuses what makes no sense to it.
        self.settings.check_executor(self.executor)

    @classmethod
    def of(
        cls,
        options: TrialOptions,
        *,
        matching: Matching | None = None,
        homes: Sequence[str | os.PathLike[str]] = (),
    ) -> Self:
        """Check a user's options. `matching` is the operation's default."""
        if (out := options.get("out")) is not None:
            atomic.check_folder(Path(out).absolute())
        return cls(
            settings=RunSettings.of(options, matching=matching),
            judge=judge_of(options),
            jobs=options.get("jobs"),
            executor=options.get("executor"),
            warm=options.get("warm"),
            max_total_output=options.get("max_total_output"),
            capture=options.get("capture"),
            out=options.get("out"),
            on_trial=options.get("on_trial"),
            homes=homes,
        )

    def judging(self, **changes: Any) -> Self:
        """This experiment with some of its judge's settings changed."""
        return attrs.evolve(self, judge=attrs.evolve(self.judge, **changes))

    def with_packages(self, packages: Sequence[str]) -> Self:
        """This experiment on a rebuilt environment with these versions, and no other swaps."""
        settings = attrs.evolve(self.settings, rebuild=True, packages=tuple(packages))
        return attrs.evolve(self, settings=settings)

    def changing(self, case: Case) -> Self:
        """This experiment with the precautions for trials of changed forms of `case`."""
        settings = self.settings.remaining()
        own_home = for_changed_runs(case, settings, self.judge, self.executor).own_home
        return attrs.evolve(self, settings=attrs.evolve(self.settings, own_home=own_home))

    def case(
        self, subject: Case | Command, root: str | os.PathLike[str], exclude: Iterable[str] = ()
    ) -> Case:
        """The case to try, holding the command, timeout, predicate and checkpoint that apply.

        One that cannot run here is refused now, before any folder is made for its evidence.
        """
        settings = self.settings
        options = {"isolate": settings.isolate, "clock": settings.clock, **(self.capture or {})}
        if settings.timeout is not None:
            options["timeout"] = settings.timeout
        options["exclude"] = [*patterns((self.capture or {}).get("exclude", ())), *exclude]
        case = as_case(subject, root, options)
        if self.capture and case is subject:
            raise invalid(
                f"only a plain command is captured, so a case takes no {some(self.capture)}"
            )
        case = self.judge.stored_in(settings.applied_to(case))
        if self.executor is None:  # or else the workers' machines are the ones that count
            check_runnable(case, settings)
        return case

    def conditions(self, case: Case) -> RunConditions:
        settings, judge = self.settings, self.judge
        captured = max(case.expected.stream(stream).size for stream in STREAMS)
        usual_output = min(max(_OUTPUT_BYTES, 2 * captured), limits.FILE_BYTES)
        return RunConditions(
            target=repr(judge.target(case)),
            jobs=self._pool().jobs,
            max_output=settings.max_output or usual_output,
            matching=settings.traffic.matching_for(faulted=case._faulted),
            finish=settings.traffic.finish,
            realtime=settings.traffic.realtime,
            program=_name(settings.program) if callable(settings.program) else None,
            isolated=settings.isolate,
            clock=settings.clock,
            rebuild=settings.rebuild,
            packages=settings.packages,
            live=settings.live is not None,
            healthy_exits=judge.healthy_exits,
            inconclusive_exits=judge.inconclusive_exits or (),
        )

    def sample(self, case: Case, stopping_rule: StoppingRule, stage: str | None = None) -> Run:
        """Run `case` as often as `stopping_rule` says. Ctrl-C gives the trials that had ended.

        A `stage` is saved under its own name inside `out`.
        """
        folder = self.out / stage if self.out and stage else self.out
        conditions, planned = self.conditions(case), stopping_rule(VerdictCounts())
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
        settings = attrs.evolve(
            self.settings.remaining(), max_output=conditions.max_output, trusted=self.trusted(case)
        )
        if folder is not None:
            settings = settings.with_live(keep=PaidAnswers(folder / saved_runs.PAID).keep)
        before = settings.spent()
        running: dict[Job[Outcome], int] = {}
        status: saved_runs.RunStatus = "limit"
        try:
            with (
                warmed(self.judge, wanted=self.warm) as warm,
                self._pool() as pool,
                progress.or_shown(self.on_trial, trial_line) as on_trial,
            ):
                while len(records) < wanted and store.size <= most:
                    begun = len(records) + len(running)
                    for index in range(begun, min(len(records) + pool.jobs, wanted)):
                        trial = partial(run, case, attrs.evolve(settings, index=index, warm=warm))
                        running[pool.submit(trial)] = index
                    for job in pool.wait(running):
                        outcome = job.result()
                        self._warn_of(outcome)
                        judgement = self.judge(case, outcome)
                        record = recorded(running.pop(job), outcome, judgement, store)
                        if folder is not None:
                            saved_runs.write_trial(folder, record)
                        records.append(record)
                        tally[record.verdict] += 1
                        wanted = stopping_rule(tally)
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
            **{name: total - before[name] for name, total in settings.spent().items()},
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

    def trusted(self, case: Case) -> tuple[str, ...]:
        """A case names its runtimes, so each must be seen to be one, and not just any folder."""
        places = map(Path, find_runtimes(case).values())
        own = (p for p in places if any(map(p.is_relative_to, map(os.path.realpath, self.homes))))
        return tuple(str(p) for p in own if p.name == "node_modules" or (p / "pyvenv.cfg").exists())

    def _pool(self) -> Pool:
        return Pool(jobs=self.jobs, executor=self.executor)


def load_subject(given: Subject) -> Case | Run | Command:
    """Read the case or the saved run that a path names. Anything else is returned as it is."""
    if not isinstance(given, str | os.PathLike):
        return given
    if isinstance(given, str) and " " in given and not os.path.lexists(given):
        raise invalid(f"{given} does not exist; a command is a list of words, not one string")
    return Run.read(given) if os.path.isdir(given) else load_case(given)


def case_or_command(given: Subject) -> Case | Command:
    subject = load_subject(given)
    return subject.case if isinstance(subject, Run) else subject


def as_case(
    subject: Case | Command, root: str | os.PathLike[str], options: Mapping[str, Any]
) -> Case:
    """`subject`, or a capture of it if it is a plain command.

    The one captured run need not have failed, so a command's failure is any exit code but 0.
    """
    if isinstance(subject, Case):
        return subject
    case = capture(words(subject), **{"root": root, **options})
    return case if "predicate" in options else attrs.evolve(case, predicate=nonzero_exit())


def measuring(tally: VerdictCounts) -> int:
    """The stopping rule for a rate that sizes other samples. A flaky failure gets more trials."""
    flaky = tally[Verdict.NOT_SEEN] and not tally[Verdict.INCONCLUSIVE]
    return _FLAKY_PILOT if flaky else _PILOT


def check_failure(case: Case, predicate: PredicateLike | None) -> None:
    """Refuse to look for a failure where none was named and none was captured."""
    if predicate is None and case.predicate is None and case.expected.exit_code == 0:
        raise invalid(
            "the case exits 0 and has no predicate, so it holds no failure to look for; say what "
            "counts as one, such as with --stdout-contains"
        )
