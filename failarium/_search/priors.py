"""What the search believes: where needed items lie, and how often a real failure shows."""

import math
from typing import Self

import attrs

from failarium._util.stats import runs_to_see

OVERLOOK = 0.04
"""The accepted chance that a flaky failure hides in every run of one candidate."""

DOUBT = 0.01
"""The accepted belief, all runs considered, that an item which is kept was not needed."""

FEW = (0.1, 0.3, 0.15, 0.1, 0.05)
"""The weights, before any run, of a list needing none of its items, one, two and so on."""


@attrs.frozen
class Noise:
    """Hits and runs, counted on values that are known to hold the failure."""

    hits: int
    runs: int

    @property
    def rate(self) -> float:
        # Two runs more than were seen: too high an estimate loses items, too low only costs runs.
        return self.hits / (self.runs + 2)

    @property
    def patience(self) -> int:
        """How many misses in a row mean that the failure is gone."""
        return runs_to_see(self.rate, OVERLOOK)

    def after_hit(self, misses: int) -> "Noise":
        return Noise(self.hits + 1, self.runs + misses + 1)


@attrs.frozen
class _Few:
    """A guess: exactly `needed` of the `left` items are needed, and they could be any."""

    needed: int
    left: int

    def clear(self, gap: int) -> float:
        return math.prod(max(1 - gap / max(self.left - n, 1), 0) for n in range(self.needed))

    def past(self, gap: int) -> "_Few":
        return _Few(max(self.needed - 1, 0), self.left - gap - 1)


@attrs.frozen
class _Chain:
    """A guess: each item is needed by chance, with its own chance just after a needed one."""

    apart: float
    run: float
    after_needed: bool = False

    def clear(self, gap: int) -> float:
        first = self.run if self.after_needed else self.apart
        return (1 - first) * (1 - self.apart) ** (gap - 1) if gap else 1

    def past(self, gap: int) -> "_Chain":
        return _Chain(self.apart, self.run, after_needed=True)


@attrs.frozen
class Spacing:
    """A belief about the gaps between needed items: weighted guesses, reweighed at each find."""

    guesses: tuple[tuple[float, _Few | _Chain], ...]
    _clear: dict[int, float] = attrs.field(factory=dict, init=False, eq=False, repr=False)

    @classmethod
    def sparse(cls, count: int, *, in_runs: bool) -> Self:
        """For a new list: likely a few items are needed, and maybe `in_runs`, as words are."""
        runs = 2 if in_runs else 0.1
        guesses: list[tuple[float, _Few | _Chain]] = [
            (weight, _Few(needed, count)) for needed, weight in enumerate(FEW[: count + 1])
        ]
        for expected in (2**power for power in range(count.bit_length() + 1)):
            chance = min(expected / (count + 1), 0.9)
            guesses.append((0.15 / expected**0.5, _Chain(chance, chance)))
            guesses.append((runs / expected, _Chain(chance, max(chance, 0.8))))
        return cls(tuple(guesses))

    @classmethod
    def dense(cls, count: int) -> Self:
        """For a list that coarser moves have been through: likely all of it is needed."""
        return cls(((20, _Chain(0.9, 0.9)), *cls.sparse(count, in_runs=True).guesses))

    def clear(self, gap: int) -> float:
        """The weight of the belief that none of the next `gap` items is needed."""
        if gap not in self._clear:
            self._clear[gap] = sum(weight * guess.clear(gap) for weight, guess in self.guesses)
        return self._clear[gap]

    def found(self, gap: int) -> "Spacing":
        """The belief after `gap` items went and the next one was needed."""
        total = self.clear(gap) - self.clear(gap + 1)
        guesses = []
        for weight, guess in self.guesses:
            share = weight * (guess.clear(gap) - guess.clear(gap + 1)) / total
            # The floor lets the belief turn round quickly where a list changes its nature.
            guesses.append((max(share, 1e-4), guess.past(gap)))
        return Spacing(tuple(guesses))
