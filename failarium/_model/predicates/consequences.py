"""Predicates over what a run did to the world, and over the faults that it met."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal, get_args

import attrs

from failarium._model.calls import Call, LedgerEntry
from failarium._model.faults import check_identity
from failarium._model.outcome import Outcome
from failarium._model.predicates.base import LATER, Excused, Predicate
from failarium._util import jsonpath, limits, validators
from failarium._util.errors import invalid
from failarium._util.public import public
from failarium._util.to_json import to_document
from failarium._util.wording import times

Type = Literal[
    "exactly_once_effect",
    "at_most_once_effect",
    "forbidden_effect",
    "max_commits",
    "max_calls",
    "require_verification_before_retry",
    "no_unexpected_calls",
    "deadline",
]

_ONCE = ("effect",), ("per_identity",)
_TAKES: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "exactly_once_effect": _ONCE,
    "at_most_once_effect": _ONCE,
    "forbidden_effect": (("effect",), ()),
    "max_commits": (("effect", "max"), ("per_identity", "identity")),
    "max_calls": (("max",), ("tool",)),
    "require_verification_before_retry": (
        ("effect", "verification_tool"),
        ("verification_path", "verification_value"),
    ),
    "no_unexpected_calls": ((), ("tool",)),
    "deadline": (("duration",), ()),
}
"""The fields that each type needs, and those that it may have."""
_COMMITS = {"exactly_once_effect": {1}, "at_most_once_effect": {0, 1}, "forbidden_effect": {0}}


def fault_fired(id: str) -> Predicate:
    """A predicate: the case's fault with this id changed at least one answer."""
    return FaultFired(id)


def fired(outcome: Outcome) -> set[str]:
    return {fault for entry in outcome.traffic.ledger for fault in entry.faults}


def _made(outcome: Outcome, tool: str | None) -> list[Call]:
    """The calls of a tool that were sent, or that the ledger saw succeed inside the program."""
    named = (call for call in outcome.calls if call.tool == tool)
    return [call for call in named if call.sent or (call.entry and not call.error)]


@attrs.frozen(repr=False)
class FaultFired(Predicate):
    kind = "fault_fired"
    id: str = attrs.field(validator=validators.identifier)

    def holds(self, outcome: Outcome) -> bool:
        return self.id in fired(outcome)


