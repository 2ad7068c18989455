"""Replay: run a case as it is, and say whether it went as it did before."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Unpack

import attrs

from failarium._cases.load import CaseLike, load_case
from failarium._cases.output_diff import comparable, diff
from failarium._cases.summaries import Identity, Previews, identity, previews
from failarium._model.calls import Difference, Miss, connection_notes, stand_in_notes
from failarium._model.case import Case
from failarium._model.outcome import STREAMS, Outcome, ProblemKind
from failarium._model.predicates.base import Predicate
from failarium._model.predicates.process import same_failure
from failarium._model.verdict import Verdict
from failarium._runner.machine import probe
from failarium._runner.options import RunSettings, VerdictOptions, judge_of
from failarium._runner.precautions import for_changed_runs
from failarium._runner.run import NO_COMMAND, check_started, run
from failarium._util import atomic
from failarium._util.keywords import spelled_out
from failarium._util.public import public
from failarium._util.to_json import Result


@public
@attrs.frozen(kw_only=True, repr=False)
class Replay(Result):
    """The result of `replay`: one run of a case, compared with the captured run."""

    case: Case
    verdict: Verdict
    doubts: tuple[str, ...]
    """Why the verdict is inconclusive, if it is."""
    outcome: Outcome
    comparisons: Mapping[str, bool]
    """Whether each of `exit_code`, `stdout` and `stderr` is as captured."""
    same_failure: bool
    """Whether the run has the captured signature, even if its output differs otherwise."""
    diff: str
    """How the output differs from the captured output, as a unified diff."""
    differences: tuple[str, ...]
    """After a mismatch, the differences from the machine that captured the case."""
    workspace: Path | None
    """The folder in which it ran, if that was kept."""
    live_calls: int | None = None
    """In live mode, how many requests went to a model."""
    live_tokens: int | None = None
    """What those cost, as far as the provider said."""

    @property
    def matched(self) -> bool:
        return self.verdict is Verdict.SEEN

    @property
    def isolated(self) -> bool:
        return self.outcome.isolated

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader should know of the run, such as that it got a stand-in answer."""
        traffic = self.outcome.traffic
        return (*self.outcome.notes, *stand_in_notes(traffic), *connection_notes(traffic))

    def _data(self) -> "Replayed":
        return replayed(self)

    def __repr__(self) -> str:
        return f"<Replay {'matched' if self.matched else self.verdict.value}: {self.outcome!r}>"


@spelled_out
def replay(
    case: CaseLike,
    *,
    workspace: str | os.PathLike[str] | None = None,
    **options: Unpack[VerdictOptions],
) -> Replay:
    """Run `case` once in a fresh workspace, and judge the run.

    It matches if `predicate` holds, or else the case's own predicate. With neither, the exit code
    and both streams must be as captured. A function given as `program` must only fail in the same
    way. `VerdictOptions` describes the options that are not listed here.

    Args:
        workspace: An empty or new folder to run in, which is kept afterwards.
    """
    case, judge = load_case(case), judge_of(options)
    kept = None if workspace is None else Path(workspace).absolute()
    if kept is not None:
        atomic.check_folder(kept)
    settings = attrs.evolve(RunSettings.of(options), workspace=kept)
    case = settings.ignoring(case)
    judge.target(case)  # A predicate that makes no sense is refused before anything runs.
    if case.faults or settings.traffic.finish or settings.live:
        # Whether the home folder is needed is a question about the case's own program.
        is_own = case.faults or case.command == (NO_COMMAND,)
        unchanged = settings if is_own else settings.remaining()
        own_home = for_changed_runs(case, unchanged, judge).own_home
        settings = attrs.evolve(settings, own_home=own_home)
    outcome = check_started(run(case, settings))

    pairs = {stream: comparable(case, outcome, stream) for stream in STREAMS}
    comparisons = {"exit_code": outcome.exit_code == case.expected.exit_code}
    comparisons.update((stream, before == after) for stream, (before, after) in pairs.items())
    if judge.predicate is None and case.predicate is None and not callable(settings.program):
        judge = attrs.evolve(judge, predicate=_AsCaptured(case.expected, comparisons))
    judgement = judge(case, outcome)
    differences: tuple[str, ...] = ()
    if judgement.verdict is not Verdict.SEEN and case.machine and settings.program is None:
        differences = tuple(case.machine.differences(probe(case, settings).machine))
    return Replay(
        case=case,
        workspace=kept,
        verdict=judgement.verdict,
        doubts=tuple(doubt.message for doubt in judgement.doubts),
        outcome=outcome,
        comparisons=comparisons,
        same_failure=case.failure(same_failure())(outcome) is Verdict.SEEN,
        diff="".join(diff(*pair, (f"captured {s}", f"replayed {s}")) for s, pair in pairs.items()),
        differences=differences,
        **settings.spent(),
    )


@attrs.frozen
class _AsCaptured(Predicate):
    """What a replay asks of a case with no predicate: the very same exit code and output."""

    expected: Outcome
    comparisons: Mapping[str, bool]

    def holds(self, outcome: Outcome) -> bool:
        return all(self.comparisons.values())

    def expected_problems(self) -> frozenset[ProblemKind]:
        return same_failure(self.expected).expected_problems()


class ReplayedRun(Previews):
    exit_code: int | None
    timed_out: bool
    failure: str
    stdout_sha256: str
    stderr_sha256: str


class Replayed(Identity):
    actual: ReplayedRun
    comparisons: Mapping[str, bool]
    diff: str
    differences: Sequence[str]
    doubts: Sequence[str]
    expected_exit_code: int | None
    isolated: bool
    live_calls: int | None
    live_tokens: int | None
    matched: bool
    mismatches: Sequence[str]
    misses: Sequence[Miss]
    tolerated: Sequence[Difference]
    notes: Sequence[str]
    problems: Sequence[str]
    same_failure: bool
    verdict: Verdict
    workspace: Path | None


def replayed(result: Replay) -> Replayed:
    case, outcome = result.case, result.outcome
    return {
        **identity(case),
        "actual": {
            **previews(outcome),
            "exit_code": outcome.exit_code,
            "timed_out": outcome.timed_out,
            "failure": str(outcome.signature),
            "stdout_sha256": outcome.stream("stdout").sha256,
            "stderr_sha256": outcome.stream("stderr").sha256,
        },
        "comparisons": result.comparisons,
        "diff": result.diff,
        "differences": result.differences,
        "doubts": result.doubts,
        "expected_exit_code": case.expected.exit_code,
        "isolated": result.isolated,
        "live_calls": result.live_calls,
        "live_tokens": result.live_tokens,
        "matched": result.matched,
        "mismatches": [part for part, equal in result.comparisons.items() if not equal],
        "misses": outcome.misses,
        "tolerated": outcome.traffic.tolerated,
        "notes": result.notes,
        "problems": [problem.message for problem in outcome.problems],
        "same_failure": result.same_failure,
        "verdict": result.verdict,
        "workspace": result.workspace,
    }
