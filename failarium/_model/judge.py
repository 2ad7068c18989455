"""The one judge: did a run show the failure, and if that cannot be said, why not?

A predicate alone says only whether the failure showed. "Not seen" reads as "fixed", so the judge
gives that verdict only to a run that was a fair test. Every operation asks it, and so they agree.
"""

from collections.abc import Iterable
from typing import Any

import attrs

from failarium._model.case import Case, as_checkpoint
from failarium._model.outcome import Outcome, tails
from failarium._model.predicates import Predicate, PredicateLike
from failarium._model.predicates.base import Checked, Doubt, parts_of, storable
from failarium._model.predicates.consequences import fired
from failarium._model.predicates.process import SameFailure
from failarium._model.signature.chain import printed_errors
from failarium._model.signature.moved import lingering
from failarium._model.verdict import Verdict
from failarium._util import validators
from failarium._util.errors import invalid


@attrs.frozen
class Judgement:
    verdict: Verdict
    doubts: tuple[Doubt, ...] = ()
    """Why the verdict is inconclusive, the likeliest cause first. Other verdicts have none."""

    @property
    def doubt(self) -> Doubt | None:
        return self.doubts[0] if self.doubts else None


def _exit_codes(codes: Iterable[int] | None, option: str) -> tuple[int, ...] | None:
    if codes is None:
        return None
    listed = validators.items(codes, option)
    if any(type(code) is not int for code in listed):
        raise invalid(f"{option} takes a list of whole numbers, not {codes!r}")
    return tuple(sorted(set(listed)))


def _healthy(codes: Iterable[int] | None) -> tuple[int, ...] | None:
    return _exit_codes(codes, "healthy_exits")


def _inconclusive(codes: Iterable[int] | None) -> tuple[int, ...] | None:
    return _exit_codes(codes, "inconclusive_exits")


