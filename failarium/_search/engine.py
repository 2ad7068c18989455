"""A whole reduction: check the original, make moves until none helps, and check the result."""

import contextlib
import math
import warnings
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from typing import Any, TypeVar

import attrs

from failarium import sdk
from failarium._model.errors import FailariumError, FailariumWarning, invalid
from failarium._model.stats import Rate
from failarium._model.verdict import Verdict
from failarium._search.formats import Formats, measure
from failarium._search.journal import Journal
from failarium._search.lookahead import Course, Fork, W, follow
from failarium._search.odds import WORD_BYTES, Noise, Spacing
from failarium._search.options import Options, Reduction, Status
from failarium._search.pool import Pool
from failarium._search.tree import Node, Task
from failarium._search.trials import ORIGINAL, Candidate, OutOfCalls, Test, Trials
from failarium._search.walks import Choice, Deletion, Listing, Tally, Walk
from failarium.sdk._plugins import REDUCERS
from failarium.sdk._reducer import Drop, Part

T = TypeVar("T")

FIRST_HITS, FIRST_RUNS = 4, 60
"""A flaky original is run until it has failed this often, or for this many runs."""

HUGE = 8000
"""A list of more items than this is first tried by halves."""

PROBES = 12
"""The most calls that one list may waste on trying whether needed neighbours can go together."""

SETTLED = 0.8
"""If fine moves leave this share of the size, the earlier answers are taken to hold still."""

CHECKS, WARY_CHECKS, FLAKY_CHECKS = {"quick": 3, "full": 5}, 10, 20
"""Fresh runs of the result: as a rule, after answers that disagreed, and to measure a rate."""


def search(
    value: T,
    reducer: str | sdk.Reducer[T],
    test: Test,
    options: Options,
    *,
    hint: Callable[[T, Any], T | None] | None = None,
    finish: Callable[[T, Any], T] | None = None,
    tolerate: tuple[type[Exception], ...] = (),
    identity: object = None,
) -> Reduction[T]:
    """The smallest form of `value` that `test` can be found to fail on.

    Before each move, `hint` gets the best value and the evidence of its run, if they are new,
    and may name a smaller value to try first. Any value that is handed out, the original
    included, first goes through `finish` with the witness of its latest failing run, or None.
    An error in `tolerate`, unless it is for the original, makes a run inconclusive.
    `identity` stands for the question that `test` asks, which by default is `test` itself: a
    journal made under another is not used.
    """
    plugin = REDUCERS.get(reducer)
    try:
        original = Candidate(value, *measure(plugin, value))
        next(iter(plugin.moves(value)), None)
    except (TypeError, ValueError, AttributeError, RecursionError) as error:
        name = type(plugin).__name__
        raise invalid(f"the reducer {name} cannot take this value: {error}") from error
    with Pool(jobs=options.jobs, executor=options.executor) as pool:
        journal = Journal(options.journal, original.key, test if identity is None else identity)
        trials = Trials(test, options, pool, journal, tolerate)
        result = _Search(original, plugin, trials, options, hint, finish).run()
    if trials.tolerated:
        message = (
            f"the predicate raised an error for {len(trials.tolerated)} candidates, which were "
            f"taken not to fail; the first was {trials.tolerated[0]}"
        )
        warnings.warn(message, FailariumWarning, stacklevel=3)
    if result.reused and result.status == "flaky" and not result.rate.hits:
        journal.discard()  # Something that the predicate reads may have changed since.
    return result


