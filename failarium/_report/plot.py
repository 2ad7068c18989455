"""The plot of size against calls, as coordinates in hundredths of its width and height."""

import math
from collections.abc import Iterable, Sequence
from itertools import count, pairwise
from typing import NamedTuple

from failarium._model.minimization import thinned
from failarium._util.wording import size

_MOST_POINTS = 200
_LOGARITHMIC_FROM = 30
"""Past this ratio of first size to last, a linear axis would hide all but the first few gains."""


class Plot(NamedTuple):
    path: str
    """The line of the best size so far, as an SVG path."""
    gains: list[tuple[float, float, int, int]]
    """Where each gain is drawn, then its calls and its size."""
    across: list[tuple[float, str]]
    down: list[tuple[float, str]]
    logarithmic: bool


def plot(curve: Iterable[Sequence[int]]) -> Plot:
    points = thinned(curve, _MOST_POINTS)
    calls = max(points[-1][0], 1)
    sizes = [max(amount, 1) for _, amount in points]
    if logarithmic := max(sizes) >= _LOGARITHMIC_FROM * min(sizes):
        low, high = math.floor(math.log10(min(sizes))), math.log10(max(sizes))
        levels = [10**power for power in range(low, int(high) + 1, 1 + int(high - low) // 5)]
    else:
        low, high, levels = 0, max(sizes), list(_round_steps(max(sizes), 4))

    def x(made: int) -> float:
        return round(100 * made / calls, 2)

    def y(amount: int) -> float:
        level = math.log10(max(amount, 1)) if logarithmic else amount
        return round(100 - 100 * (level - low) / (high - low), 2)

    steps = "".join(f"H{x(made)}V{y(amount)}" for made, amount in points[1:])
    falls = [now for then, now in pairwise(points) if now[1] < then[1]]
    return Plot(
        path=f"M0 {y(points[0][1])}{steps}H100",
        gains=[(x(made), y(amount), made, amount) for made, amount in falls],
        across=[(x(made), f"{made:,}") for made in _round_steps(calls, 5)],
        down=[(y(level), size(level).replace(".0 ", " ")) for level in levels],
        logarithmic=logarithmic,
    )


def _round_steps(top: int, most: int) -> range:
    """From 0 to at most `top`, in at most `most` steps of a round size."""
    steps = (digit * 10**power for power in count() for digit in (1, 2, 5))
    return range(0, top + 1, next(step for step in steps if top // step <= most))
