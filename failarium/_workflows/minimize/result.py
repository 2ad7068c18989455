"""What `minimize` returns, and its summary as data."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

import attrs

from failarium._cases.summaries import Contents, contents
from failarium._model.case import Case
from failarium._search.options import Reduction
from failarium._util.public import public
from failarium._util.to_json import Result


@public
@attrs.frozen(kw_only=True, repr=False)
class Minimized(Reduction[Case], Result):
    """The smallest case found that still fails, and how it was found."""

    original: Case
    seconds: float
    path: Path | None = None
    """Where the case was written, if anywhere."""
    edits: tuple[str, ...] = ()
    """The kinds of edit that were made, in words."""
    notes: tuple[str, ...] = ()
    """What a reader of the result should know of its conversation."""
    live_calls: int | None = None
    """How many requests went to the provider, or None outside live mode."""
    live_tokens: int | None = None
    isolated: bool = False
    """Whether every run was in a sandbox."""

    @property
    def case(self) -> Case:
        return self.value

    @property
    def answers_held_fixed(self) -> bool:
        """Whether the model's answers were replayed, even though the requests may have changed."""
        return bool(self.case.minimization and self.case.minimization.answers_held_fixed)

    def _data(self) -> "SmallCase":
        return small_case(self)

    def __repr__(self) -> str:
        sizes = f"{self.original_size:,} to {self.size:,} bytes"
        status = f"{self.status}, answers held fixed" if self.answers_held_fixed else self.status
        return f"<Minimized {sizes} in {self.calls:,} calls, {status}: {self.case!r}>"


class RecheckSummary(TypedDict):
    hits: int
    runs: int
    interval: tuple[float, float]


class Reduced(TypedDict):
    answers_held_fixed: bool
    calls: int
    edits: Sequence[str]
    failure: str
    files: Sequence[str]
    live_calls: int | None
    live_tokens: int | None
    notes: Sequence[str]
    original_size: int
    output: Path | None
    rate: RecheckSummary
    reused: int
    seconds: float
    size: int
    stalled: bool
    status: str


def reduced(result: Minimized) -> Reduced:
    rate = result.rate
    return {
        "answers_held_fixed": result.answers_held_fixed,
        "calls": result.calls,
        "edits": result.edits,
        "failure": str(result.case.expected.signature),
        "files": list(result.case.files),
        "live_calls": result.live_calls,
        "live_tokens": result.live_tokens,
        "notes": result.notes,
        "original_size": result.original_size,
        "output": result.path,
        "rate": {"hits": rate.hits, "runs": rate.runs, "interval": rate.interval()},
        "reused": result.reused,
        "seconds": round(result.seconds, 3),
        "size": result.size,
        "stalled": result.stalled,
        "status": result.status,
    }


class SmallCase(Contents, Reduced):
    isolated: bool


def small_case(result: Minimized) -> SmallCase:
    return {**contents(result.case), **reduced(result), "isolated": result.isolated}
