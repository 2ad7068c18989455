"""Replay: run a case as it is, and say whether it went as it did before."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import attrs

from failarium._cases.output_diff import diff
from failarium._cases.summaries import Identity, Previews, identity, previews
from failarium._model.calls import Difference, Miss
from failarium._model.case import Case
from failarium._model.outcome import STREAMS, Outcome, Stream
from failarium._model.predicates import PredicateLike
from failarium._model.predicates.process import same_failure
from failarium._model.verdict import Verdict
from failarium._redact.secrets import Redactor
from failarium._runner.machine import probe
from failarium._runner.run import Program, RunSettings, run
from failarium._traffic.ignore import ignoring
from failarium._traffic.options import Matching, TrafficOptions
from failarium._util import atomic, limits
from failarium._util.blob import Blob, Spool
from failarium._util.errors import FailariumError
from failarium._util.to_json import Result

if TYPE_CHECKING:
    from failarium.sdk._adapter import Adapter


@attrs.frozen(kw_only=True, repr=False)
class Replay(Result):
    """One run of a case, beside the run that was captured."""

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
    """After a mismatch, what is otherwise on this machine than on the capturing one."""
    workspace: Path | None
    """The folder in which it ran, if that was kept."""

    @property
    def matched(self) -> bool:
        return self.verdict is Verdict.SEEN

    @property
    def isolated(self) -> bool:
        return self.outcome.isolated

    def _data(self) -> "Replayed":
        return replayed(self)

    def __repr__(self) -> str:
        return f"<Replay {'matched' if self.matched else self.verdict.value}: {self.outcome!r}>"


def replay(
    case: Case,
    *,
    predicate: PredicateLike | None = None,
    timeout: float | None = None,
    workspace: str | os.PathLike[str] | None = None,
    program: Program | None = None,
    matching: Matching = "strict",
    realtime: bool = False,
    adapters: Iterable["Adapter"] = (),
    isolate: bool = False,
    clock: bool = False,
) -> Replay:
    """Run `case` in a fresh workspace and judge the run.

    It matches when `predicate` holds, or else the case's own. With neither, the exit code and both
    streams must be as captured.

    Args:
        timeout: Seconds to allow, in place of the case's own timeout.
        workspace: An empty or new folder to run in, which is kept afterwards.
        program: A command to run in place of the case's, or a function to call with the case.
            What a function returns is its stdout, and what it raises is its failure. With no
            predicate, it matches when it has the captured failure.
        matching: "loose" lets requests to a model differ from the recorded ones.
        realtime: Whether recorded answers take as long as they did.
        adapters: Adapters that are not installed, to try first.
        isolate: Run in a sandbox with no home folder and no network, or else not at all.
        clock: Start the run's clock at `case.captured_at`.
    """
    kept = None if workspace is None else Path(workspace).absolute()
    if kept is not None:
        atomic.check_folder(kept)
    timed = case if timeout is None else attrs.evolve(case, timeout=timeout)
    play = TrafficOptions(matching=matching, realtime=realtime, adapters=tuple(adapters))
    target = case.target(predicate)
    trial = RunSettings(workspace=kept, play=play, program=program, isolate=isolate, clock=clock)
    outcome = run(timed, trial)
    for problem in outcome.problems:
        if problem.kind == "spawn":
            raise FailariumError(problem.message, code="execution_error")

    pairs = {stream: _comparable(case, outcome, stream) for stream in STREAMS}
    comparisons = {"exit_code": outcome.exit_code == case.expected.exit_code}
    comparisons.update((stream, before == after) for stream, (before, after) in pairs.items())
    same = same_failure(case.expected)(outcome)
    verdict = target(outcome)
    doubts: tuple[str, ...] = ()
    if verdict is Verdict.INCONCLUSIVE:
        doubts = tuple(doubt.message for doubt in target._doubts(outcome))
    elif predicate is None and case.predicate is None and not callable(program):
        verdict = Verdict.of(all(comparisons.values()))
    differences: tuple[str, ...] = ()
    if verdict is not Verdict.SEEN and case.machine is not None and program is None:
        differences = tuple(case.machine.differences(probe(case, trial).machine))
    return Replay(
        case=case,
        workspace=kept,
        verdict=verdict,
        doubts=doubts,
        outcome=outcome,
        comparisons=comparisons,
        same_failure=same is Verdict.SEEN,
        diff="".join(diff(*pair, (f"captured {s}", f"replayed {s}")) for s, pair in pairs.items()),
        differences=differences,
    )


def _comparable(case: Case, actual: Outcome, stream: Stream) -> tuple[Blob, Blob]:
    """One stream of both runs, redacted and masked alike. Other writers leave key shapes in."""
    before, after = case.expected.stream(stream), actual.stream(stream)
    if before == after:
        return before, after
    before, ignored = Spool().add(Redactor().stream(before.chunks())), ignoring(case.tape.ignore)
    if ignored.masks_text and max(before.size, after.size) <= limits.REGEX_BYTES:
        return Blob.of(ignored.mask(before.read())), Blob.of(ignored.mask(after.read()))
    return before, after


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
        "matched": result.matched,
        "mismatches": [part for part, equal in result.comparisons.items() if not equal],
        "misses": outcome.misses,
        "tolerated": outcome.traffic.tolerated,
        "notes": outcome.notes,
        "problems": [problem.message for problem in outcome.problems],
        "same_failure": result.same_failure,
        "verdict": result.verdict,
        "workspace": result.workspace,
    }