class _Search:
    def __init__(
        self,
        original: Candidate,
        reducer: sdk.Reducer[Any],
        trials: Trials,
        options: Options,
        hint: Callable[[Any, Any], Any] | None,
        finish: Callable[[Any, Any], Any] | None,
    ) -> None:
        self.original = self.best = original
        self.reducer, self.trials, self.options, self.hint = reducer, trials, options, hint
        self.finish = finish
        self.announced: Candidate | None = original
        whole = Part(value=original.value, put=lambda value: value, reducer=reducer, name="")
        self.root = Node(Formats(options.reducers), whole)
        self.evidence: Any = None
        self.hinted: Candidate | None = None
        self.noise: Noise | None = None
        self.rate = Rate(hits=0, runs=0)
        self.again = False
        """Whether each move has been made once."""
        self.reach = 1
        self.tangled = False
        """Whether something went that an earlier answer had shown to be needed."""

    def run(self) -> Reduction[Any]:
        status: Status
        try:
            try:
                self._check_original()
                status = self._within_budget()
                self._check_result()
            finally:
                self.trials.close()
            self._report()
            if self._is_flaky():
                status = "flaky"
        except (KeyboardInterrupt, BrokenExecutor) as error:
            if isinstance(error, BrokenExecutor):
                message = f"the executor broke, so this is the best so far: {error}"
                warnings.warn(message, FailariumWarning, stacklevel=4)
            status = "interrupted"
            with contextlib.suppress(KeyboardInterrupt):
                self._report()
        return Reduction(
            value=self._finished(),
            status=status,
            size=self.best.size,
            original_size=self.original.size,
            calls=self.trials.calls,
            reused=len(self.trials.reused),
            rate=self.rate,
            history=self.trials.history,
        )

    def _check_original(self) -> None:
        needed, limit = self.options.quorum or (1, 1)
        enough, limit = (FIRST_HITS, FIRST_RUNS) if self.options.flaky else (needed, limit)
        tally = self._tally(Tally(value=self.best.value, limit=limit, enough=enough), ORIGINAL)
        if tally.hits < (needed if tally.finished else 1):
            advice = "" if self.options.flaky else "; if it only fails sometimes, ask for flaky"
            raise FailariumError(
                f"the original showed the failure in {tally.hits} of {tally.runs} runs, so there "
                f"is nothing to reduce; check the predicate{advice}",
                code="not_reproduced",
            )
        if self.finish:
            self.announced = None
        if self.options.flaky:
            self.noise = Noise(tally.hits, tally.runs)

    def _within_budget(self) -> Status:
        """Reduce, and leave some of the budget for the check of the result."""
        budget = self.trials.limit
        repeated = self.options.flaky or self.options.quorum
        if budget < math.inf:
            self.trials.limit -= min(FLAKY_CHECKS, budget // 8 + 1) if repeated else budget > 2
        try:
            self._reduce()
        except OutOfCalls:
            return "budget"
        finally:
            self.trials.limit = budget
        return "minimal"

    def _reduce(self) -> None:
        """Make every move once, and go round again only for as long as that is seen to pay."""
        full = self.options.effort == "full"
        self._sweep(fine=False)
        coarse = self.best.size
        if full:
            self._sweep(fine=True)
        elif not (self.tangled or self.noise):
            return
        self.again = True
        if self.best.size >= coarse * SETTLED:
            self.root.reopen(everything=False)
            if not self._sweep(fine=False):
                return
            self.tangled = True
        self.reach = 2
        while True:
            self.root.reopen(everything=True)
            if not self._sweep(fine=False) | self._sweep(fine=full):
                return
            self.tangled = True

    def _sweep(self, *, fine: bool) -> bool:
        """Make the open moves, the coarsest of the whole value first. Say if anything went."""
        size = self.best.size
        while True:
            self._take_hints()
            if (task := self.root.coarsest(fine=fine)) is None:
                return self.best.size < size
            if isinstance(task.move, Drop):
                self._drop(task, task.move)
            else:
                self._replace(task)

    def _take_hints(self) -> None:
        while self.hint and self.hinted != self.best:
            self.hinted = self.best
            if (guess := self.hint(self.best.value, self.evidence)) is not None:
                self._walk(Choice(listing=Listing([guess]), noise=self.noise), self.root, "hint")

    def _drop(self, task: Task, move: Drop[Any]) -> None:
        if not self.noise:
            move = self._halved(task, move)
        count = len(move.items)
        walk = Deletion(
            move=move,
            spacing=Spacing.dense(count)
            if self.again or move.fine
            else Spacing.sparse(count, task.grain),
            noise=self.noise,
            start=count,
            end=count,
            reach=self.reach,
            probes=PROBES if count >= 8 and task.grain >= WORD_BYTES and not self.noise else 0,
        )
        walk = self._walk(walk, task.node, task.label)
        self.noise, self.tangled = walk.noise, self.tangled or walk.tangled
        task.node.finish(task, len(walk.kept))

    def _halved(self, task: Task, move: Drop[Any]) -> Drop[Any]:
        """Cut a huge list down for as long as one half will do.

        It takes a few more calls than `Deletion`, whose candidates all hold the front of the list,
        but their sizes fall at once, and with them the cost of building and of running each.
        """
        while len(move.items) > HUGE:
            middle = len(move.items) // 2
            halves = move.items[:middle], move.items[middle:]
            listing = Listing(map(move.rebuild, map(list, halves)))
            walk = self._walk(Choice(listing=listing, noise=None), task.node, task.label)
            if not walk.chosen:
                break
            move = attrs.evolve(move, items=halves[walk.passed])
        return move

    def _replace(self, task: Task) -> None:
        assert task.listing
        node = task.node
        walk = self._walk(Choice(listing=task.listing, noise=self.noise), node, task.label)
        if not walk.chosen:
            node.finish(task)
        elif task.move.fine:
            node.resume[task.name] = node.resume.get(task.name, 0) + walk.passed
        else:
            node.restart()

    def _walk(self, walk: W, node: Node, label: str) -> W:
        """Follow `walk` to its end, and keep each smaller value that it finds."""

        def build(walk: Walk) -> tuple[Candidate, list[Any]]:
            with node.blamed():
                parts = node.lift(walk.candidate())
            with self.root.blamed():
                return Candidate(parts[-1], *measure(self.reducer, parts[-1])), parts

        course = Course(label=label, build=build, quorum=self.options.quorum or (1, 1))
        parts = None
        forks = follow(
            Fork(course=course, walk=walk, best=self.best), self.trials, pause=self._report
        )
        for fork, answer in forks:
            walk, parts = fork.walk, fork.parts
            if answer and fork.best != self.best:
                self.best, self.evidence = fork.best, answer.evidence
        if parts:
            node.assign(parts)
        return walk

    def _tally(self, tally: Tally, label: str) -> Tally:
        """Run the best value as `tally` asks, or for as long as the budget lasts."""
        course = Course(label=label, build=lambda _: (self.best, []))
        forks = follow(
            Fork(course=course, walk=tally, best=self.best), self.trials, pause=self._report
        )
        with contextlib.suppress(OutOfCalls):
            for fork, answer in forks:
                tally = fork.walk
                if answer and answer.verdict is Verdict.SEEN and self.evidence is None:
                    self.evidence = answer.evidence
        return tally

    def _check_result(self) -> None:
        limit = WARY_CHECKS if self.tangled else CHECKS[self.options.effort]
        if self.noise:
            limit = max(FLAKY_CHECKS, self.noise.patience)
        elif self.options.quorum:
            limit = max(limit, self.options.quorum[1])
        first = self.trials.unused_attempt(self.best)
        tally = self._tally(Tally(value=self.best.value, limit=limit, first=first), "result")
        self.rate = Rate(hits=tally.hits, runs=tally.runs)

    def _is_flaky(self) -> bool:
        """Whether the fresh runs belie what the search took for granted."""
        if self.options.flaky or self.options.quorum:
            return self.rate.runs > 0 and self.rate.hits == 0
        return self.rate.hits < self.rate.runs

    def _finished(self) -> Any:
        value = self.best.value
        return self.finish(value, self.trials.witness(self.best)) if self.finish else value

    def _report(self) -> None:
        """Tell the caller what is new. It happens before each wait, so not while resuming."""
        if self.options.on_best and self.announced != self.best:
            self.options.on_best(self._finished())
            self.announced = self.best
        self.trials.report(self.best.size)
