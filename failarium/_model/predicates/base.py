"""The predicate type, its three connectives, and the one rule for inconclusive runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import reduce
from operator import or_
from typing import Any, ClassVar, NoReturn

import attrs

from failarium._model.outcome import Outcome, ProblemKind
from failarium._model.verdict import Verdict
from failarium._util.errors import invalid

KINDS: dict[str, type["Predicate"]] = {}
"""The predicates that are plain data, by the name under which an archive stores them."""

Excused = frozenset[ProblemKind]


@attrs.frozen
class Doubt:
    """Why a run says nothing either way."""

    kind: str
    """A problem's kind, or checkpoint, report, fault, other_failure, declared or predicate."""
    message: str


class Predicate(ABC):
    """A question about an outcome: did the target failure show?

    Combine predicates with `&`, `|` and `~`. Any function of an `Outcome` that returns a bool or a
    `Verdict` may stand wherever a predicate does, but only the built-in ones are stored in a case.
    """

    kind: ClassVar[str | None] = None

    def __init_subclass__(cls) -> None:
        if kind := cls.__dict__.get("kind"):
            KINDS[kind] = cls

    @staticmethod
    def of(check: "PredicateLike") -> "Predicate":
        """`check` as a predicate."""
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
    def _holds(self, outcome: Outcome) -> bool | Verdict:
        """The answer for a run that was a fair test."""

    def _asks_for(self) -> Excused:
        """The problems that are the very thing this predicate looks for."""
        return frozenset()

    def _judge(self, outcome: Outcome, excused: Excused) -> Verdict:
        if {problem.kind for problem in outcome.problems} - excused - self._asks_for():
            return Verdict.INCONCLUSIVE
        return Verdict.of(self._holds(outcome))

    def _doubt(self, outcome: Outcome) -> Doubt | None:
        """Why this predicate, apart from its parts, cannot judge a run that was a fair test."""
        return None

    def _doubts(self, outcome: Outcome) -> Iterator[Doubt]:
        """All that speaks against trusting a run, even if one part settles the verdict alone."""
        asked = self._asks_for()
        yield from (Doubt(p.kind, p.message) for p in outcome.problems if p.kind not in asked)
        yield from filter(None, (part._doubt(outcome) for part in self._walk()))

    def _bound(self, expected: Outcome) -> "Predicate":
        """This predicate with every "same failure" in it pinned to the failure in `expected`."""
        return self

    def _walk(self) -> Iterator["Predicate"]:
        yield self


PredicateLike = Predicate | Callable[[Outcome], bool | Verdict]


def storable(predicate: Predicate) -> bool:
    return all(part.kind for part in predicate._walk())


def to_data(predicate: Predicate) -> dict[str, Any]:
    """A storable predicate as JSON values."""

    def plain(value: Any) -> Any:
        if isinstance(value, tuple):
            return list(map(plain, value))
        if not attrs.has(type(value)):
            return value
        fields = {name: plain(item) for name, item in attrs.asdict(value, recurse=False).items()}
        return {"kind": value.kind, **fields} if isinstance(value, Predicate) else fields

    return dict(plain(predicate))


@attrs.frozen(repr=False)
class Custom(Predicate):
    function: Callable[[Outcome], bool | Verdict]

    def _holds(self, outcome: Outcome) -> bool | Verdict:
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

    def _holds(self, outcome: Outcome) -> Verdict:
        return self(outcome)

    def _asks_for(self) -> Excused:
        return frozenset().union(*(part._asks_for() for part in self.parts))

    def _bound(self, expected: Outcome) -> Predicate:
        return type(self)(tuple(part._bound(expected) for part in self.parts))

    def _walk(self) -> Iterator[Predicate]:
        yield self
        for part in self.parts:
            yield from part._walk()


@attrs.frozen(repr=False)
class All(_Connective):
    kind = "all"

    def _judge(self, outcome: Outcome, excused: Excused) -> Verdict:
        # In `timed_out() & stderr_contains(...)`, the second part judges a run that timed out.
        excused |= self._asks_for()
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

    def _holds(self, outcome: Outcome) -> Verdict:
        return self(outcome)

    def _judge(self, outcome: Outcome, excused: Excused) -> Verdict:
        return ~self.part._judge(outcome, excused)

    def _bound(self, expected: Outcome) -> Predicate:
        return Not(self.part._bound(expected))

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

    def _holds(self, outcome: Outcome) -> Verdict:
        return Verdict.INCONCLUSIVE if self._doubt(outcome) else self.part(outcome)

    def _asks_for(self) -> Excused:
        return self.part._asks_for()

    def _doubts(self, outcome: Outcome) -> Iterator[Doubt]:
        yield from self.part._doubts(outcome)
        yield from filter(None, [self._doubt(outcome)])

    def _doubt(self, outcome: Outcome) -> Doubt | None:
        excused = frozenset(problem.kind for problem in outcome.problems)  # judged elsewhere
        if self.checkpoint._judge(outcome, excused) is Verdict.SEEN:
            return None
        return Doubt("checkpoint", f"it missed the checkpoint {self.checkpoint!r}")

    def __repr__(self) -> str:
        return f"{self.part!r}, with the checkpoint {self.checkpoint!r}"


def _operand(predicate: Predicate) -> str:
    return f"({predicate!r})" if isinstance(predicate, _Connective) else repr(predicate)
