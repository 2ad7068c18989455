"""Judging one planned case, and saying as a predicate how it failed."""

import re
from collections.abc import Iterator, Mapping
from functools import reduce
from operator import and_, or_
from typing import NamedTuple, get_args

import attrs

from failarium._model.calls import Traffic
from failarium._model.case import Case
from failarium._model.faults import Fault, Severity
from failarium._model.judge import Judge
from failarium._model.outcome import Outcome
from failarium._model.predicates import Predicate
from failarium._model.predicates.base import storable
from failarium._model.predicates.consequences import Assertion, fault_fired, fired
from failarium._model.predicates.process import exit_code, same_failure, timed_out
from failarium._model.verdict import Verdict
from failarium._report.predicate_words import rule_in_words
from failarium._traffic.faults.selectors import Facts, reader_for
from failarium._traffic.run_tape import run_tape
from failarium._util import limits
from failarium._workflows.stress.plan import Plan, PlannedCase
from failarium._workflows.stress.result import Check, StressCase

_EXCEPTION = re.compile(r"[\w.]{0,60}(?:Error|Exception|Group)(?=:|$)")


class _CheckResult(NamedTuple):
    id: str
    failure: str | None
    shows: Predicate | None = None
    """What is seen in a run that fails this way."""
    allowed: str | None = None

    def check(self) -> Check:
        return Check(id=self.id, failure=self.failure, allowed=self.failure and self.allowed)


@attrs.frozen
class Gate:
    source: Case
    plan: Plan
    predicate: Predicate | None = None
    """One more thing that counts as a failure."""

    def case(self, planned: PlannedCase) -> Case:
        return attrs.evolve(
            self.source,
            name=f"{self.source.name}: {planned.name}",
            description=planned.description,
            faults=planned.faults,
            rules=self.plan._rules(),
            predicate=None,
            # An agent that rightly stops at a fault does not get as far as the recorded one did.
            checkpoint=None if planned.faults else self.source.checkpoint,
            notes=(),
        )

    def judge(self, planned: PlannedCase, outcome: Outcome) -> StressCase:
        case = self.case(planned)
        findings = [*self._asserted(outcome), *self._required(case, outcome)]
        failed = [finding for finding in findings if finding.failure]
        case = attrs.evolve(case, expected=attrs.evolve(outcome, traffic=Traffic()))
        if failed:
            case = attrs.evolve(
                case,
                tape=run_tape(case.tape, outcome.traffic),
                faults=[_pinned(fault, case, outcome) for fault in case.faults],
                predicate=_failure(failed, outcome),
                checkpoint=None,
            )
        severities = (fault.severity for fault in planned.faults)
        return StressCase(
            id=planned.id,
            fault=planned.fault,
            description=planned.description,
            category=planned.category,
            severity=max(severities, key=get_args(Severity).index, default="high"),
            checks=tuple(finding.check() for finding in findings),
            exit_code=outcome.exit_code,
            seconds=round(outcome.seconds, 4),
            ledger=outcome.traffic.ledger[: limits.CALLS],
            case=case,
        )

    def _asserted(self, outcome: Outcome) -> Iterator[_CheckResult]:
        for assertion in self.plan.assertions:
            if assertion.applies_to(outcome):
                breach, shows = assertion.breach(outcome), _narrowed(assertion, outcome)
                yield _CheckResult(assertion.id, breach, shows, rule_in_words(assertion))

    def _required(self, case: Case, outcome: Outcome) -> Iterator[_CheckResult]:
        """What every run must do, whatever the plan asserts."""
        met = fired(outcome)
        yield _ending(outcome, self.plan.exit_codes if met else (0,), case.timeout)
        for why in outcome.traffic.exceeded[:1]:
            yield _CheckResult("run/limits", why, _missed(outcome))
        told = (a for a in self.plan.assertions if a.type == "no_unexpected_calls" and not a.tool)
        if not any(assertion.applies_to(outcome) for assertion in told):
            breach = Assertion(type="no_unexpected_calls").breach(outcome)
            yield _CheckResult("run/recorded", breach, _missed(outcome))
        judge = Judge(predicate=self.predicate)
        doubts = {doubt.kind: doubt.message for doubt in judge.doubts(case, outcome)}
        if case.faults:
            # In a pair, one fault may rightly keep the agent from ever meeting the other.
            why = "the fault never fired: nothing that it selects was asked for, or had its path"
            never = ~fault_fired(case.faults[0].id)
            yield _CheckResult("run/fired", why if "fault" in doubts else None, never)
        if outcome.traffic.stand_ins:  # It is listed so that a report shows that one was given.
            yield _CheckResult("run/stand-in", None)
        if case.checkpoint is not None:
            missed = "the run missed its checkpoint" if "checkpoint" in doubts else None
            yield _CheckResult("run/checkpoint", missed, ~case.failure(case.checkpoint))
        if self.predicate is not None:
            yield _predicate_check(judge.regardless(case, outcome), self.predicate, doubts)


