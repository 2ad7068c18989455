"""Stress: run a recording again under each fault of a plan, and judge what the agent does."""

import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from pathlib import Path

import attrs

from failarium._archive import Archive
from failarium._archive.bundle import sealed
from failarium._cases import tape_settings
from failarium._model.case import Case
from failarium._model.outcome import Outcome
from failarium._model.predicates import Predicate, PredicateLike
from failarium._parallel.pool import Pool
from failarium._report import progress
from failarium._runner.run import Program, RunSettings, run
from failarium._runner.serve_tape import problems
from failarium._traffic.options import TrafficOptions
from failarium._util.errors import FailariumError, invalid, os_errors
from failarium._workflows.replay.mcp_session import replay_session
from failarium._workflows.stress import reports as reports
from failarium._workflows.stress.checks import Gate
from failarium._workflows.stress.inputs import (
    PlanLike,
    Source,
    load,
    plan_path,
    stress_plan,
    with_program,
)
from failarium._workflows.stress.plan import PlannedCase
from failarium._workflows.stress.result import Stress, StressCase


def stress(
    source: Source,
    *,
    plan: PlanLike | None = None,
    program: Program | None = None,
    root: str | os.PathLike[str] | None = None,
    env: Iterable[str] = (),
    only: Iterable[str] = (),
    budget: int | None = None,
    seed: int = 0,
    pairs: int = 0,
    predicate: PredicateLike | None = None,
    timeout: float | None = None,
    jobs: int | None = None,
    executor: Executor | None = None,
    report_dir: str | os.PathLike[str] | None = None,
    passphrase: str | bytes | None = None,
    isolate: bool = False,
    clock: bool = False,
    adapters: Iterable[tape_settings.AdapterLike] = (),
    on_case: Callable[[StressCase, int], object] | None = None,
) -> Stress:
    """Run the baseline and each fault against the recording. Ctrl-C keeps the finished cases.

    A case fails on a broken assertion, an exit code that the plan does not allow, a timeout, a
    request that was not recorded, or a fault that never fired.

    Args:
        source: A case, or the path of one or of an InfernoSIM incident, plain or sealed.
        plan: A `Plan` or its file. By default an incident's own, or else one is derived.
        program: A command, or a function of the case, to run in place of the case's command.
        root: A folder whose files replace the case's. For an incident it is the current folder,
            unless the command lies outside that.
        env: Names or globs of more variables to pass on.
        only: Run just these: a case's id, a fault's id, "a+b" for a pair, or "baseline".
        budget: Run at most this many cases: the baseline, and a subset that `seed` picks.
        pairs: Also try up to this many pairs of faults, which `seed` picks.
        predicate: One more thing that fails a case.
        timeout: Seconds for each run, in place of the case's own timeout.
        report_dir: Where to write JSON, JUnit, SARIF and HTML reports, and each failing case.
        passphrase: For a sealed source. Failing cases are then sealed too.
        on_case: Called with each finished case, in order, and the number that are planned.
    """
    started, extra = time.monotonic(), tape_settings.instances(adapters)
    case = load(source, passphrase)
    chosen = stress_plan(case, plan=plan, adapters=extra)
    planned = chosen.cases(only=only, budget=budget, seed=seed, pairs=pairs)
    function = program if callable(program) else None
    if function is None:
        assert not callable(program)
        outputs = () if report_dir is None else reports.paths(Path(report_dir))
        case = with_program(case, program, None if root is None else Path(root), env, outputs)
    elif root is not None or env:
        raise invalid("a function runs in this process, so root= and env= are not for it")
    case = case if timeout is None else attrs.evolve(case, timeout=timeout)
    failure = None if predicate is None else Predicate.of(predicate)._bound(case.expected)
    gate = Gate(case, chosen, failure)
    trial = RunSettings(
        play=TrafficOptions(adapters=extra), program=function, isolate=isolate, clock=clock
    )
    folder = None if report_dir is None else _Folder.at(Path(report_dir), source, passphrase)

    done: list[StressCase] = []
    with (
        suppress(KeyboardInterrupt),
        Pool(jobs=jobs, executor=executor) as pool,
        progress.or_shown(on_case, _line) as on_case,
    ):
        outcomes = pool.map(partial(_attempt, trial), map(gate.case, planned))
        for each, outcome in zip(planned, outcomes, strict=True):
            judged = gate.judge(each, outcome)
            done.append(folder.keep(judged) if folder else judged)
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
    )
    return reports.write(result, planned[len(done) :], folder.path) if folder else result


def serve(gate: Gate, planned: PlannedCase) -> StressCase:
    """Be the recorded MCP server on standard input and output, and judge at the end of input."""
    started = time.monotonic()
    traffic = replay_session(gate.case(planned), name=None, realtime=False)
    seconds = time.monotonic() - started
    outcome = Outcome(exit_code=0, traffic=traffic, problems=problems(traffic), seconds=seconds)
    return gate.judge(planned, outcome)


def _line(case: StressCase, planned: int, /) -> str:
    return f"{case.name}: {'passed' if case.passed else 'failed'}, of {planned:,} cases"


def _attempt(trial: RunSettings, case: Case) -> Outcome:
    outcome = run(case, trial)
    for problem in outcome.problems:
        if problem.kind == "spawn":
            raise FailariumError(problem.message, code="execution_error")
    return outcome


@attrs.frozen
class _Folder:
    """Where the failing cases go. Each is on disk as soon as it is known."""

    path: Path
    passphrase: sealed.Passphrase | None = attrs.field(repr=False)

    @classmethod
    def at(cls, path: Path, source: Source, passphrase: sealed.Passphrase | None) -> "_Folder":
        if passphrase is None and not isinstance(source, Case) and sealed.is_sealed(Path(source)):
            passphrase = os.environ[sealed.VARIABLE]  # It has just opened the source.
        if passphrase is not None:
            sealed.for_sealing(passphrase)
        reports.prepare(path)
        return cls(path, passphrase)

    def keep(self, judged: StressCase) -> StressCase:
        file = self.path / "cases" / f"{judged.name[:160]}-{judged.id[:8]}{sealed.CASE_SUFFIX}"
        if judged.passed:
            with os_errors(f"cannot remove {file}"):
                file.unlink(missing_ok=True)  # An earlier run's, and no longer true.
            return judged
        Archive.write(judged.case, file, force=True, passphrase=self.passphrase)
        return attrs.evolve(judged, file=file)
