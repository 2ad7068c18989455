"""How often something happens, and how sure a count of runs can make us."""

import math
from functools import lru_cache

import attrs

from failarium._util.errors import invalid
from failarium._util.public import public
from failarium._util.validators import check_confidence


@public
@attrs.frozen(kw_only=True)
class Rate:
    """How many of some independent runs showed the failure."""

    hits: int
    runs: int

    def __attrs_post_init__(self) -> None:
        if not 0 <= self.hits <= self.runs:
            raise invalid(f"{self.hits} hits in {self.runs} runs is no possible count")

    @property
    def estimate(self) -> float:
        """The share of runs that hit. With no runs it is NaN."""
        return self.hits / self.runs if self.runs else math.nan

    def interval(self, confidence: float = 0.95) -> tuple[float, float]:
        """The exact (Clopper-Pearson) two-sided interval for the true rate."""
        check_confidence(confidence)
        tail = (1 - confidence) / 2
        misses = self.runs - self.hits
        return 1 - upper_bound(misses, self.runs, tail), upper_bound(self.hits, self.runs, tail)

    def __str__(self) -> str:
        low, high = self.interval()
        return f"{self.hits} of {self.runs} runs (95% interval {low:.0%} to {high:.0%})"


def upper_bound(hits: int, runs: int, alpha: float) -> float:
    """The rate at which `hits` or fewer in `runs` has chance `alpha`: an exact one-sided bound."""
    if hits >= runs:
        return 1.0
    low, high = 0.0, 1.0
    for _ in range(50):
        rate = (low + high) / 2
        low, high = (rate, high) if at_most(hits, runs, rate) > alpha else (low, rate)
    return high


def at_most(hits: int, runs: int, rate: float) -> float:
    """The chance of `hits` or fewer in `runs`."""
    if hits >= runs or not 0 < rate < 1:
        return float(hits >= runs or rate <= 0)
    hit, miss = math.log(rate), math.log1p(-rate)
    return sum(
        math.exp(way + n * hit + (runs - n) * miss) for n, way in enumerate(_ways(hits, runs))
    )


@lru_cache(maxsize=4)
def _ways(hits: int, runs: int) -> tuple[float, ...]:
    return tuple(log_choose(runs, count) for count in range(hits + 1))


def p_value(first: Rate, second: Rate) -> float:
    """Fisher's exact test: the chance of counts this far apart, were the true rates equal."""
    hits = first.hits + second.hits
    whole = log_choose(first.runs + second.runs, hits)

    def chance(count: int) -> float:
        ways = log_choose(first.runs, count) + log_choose(second.runs, hits - count)
        return math.exp(ways - whole)

    chances = map(chance, range(max(0, hits - second.runs), min(hits, first.runs) + 1))
    observed = chance(first.hits) * (1 + 1e-7)  # so that rounding cannot split a tie
    return min(1.0, sum(c for c in chances if c <= observed))


def log_choose(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)


def runs_to_see(rate: float, alpha: float) -> int:
    """The fewest runs in which a failure of this rate stays hidden with chance at most `alpha`."""
    return 1 if rate >= 1 else max(1, math.ceil(math.log(alpha) / math.log1p(-rate)))
