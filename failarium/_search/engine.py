"""The reduction engine: check the original, make moves until none helps, and check the result.

A call of the test may run a whole agent, so the engine is built to make few calls. It knows no
format. A reducer describes a value as moves: items that may be dropped, candidates that may
replace it, and parts that another reducer should get. The engine decides what to try next.

`tree` holds the value as nested parts, and remembers which moves were made in each. The next move
is always the coarsest in the whole value: the one expected to remove most bytes for one success.
So whole files go before lines, and lines before words, whichever reducer offers them.

`strategies` searches within one move. To drop items, it cuts off the end of the list, finds the
last item that is needed, keeps it, and goes on before it. `priors` holds a belief about how far
apart the needed items lie. Each cut is made where success is as likely as not, so that each call
yields a whole bit. A list with k needed items of n then costs about k * log2(n / k) calls.

`shrinker` makes every move once: the coarse ones, then `names`, which shortens each name in all
parts at once, then rewrites, and last the characters. It goes round again only if fine moves
changed much, or if a cheap probe shows that one removal has freed another. A candidate is accepted
only if it is no larger, and a replacement only if it is smaller, so the search ends.

The search is a pure function of the test's answers. A strategy is an immutable state that gives
its successor for either answer. Three things follow from that:

- `lookahead` lets spare jobs run the candidates that are likeliest to be asked for next. Only the
  answer on the true path moves the search, so any number of jobs gives the same result.
- `evaluations` makes each run once, and `journal` keeps the answers. To resume is to run the
  search again from the start, with the journal answering for as long as it can.
- The best value has always been seen to fail, so the search can be stopped at any moment.

The search takes for granted that a value which failed once will fail again. This module ends by
running the result afresh several times, and calls it flaky if that proves untrue. Under a quorum
it first goes back to an earlier value: of many candidates, some weak ones win their vote by luck.
"""

import contextlib
import math
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from functools import partial
from typing import Any, Generic, TypeVar

import attrs

from failarium import sdk
from failarium._model.verdict import Verdict
from failarium._parallel.pool import Pool
from failarium._search.evaluations import ORIGINAL, RESULT, Candidate, Evaluations, OutOfCalls, Test
from failarium._search.formats import measure
from failarium._search.journal import Journal
from failarium._search.lookahead import Branch, Course, follow
from failarium._search.options import Observation, Reduction, ReductionStatus, SearchOptions
from failarium._search.priors import Noise
from failarium._search.shrinker import Shrinker
from failarium._search.strategies import Recheck
from failarium._util.errors import FailariumError, invalid, warn
from failarium._util.plugins import REDUCERS
from failarium._util.stats import Rate

T = TypeVar("T")

FIRST_HITS, FIRST_RUNS = 4, 60
"""A flaky original is run until it has failed this often, or for this many runs."""

CHECKS, WARY_CHECKS, FLAKY_CHECKS = 8, 10, 20
"""Fresh runs of the result: at least, after answers that disagreed, and to measure a rate.

A result that fails half the time gets through eight in 0.4% of searches.
"""

CALLS_PER_CHECK = {"quick": 10, "full": 20}
"""A failure that hides makes items look needed, and so a search several times as long.

A long search therefore earns more fresh runs, up to those that measure a rate.
"""


class CannotJudge(Exception):  # noqa: N818
    """Raised by an observer, to end a search whose runs tell nothing."""


@attrs.frozen(kw_only=True)
class Hooks(Generic[T]):
    """Where a caller who knows what its values are can help the search."""

    hint: Callable[[T, Any], T | None] | None = None
    """Before each move, gets the best value and the evidence of its run, if they are new. It may
    name a smaller value to try first."""
    finish: Callable[[T, Any], T] | None = None
    """Any value that is handed out, the original included, first goes through this, with the
    witness of its latest failing run or None."""
    as_result: Callable[[T], object] = lambda value: value
    """What the test gets for the finished result, so that it can tell that from a candidate."""
    observe: Callable[[str, Observation], None] = lambda move, answer: None
    """Gets each answer that moves the search, in an order that `jobs` does not change."""


