"""The search within one move, as immutable states.

A strategy names the candidate to try, and gives the state that follows either answer. Nothing here
runs anything, so the engine can look ahead along both answers and still take one path only.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, Protocol, Self

import attrs

from failarium._search.priors import DOUBT, Noise, Spacing
from failarium.sdk._reducer import Drop

LONGEST_GROUP = 8
"""The most items that are tried together on the chance that none of them can go alone."""

NOISY_SPLIT = 0.42
"""For a flaky failure, the share of the belief that a cut should succeed on, in place of a half.

A hit is proof, but a miss is only a hint. That is a Z-channel, which carries most when the symbol
that can be lost is sent between 1/e and 1/2 of the time. This lies in the middle.
"""

SPLIT_PAIR = 0.25
"""Once some items are known to go only together: the assumed chance that a miss was for that."""

PROBE_CHANCE, REPLACEMENT_CHANCE, LEAST_CHANCE = 0.2, 0.15, 0.02
"""Rough chances of success. They order the guesses of spare jobs, and change no result."""


class Strategy(Protocol):
    @property
    def finished(self) -> bool: ...

    @property
    def attempt(self) -> int:
        """How many runs of the candidate this strategy has had already."""

    @property
    def chance(self) -> float:
        """How likely the next run is to show the failure."""

    def candidate(self) -> Any: ...

    def after(self, hit: bool, *, sure: bool) -> Self:
        """The next state. An answer is `sure` when it needed no run."""


@attrs.frozen(kw_only=True, slots=False)
class Deletion:
    """Finds the last needed item by dropping the end of the list, keeps it, and goes on before it.

    Each cut is made where success is as likely as not, so each call yields a whole bit. Going
    backwards drops uses before definitions, and results before calls.
    """

    move: Drop[Any]
    spacing: Spacing
    noise: Noise | None
    start: int
    """Where the last needed item was found."""
    end: int
    """The items before this are undecided."""
    kept: tuple[Any, ...] = ()
    misses: tuple[int, ...] = ()
    """The cuts that lost the failure since the last needed item."""
    reach: int = 1
    """An item is needed once it can go neither alone nor with up to this many in all."""
    probes: int = 0
    """How many more times to try if items that are each needed, side by side, can go together."""
    recent: tuple["Deletion", ...] = ()
    """For each of the last few needed items in a row, the state that found it, latest first."""
    doubted: tuple["Deletion", ...] = ()
    """Those of `recent` from which a longer cut is to be tried before the strategy goes on."""
    tangled: bool = False
    """Whether a cut worked where a smaller one had not."""

    @property
    def finished(self) -> bool:
        return self.end == 0 and not self.doubted

    @property
    def attempt(self) -> int:
        return 0 if self.doubted else self.misses.count(self._cut)

    @property
    def chance(self) -> float:
        if self.doubted:
            return PROBE_CHANCE
        shows = self.noise.rate if self.noise else 1
        return max(LEAST_CHANCE, shows * self._weight(self._cut) / self._weight(self.end))

    def candidate(self) -> Any:
        if self.doubted:
            return self.doubted[0]._without(self.end)
        return self._without(self._cut)

    def after(self, hit: bool, *, sure: bool) -> "Deletion":
        if self.doubted:
            if not hit:
                return attrs.evolve(self, doubted=self.doubted[1:], probes=self.probes - 1)
            reach = max(self.reach, self.doubted[0].end - self.end)
            return attrs.evolve(self.doubted[0], reach=reach)._after_hit(self.end, sure)
        if hit:
            return self._after_hit(self._cut, sure)
        return attrs.evolve(self, misses=(*self.misses, self._cut))._settled()

    def _without(self, cut: int) -> Any:
        return self.move.rebuild([*self.move.items[:cut], *self.kept])

    def _after_hit(self, cut: int, sure: bool) -> "Deletion":
        misses = tuple(miss for miss in self.misses if miss < cut)
        wrong = len(self.misses) - len(misses)
        state = attrs.evolve(self, end=cut, misses=misses, recent=())
        if self.noise and not sure:
            state = attrs.evolve(state, noise=self.noise.after_hit(wrong))
        elif wrong and not self.noise:
            state = attrs.evolve(state, tangled=True)
        return state._settled()

    @property
    def _open_cuts(self) -> list[int]:
        """The cuts still to lose the failure before the last undecided item counts as needed."""
        last = self.end - 1
        if self.noise is None:
            cuts = range(last, max(last - self.reach, -1), -1)
            return [cut for cut in cuts if cut not in self.misses]
        doubt = self._weight(last) / self._weight(self.end)
        return [last] if doubt > DOUBT or self.misses.count(last) < self.noise.patience else []

    def _settled(self) -> "Deletion":
        if self.finished or self._open_cuts:
            return self
        last = self.end - 1
        # The item may belong with the one or two after it, or with all since the last cut.
        whole_run = self.recent[-1:] if 2 < len(self.recent) < LONGEST_GROUP else ()
        return attrs.evolve(
            self,
            spacing=self.spacing.found(self.start - self.end),
            start=last,
            end=last,
            kept=(self.move.items[last], *self.kept),
            misses=(),
            recent=(attrs.evolve(self, recent=(), doubted=()), *self.recent)[:LONGEST_GROUP],
            doubted=(self.recent[:2] + whole_run)[: self.probes],
        )

    @cached_property
    def _cut(self) -> int:
        half = self._weight(self.end) * (NOISY_SPLIT if self.noise else 0.5)
        above = bisect_left(range(self.end - 1), half, key=self._weight)
        cut = min(max(above - 1, 0), above, key=lambda cut: abs(self._weight(cut) - half))
        untried = (at for at in range(cut, self.end) if self.noise or at not in self.misses)
        return next(untried, self._open_cuts[0])

    def _weight(self, cut: int) -> float:
        """The weight of the belief that no item from `cut` on is needed, given the misses."""
        _, below, likelihood = self._steps[bisect_left(self._steps, (cut,))]
        return below + likelihood * self.spacing.clear(self.start - cut)

    @cached_property
    def _steps(self) -> list[tuple[int, float, float]]:
        """`_weight` in pieces, each with its last cut, its offset and its slope.

        A miss makes it less likely that a needed item is only found below the cut: by the chance
        that the failure hid, or that the cut split a pair. With neither, it rules that out.
        """
        excuse = 1 - self.noise.rate if self.noise else SPLIT_PAIR if self.tangled else 0
        steps, offset = [], 0.0
        for index, cut in enumerate(sorted(self.misses)):
            likelihood = excuse ** (len(self.misses) - index)
            steps.append((cut, offset, likelihood))
            later = excuse ** (len(self.misses) - index - 1)
            offset -= (later - likelihood) * self.spacing.clear(self.start - cut)
        return [*steps, (self.end, offset, 1.0)]


class Listing:
    """An iterable read on demand, of which only the entries not yet passed are held."""

    def __init__(self, entries: Iterable[Any]) -> None:
        self._rest: Iterator[Any] = iter(entries)

    @cached_property
    def first(self) -> "tuple[Any, Listing] | None":
        return next(((entry, Listing(self._rest)) for entry in self._rest), None)


@attrs.frozen(kw_only=True)
class Choice:
    """Tries candidates in order, up to the first that holds the failure."""

    listing: Listing
    noise: Noise | None
    passed: int = 0
    attempt: int = 0
    chosen: bool = False
    chance: float = REPLACEMENT_CHANCE

    @property
    def finished(self) -> bool:
        return self.chosen or self.listing.first is None

    def candidate(self) -> Any:
        assert self.listing.first
        return self.listing.first[0]

    def after(self, hit: bool, *, sure: bool) -> "Choice":
        assert self.listing.first
        if hit:
            return attrs.evolve(self, chosen=True)
        if self.noise and not sure and self.attempt + 1 < self.noise.patience:
            return attrs.evolve(self, attempt=self.attempt + 1)
        return attrs.evolve(self, listing=self.listing.first[1], passed=self.passed + 1, attempt=0)


@attrs.frozen(kw_only=True)
class Recheck:
    """Runs the best value a number of times, and counts. It may stop early."""

    limit: int
    enough: int | None = None
    """Stop at this many hits."""
    spare: int | None = None
    """Stop once more runs than this were no hit."""
    first: int = 0
    """The number of the first attempt. Runs are fresh if it is past all that were made."""
    hits: int = 0
    runs: int = 0
    chance: float = 0.5

    @property
    def finished(self) -> bool:
        hopeless = self.spare is not None and self.runs - self.hits > self.spare
        return self.runs >= self.limit or self.hits == self.enough or hopeless

    @property
    def attempt(self) -> int:
        return self.first + self.runs

    def candidate(self) -> None:
        """It names none, since it is always the best so far that is run."""

    def after(self, hit: bool, *, sure: bool) -> "Recheck":
        return attrs.evolve(self, hits=self.hits + hit, runs=self.runs + 1)