@attrs.frozen(kw_only=True)
class Judge:
    """What the user has said about judging runs. It holds no case, so it is cheap to send."""

    predicate: PredicateLike | None = None
    """What counts as the failure, in place of the case's own."""
    checkpoint: Predicate | None = attrs.field(default=None, converter=as_checkpoint)
    """What shows that the real check ran, in place of the case's own."""
    healthy_exits: tuple[int, ...] | None = attrs.field(default=None, converter=_healthy)
    inconclusive_exits: tuple[int, ...] | None = attrs.field(default=None, converter=_inconclusive)

    def __attrs_post_init__(self) -> None:
        both = set(self.healthy_exits or ()).intersection(self.inconclusive_exits or ())
        if both:
            raise invalid(f"the exit code {min(both)} cannot be both healthy and inconclusive")
        if self.healthy_exits == ():
            raise invalid("healthy_exits is empty, so no trial could pass; name at least one code")

    def __call__(self, case: Case, outcome: Outcome) -> Judgement:
        if outcome.exit_code in (self.inconclusive_exits or ()):
            declared = Doubt("declared", f"exit {outcome.exit_code} means inconclusive")
            return Judgement(Verdict.INCONCLUSIVE, (declared,))
        verdict = self.target(case)(outcome)
        if not outcome.problems and (why := self._owed_to_stand_in(case, outcome, verdict)):
            return Judgement(Verdict.INCONCLUSIVE, (Doubt("stand_in", why),))
        if verdict is Verdict.SEEN:
            return Judgement(verdict)
        doubts = self.doubts(case, outcome)
        # A crash explains a missed checkpoint, but a report or a problem explains the crash.
        unexplained = all(doubt.kind in ("checkpoint", "fault") for doubt in doubts)
        moved = self._moved(case, outcome) if unexplained and verdict is Verdict.NOT_SEEN else []
        if moved or (unexplained and self._failed_otherwise(case, outcome, verdict)):
            how = "; ".join([ending(outcome), *moved, *outcome.notes])
            other = Doubt("other_failure", f"it failed in another way: {how}")
            doubts = [other, *(doubt for doubt in doubts if doubt.kind == "fault")]
        if verdict is Verdict.INCONCLUSIVE and not doubts:
            doubts = [Doubt("predicate", "the predicate could not judge the run")]
        return Judgement(Verdict.INCONCLUSIVE if doubts else verdict, tuple(doubts))

    def target(self, case: Case) -> Predicate:
        """The failure, in a run that reached the checkpoint."""
        if self.checkpoint is None:
            return case.target(self.predicate)
        return Checked(case.failure(self.predicate), self.checkpoint._bound(case.expected))

    def doubts(self, case: Case, outcome: Outcome) -> list[Doubt]:
        """All that kept the run from being a fair test, whether or not it showed the failure."""
        doubts = list(self.target(case)._doubts(outcome))
        if case.faults and not fired(outcome):
            doubts.append(Doubt("fault", "the case's fault never fired"))
        return doubts

    def regardless(self, case: Case, outcome: Outcome) -> Verdict:
        """What the predicate alone says, even of a run that timed out or missed the tape."""
        problems = frozenset(problem.kind for problem in outcome.problems)
        return case.failure(self.predicate)._judge(outcome, problems)

    def stored_in(self, case: Case) -> Case:
        """Return `case` with this predicate and checkpoint as its own, if it can store them."""
        given = {"predicate": self.predicate, "checkpoint": self.checkpoint}
        chosen = {name: Predicate.of(check) for name, check in given.items() if check is not None}
        changes: dict[str, Any] = {name: c for name, c in chosen.items() if storable(c)}
        return attrs.evolve(case, **changes) if changes else case

    def _owed_to_stand_in(self, case: Case, outcome: Outcome, verdict: Verdict) -> str | None:
        """Why the verdict may be the doing of a stand-in answer, which no model gave."""
        if "model" not in outcome.traffic.stand_ins:
            return None
        if outcome.exit_code not in (self.healthy_exits or (0,)):
            return f"it failed after a stand-in answer, which may be the cause: {ending(outcome)}"
        if verdict is Verdict.NOT_SEEN and case.expected.exit_code == 0 and _had_ended(outcome):
            return "the recorded run ended by itself, so a stand-in may have replaced its answer"
        return None

    def _moved(self, case: Case, outcome: Outcome) -> list[str]:
        """The reason to think that the failure only has a new name or place, if there is one."""
        if self.healthy_exits is None:
            return []
        for part in parts_of(case.failure(self.predicate)):
            if not isinstance(part, SameFailure) or part.signature is None:
                continue
            if part.signature.exit_code != outcome.exit_code or part.holds(outcome):
                continue
            # What the captured run logged beside its failure may well outlive a true fix.
            harmless = set(map(str, printed_errors(*tails(case.expected))))
            harmless -= set(map(str, case.expected._chain))
            shown = [e for e in printed_errors(*tails(outcome)) if str(e) not in harmless]
            if error := lingering(part.signature, shown):
                return [f"it still shows {error!r}, so the bug may only be renamed or moved"]
        return []

    def _failed_otherwise(self, case: Case, outcome: Outcome, verdict: Verdict) -> bool:
        # A run has notes if it lacked one of the case's runtimes, which is the likely cause then.
        healthy = self.healthy_exits or ((0,) if outcome.notes else None)
        if healthy is None or outcome.exit_code in healthy:
            return False
        return verdict is Verdict.NOT_SEEN or not case.failure(SameFailure()).holds(outcome)


def _had_ended(outcome: Outcome) -> bool:
    """Whether the last recorded answer that a run got was one without calls."""
    results = {call.exchange for call in outcome.calls if call.sent}
    last = max(set(range(len(outcome.traffic.tape))) - results, default=None)
    return all(call.asked != last for call in outcome.calls)


def ending(outcome: Outcome) -> str:
    """How a run ended, in a line."""
    if outcome.exit_code is None and outcome.problems:
        return outcome.problems[0].message
    return str(outcome.signature)