def search(
    value: T,
    reducer: str | sdk.Reducer[T],
    test: Test,
    options: SearchOptions,
    *,
    hooks: Hooks[T] | None = None,
    tolerate: tuple[type[Exception], ...] = (),
    identity: object = None,
) -> Reduction[T]:
    """The smallest form of `value` that `test` can be found to fail on.

    An error in `tolerate`, unless it is for the original, makes a run inconclusive.
    `identity` stands for the question that `test` asks, which by default is `test` itself: a
    journal made under another is not used.
    """
    plugin, hooks = REDUCERS.get(reducer), hooks or Hooks()
    try:
        original = Candidate(value, *measure(plugin, value))
        next(iter(plugin.moves(value)), None)
    except (TypeError, ValueError, AttributeError, RecursionError) as error:
        name = type(plugin).__name__
        raise invalid(f"the reducer {name} cannot take this value: {error}") from error
    with Pool(jobs=options.jobs, executor=options.executor) as pool:
        journal = Journal(options.journal, original.key, test if identity is None else identity)
        evaluations = Evaluations(test, options, pool, journal, tolerate, hooks.observe)
        shrinker = Shrinker(original, plugin, evaluations, options, hooks.hint)
        result = _Search(shrinker, evaluations, options, hooks).run()
    if evaluations.tolerated:
        message = (
            f"the predicate raised an error for {len(evaluations.tolerated)} candidates, which "
            f"were taken not to fail; the first was {evaluations.tolerated[0]}"
        )
        warn(message)
    if result.reused and result.status == "flaky" and not result.rate.hits:
        journal.discard()  # Something that the predicate reads may have changed since.
    return result


