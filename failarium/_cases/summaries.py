"""Cases, captures, replays and reductions as the data that the CLI and the MCP server both give."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from failarium._model.calls import Difference, Miss
from failarium._model.case import Case, Note
from failarium._model.outcome import Outcome, Stream
from failarium._model.verdict import Verdict

if TYPE_CHECKING:
    from failarium._workflows.minimize.minimize import Minimized
    from failarium._workflows.replay.replay import Replay

_PREVIEW = 400
_WIDEST_CHARACTER = 4


class Previews(TypedDict):
    stdout_preview: str
    stderr_preview: str


def preview(outcome: Outcome, stream: Stream) -> str:
    text = outcome.stream(stream).read(0, _PREVIEW * _WIDEST_CHARACTER + 1).decode(errors="replace")
    return text[:_PREVIEW] + ("..." if len(text) > _PREVIEW else "")


def previews(outcome: Outcome) -> Previews:
    return {
        "stdout_preview": preview(outcome, "stdout"),
        "stderr_preview": preview(outcome, "stderr"),
    }


class Identity(TypedDict):
    case_id: str
    name: str


def identity(case: Case) -> Identity:
    return {"case_id": case.id, "name": case.name}


class Contents(Identity, Previews):
    command: Sequence[str]
    file_count: int
    env: Sequence[str]
    secrets: Sequence[str]
    requires: Sequence[str]
    exchange_count: int
    traffic_notes: Sequence[str]
    failure: str
    predicate: str | None
    checkpoint: str | None


def contents(case: Case) -> Contents:
    return {
        **identity(case),
        **previews(case.expected),
        "command": case.command,
        "file_count": len(case.files),
        "env": list(case.env),
        "secrets": case.secrets,
        "requires": case.requires,
        "exchange_count": len(case.tape),
        "traffic_notes": [str(note) for note in case.tape.notes],
        "failure": str(case.expected.signature),
        "predicate": None if case.predicate is None else repr(case.predicate),
        "checkpoint": None if case.checkpoint is None else repr(case.checkpoint),
    }


class Captured(Contents):
    expected_exit_code: int | None
    timed_out: bool
    notes: Sequence[Note]
    output: Path
    output_bytes: int
    isolated: bool
    sealed: bool


def captured(case: Case, out: Path, *, sealed: bool = False) -> Captured:
    return {
        **contents(case),
        "expected_exit_code": case.expected.exit_code,
        "timed_out": case.expected.timed_out,
        "notes": case.notes,
        "output": out.absolute(),
        "output_bytes": out.stat().st_size,
        "isolated": case.expected.isolated,
        "sealed": sealed,
    }


class Actual(Previews):
    exit_code: int | None
    timed_out: bool
    failure: str
    stdout_sha256: str
    stderr_sha256: str


class Replayed(Identity):
    actual: Actual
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


def replayed(result: "Replay") -> Replayed:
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


class RecheckSummary(TypedDict):
    hits: int
    runs: int
    interval: tuple[float, float]


class Reduced(TypedDict):
    answers_held_fixed: bool
    calls: int
    failure: str
    files: Sequence[str]
    live_calls: int | None
    notes: Sequence[str]
    original_size: int
    output: Path | None
    rate: RecheckSummary
    reused: int
    seconds: float
    size: int
    status: str


def reduced(result: "Minimized") -> Reduced:
    rate = result.rate
    return {
        "answers_held_fixed": result.answers_held_fixed,
        "calls": result.calls,
        "failure": str(result.case.expected.signature),
        "files": list(result.case.files),
        "live_calls": result.live_calls,
        "notes": result.notes,
        "original_size": result.original_size,
        "output": result.path,
        "rate": {"hits": rate.hits, "runs": rate.runs, "interval": rate.interval()},
        "reused": result.reused,
        "seconds": round(result.seconds, 3),
        "size": result.size,
        "status": result.status,
    }


class SmallCase(Contents, Reduced):
    isolated: bool


def small_case(result: "Minimized") -> SmallCase:
    return {**contents(result.case), **reduced(result), "isolated": result.isolated}


class Bundled(TypedDict):
    source: Path
    output: Path
    output_bytes: int
    files: Sequence[str]
    """Those that opening wrote."""


def bundled(source: Path, out: Path, files: Sequence[Path] = ()) -> Bundled:
    return {
        "source": source.absolute(),
        "output": out.absolute(),
        "output_bytes": sum(file.stat().st_size for file in files or [out]),
        "files": [file.relative_to(out).as_posix() for file in files],
    }