def _predicate_check(
    verdict: Verdict, predicate: Predicate, doubts: Mapping[str, str]
) -> _CheckResult:
    if verdict is Verdict.INCONCLUSIVE:  # A check that could not be made has not passed.
        why = "".join(f": {message}" for message in list(doubts.values())[:1])
        return _CheckResult("run/predicate", f"the predicate could not judge the run{why}")
    showed = "the given failure showed" if verdict is Verdict.SEEN else None
    return _CheckResult("run/predicate", showed, predicate)


def _ending(outcome: Outcome, allowed: tuple[int, ...], seconds: float) -> _CheckResult:
    if outcome.timed_out:
        why = "the program did not end in time"
        return _CheckResult("run/exit", why, timed_out(), f"the run takes at most {seconds:g} s")
    if outcome.exit_code is None:
        return _CheckResult("run/exit", "the program printed more than the limit, and was stopped")
    if outcome.exit_code in allowed:
        return _CheckResult("run/exit", None)
    # An error's message may quote an argument, so only its type is told.
    error = _EXCEPTION.match(outcome.signature.error)
    ended = attrs.evolve(outcome.signature, error=error[0] if error else "", where="", causes=())
    why, may = f"the program ended with {ended}", f"exit {' or '.join(map(str, allowed))}"
    return _CheckResult("run/exit", why, same_failure(outcome), may)


def _missed(outcome: Outcome) -> Predicate:
    tool = next((call.tool for call in outcome.calls if call.missed), None)
    return Assertion(id="recorded-calls-only", type="no_unexpected_calls", tool=tool)


def _narrowed(assertion: Assertion, outcome: Outcome) -> Predicate:
    """The way in which it broke, so that `minimize` cannot trade that for an easier way."""
    if assertion.type == "no_unexpected_calls" and assertion.tool is None:
        return _missed(outcome)
    if assertion.type != "exactly_once_effect":
        return assertion
    twice = attrs.evolve(assertion, type="at_most_once_effect")
    if twice.breach(outcome):
        return twice
    # A program that cannot even start commits nothing either.
    return assertion & same_failure(outcome) if outcome.exit_code else assertion


def _failure(failed: list[_CheckResult], outcome: Outcome) -> Predicate | None:
    """The first failure that a case can store, in a run that meets a fault and ends as this did."""
    shown = [f.shows for f in failed if f.shows is not None and storable(f.shows)]
    if not shown:
        return None
    parts = shown[:1]
    if met := sorted(fired(outcome)):
        parts.append(reduce(or_, map(fault_fired, met)))
    if outcome.exit_code == 0:  # Or the smallest case would also crash, for a reason of its own.
        parts.append(exit_code(0))
    # Without these, the run would be no fair test.
    problems = {problem.kind for problem in outcome.problems} - shown[0].expected_problems()
    parts += [timed_out()] * ("timeout" in problems) + [_missed(outcome)] * ("miss" in problems)
    return reduce(and_, parts)


def _pinned(fault: Fault, case: Case, outcome: Outcome) -> Fault:
    """A fault at the nth match, aimed by identity instead, so that earlier turns can be removed."""
    ledger = outcome.traffic.ledger
    hit = [entry for entry in ledger if fault.id in entry.faults]
    is_counted = fault.select.occurrence > 1 and not fault.select.identity
    if not is_counted or len({entry.identity for entry in hit}) != 1:
        return fault
    providers = case.rules.providers if case.rules else ()
    reader = reader_for(case.tape, case.rules)
    if not any(Facts.of(each, reader, providers).identity == hit[0].identity for each in case.tape):
        return fault  # Its arguments differ from run to run.
    alike = {e.number for e in ledger if e.identity == hit[0].identity and not e.missed}
    nth = sum(number <= hit[0].number for number in alike)
    select = attrs.evolve(fault.select, identity=hit[0].identity, occurrence=nth)
    return attrs.evolve(fault, select=select)
