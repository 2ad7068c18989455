"""Blame's samples: drawing them, paying for them, and keeping them for a later call."""

import json
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import attrs

from failarium._model.judge import Judgement
from failarium._model.verdict import Verdict
from failarium._parallel.pool import Pool
from failarium._util.errors import os_errors
from failarium._util.stats import Rate
from failarium._wire.live import Budget

_MOST_UNJUDGED = 6
"""So many inconclusive samples in a row end a search."""


class Undecided(Exception):  # noqa: N818
    """No more can be found out. The message says why."""


@attrs.frozen
class Draw:
    """One way to draw a sample."""

    name: str
    """It is equal for ways that draw from the same distribution."""
    once: Callable[[int], Judgement]


class Sampler:
    """Each sample is on disk as soon as it is judged. A later call uses each of those once."""

    def __init__(
        self, budget: Budget, pool: Pool, journal: Path | None, on_sample: Callable[[], object]
    ) -> None:
        self.budget, self._pool, self._journal, self._on_sample = budget, pool, journal, on_sample
        self.count = 0
        self.unjudged: Counter[str] = Counter()
        self._in_a_row = 0
        self._earlier: defaultdict[str, deque[bool]] = defaultdict(deque)
        for name, failed in _read(journal) if journal else ():
            self._earlier[name].append(failed)

    def affordable(self, way: Draw, cost: int) -> int:
        """How many samples of one kind can still be had."""
        return len(self._earlier[way.name]) + (self.budget.most - self.budget.calls) // cost

    def failed(self, way: Draw) -> bool:
        return self.rate(way, 1).hits == 1

    def rate(self, way: Draw, runs: int) -> Rate:
        """Exactly so many judged samples. One that is inconclusive is drawn again."""
        earlier = self._earlier[way.name]
        found = [earlier.popleft() for _ in range(min(runs, len(earlier)))]
        self.count += len(found)
        while len(found) < runs:
            indices = range(self.count, self.count + runs - len(found))
            for judgement in self._pool.map(way.once, indices):
                found += self._take(way, judgement)
        return Rate(hits=sum(found), runs=runs)

    def _take(self, way: Draw, judgement: Judgement) -> list[bool]:
        self.count += 1
        self._on_sample()
        if judgement.doubt is None:
            self._in_a_row, failed = 0, judgement.verdict is Verdict.SEEN
            if self._journal:
                with os_errors(f"cannot write {self._journal}"), self._journal.open("a") as file:
                    print(f"\n{json.dumps([way.name, failed])}", end="", file=file)
            return [failed]
        if self.budget.ran_out:
            raise Undecided(f"the budget of {self.budget.most:,} live calls is spent")
        self.unjudged[judgement.doubt.message] += 1
        self._in_a_row += 1
        if self._in_a_row == _MOST_UNJUDGED:
            raise Undecided(f"the runs cannot be judged: {judgement.doubt.message}")
        return []


def _read(journal: Path) -> Iterator[tuple[str, bool]]:
    with os_errors(f"cannot read {journal}"):
        lines = journal.read_bytes().splitlines() if journal.exists() else []
    for line in lines:
        with suppress(ValueError, TypeError):  # A kill may have cut it short.
            name, failed = json.loads(line)
            yield str(name), bool(failed)
