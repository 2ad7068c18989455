"""What both of blame's searches assume of failure rates, and the test that confirms their guesses.

A search is Bayesian: it holds a belief about where the cause is, and takes the sample that tells
most for its cost. A belief that chose its own samples is no evidence, though. So a guess counts
only once two fresh samples, of a size that was fixed beforehand, have told the two sides apart.
"""

import math
from collections.abc import Iterable, Mapping
from functools import cache

from failarium._util.stats import at_most, log_choose

Rates = tuple[float, float]
"""How often a run fails without the cause, and with it."""

LEVELS = (0.02, 0.15, 0.3, 0.5, 0.7, 0.87, 0.98)
RATES: tuple[Rates, ...] = tuple((lo, hi) for lo in LEVELS for hi in LEVELS if hi - lo > 0.25)
"""A smaller difference would take hundreds of samples to confirm, so none is looked for."""

SURE = 0.9
"""The belief at which a search stops."""
RISK = 0.05
"""The most chance that a confirmation passes when there is no difference."""
_POWER = 0.85
_FEWEST, _MOST = 9, 60


def chance(rate: float, failed: int, runs: int) -> float:
    """The chance of one given sequence with so many failures."""
    return float(rate**failed * (1 - rate) ** (runs - failed))


def entropy(chances: Iterable[float]) -> float:
    return -sum(each * math.log(each) for each in chances if each > 0)


def mean_rates(weights: Mapping[Rates, float]) -> Rates:
    total = sum(weights.values())
    low, high = (sum(pair[side] * w for pair, w in weights.items()) / total for side in (0, 1))
    return low, high


@cache
def margin(runs: int) -> int:
    """By how many failures one sample of this size must exceed another, to be told from it.

    The difference of two counts spreads most at a rate of one half, so that is the rate assumed.
    """
    return next(gap for gap in range(1, runs + 2) if at_most(runs - gap, 2 * runs, 0.5) <= RISK)


def sample_size(rates: Rates, affordable: int) -> int | None:
    """How many runs each side of a confirmation gets, or None if too few can be paid for."""
    sizes = range(_FEWEST, min(affordable, _MOST) + 1)
    enough = (runs for runs in sizes if _power(rates, runs) >= _POWER)
    return next(enough, max(sizes, key=lambda runs: _power(rates, runs), default=None))


def _power(rates: Rates, runs: int) -> float:
    low, high = rates
    return sum(
        math.exp(log_choose(runs, hits))
        * chance(high, hits, runs)
        * at_most(hits - margin(runs), runs, low)
        for hits in range(margin(runs), runs + 1)
    )
