"""What a reduction is told, and what it gives back."""

import os
import reprlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from typing import Any, Generic, Literal, TypedDict, TypeVar, get_args

import attrs

from failarium._model.verdict import Verdict
from failarium._util import validators
from failarium._util.errors import invalid
from failarium._util.public import public
from failarium._util.stats import Rate
from failarium._util.validators import check_count, is_count
from failarium._util.viewable import Viewable
from failarium.sdk import Reducer

T = TypeVar("T")

Effort = Literal["quick", "full"]
ReductionStatus = Literal["minimal", "budget", "interrupted", "flaky", "inconclusive"]


@public
class Step(TypedDict):
    """One call of the predicate, as a plain record."""

    call: int
    """Counted from 1."""
    move: str
    size: int
    """The candidate's size in bytes."""
    verdict: str
    """A `Verdict`'s value, or "abandoned" for a call that gave none."""
    seconds: float
    best: int
    """The size of the best value so far, this call included."""
    digest: str
    """Equal for equal candidates: the SHA-256 of the reducer's `dump`, or its `measure`'s key."""


@attrs.frozen
class Observation:
    """What one run showed."""

    verdict: Verdict
    evidence: Any = None
    """JSON values, for the caller's hooks."""
    witness: Any = None
    """Anything that pickles. It is never journalled, and is kept only for the best value."""


def _reducers(given: Iterable[str | Reducer[Any]]) -> tuple[str | Reducer[Any], ...]:
    return validators.items(given, "reducers")


@attrs.frozen(kw_only=True)
class SearchOptions:
    """How to search. `fa.reduce` documents each option."""

    effort: Effort = "full"
    max_calls: int | None = None
    jobs: int | None = None
    executor: Executor | None = None
    flaky: bool = False
    quorum: tuple[int, int] | None = None
    reducers: Sequence[str | Reducer[Any]] = attrs.field(default=(), converter=_reducers)
    journal: str | os.PathLike[str] | None = None
    on_step: Callable[[Step], object] | None = None
    on_best: Callable[[Any], object] | None = None

    def __attrs_post_init__(self) -> None:
        if self.effort not in get_args(Effort):
            raise invalid(f'effort is "quick" or "full", not {self.effort!r}')
        check_count("max_calls", self.max_calls)
        match self.quorum:
            case None:
                pass
            case (hits, runs) if is_count(hits) and is_count(runs) and hits <= runs:
                if self.flaky:
                    raise invalid("flaky and quorum are two ways to repeat runs; choose one")
            case _:
                raise invalid(f"quorum is (k, n), with 1 <= k <= n, not {self.quorum!r}")


@public
@attrs.frozen(kw_only=True, repr=False)
class Reduction(Viewable, Generic[T]):
    """The smallest value found that still fails, and how it was found."""

    value: T
    status: ReductionStatus
    """Why the search ended. "flaky": the result did not fail often enough when it was run again.
    "inconclusive": the candidates, or the result, could not be judged offline."""
    size: int
    original_size: int
    calls: int
    """Every call made, the checks of the original and of the result included."""
    reused: int
    """Answers that came from the journal and cost no call."""
    rate: Rate
    """How often the result failed in fresh runs, after the search."""
    stalled: bool = False
    """Whether the last 300 candidates took less than a tenth from a value of over 1,000 bytes."""
    history: list[Step] = attrs.field(repr=False)
    curve: tuple[tuple[int, int], ...] = attrs.field(repr=False)
    """Calls so far and the best size: at the start, at each gain and at the end.

    It counts only the calls that one job makes, so `jobs` and a resume do not change it.
    """

    def __repr__(self) -> str:
        sizes = f"{self.original_size:,} to {self.size:,} bytes in {self.calls:,} calls"
        return f"<{type(self).__name__} {sizes}, {self.status}: {reprlib.repr(self.value)}>"
