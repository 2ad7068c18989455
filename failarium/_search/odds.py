"""What the search believes: where needed items lie, and how often a real failure shows."""

import math
from typing import Self

import attrs

from failarium._model.stats import runs_to_see

OVERLOOK = 0.02
"""The accepted chance that a flaky failure hides in every run of one candidate."""


@attrs.frozen
class Noise:
    """Hits and runs, counted on values that are known to hold the failure."""

    hits: int
    runs: int

    @property
    def rate(self) -> float:
        # One run more than was seen: too high an estimate loses items, too low only costs runs.
        return self.hits / (self.runs + 1)

    @property
    def patience(self) -> int:
        """How many misses in a row mean that the failure is gone."""
        return runs_to_see(self.rate, OVERLOOK)

    def after_hit(self, misses: int) -> "Noise":
        return Noise(self.hits + 1, self.runs + misses + 1)


@attrs.frozen
class Spacing:
    """A belief about the gaps between needed items, learnt while a list is walked.

    It is a mixture of two-state chains. Each has a chance that an item is needed after one that
    is not, and a chance after one that is, since needed items often come in runs.
    """

    chains: tuple[tuple[float, float, float], ...]
    """Each chain's weight and its two chances."""
    after_needed: bool = False

    @classmethod
    def sparse(cls, count: int) -> Self:
        """For a list not seen before: most likely a few of its items are needed."""
        chains = []
        expected = 1.0
        while expected <= 2 * count:
            chance = min(expected / (count + 1), 0.9)
            weight = expected**-0.8
            chains.append((weight * 0.6, chance, chance))
            chains.append((weight * 0.4, chance, max(chance, 0.7)))
            expected *= 2
        return cls(tuple(chains))

    @classmethod
    def dense(cls, count: int) -> Self:
        """For a list that coarser moves have been through: most likely all of it is needed."""
        doubts = [(weight * 0.1, *chances) for weight, *chances in cls.sparse(count).chains]
        return cls(((1.0, 0.9, 0.9), *((w, first, run) for w, first, run in doubts)))

    def clear(self, gap: int) -> float:
        """The weight of the belief that none of the next `gap` items is needed."""
        return math.fsum(self._clear(gap, *chain) for chain in self.chains)

    def found(self, gap: int) -> "Spacing":
        """The belief after `gap` items went and the next one was needed."""
        weights = [self._clear(gap, *chain) - self._clear(gap + 1, *chain) for chain in self.chains]
        total = sum(weights)
        # The floor lets the belief turn round quickly where a list changes its nature.
        chains = (
            (max(weight / total, 1e-3), apart, run)
            for weight, (_, apart, run) in zip(weights, self.chains, strict=True)
        )
        return Spacing(tuple(chains), after_needed=True)

    def _clear(self, gap: int, weight: float, apart: float, run: float) -> float:
        if gap == 0:
            return weight
        return weight * (1 - (run if self.after_needed else apart)) * (1 - apart) ** (gap - 1)
