"""What came of a stress run. None of it quotes a prompt, an argument, a result or any output."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import attrs

from failarium._model.calls import LedgerEntry
from failarium._model.case import Case
from failarium._model.faults import Severity
from failarium._util.public import public
from failarium._util.to_json import Result
from failarium._workflows.stress.plan import BASELINE


@public
@attrs.frozen(kw_only=True)
class Check:
    """One requirement on a stressed run, and whether the run met it."""

    id: str
    """An assertion's id. The checks that every run gets have ids that begin with "run/"."""
    failure: str | None = None
    """Why the run did not meet it, or None if it did."""
    allowed: str | None = None
    """What would have met it, where `failure` does not make that plain."""

    @property
    def passed(self) -> bool:
        return self.failure is None


@public
@attrs.frozen(kw_only=True, repr=False)
class StressCase(Result):
    """One planned case, and how its run went."""

    id: str
    fault: str | None
    """Its fault's id, or a pair's ids joined by "+". None for the baseline."""
    description: str
    category: str
    severity: Severity
    checks: tuple[Check, ...]
    """The checks that applied to this run."""
    exit_code: int | None
    seconds: float
    ledger: tuple[LedgerEntry, ...]
    file: Path | None = None
    """Where the case was saved, if it failed and there is a report folder."""
    case: Case = attrs.field(repr=False, eq=False)
    """The case that was run. If it failed, its predicate describes that failure."""

    @property
    def name(self) -> str:
        return self.fault or BASELINE

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def failures(self) -> tuple[Check, ...]:
        return tuple(check for check in self.checks if not check.passed)

    def __repr__(self) -> str:
        failed = ", ".join(check.id for check in self.failures)
        return f"<StressCase {self.name}: {f'failed {failed}' if failed else 'passed'}>"


@public
@attrs.frozen(kw_only=True)
class Tally:
    """How many cases of one category passed."""

    passed: int
    cases: int

    @property
    def rate(self) -> float:
        return self.passed / self.cases


@public
@attrs.frozen(kw_only=True, repr=False)
class Stress(Result):
    """The result of `stress`: how each case of the plan went, in the plan's order."""

    name: str
    plan_hash: str
    plan_file: Path | None
    metadata: Mapping[str, str]
    planned: int
    cases: tuple[StressCase, ...]
    seconds: float
    reports: tuple[Path, ...] = ()
    live_calls: int | None = None
    """In live mode, how many requests went to a model."""
    live_tokens: int | None = None
    """What those cost, as far as the provider said."""
    not_run: tuple[str, ...] = ()
    """The names of the planned cases that were not run. `status` says why."""

    @property
    def status(self) -> Literal["complete", "baseline_failed", "interrupted"]:
        """Whether every planned case ran, or else what stopped the rest."""
        if len(self.cases) == self.planned:
            return "complete"
        return "baseline_failed" if any(map(stops_the_rest, self.cases)) else "interrupted"

    @property
    def passed(self) -> bool:
        """Whether every planned case ran and passed."""
        return self.status == "complete" and not self.failed

    @property
    def failed(self) -> int:
        return sum(not case.passed for case in self.cases)

    @property
    def categories(self) -> Mapping[str, Tally]:
        """How many cases passed, for each category of fault."""
        verdicts: defaultdict[str, list[bool]] = defaultdict(list)
        for case in self.cases:
            verdicts[case.category].append(case.passed)
        return {name: Tally(passed=sum(each), cases=len(each)) for name, each in verdicts.items()}

    def __repr__(self) -> str:
        passed = f"{len(self.cases) - self.failed:,} of {self.planned:,} cases passed"
        why = "" if self.status == "complete" else f", {self.status.replace('_', ' ')}"
        return f"<Stress {self.name!r}: {passed}{why}>"


def stops_the_rest(case: StressCase) -> bool:
    """Whether this is a failed baseline. Every fault would then be blamed for the same failure."""
    return case.fault is None and not case.passed
