"""Which move is made next, how it is searched, and when another round is worth its calls."""

import math
from collections.abc import Callable
from typing import Any

import attrs

from failarium import sdk
from failarium._search.evaluations import Candidate, Evaluations
from failarium._search.formats import Formats, measure
from failarium._search.lookahead import Branch, Course, W, follow
from failarium._search.options import SearchOptions
from failarium._search.priors import Noise, Spacing
from failarium._search.strategies import Choice, Deletion, Listing, Strategy
from failarium._search.tree import Node, Task
from failarium.sdk._reducer import Drop, Part, Replace

HUGE = 8000
"""A list of more items than this is first tried by halves."""

WORD_BYTES = 16
"""Smaller items, within larger ones that were needed, are like words: needed side by side."""

PROBES = 12
"""The most calls that one list may waste on trying whether needed neighbours can go together."""

SETTLED = 0.7
"""If fine moves leave this share of the size, the earlier answers are taken to hold still."""


class Shrinker:
    """Makes `best` smaller. That is always a value that failed, so it may be cut short."""

    def __init__(
        self,
        original: Candidate,
        reducer: sdk.Reducer[Any],
        evaluations: Evaluations,
        options: SearchOptions,
        hint: Callable[[Any, Any], Any] | None,
    ) -> None:
        self.best = original
        self.gains = [(0, original.size)]
        """Each size that `best` has had, after how many calls."""
        self.pause: Callable[[], None] = lambda: None
        """Called before each wait for a run."""
        self.evidence: Any = None
        """What the run that accepted `best` reported."""
        self.noise: Noise | None = None
        self.tangled = False
        """Whether something went that an earlier answer had shown to be needed."""
        self.accepted: list[tuple[Candidate, Any]] = []
        """Under a quorum, each value that has been the best, with its evidence."""
        self._reducer, self._evaluations, self._options = reducer, evaluations, options
        self._hint = hint
        self._quorum = options.quorum or (1, 1)
        self._root = self._tree()
        self._hinted: Candidate | None = None
        self._again = False
        self._reach = 1

    def run(self) -> None:
        """Make every move once, and go round again only for as long as that is seen to pay."""
        full = self._options.effort == "full"
        self.accepted = [(self.best, self.evidence)]
        self._sweep(fine=False)
        coarse = self.best.size
        if full:
            self._sweep(fine=True)
        elif not (self.tangled or self.noise):
            return
        self._again = True
        if self.best.size >= coarse * SETTLED:  # One call for each coarse item may settle it.
            self._root.reopen(everything=False)
            if not self._sweep(fine=False):
                return
            self.tangled = True
        self._reach = 2  # Where one removal frees another, some items also go only in pairs.
        while True:
            self._root.reopen(everything=True)
            if not self._sweep(fine=False) | self._sweep(fine=full):
                return
            self.tangled = True

    def run_again(self, quorum: tuple[int, int]) -> None:
        """Start afresh under another vote, and begin no move once the calls have doubled."""
        self._quorum, self._root, self._again, self._reach = quorum, self._tree(), False, 1
        self._sweep(fine=False, most_calls=2 * len(self._evaluations.needed))

    def _tree(self) -> Node:
        whole = Part(value=self.best.value, put=lambda value: value, reducer=self._reducer, name="")
        return Node(Formats(self._options.reducers), whole)

    def return_to(self, position: int) -> None:
        """Take back all that was accepted after that one."""
        del self.accepted[position + 1 :], self.gains[position + 1 :]
        self.best, self.evidence = self.accepted[position]

    def _sweep(self, *, fine: bool, most_calls: float = math.inf) -> bool:
        """Make the open moves, the coarsest of the whole value first. Say if anything went."""
        size = self.best.size
        while True:
            self._take_hints()
            task = self._root.coarsest(fine=fine)
            if task is None or len(self._evaluations.needed) >= most_calls:
                return self.best.size < size
            if isinstance(task.move, Drop):
                self._drop(task, task.move)
            else:
                self._replace(task, task.move)

    def _take_hints(self) -> None:
        while self._hint and self._hinted != self.best:
            self._hinted = self.best
            if (guess := self._hint(self.best.value, self.evidence)) is not None:
                self._follow_to_end(
                    Choice(listing=Listing([guess]), noise=self.noise), self._root, "hint"
                )

    def _drop(self, task: Task, move: Drop[Any]) -> None:
        if not self.noise:
            move = self._halved(task, move)
        count = len(move.items)
        sifted = self._again or move.fine
        words = task.grain < WORD_BYTES and task.node.first_drop is not None
        strategy = Deletion(
            move=move,
            spacing=Spacing.dense(count) if sifted else Spacing.sparse(count, in_runs=words),
            noise=self.noise,
            start=count,
            end=count,
            reach=self._reach,
            probes=PROBES if count >= 4 and not (words or move.fine or self.noise) else 0,
        )
        strategy = self._follow_to_end(strategy, task.node, task.label)
        self.noise, self.tangled = strategy.noise, self.tangled or strategy.tangled
        task.node.finish(task, len(strategy.kept))

    def _halved(self, task: Task, move: Drop[Any]) -> Drop[Any]:
        """Cut a huge list down for as long as one half will do.

        It takes a few more calls than `Deletion`, whose candidates all hold the front of the list,
        but their sizes fall at once, and with them the cost of building and of running each.
        """
        while len(move.items) > HUGE:
            middle = len(move.items) // 2
            halves = move.items[:middle], move.items[middle:]
            listing = Listing(map(move.rebuild, map(list, halves)))
            strategy = self._follow_to_end(
                Choice(listing=listing, noise=None), task.node, task.label
            )
            if not strategy.chosen:
                break
            move = attrs.evolve(move, items=halves[strategy.passed])
        return move

    def _replace(self, task: Task, move: Replace[Any]) -> None:
        node = task.node
        strategy = self._follow_to_end(
            Choice(listing=Listing(move.candidates), noise=self.noise), node, task.label
        )
        if not strategy.chosen:
            node.finish(task)
        elif move.fine:
            node.resume[task.name] = node.resume.get(task.name, 0) + strategy.passed
        else:
            node.restart()

    def _follow_to_end(self, strategy: W, node: Node, label: str) -> W:
        """Follow `strategy` to its end, and keep each smaller value that it finds."""

        def build(strategy: Strategy) -> tuple[Candidate, list[Any]]:
            with node.blamed():
                parts = node.lift(strategy.candidate())
            with self._root.blamed():
                return Candidate(parts[-1], *measure(self._reducer, parts[-1])), parts

        course = Course(label=label, build=build, quorum=self._quorum)
        parts = None
        # No name holds the first branch, which leads to every later one and so to every candidate.
        branches = follow(
            Branch(course=course, strategy=strategy, best=self.best), self._evaluations, self.pause
        )
        for branch, answer in branches:
            strategy, parts = branch.strategy, branch.parts
            if answer and branch.best != self.best:
                self.best, self.evidence = branch.best, answer.evidence
                self.gains.append((len(self._evaluations.needed), self.best.size))
                if self._options.quorum:
                    self.accepted.append((self.best, self.evidence))
        if parts:
            node.assign(parts)
        return strategy
