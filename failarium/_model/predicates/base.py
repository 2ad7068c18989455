"""The predicate type, its three connectives, and the one rule for inconclusive runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from operator import or_
from typing import Any, ClassVar, NoReturn

import attrs

from failarium._model.outcome import Outcome, ProblemKind
from failarium._model.signature import Signature
from failarium._model.verdict import Verdict
from failarium._util.errors import invalid
from failarium._util.public import public
from failarium._util.to_json import all_fields, to_json

KINDS: dict[str, type["Predicate"]] = {}
"""The predicates that are plain data, by the name under which an archive stores them."""

Excused = frozenset[ProblemKind]

LATER = {"added_later": True}
"""Metadata for a field that an earlier release would refuse. It is stored only where it is set."""


@public
@attrs.frozen
class Doubt:
    """One reason why a run shows neither the failure nor its absence."""

    kind: str
    """A problem's kind, or "checkpoint", "report", "fault", "other_failure", "declared",
    "stand_in" or "predicate"."""
    message: str


@public
class Predicate(ABC):
    """A question about an outcome: did the target failure show?

    Combine predicates with `&`, `|` and `~`. Any function of an `Outcome` that returns a bool or a
    `Verdict` may stand wherever a predicate does, but only the built-in ones are stored in a case.

    To write your own, subclass this and define `holds`. You may also define `doubt` and
    `expected_problems`.
    """

    kind: ClassVar[str | None] = None

    def __init_subclass__(cls) -> None:
        # A user's class must not take over a stored kind: files would then mean something else.
        if cls.__dict__.get("kind") and cls.__module__.startswith(f"{__package__}."):
            KINDS[str(cls.kind)] = cls

    @staticmethod
    def of(check: "PredicateLike") -> "Predicate":
        """Return `check` as a predicate. A plain function of an outcome is wrapped."""
        if isinstance(check, Predicate):
            return check
        if not callable(check):
            raise invalid(f"a predicate must be a function of an outcome, not {check!r}")
        return Custom(check)

    def __call__(self, outcome: Outcome) -> Verdict:
        return self._judge(outcome, frozenset())

    def __and__(self, other: "PredicateLike") -> "Predicate":
        return All.joining(self, other)

    def __rand__(self, other: "PredicateLike") -> "Predicate":
        return All.joining(other, self)

    def __or__(self, other: "PredicateLike") -> "Predicate":
        return AnyOf.joining(self, other)

    def __ror__(self, other: "PredicateLike") -> "Predicate":
        return AnyOf.joining(other, self)

    def __invert__(self) -> "Predicate":
        return Not(self)

    def __bool__(self) -> NoReturn:
        raise TypeError("combine predicates with &, | and ~, not with `and`, `or` and `not`")

    def __repr__(self) -> str:
        """The expression that builds this predicate."""
        fields = attrs.astuple(self, recurse=False) if attrs.has(type(self)) else ()  # type: ignore[arg-type]
        return f"{self.kind or type(self).__name__}({', '.join(map(repr, fields))})"

    @abstractmethod
    def holds(self, outcome: Outcome) -> bool | Verdict:
        """Return whether `outcome` shows the failure.

        It is not called for a run that timed out, overflowed or missed the tape, unless
        `expected_problems` names that. To judge a run, call the predicate itself.
        """

    def expected_problems(self) -> frozenset[ProblemKind]:
        """Return the kinds of `Problem` that are part of the failure, such as "timeout"."""
        return frozenset()

    def _judge(self, outcome: Outcome, excused: Excused) -> Verdict:
        if {problem.kind for problem in outcome.problems} - excused - self.expected_problems():
            return Verdict.INCONCLUSIVE
        return Verdict.of(self.holds(outcome))

    def doubt(self, outcome: Outcome) -> Doubt | None:
        """Return the reason if `holds` is inconclusive for `outcome`, and otherwise None."""
        return None

    def _doubts(self, outcome: Outcome) -> Iterator[Doubt]:
        """All that speaks against trusting a run, even if one part settles the verdict alone."""
        asked = self.expected_problems()
        yield from (Doubt(p.kind, p.message) for p in outcome.problems if p.kind not in asked)
        yield from filter(None, (part.doubt(outcome) for part in self._walk()))

    def _bound(self, expected: Outcome, in_process: bool = False) -> "Predicate":
        """This predicate with every "same failure" in it pinned to the failure in `expected`."""
        return self

    def _walk(self) -> Iterator["Predicate"]:
        yield self


PredicateLike = Predicate | Callable[[Outcome], bool | Verdict]


def storable(predicate: Predicate) -> bool:
    return all(KINDS.get(part.kind or "") is type(part) for part in parts_of(predicate))


def parts_of(predicate: Predicate) -> Iterator[Predicate]:
    """The predicate, and all that it is made of."""
    return predicate._walk()


def stored_predicate(predicate: Predicate) -> dict[str, Any]:
    """Return a storable predicate as JSON values."""

    def members(value: object) -> Mapping[str, Any]:
        kind = {"kind": value.kind} if isinstance(value, Predicate) else {}
        fields = {name: item for name, item in all_fields(value).items() if name[0] != "_"}
        if isinstance(value, Signature) and value.causes is None:
            del fields["causes"]  # The first release had no such field, and a case keeps its id.
        for field in attrs.fields(type(value)):  # type: ignore[arg-type]
            if field.metadata == LATER and fields[field.name] == field.default:
                del fields[field.name]
        return {**kind, **fields}

    return dict(to_json(predicate, members))


@attrs.frozen(repr=False)
class Custom(Predicate):
    function: Callable[[Outcome], bool | Verdict]

    def holds(self, outcome: Outcome) -> bool | Verdict:
        return self.function(outcome)

    def __repr__(self) -> str:
        return str(getattr(self.function, "__qualname__", self.function))


@attrs.frozen(repr=False)
class _Connective(Predicate):
    parts: tuple[Predicate, ...] = attrs.field(validator=attrs.validators.min_len(1))

    @classmethod
    def joining(cls, *checks: PredicateLike) -> Predicate:
        """The connective over `checks`, flattened, so that a long chain does not nest."""
        sides = map(Predicate.of, checks)
        return cls(tuple(p for s in sides for p in (s.parts if isinstance(s, cls) else [s])))

    def holds(self, outcome: Outcome) -> Verdict:
        return self(outcome)

    def expected_problems(self) -> Excused:
        return frozenset().union(*(part.expected_problems() for part in self.parts))

    def _bound(self, expected: Outcome, in_process: bool = False) -> Predicate:
        return type(self)(tuple(part._bound(expected, in_process) for part in self.parts))

    def _walk(self) -> Iterator[Predicate]:
        yield self
        for part in self.parts:
            yield from part._walk()


@attrs.frozen(repr=False)
class All(_Connective):
    kind = "all"

    def _judge(self, outcome: Outcome, excused: Excused) -> Verdict:
        # In `timed_out() & stderr_contains(...)`, the second part judges a run that timed out.
        excused |= self.expected_problems()
        verdict = Verdict.SEEN
        for part in self.parts:
            if verdict is not Verdict.NOT_SEEN:  # so that an earlier part can guard a later one
                verdict &= part._judge(outcome, excused)
        return verdict

    def __repr__(self) -> str:
        return " & ".join(map(_operand, self.parts))


@attrs.frozen(repr=False)
class AnyOf(_Connective):
    kind = "any"

    def _judge(self, outcome: Outcome, excused: Excused) -> Verdict:
        return reduce(or_, (part._judge(outcome, excused) for part in self.parts))

    def __repr__(self) -> str:
        return " | ".join(map(_operand, self.parts))


@attrs.frozen(repr=False)
class Not(Predicate):
    kind = "not"
    part: Predicate

    def holds(self, outcome: Outcome) -> Verdict:
        return self(outcome)

    def _judge(self, outcome: Outcome, excused: Excused) -> Verdict:
        return ~self.part._judge(outcome, excused)

    def _bound(self, expected: Outcome, in_process: bool = False) -> Predicate:
        return Not(self.part._bound(expected, in_process))

    def _walk(self) -> Iterator[Predicate]:
        yield self
        yield from self.part._walk()

    def __repr__(self) -> str:
        return f"~{_operand(self.part)}"


@attrs.frozen(repr=False)
class Checked(Predicate):
    """A predicate that judges only the runs that reached a checkpoint."""

    part: Predicate
    checkpoint: Predicate

    def holds(self, outcome: Outcome) -> Verdict:
        return Verdict.INCONCLUSIVE if self.doubt(outcome) else self.part(outcome)

    def expected_problems(self) -> Excused:
        return self.part.expected_problems()

    def _doubts(self, outcome: Outcome) -> Iterator[Doubt]:
        yield from self.part._doubts(outcome)
        yield from filter(None, [self.doubt(outcome)])

    def doubt(self, outcome: Outcome) -> Doubt | None:
        excused = frozenset(problem.kind for problem in outcome.problems)  # judged elsewhere
        if self.checkpoint._judge(outcome, excused) is Verdict.SEEN:
            return None
        return Doubt("checkpoint", f"it missed the checkpoint {self.checkpoint!r}")

    def __repr__(self) -> str:
        return f"{self.part!r}, with the checkpoint {self.checkpoint!r}"


def _operand(predicate: Predicate) -> str:
    return f"({predicate!r})" if isinstance(predicate, _Connective) else repr(predicate)
