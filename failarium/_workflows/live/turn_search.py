"""Finding the turn after which failure became likely, by noisy bisection.

V(k) is the chance of failure when the answers before the kth are kept and the rest are asked anew.
It is taken to be either low or high at each k. It may rise, fall and rise again, as when the model
recovers from a slip, and what is sought is its last rise. That makes V a hidden Markov chain, whose
belief is worked out exactly. Its rival is that V is the same everywhere, and no turn is to blame.

A fork at k costs a call for each turn from k on. Late forks are cheap, so the search looks there
for a later rise before it settles on an early one.
"""

from collections import Counter
from itertools import accumulate

from failarium._workflows.live.beliefs import (
    LEVELS,
    RATES,
    SURE,
    Rates,
    chance,
    entropy,
    mean_rates,
)

_NO_TURN = 0.25
"""The belief, before any sample, that V is the same everywhere."""
_RISES, _FALLS = 0.5, 3
"""How often V is expected to do each, before its last rise, over the whole of a conversation."""
_MOST_WEIGHED = 12
"""How many forks are compared for each sample."""


class TurnSearch:
    """Turns are counted from 0 here, among the model's alone."""

    def __init__(self, turns: int) -> None:
        self._turns = turns
        self._failed: Counter[int] = Counter()
        self._runs: Counter[int] = Counter()

    def add(self, at: int, failed: bool) -> None:
        self._runs[at] += 1
        self._failed[at] += failed

    def belief(self) -> list[float]:
        """For each turn, the chance that it is the one. The last is the chance that none is."""
        weights = self._weights()
        return [weight / total for total in [sum(weights)] for weight in weights]

    def likely(self) -> list[int]:
        """The fewest turns that are nearly sure to include the one, if any is."""
        belief = self.belief()[:-1]
        ranked = sorted(range(len(belief)), key=belief.__getitem__, reverse=True)
        before = accumulate((belief[at] for at in ranked), initial=0.0)
        return sorted(at for at, so_far in zip(ranked, before) if so_far < SURE * sum(belief))  # noqa: B905

    def rates(self, turn: int) -> Rates:
        return mean_rates({rates: self._by_last_rise(rates)[turn] for rates in RATES})

    def next_fork(self) -> int:
        """The fork that is expected to remove the most doubt for each call that it costs."""
        weights = self._weights()
        total = sum(weights)
        now = [weight / total for weight in weights]

        def worth(at: int) -> float:
            self.add(at, True)
            if_failed = [weight / total for weight in self._weights()]
            self._runs[at] -= 1
            self._failed[at] -= 1
            if_passed = [before - after for before, after in zip(now, if_failed, strict=True)]
            shares = sum(if_failed), sum(if_passed)
            left = entropy([*if_failed, *if_passed]) - entropy(shares)
            return (entropy(now) - left) / (self._turns - at)

        return max(self._candidates(now), key=worth)

    def _candidates(self, belief: list[float]) -> list[int]:
        """Forks around the likeliest turn, at each quantile of the belief, and evenly after it."""
        last = self._turns - 1
        best = max(range(last), key=belief.__getitem__)
        so_far = list(accumulate(belief[:last]))
        parts = [part / (_MOST_WEIGHED // 2) for part in range(1, _MOST_WEIGHED // 2)]
        quantiles = (
            next(at for at, sum_ in enumerate(so_far) if sum_ >= p * so_far[-1]) for p in parts
        )
        later = (best + round(part * (last - best)) for part in parts)
        return sorted({0, best, best + 1, last, *quantiles, *later})

    def _weights(self) -> list[float]:
        by_rates = [self._by_last_rise(rates) for rates in RATES]
        share = (1 - _NO_TURN) / len(RATES) / (self._turns - 1)
        failed, runs = self._failed.total(), self._runs.total()
        flat = sum(chance(rate, failed, runs) for rate in LEVELS) / len(LEVELS)
        return [share * sum(each) for each in zip(*by_rates, strict=True)] + [_NO_TURN * flat]

    def _by_last_rise(self, rates: Rates) -> list[float]:
        """For each turn but the last, the chance of the samples if V last rises just after it."""
        rise, fall = (min(times / self._turns, 0.3) for times in (_RISES, _FALLS))
        low, high = ([self._fit(rate, at) for at in range(self._turns)] for rate in rates)
        high_from = list(accumulate(reversed(high), lambda later, here: later * here))[::-1]
        found = []
        # The chance of the samples so far with V low or high here, and the same without samples.
        is_low, is_high, prior_low = 1.0, 0.0, 1.0
        for at in range(self._turns - 1):
            is_low, is_high = is_low * low[at], is_high * high[at]
            found.append(is_low / prior_low * high_from[at + 1])
            is_low, is_high = (
                is_low * (1 - rise) + is_high * fall,
                is_low * rise + is_high * (1 - fall),
            )
            prior_low = prior_low * (1 - rise) + (1 - prior_low) * fall
        return found

    def _fit(self, rate: float, at: int) -> float:
        runs = self._runs.get(at)
        return chance(rate, self._failed[at], runs) if runs else 1.0