@public
@attrs.frozen(kw_only=True, repr=False)
class Assertion(Predicate):
    """A rule that every run must keep. Used as a predicate, it is seen when the rule is broken."""

    kind = "assertion"

    id: str = attrs.field(default="assertion", validator=validators.identifier)
    type: Type = attrs.field(validator=validators.one_of(*get_args(Type)))
    effect: str | None = None
    """The name of one of the case's effects. Any other name is taken for a tool's."""
    per_identity: bool = False
    """Count the commits of each identity apart, for a run that makes several refunds."""
    identity: str | None = attrs.field(
        default=None, validator=validators.each(check_identity), metadata=LATER
    )
    """Count only the calls whose `identity` in the ledger begins with this."""
    tool: str | None = None
    max: int | None = attrs.field(default=None, validator=validators.between(0, limits.CALLS))
    verification_tool: str | None = None
    verification_path: str | None = attrs.field(default=None, validator=validators.jsonpath)
    verification_value: Any = attrs.field(default=None, hash=False)
    duration: float | None = attrs.field(
        default=None, converter=validators.duration, metadata=validators.RAW
    )
    faults: tuple[str, ...] = attrs.field(default=(), converter=validators.texts)
    """If given, the rule applies only to runs in which one of these faults fired."""
    include_baseline: bool = False
    """With `faults`, it also applies to a run in which none fired."""

    def __attrs_post_init__(self) -> None:
        needed, optional = _TAKES[self.type]
        given = to_document(self).keys() - {"id", "type", "faults", "include_baseline"}
        if lacking := [name for name in needed if name not in given]:
            raise invalid(f"an assertion of the type {self.type} needs {' and '.join(lacking)}")
        if extra := sorted(given - {*needed, *optional}):
            raise invalid(f"an assertion of the type {self.type} takes no {' or '.join(extra)}")
        if self.verification_value is not None and self.verification_path is None:
            raise invalid("verification_value needs a verification_path that says where it is")

    def __repr__(self) -> str:
        given = ", ".join(f"{name}={value!r}" for name, value in to_document(self).items())
        return f"Assertion({given})"

    def holds(self, outcome: Outcome) -> bool:
        return self.applies_to(outcome) and self.breach(outcome) is not None

    def expected_problems(self) -> Excused:
        asked: dict[str, Excused] = {
            "no_unexpected_calls": frozenset({"miss"}),
            "deadline": frozenset({"timeout"}),
        }
        return asked.get(self.type, frozenset())

    def applies_to(self, outcome: Outcome) -> bool:
        """Return whether the faults that fired in the run are those that this is about."""
        met = fired(outcome)
        if not self.faults:
            return True
        return not met.isdisjoint(self.faults) if met else self.include_baseline

    def breach(self, outcome: Outcome) -> str | None:
        """Say how the run broke this assertion, if it did, without quoting the run's content."""
        if self.type in (*_COMMITS, "max_commits"):
            return self._miscounted(outcome)
        if self.type == "require_verification_before_retry":
            return next(self._blind_retries(outcome), None)
        sent = _made(outcome, self.tool) if self.tool else [c for c in outcome.calls if c.sent]
        if self.type == "max_calls" and len(sent) > (self.max or 0):
            return (
                f"{self.tool or 'a tool'} was called {times(len(sent))}; at most {self.max} may be"
            )
        if self.type == "no_unexpected_calls":
            missed = sum(call.missed for call in sent) if self.tool else len(outcome.misses)
            if missed:
                what = f"a call of {self.tool}" if self.tool else "a request"
                return f"{what} had no recorded answer, {times(missed)}"
        if self.type == "deadline" and outcome.seconds > (self.duration or 0):
            return f"the run took {outcome.seconds:.1f} s; at most {self.duration:g} s are allowed"
        return None

    def _attempts(self, outcome: Outcome) -> list[tuple[LedgerEntry | None, str]]:
        """The ledger's entry for each call of the effect, with its identity."""
        if self.effect in outcome.traffic.effects:
            entries = outcome.traffic.ledger
            return [(e, e.effect_identity or "") for e in entries if e.effect == self.effect]
        return [(call.entry, call.identity) for call in _made(outcome, self.effect)]

    def _miscounted(self, outcome: Outcome) -> str | None:
        declared = self.effect in outcome.traffic.effects
        commits = Counter(
            identity if self.per_identity else ""
            for entry, identity in self._attempts(outcome)
            if (not declared or (entry and entry.committed))
            and (entry.identity if entry else identity).startswith(self.identity or "")
        )
        count = max(commits.values(), default=0)
        if count in _COMMITS.get(self.type, range((self.max or 0) + 1)):
            return None
        if not count:
            return f"{self.effect} was never committed"
        whose = " for one identity" if self.per_identity or self.identity else ""
        bound = "" if self.max is None else f", and the limit is {self.max:,}"
        return f"{self.effect} was committed {times(count)}{whose}{bound}"

    def _blind_retries(self, outcome: Outcome) -> Iterator[str]:
        checks = [c.entry.number for c in outcome.calls if c.entry and self._verifies(c)]
        attempts = [(entry, identity) for entry, identity in self._attempts(outcome) if entry]
        lost: dict[str, int] = {}
        for entry, identity in sorted(attempts, key=lambda pair: pair[0].number):
            if identity in lost and not any(lost[identity] < at < entry.number for at in checks):
                yield (
                    f"{self.effect} was tried again (request {entry.number}) after its answer was "
                    f"lost (request {lost[identity]}), unverified by {self.verification_tool}"
                )
            if entry.ambiguous:
                lost[identity] = entry.number

    def _verifies(self, call: Call) -> bool:
        answered = call.entry and call.entry.delivered and 200 <= (call.entry.status or 0) < 300
        if call.tool != self.verification_tool or not answered or call.error:
            return False
        if self.verification_path is None:
            return True
        found, wanted = jsonpath.find(self.verification_path, call.reply), self.verification_value
        return any(  # Python takes True for 1, and JSON does not.
            wanted is None or (value, isinstance(value, bool)) == (wanted, isinstance(wanted, bool))
            for value in found.values()
        )
