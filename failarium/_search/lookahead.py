"""Following a strategy, while spare jobs run the candidates that it is most likely to ask for next.

Only the answer to the strategy's own next question ever moves it, so any number of jobs takes the
path that one job takes.
"""

import heapq
import itertools
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Generic, TypeVar

import attrs

from failarium._model.verdict import Verdict
from failarium._search.evaluations import Candidate, Evaluation, Evaluations
from failarium._search.options import Observation
from failarium._search.strategies import Deletion, Recheck, Strategy

W = TypeVar("W", bound=Strategy)


@attrs.frozen(kw_only=True)
class Course:
    """What stays the same all along one strategy."""

    label: str
    build: Callable[[Any], tuple[Candidate, list[Any]]]
    """Gives the whole candidate for a strategy's next one, and the parts that lead up to it."""
    quorum: tuple[int, int] = (1, 1)


@attrs.define(kw_only=True, slots=False, eq=False)
class Branch(Generic[W]):
    """A strategy at one question, with the answers so far taken as given."""

    course: Course
    strategy: W
    best: Candidate
    parts: list[Any] | None = None
    """The parts of `best`, if this strategy found it."""
    hits: int = 0
    runs: int = 0
    """Votes so far, under a rule of k failures in n runs."""
    _next: dict[bool, "Branch[W]"] = attrs.field(factory=dict, init=False)

    @cached_property
    def built(self) -> tuple[Candidate, list[Any]]:
        return self.course.build(self.strategy)

    @property
    def run(self) -> Evaluation:
        return Evaluation(self.built[0], self.strategy.attempt + self.runs, self.course.label)

    @property
    def obvious(self) -> bool | None:
        """The answer, if it takes no run: the candidate is the best so far, or no better."""
        if isinstance(self.strategy, Recheck):
            return None
        candidate = self.built[0]
        if isinstance(self.strategy, Deletion):  # An item may weigh nothing, and should still go.
            if candidate == self.best:
                return True
            return False if candidate.size > self.best.size else None
        return False if candidate.size >= self.best.size else None

    def after(self, hit: bool) -> "Branch[W]":
        if hit not in self._next:
            self._next[hit] = self._follow(hit)
        return self._next[hit]

    def _follow(self, hit: bool) -> "Branch[W]":
        sure = self.obvious is not None
        needed, allowed = self.course.quorum
        hits, runs = self.hits + hit, self.runs + 1
        if not sure and hits < needed and runs - hits <= allowed - needed:
            branch = attrs.evolve(self, hits=hits, runs=runs)
            branch.built = self.built
            return branch
        best, parts = self.built if hit else (self.best, self.parts)
        strategy = self.strategy.after(hit, sure=sure)
        return attrs.evolve(self, strategy=strategy, best=best, parts=parts, hits=0, runs=0)


def follow(
    branch: Branch[W], evaluations: Evaluations, pause: Callable[[], None]
) -> Iterator[tuple[Branch[W], Observation | None]]:
    """Each branch on the strategy's true path, with the answer that led to it.

    `pause` is called before each wait for a run.
    """
    while not branch.strategy.finished:
        if branch.obvious is not None:
            branch, answer = branch.after(branch.obvious), None
        else:
            while (known := evaluations.known(branch.run)) is None:
                pause()
                evaluations.advance(
                    itertools.islice(_likeliest(branch, evaluations), evaluations.jobs)
                )
            if isinstance(known, Exception):
                raise known
            evaluations.use(branch.run, known)
            branch, answer = branch.after(known.verdict is Verdict.SEEN), known
        yield branch, answer


def _likeliest(root: Branch[W], evaluations: Evaluations) -> Iterator[Evaluation]:
    """The unanswered runs at and after `root`, by the chance that the strategy asks for them."""
    order = itertools.count()
    heap = [(-1.0, next(order), root)]
    named = set()
    for _ in range(32 * evaluations.jobs):  # Many paths can ask the same few questions.
        if not heap:
            return
        odds, _, branch = heapq.heappop(heap)
        if branch.strategy.finished:
            continue
        hit = branch.obvious
        if hit is None and (known := evaluations.known(branch.run)) is not None:
            if isinstance(known, Exception):
                continue
            hit = known.verdict is Verdict.SEEN
        if hit is not None:
            heapq.heappush(heap, (odds, next(order), branch.after(hit)))
            continue
        if branch.run.id not in named:
            named.add(branch.run.id)
            yield branch.run
        chance = branch.strategy.chance
        heapq.heappush(heap, (odds * chance, next(order), branch.after(True)))
        if not isinstance(branch.strategy, Recheck):  # It asks the same either way.
            heapq.heappush(heap, (odds * (1 - chance), next(order), branch.after(False)))
