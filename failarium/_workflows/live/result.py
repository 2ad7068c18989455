"""What blame gives back."""

from pathlib import Path
from typing import Literal

import attrs

from failarium._model.case import Case
from failarium._util.public import public
from failarium._util.stats import Rate
from failarium._util.to_json import Result
from failarium._util.wording import count
from failarium._workflows.live.parts import CauseKind

BlameStatus = Literal["found", "undecided", "interrupted"]
Counted = Literal["the run fails", "the answer fails", "the model takes the same step"]


@public
@attrs.frozen(kw_only=True)
class Cause:
    """A part of a request without which the failure is confirmed to be rarer."""

    kind: CauseKind
    text: str
    with_it: Rate
    without: Rate
    counted: Counted
    """What the two rates count."""

    @property
    def intervals(self) -> tuple[tuple[float, float], tuple[float, float]]:
        """The exact 95% intervals of the rates with it and without it."""
        return self.with_it.interval(), self.without.interval()


@public
@attrs.frozen(kw_only=True, repr=False)
class Blame(Result):
    """The result of `blame`. Every rate is from fresh samples whose number was fixed beforehand."""

    case: Case = attrs.field(repr=False)
    status: BlameStatus
    reason: str
    turn: int | None
    """The turn after which failure became likely, or else the one whose request has the causes."""
    kept: Rate | None
    """How often a run fails that keeps this turn's answer."""
    asked_anew: Rate | None
    """How often one fails that asks it anew."""
    causes: tuple[Cause, ...]
    turns: tuple[int, ...]
    """If no turn is confirmed, those that remain."""
    samples: int
    live_calls: int
    live_tokens: int
    notes: tuple[str, ...]
    """What the result does not show."""
    isolated: bool
    path: Path | None

    def __repr__(self) -> str:
        return f"<Blame {self.status}: {self.reason}>"


@public
@attrs.frozen(kw_only=True)
class BlameProgress:
    """A sample that has just been drawn."""

    stage: str
    samples: int
    live_calls: int
    live_tokens: int


def progress_line(at: BlameProgress, /) -> str:
    spent = f"{count(at.live_calls, 'live call')}, {count(at.live_tokens, 'token')}"
    return f"{at.stage}: {count(at.samples, 'sample')}, {spent}"
