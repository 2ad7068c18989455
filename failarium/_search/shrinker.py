"""Which move is made next, how it is searched, and when another round is worth its calls."""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from itertools import starmap
from typing import Any

import attrs

from failarium import sdk
from failarium._search.evaluations import Candidate, Evaluations
from failarium._search.formats import Formats, measure
from failarium._search.lookahead import Branch, Course, W, follow
from failarium._search.names import Names, Renaming, is_one_word, probes
from failarium._search.options import SearchOptions
from failarium._search.priors import Noise, Spacing
from failarium._search.strategies import Choice, Deletion, Listing, Strategy
from failarium._search.tree import Node, Task, Tier
from failarium._util.errors import warn
from failarium.sdk._reducer import Drop, Part, Replace

HUGE = 8000
"""A list of more items than this is first tried by halves."""

WORD_BYTES = 16
"""Smaller items, within larger ones that were needed, are like words: needed side by side."""

LONG_NAME = 8
"""Few words of prose are this long, and most ids are."""

PROBES = 12
"""The most calls that one list may waste on trying whether needed neighbours can go together."""

SETTLED_AFTER_REWRITES, SETTLED_AFTER_POLISH = 0.9, 0.33
"""If fine moves leave this share of the size, the earlier answers are taken to hold still.

Polish is allowed far more, since most of what it takes is space. On the benchmark's tasks, another
round after smaller gains than these cost up to a tenth more calls, and found next to nothing.
"""

