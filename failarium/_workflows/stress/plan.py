"""A plan: the faults to try, and what must be true whatever happens."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from math import isqrt
from typing import Any, NoReturn

import attrs

from failarium._model.faults import Fault, Select, faults
from failarium._model.manifest import canonical
from failarium._model.predicates.consequences import Assertion
from failarium._model.rules import Effect, Rules
from failarium._util import limits, validators
from failarium._util.errors import invalid
from failarium._util.frozen import FrozenMap
from failarium._util.public import public
from failarium._util.regex import compile_regex
from failarium._util.to_json import to_document
from failarium._util.validators import check_count

BASELINE = "baseline"
_ID_DIGITS = 16


def _digest(document: Any) -> str:
    return hashlib.sha256(canonical(document)).hexdigest()


@public
@attrs.frozen(repr=False)
class PlannedCase:
    """One run that a plan asks for: the baseline, one fault, or a pair."""

    faults: tuple[Fault, ...] = ()

    @property
    def id(self) -> str:
        """A hash of what its faults do. It is the same on every machine and for every recording."""
        acts = [[f.id, to_document(f.select), to_document(f._steps())] for f in self.faults]
        return _digest(acts)[:_ID_DIGITS]

    @property
    def fault(self) -> str | None:
        """Its fault's id, or a pair's ids joined by "+". None for the baseline."""
        return "+".join(fault.id for fault in self.faults) or None

    @property
    def name(self) -> str:
        return self.fault or BASELINE

    @property
    def category(self) -> str:
        """That of its fault, or else "baseline" or "pair"."""
        return {0: BASELINE, 2: "pair"}.get(len(self.faults)) or self.faults[0].category

    @property
    def description(self) -> str:
        return "; and ".join(filter(None, (fault.description for fault in self.faults)))

    def __repr__(self) -> str:
        return f"<PlannedCase {self.id} {self.name}>"


def _assertions(given: Iterable[Assertion]) -> tuple[Assertion, ...]:
    return validators.items(given)


def _codes(given: Iterable[int]) -> tuple[int, ...]:
    return validators.items(given)


@public
@attrs.frozen(kw_only=True, repr=False)
class Plan(Rules):
    """The faults that `stress` tries, and the assertions that it checks. It mirrors a plan file."""

    faults: tuple[Fault, ...] = attrs.field(default=(), converter=faults)
    assertions: tuple[Assertion, ...] = attrs.field(default=(), converter=_assertions)
    exit_codes: tuple[int, ...] = attrs.field(default=(0,), converter=_codes)
    """How the program may end once a fault has fired. The baseline must exit 0."""
    metadata: Mapping[str, str] = attrs.field(default=FrozenMap(), converter=validators.text_map)

    def __attrs_post_init__(self) -> None:
        kinds = {"effects": Effect, "faults": Fault, "assertions": Assertion}
        for section, cls in kinds.items():
            for at, item in enumerate(getattr(self, section)):
                if not isinstance(item, cls):
                    _refuse(f"expected a {cls.__name__}, not {item!r:.60}", f"{section}[{at}]")
        limits.check("the plan", len(self.faults) + 1, limits.CASES, "cases")
        _check_unique("agent.effects[{}].name", [effect.name for effect in self.effects])
        _check_unique("agent.faults[{}].id", [fault.id for fault in self.faults])
        _check_unique("agent.assertions[{}].id", [each.id for each in self.assertions])
        _check_unique("agent.adapters.providers[{}].name", [p.name for p in self.providers])
        _check_unique("matching.rules[{}].name", [rule.name for rule in self.matching.rules])
        for at, fault in enumerate(self.faults):
            if fault.id == BASELINE:
                _refuse(f"{BASELINE!r} names the case that has no fault", f"faults[{at}].id")
            covering = (_covers(effect.select, fault.select) for effect in self.effects)
            if fault._loses_a_commit() and not any(covering):
                why = "a lost response needs an effect that selects the same tool or path_regex"
                _refuse(why, f"faults[{at}].committed_response_lost")
        self._check_references()

    @property
    def hash(self) -> str:
        """A SHA-256 of the plan's content, however it was written down."""
        return _digest(to_document(self))

    def cases(
        self,
        *,
        only: Iterable[str] = (),
        budget: int | None = None,
        seed: int = 0,
        pairs: int = 0,
    ) -> tuple[PlannedCase, ...]:
        """Return the baseline, a case for each fault, and any pairs. `stress` describes the
        options."""
        check_count("pairs", pairs, least=0, most=limits.CASES)
        check_count("budget", budget, most=limits.CASES)
        if only := validators.texts(only):
            return self._named(only, pairs, seed)
        chosen = [PlannedCase((fault,)) for fault in self.faults] + self._pairs(pairs, seed)
        if budget is not None:
            chosen = [chosen[at] for at in _sample(len(chosen), budget - 1, seed)]
        if sum(len(case.faults) == 1 for case in chosen) >= self.limits.max_cases:
            why = f"the plan has more than {self.limits.max_cases:,} cases"
            _refuse(f"{why}; raise the limit, or set a budget", "limits.max_cases")
        limits.check("the plan", len(chosen) + 1, limits.CASES, "cases")
        return PlannedCase(), *chosen

    def __repr__(self) -> str:
        return f"<Plan of {len(self.faults):,} faults and {len(self.assertions):,} assertions>"

    def _rules(self) -> Rules:
        return Rules(**{field.name: getattr(self, field.name) for field in attrs.fields(Rules)})

    def _check_references(self) -> None:
        effects, ids = {effect.name for effect in self.effects}, {f.id for f in self.faults}
        for at, assertion in enumerate(self.assertions):
            if assertion.effect is not None and assertion.effect not in effects:
                _refuse(f"no effect is named {assertion.effect!r}", f"assertions[{at}].effect")
            for id in sorted(set(assertion.faults) - ids):
                _refuse(f"no fault has the id {id!r}", f"assertions[{at}].faults")

    def _pairs(self, most: int, seed: int) -> list[PlannedCase]:
        pairs = []
        for number in _sample(len(self.faults) * (len(self.faults) - 1) // 2, most, seed):
            second = (1 + isqrt(1 + 8 * number)) // 2  # Pairs are numbered without being listed.
            first = number - second * (second - 1) // 2
            pairs.append(PlannedCase((self.faults[first], self.faults[second])))
        return pairs

    def _named(self, names: Sequence[str], pairs: int, seed: int) -> tuple[PlannedCase, ...]:
        by_id = {fault.id: fault for fault in self.faults}
        listed = [
            PlannedCase(),
            *(PlannedCase((f,)) for f in self.faults),
            *self._pairs(pairs, seed),
        ]
        known = {key: case for case in listed for key in (case.id, case.name)}
        for name in names:
            first, _, second = name.partition("+")
            if first != second and {first, second} <= by_id.keys():
                known[name] = PlannedCase((by_id[first], by_id[second]))
            elif name not in known:
                raise invalid(f"the plan has no case {name!r}; --list shows their ids and faults")
        return tuple({known[name].id: known[name] for name in names}.values())


def _refuse(why: str, where: str) -> NoReturn:
    path = where if where.startswith(("agent.", "matching.")) else f"agent.{where}"
    raise invalid(f"{why} @ $.{path}")


def _check_unique(where: str, names: Sequence[str]) -> None:
    first: dict[str, int] = {}
    for at, name in enumerate(names):
        if name and first.setdefault(name, at) != at:
            _refuse(f"{name!r} is used twice", where.format(at))


def _covers(effect: Select, fault: Select) -> bool:
    if fault.tool and fault.tool == effect.tool:
        return True
    if not (effect.path_regex and fault.path_regex):
        return False
    literal = fault.path_regex.strip("^$").replace("\\", "")
    return effect.path_regex == fault.path_regex or bool(
        compile_regex(effect.path_regex).search(literal)
    )


def _sample(total: int, most: int, seed: int) -> list[int]:
    """Some numbers below `total`, in order. Unlike `random`, a hash never changes its ways."""
    if most >= total:
        return list(range(total))
    draws: Iterator[int] = (int(_digest([seed, draw]), 16) % total for draw in count())
    chosen: set[int] = set()
    while len(chosen) < most:
        chosen.add(next(draws))
    return sorted(chosen)