class _Search:
    """What surrounds the shrinking: the checks, the budget, and what the caller is told."""

    def __init__(
        self,
        shrinker: Shrinker,
        evaluations: Evaluations,
        options: SearchOptions,
        hooks: Hooks[Any],
    ) -> None:
        self.shrinker, self.evaluations = shrinker, evaluations
        self.options, self.hooks = options, hooks
        self.original = shrinker.best
        self.announced: Candidate | None = shrinker.best
        shrinker.pause = self._report
        self.rate = Rate(hits=0, runs=0)
        self.checked: Candidate | None = None
        """The best value in the finished form that the fresh runs got."""

    @property
    def best(self) -> Candidate:
        return self.shrinker.best

    def run(self) -> Reduction[Any]:
        status: ReductionStatus
        try:
            try:
                self._check_original()
                status = self._within_budget(self.shrinker.run)
                self._check_result()
                if self.options.quorum and self._is_flaky():
                    status = self._hold_the_rate(status)
            finally:
                self.evaluations.close()
            self._report()
            if self._is_flaky():
                status = "flaky"
            elif status == "minimal" and self.rate.runs < CHECKS:
                status = "budget"  # Too few to vouch for what the search took for granted.
        except (KeyboardInterrupt, BrokenExecutor) as error:
            if isinstance(error, BrokenExecutor):
                message = f"the executor broke, so this is the best so far: {error}"
                warn(message)
            status = "interrupted"
            with contextlib.suppress(KeyboardInterrupt):
                self._report()
        return Reduction(
            value=self._finished(),
            status=status,
            size=self.best.size,
            original_size=self.original.size,
            calls=self.evaluations.calls,
            reused=len(self.evaluations.reused),
            rate=self.rate,
            stalled=self.shrinker.stalled,
            history=self.evaluations.history,
            curve=(*self.shrinker.gains, (len(self.evaluations.needed), self.best.size)),
        )

    def _check_original(self) -> None:
        needed, limit = self.options.quorum or (1, 1)
        enough, limit = (FIRST_HITS, FIRST_RUNS) if self.options.flaky else (needed, limit)
        tally = self._tally(self.best, Recheck(limit=limit, enough=enough), ORIGINAL)
        if tally.hits < (needed if tally.finished else 1):
            advice = "" if self.options.flaky else "; if it only fails sometimes, ask for flaky"
            raise FailariumError(
                f"the original showed the failure in {tally.hits} of {tally.runs} runs, so there "
                f"is nothing to reduce; check the predicate{advice}",
                code="not_reproduced",
            )
        if self.hooks.finish:
            self.announced = None
        if self.options.flaky:
            self.shrinker.noise = Noise(tally.hits, tally.runs)

    def _within_budget(self, shrink: Callable[[], None]) -> ReductionStatus:
        """Reduce, and leave some of the budget for the check of the result."""
        budget = self.evaluations.limit
        repeated = self.options.flaky or self.options.quorum
        if budget < math.inf:
            self.evaluations.limit -= min(FLAKY_CHECKS, budget // 8 + 1) if repeated else budget > 2
        try:
            shrink()
        except OutOfCalls:
            return "budget"
        except CannotJudge:
            return "inconclusive"
        finally:
            self.evaluations.limit = budget
        return "minimal"

    def _tally(self, best: Candidate, tally: Recheck, label: str) -> Recheck:
        """Run the best value as `tally` asks, or for as long as the budget lasts."""
        course = Course(label=label, build=lambda _: (best, []))
        start = Branch(course=course, strategy=tally, best=best)
        with contextlib.suppress(OutOfCalls):
            for branch, answer in follow(start, self.evaluations, self._report):
                tally = branch.strategy
                if answer and answer.verdict is Verdict.SEEN and label == ORIGINAL:
                    self.shrinker.evidence = answer.evidence
        return tally

    def _check_result(self, *, to_the_end: bool = True) -> None:
        earned = min(
            len(self.evaluations.needed) // CALLS_PER_CHECK[self.options.effort], FLAKY_CHECKS
        )
        limit, spare = max(earned, WARY_CHECKS if self.shrinker.tangled else CHECKS), None
        if self.shrinker.noise:
            limit = max(FLAKY_CHECKS, self.shrinker.noise.patience)
        elif self.options.quorum:
            needed, limit = _scaled(self.options.quorum)
            spare = None if to_the_end else limit - needed
        self.checked = attrs.evolve(self.best, value=self._finished())
        result = attrs.evolve(self.best, value=self.hooks.as_result(self.checked.value))
        first = self.evaluations.unused_attempt(self.best)
        tally = self._tally(result, Recheck(limit=limit, spare=spare, first=first), RESULT)
        self.rate = Rate(hits=tally.hits, runs=tally.runs)

    def _hold_the_rate(self, status: ReductionStatus) -> ReductionStatus:
        """Go back, and make the coarsest moves once more under a stricter vote.

        A search drifts to the weakest value that can win its vote. So this vote asks for more than
        the quorum: half way to the rate of the value that it starts from.
        """
        assert self.options.quorum
        self._go_back()
        if self._is_flaky() or status != "minimal":
            return status
        needed, votes = _scaled(self.options.quorum)
        stricter = max(needed, math.ceil((needed + self.rate.hits) / 2)), votes
        status = self._within_budget(partial(self.shrinker.run_again, stricter))
        if self.best != self.checked:
            self._check_result()
            if self._is_flaky():
                self._go_back()
        return status

    def _go_back(self) -> None:
        """Return to an earlier value that holds the quorum's rate, in longer and longer steps.

        If there is none, the smallest value stays the result.
        """
        accepted, smallest, step = self.shrinker.accepted, (self.checked, self.rate), 1
        at = len(accepted) - 1
        while at > 0:
            at, step = max(at - step, 0), 2 * step
            self.shrinker.best = accepted[at][0]
            self._check_result(to_the_end=False)
            if self.rate.runs >= CHECKS and not self._is_flaky():
                self.shrinker.return_to(at)
                return
        self.shrinker.best = accepted[-1][0]
        self.checked, self.rate = smallest

    def _is_flaky(self) -> bool:
        """Whether the fresh runs belie what the search took for granted."""
        if self.options.flaky:
            return self.rate.runs > 0 and self.rate.hits == 0
        needed, votes = self.options.quorum or (1, 1)
        return self.rate.hits * votes < self.rate.runs * needed

    def _finished(self) -> Any:
        if self.checked and self.checked == self.best:
            return self.checked.value
        value, finish = self.best.value, self.hooks.finish
        return finish(value, self.evaluations.witness(self.best)) if finish else value

    def _report(self) -> None:
        """Tell the caller what is new. It happens before each wait, so not while resuming."""
        if self.options.on_best and self.announced != self.best:
            self.options.on_best(self._finished())
            self.announced = self.best
        self.evaluations.report(self.best.size)


def _scaled(quorum: tuple[int, int]) -> tuple[int, int]:
    """The same share, of enough runs to measure a rate."""
    needed, votes = quorum
    runs = max(votes, FLAKY_CHECKS)
    return math.ceil(needed * runs / votes), runs
