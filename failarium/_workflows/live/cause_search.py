"""Finding the part of a request that makes failure likely, by leaving out many parts at once.

One part is taken to be the cause: the rate is high while it is there, and low without it. Each
sample leaves out a set of parts that holds about half of the belief, so 64 parts take some twenty
samples. The rival belief is that no part matters.
"""

import random
from collections.abc import Sequence

from failarium._workflows.live.beliefs import LEVELS, RATES, Rates, chance, mean_rates

_NO_CAUSE = 0.3
"""The belief, before any sample, that no part matters."""


class CauseSearch:
    def __init__(self, parts: Sequence[int]) -> None:
        self._parts = parts
        self._samples: list[tuple[frozenset[int], bool]] = []
        self._random = random.Random(0)

    def add(self, left_out: frozenset[int], failed: bool) -> None:
        self._samples.append((left_out, failed))

    def belief(self) -> dict[int | None, float]:
        """For each part, the chance that it is the cause. None stands for no part."""
        failed = sum(failed for _, failed in self._samples)
        flat = sum(chance(rate, failed, len(self._samples)) for rate in LEVELS) / len(LEVELS)
        share = (1 - _NO_CAUSE) / len(self._parts) / len(RATES)
        weights: dict[int | None, float] = {None: _NO_CAUSE * flat}
        weights |= {part: share * sum(self._fits(part).values()) for part in self._parts}
        total = sum(weights.values())
        return {part: weight / total for part, weight in weights.items()}

    def rates(self, part: int) -> Rates:
        return mean_rates(self._fits(part))

    def next_left_out(self) -> frozenset[int]:
        belief = self.belief()
        some_part = 1 - belief.pop(None)
        if some_part < 0.5 or len(self._samples) < 4:
            # Whether any part matters shows soonest with all of them, and with none.
            return frozenset(self._parts if len(self._samples) % 2 else ())
        best = max(self._parts, key=belief.__getitem__)
        if belief[best] > some_part / 2:  # It is tried against all of its rivals, in turn.
            with_it = sum(best not in left_out for left_out, _ in self._samples[-1:])
            return frozenset([best] if with_it else set(self._parts) - {best})
        left_out, mass = set(), 0.0
        for part in self._random.sample(self._parts, len(self._parts)):
            if mass + belief[part] / 2 < some_part / 2:
                left_out.add(part)
                mass += belief[part]
        return frozenset(left_out)

    def _fits(self, part: int) -> dict[Rates, float]:
        without = [failed for left_out, failed in self._samples if part in left_out]
        with_it = [failed for left_out, failed in self._samples if part not in left_out]
        return {
            (low, high): chance(low, sum(without), len(without))
            * chance(high, sum(with_it), len(with_it))
            for low, high in RATES
        }