STALL_CALLS, STALL_SHARE, STALL_BYTES = 300, 0.9, 1000
"""A search has stalled if so many calls left this share of a value that is larger than this.

Nearly all of the benchmark's searches end within that many calls. A smaller value can be read.
"""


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
        self._tried_names: set[str] = set()
        self._warned = False

    def run(self) -> None:
        """Make every move once, and go round again only for as long as that is seen to pay."""
        full = self._options.effort == "full"
        self.accepted = [(self.best, self.evidence)]
        self._sweep(Tier.COARSE)
        if not full:
            self._shorten_long_shared_names()
            if not (self.tangled or self.noise):
                return
        while True:
            if full and self._refine():
                self._go_round()
                continue
            self._again = True
            self._root.reopen(everything=False)  # One call for each coarse item may settle it.
            if not self._sweep(Tier.COARSE):
                return
            self.tangled = True
            while self._go_round():
                pass

    def _refine(self) -> bool:
        """Make the fine moves. Stop and say so if they change enough to call for another round."""
        self._shorten_names()
        if self._sweep(Tier.REWRITE, share=SETTLED_AFTER_REWRITES):
            return True
        return self._sweep(Tier.POLISH, share=SETTLED_AFTER_POLISH)

    def _go_round(self) -> bool:
        """Make every coarse move again, and say if anything went."""
        self._again = True
        self._reach = 2  # Where one removal frees another, some items also go only in pairs.
        self._root.reopen(everything=True)
        gained = self._sweep(Tier.COARSE)
        self.tangled |= gained
        return gained

    def run_again(self, quorum: tuple[int, int]) -> None:
        """Start afresh under another vote, and begin no move once the calls have doubled."""
        self._quorum, self._root, self._again, self._reach = quorum, self._tree(), False, 1
        self._sweep(Tier.COARSE, most_calls=2 * len(self._evaluations.needed))

    def _tree(self) -> Node:
        whole = Part(value=self.best.value, put=lambda value: value, reducer=self._reducer, name="")
        return Node(Formats(self._options.reducers), whole)

    def return_to(self, position: int) -> None:
        """Take back all that was accepted after that one."""
        del self.accepted[position + 1 :], self.gains[position + 1 :]
        self.best, self.evidence = self.accepted[position]

    def _sweep(self, tier: Tier, *, share: float = 1, most_calls: float = math.inf) -> bool:
        """Make the open moves, the coarsest first. Say if less than `share` of the size is left."""
        size = self.best.size
        while True:
            self._take_hints()
            task = self._root.coarsest(tier)
            if task is None or len(self._evaluations.needed) >= most_calls:
                return self.best.size < size * share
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

    def _shorten_long_shared_names(self) -> None:
        """Such a name, as an id that two messages hold, gains as much as a coarse move does."""
        names = Names(self._root)
        renamings = names.to_one_letter(tried=set())
        self._rename(names, [r for r in renamings if len(r.nodes) > 1 and len(r.name) >= LONG_NAME])

    def _shorten_names(self) -> None:
        """Words that were joined become one name once they are short, so this goes round."""
        while True:
            names = Names(self._root)
            renamings = names.to_one_letter(self._tried_names)
            if not renamings:
                return
            self._tried_names.update(renaming.name for renaming in renamings)
            refused = self._rename(names, renamings)
            self._rename(names, names.part_by_part(refused))
            self._trim(names, [names.still_whole(r) for r in refused[::-1] if is_one_word(r.name)])
            self._sweep(Tier.COARSE)  # The tree learns of the new names.

    def _rename(self, names: Names, renamings: Sequence[Renaming]) -> Sequence[Renaming]:
        """Make as many of `renamings` as can be made, and return the others."""

        def made(unmade: Sequence[int]) -> list[Renaming]:
            return [renamings[at] for at in sorted(set(range(len(renamings))).difference(unmade))]

        unmade = self._sift(
            range(len(renamings)), lambda kept: names.value_with(made(kept)), "shorten names"
        )
        names.keep(made(unmade))
        return [renamings[at] for at in unmade]

    def _trim(self, names: Names, renamings: Sequence[Renaming]) -> None:
        """Drop letters from the names that must be more than one letter."""

        def build(renaming: Renaming, letters: Sequence[str]) -> Any:
            return names.value_with([renaming.spelled(letters)])

        # The probes of all names are one list, so that spare jobs can run far ahead in it.
        tries = [(renaming, probe) for renaming in renamings for probe in probes(renaming.name)]
        while tries:
            choice = Choice(listing=Listing(starmap(build, tries)), noise=self.noise)
            choice = self._follow_to_end(choice, self._root, "letters")
            if not choice.chosen:
                return
            renaming, probe = tries[choice.passed]
            trimmed = renaming.spelled(self._sift(probe, partial(build, renaming), "letters"))
            names.keep([trimmed])
            self._tried_names.add(trimmed.new)
            tries = [later for later in tries[choice.passed :] if later[0] is not renaming]

    def _sift(
        self, items: Sequence[Any], rebuild: Callable[[list[Any]], Any], label: str
    ) -> tuple[Any, ...]:
        """Make a fine drop in the whole value, and return the items that stay."""
        move = Drop(items=items, rebuild=rebuild, name=label, fine=True)
        return self._delete(move, self._root, label, Spacing.dense(len(items))).kept

    def _drop(self, task: Task, move: Drop[Any]) -> None:
        if not self.noise:
            move = self._halved(task, move)
        count = len(move.items)
        sifted = self._again or move.fine
        words = task.grain < WORD_BYTES and task.node.first_drop is not None
        spacing = Spacing.dense(count) if sifted else Spacing.sparse(count, in_runs=words)
        most_probes = PROBES if count >= 4 and not (words or move.fine or self.noise) else 0
        strategy = self._delete(move, task.node, task.label, spacing, most_probes)
        task.node.finish(task, len(strategy.kept))

    def _delete(
        self, move: Drop[Any], node: Node, label: str, spacing: Spacing, most_probes: int = 0
    ) -> Deletion:
        strategy = Deletion(
            move=move,
            spacing=spacing,
            noise=self.noise,
            start=len(move.items),
            end=len(move.items),
            reach=self._reach,
            probes=most_probes,
        )
        strategy = self._follow_to_end(strategy, node, label)
        self.noise, self.tangled = strategy.noise, self.tangled or strategy.tangled
        return strategy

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
            if not self._warned and self.stalled:
                self._warn_of_stall(label)
        if parts:
            node.assign(parts)
        return strategy

    @property
    def stalled(self) -> bool:
        """Whether the latest calls took little from a value that is still large."""
        repeats = self.noise.patience if self.noise else self._quorum[1]
        since = len(self._evaluations.needed) - STALL_CALLS * repeats
        if since < 0 or self.best.size <= STALL_BYTES:
            return False
        _, size_then = self.gains[bisect_right(self.gains, (since, math.inf)) - 1]
        return self.best.size > size_then * STALL_SHARE

    def _warn_of_stall(self, label: str) -> None:
        self._warned = True
        warn(
            f"the search has stalled at {self.best.size:,} bytes, in the move {label!r}: the last "
            f"{STALL_CALLS} candidates removed less than {1 - STALL_SHARE:.0%}. Most of the value "
            "may be needed, or its format may call for a reducer of its own. The search goes on; "
            "Ctrl-C gives the best so far"
        )
