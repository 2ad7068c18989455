"""Stress: run a recording again under each fault of a plan, and judge what the agent does."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Unpack

import attrs

from failarium._archive import Archive
from failarium._archive.bundle import sealed
from failarium._cases.load import CaseLike, passphrase_for_copies
from failarium._model.case import Case
from failarium._model.judge import Judge
from failarium._model.outcome import Outcome
from failarium._model.predicates import Predicate, PredicateLike
from failarium._parallel.pool import Pool
from failarium._report import progress
from failarium._runner.options import RunOptions, RunSettings
from failarium._runner.precautions import for_changed_runs
from failarium._runner.run import check_started, run
from failarium._runner.serve_tape import problems
from failarium._runner.warm.runs import warmed
from failarium._util.errors import invalid, os_errors
from failarium._util.keywords import spelled_out
from failarium._workflows.replay.mcp_session import replay_session
from failarium._workflows.stress import reports as reports
from failarium._workflows.stress.checks import Gate
from failarium._workflows.stress.inputs import PlanLike, load, plan_path, stress_plan, with_program
from failarium._workflows.stress.plan import PlannedCase
from failarium._workflows.stress.result import Stress, StressCase, stops_the_rest


@spelled_out
def stress(
    source: CaseLike,
    *,
    plan: PlanLike | None = None,
    root: str | os.PathLike[str] | None = None,
    env: Iterable[str] = (),
    only: Iterable[str] = (),
    budget: int | None = None,
    seed: int = 0,
    pairs: int = 0,
    predicate: PredicateLike | None = None,
    checkpoint: str | Predicate | None = None,
    warm: bool = True,
    jobs: int | None = None,
    executor: Executor | None = None,
    report_dir: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    passphrase: str | bytes | None = None,
    on_case: Callable[[StressCase, int], object] | None = None,
    **options: Unpack[RunOptions],
) -> Stress:
    """Run the baseline and each fault against the recording. Ctrl-C keeps the finished cases.

    A case fails on a broken assertion, an exit code that the plan does not allow, a timeout, a
    request that was not recorded, or a fault that never fired. If the baseline fails, the rest
    are not run. `RunOptions` describes the options that are not listed here.

    Args:
        source: A case, or the path of one or of an InfernoSIM incident, plain or sealed.
        plan: A `Plan` or its file. By default an incident's own, or else one is derived.
        root: A folder whose files replace the case's. For an incident it is the current folder,
            unless the command lies outside that.
        env: Names or globs of more variables to pass on.
        only: Run just these: a case's id, a fault's id, "a+b" for a pair, or "baseline".
        budget: Run at most this many cases: the baseline, and a subset that `seed` picks.
        pairs: Also try up to this many pairs of faults, which `seed` picks.
        predicate: One more thing that fails a case.
        checkpoint: What the baseline must reach, in place of the case's own checkpoint.
        warm: Import a Python program's packages once, and fork for each run. The baseline and the
            first failure are confirmed cold. With False, every run starts the program afresh.
        report_dir: Where to write JSON, JUnit, SARIF and HTML reports, and each failing case.
        out: Another name for `report_dir`, as in the other operations.
        passphrase: For a sealed source. Failing cases are then sealed too.
        on_case: Called with each finished case, in order, and the number that are planned.
    """
    started, settings = time.monotonic(), RunSettings.of(options)
    settings.check_executor(executor)
    if out is not None and report_dir is not None:
        raise invalid("out is another name for report_dir; give one of them")
    report_dir = report_dir if out is None else out
    case = settings.ignoring(load(source, passphrase))
    chosen = stress_plan(case, plan=plan, adapters=settings.traffic.adapters)
    planned = chosen.cases(only=only, budget=budget, seed=seed, pairs=pairs)
    program = settings.program
    if not callable(program):
        outputs = () if report_dir is None else reports.paths(Path(report_dir))
        case = with_program(case, program, None if root is None else Path(root), env, outputs)
    elif root is not None or env:
        raise invalid("a function runs in this process, so root= and env= are not for it")
    case = Judge(checkpoint=checkpoint).stored_in(case)
    case = attrs.evolve(case, timeout=settings.timeout or case.timeout)
    gate = Gate(case, chosen, None if predicate is None else case.failure(predicate))
    folder = None if report_dir is None else _Folder.at(Path(report_dir), source, passphrase)

    done: list[StressCase] = []
    with (
        suppress(KeyboardInterrupt),
        warmed(None if predicate is None else Judge(predicate=gate.predicate), wanted=warm) as runs,
        Pool(jobs=jobs, executor=executor) as pool,
        progress.or_shown(on_case, _line) as on_case,
    ):
        settings = attrs.evolve(settings.remaining(), warm=runs)
        if any(each.faults for each in planned):
            unchanged = attrs.evolve(case, rules=chosen._rules())
            settings = for_changed_runs(unchanged, settings, Judge(), executor)
        for at, judged in _confirmed(gate, planned, pool, settings):
            done[at:] = [folder.keep(judged) if folder else judged]
            if on_case:
                on_case(done[-1], len(planned))
    result = Stress(
        name=case.name,
        plan_hash=chosen.hash,
        plan_file=plan_path(source, plan),
        metadata=chosen.metadata,
        planned=len(planned),
        cases=tuple(done),
        seconds=round(time.monotonic() - started, 3),
        **settings.spent(),
        not_run=tuple(each.name for each in planned[len(done) :]),
    )
    return reports.write(result, planned[len(done) :], folder.path) if folder else result


def serve(gate: Gate, planned: PlannedCase, *, realtime: bool) -> StressCase:
    """Be the recorded MCP server on standard input and output, and judge at the end of input."""
    started = time.monotonic()
    traffic = replay_session(gate.case(planned), name=None, realtime=realtime)
    seconds = time.monotonic() - started
    outcome = Outcome(exit_code=0, traffic=traffic, problems=problems(traffic), seconds=seconds)
    return gate.judge(planned, outcome)


def _confirmed(
    gate: Gate, planned: Sequence[PlannedCase], pool: Pool, settings: RunSettings
) -> Iterator[tuple[int, StressCase]]:
    """Each case with its position. If a cold run overturns a warm one, all are run again, cold.

    The baseline needs no such check, since the unchanged case is the first to be run, and so cold.
    """
    warm, cold, is_confirmed = settings.warm, attrs.evolve(settings, warm=None), False
    for at, judged in enumerate(_judged(gate, planned, pool, settings)):
        if warm and warm.count and not (judged.passed or is_confirmed):
            judged = gate.judge(planned[at], _attempt(cold, gate.case(planned[at])))
            if judged.passed:
                warm.fall_back(f"{judged.name} fails in a warm run, and passes in a cold one")
                break
            is_confirmed = True
        yield at, judged
    else:
        return
    yield from enumerate(_judged(gate, planned, pool, cold))


def _judged(
    gate: Gate, planned: Sequence[PlannedCase], pool: Pool, settings: RunSettings
) -> Iterator[StressCase]:
    """Run and judge the cases in order. None after the baseline starts before that has passed."""
    split = next((at + 1 for at, each in enumerate(planned) if not each.faults), 0)
    for stage in (planned[:split], planned[split:]):
        outcomes = pool.map(partial(_attempt, settings), map(gate.case, stage))
        for each, outcome in zip(stage, outcomes, strict=True):
            judged = gate.judge(each, outcome)
            yield judged
            if stops_the_rest(judged):
                return


def _line(case: StressCase, planned: int, /) -> str:
    return f"{case.name}: {'passed' if case.passed else 'failed'}, of {planned:,} cases"


def _attempt(settings: RunSettings, case: Case) -> Outcome:
    return check_started(run(case, settings))


@attrs.frozen
class _Folder:
    """Where the failing cases go. Each is on disk as soon as it is known."""

    path: Path
    passphrase: sealed.Passphrase | None = attrs.field(repr=False)

    @classmethod
    def at(cls, path: Path, source: CaseLike, passphrase: sealed.Passphrase | None) -> "_Folder":
        passphrase = passphrase_for_copies(source, passphrase)
        if passphrase is not None:
            sealed.for_sealing(passphrase)
        reports.prepare(path)
        return cls(path, passphrase)

    def keep(self, judged: StressCase) -> StressCase:
        file = self.path / "cases" / f"{judged.name[:160]}-{judged.id[:8]}{sealed.CASE_SUFFIX}"
        page = reports.page_of(file)
        for earlier in (page, file) if judged.passed else (page,):  # They are no longer true.
            with os_errors(f"cannot remove {earlier}"):
                earlier.unlink(missing_ok=True)
        if judged.passed:
            return judged
        Archive.write(judged.case, file, force=True, passphrase=self.passphrase)
        if self.passphrase is None:  # A page holds prompts, and cannot be sealed.
            reports.write_page(judged, file)
        return attrs.evolve(judged, file=file)
