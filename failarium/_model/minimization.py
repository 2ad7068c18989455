"""What a minimized case remembers of its making: numbers, and nothing of what was removed."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import attrs

from failarium._util.errors import invalid
from failarium._util.public import public

MOST_POINTS = 32
_COUNTS = range(1 << 53)
"""What any reader of JSON holds exactly."""


@public
@attrs.frozen(kw_only=True)
class Extent:
    """How much a case holds."""

    files: int
    variables: int
    exchanges: int
    faults: int

    @classmethod
    def of(cls, case: Any) -> "Extent":
        """Count what a `Case` holds."""
        return cls(
            files=len(case.files),
            variables=len(case.env) + len(case.secrets),
            exchanges=len(case.tape),
            faults=len(case.faults),
        )


def thinned(curve: Iterable[Sequence[int]], most: int = MOST_POINTS) -> tuple[tuple[int, ...], ...]:
    """`curve` with both its ends, and between them the points of its steepest falls."""
    points = list(dict.fromkeys(map(tuple, curve)))
    if len(points) <= most:
        return tuple(points)
    falls = sorted(
        range(1, len(points) - 1), key=lambda at: points[at][1] / (points[at - 1][1] + 1)
    )
    return (points[0], *(points[at] for at in sorted(falls[: most - 2])), points[-1])


def _points(curve: Iterable[Sequence[int]]) -> tuple[tuple[int, ...], ...]:
    return tuple(map(tuple, curve))


@public
@attrs.frozen(kw_only=True)
class Minimization:
    """What a minimized case records of its minimization. `jobs` and resuming do not change it."""

    status: str
    """Why the search ended, as in `Minimized.status`."""
    before: Extent
    after: Extent
    curve: tuple[tuple[int, ...], ...] = attrs.field(converter=_points, repr=False)
    """Pairs of the calls made so far and the best size in bytes, from the first to the last."""
    answers_held_fixed: bool = False
    """Whether the model's answers were replayed, even though the requests may have changed."""
    turns: tuple[int | None, ...] | None = attrs.field(default=None, repr=False)
    """For each turn that is left, its number in the original. None where that is not known."""
    edits: tuple[str, ...] | None = None
    """The kinds of edit that were made inside what is left, in words."""

    def __attrs_post_init__(self) -> None:
        paired = all(len(point) == 2 and all(n in _COUNTS for n in point) for point in self.curve)
        if not (self.curve and paired and all(a[0] <= b[0] for a, b in pairwise(self.curve))):
            raise invalid("a minimization's curve is pairs of calls and a size, in order of calls")

    @property
    def calls(self) -> int:
        """How many runs the search needs with one job."""
        return self.curve[-1][0]

    @property
    def original_size(self) -> int:
        return self.curve[0][1]

    @property
    def size(self) -> int:
        return self.curve[-1][1]

    def following(self, earlier: "Minimization | None") -> "Minimization":
        """Return one record for both searches, if this one began where `earlier` ended."""
        if earlier is None or (earlier.after, earlier.size) != (self.before, self.original_size):
            return self
        is_same = (self.status, self.after, self.size) == (
            earlier.status,
            earlier.after,
            earlier.size,
        )
        if is_same and self.answers_held_fixed == earlier.answers_held_fixed:
            return earlier  # Nothing changed, so neither does the case's id.
        later = [(earlier.calls + calls, size) for calls, size in self.curve]
        first_numbers = dict(enumerate(earlier.turns or (), 1))
        return attrs.evolve(
            self,
            before=earlier.before,
            curve=thinned([*earlier.curve, *later]),
            turns=tuple(first_numbers.get(turn or 0) for turn in self.turns or ()) or None,
            edits=tuple(dict.fromkeys([*(earlier.edits or ()), *(self.edits or ())])) or None,
        )
