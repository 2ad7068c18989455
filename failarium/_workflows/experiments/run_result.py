"""A run: many trials of one case, with all that each of them showed."""

import json
import os
from collections import defaultdict
from itertools import chain
from pathlib import Path

import attrs

from failarium._archive import Archive, saved_runs, tape
from failarium._archive.saved_runs import OutputStore, RunConditions, TrialRecord
from failarium._model import decode
from failarium._model.calls import Call, LedgerEntry, Miss, Traffic
from failarium._model.case import Case
from failarium._model.judge import Judgement, ending
from failarium._model.outcome import Outcome, Problem, tails
from failarium._model.predicates.base import Doubt
from failarium._model.signature.released import released_signature
from failarium._model.tape import Tape
from failarium._model.test_report import ReportedTest, TestReport
from failarium._model.verdict import Verdict
from failarium._util import limits
from failarium._util.blob import Blob
from failarium._util.errors import FailariumError, invalid
from failarium._util.public import public
from failarium._util.stats import Rate
from failarium._util.to_json import Result, all_fields, to_json
from failarium.sdk._frames import load_json

_MOST_ENDINGS = 20


@public
@attrs.frozen(kw_only=True)
class TrialEnding:
    """A group of trials that ended in the same way."""

    verdict: Verdict
    doubt: Doubt | None
    ended: str
    count: int
    first: int
    """The index of the first of them."""


@public
@attrs.frozen(kw_only=True, repr=False)
class Run(Result):
    """The result of `repeat`: many trials of one case under the same conditions."""

    case: Case = attrs.field(repr=False)
    trials: tuple[TrialRecord, ...] = attrs.field(repr=False)
    """The trials that ended, in index order."""
    status: saved_runs.RunStatus
    planned: int
    conditions: RunConditions
    path: Path | None
    """Where it is saved."""
    _store: OutputStore = attrs.field(eq=False)
    live_calls: int | None = None
    """In live mode, how many requests went to a model."""
    live_tokens: int | None = None
    """What those cost, as far as the provider said."""

    @staticmethod
    def read(path: str | os.PathLike[str]) -> "Run":
        """Open a saved run, even an unfinished one. Output is read and checked when asked for."""
        header = saved_runs.read_header(folder := Path(path))
        if header.kind != "repeat":
            inner = ", ".join(map(str, saved_runs.inner_runs(folder))) or "it has none yet"
            raise invalid(f"{folder} is a {header.kind}; name one of its runs: {inner}")
        if header.planned is None or header.conditions is None:
            raise FailariumError(f"{folder} does not say how it was run", code="format_error")
        if (case := Archive.read(folder / saved_runs.CASE)).id != header.case_id:
            raise FailariumError(f"the case in {folder} was replaced", code="integrity_error")
        trials = saved_runs.read_trials(folder)
        if header.status == "complete" and len(trials) < header.planned:
            message = f"{folder} made {header.planned:,} trials, but holds {len(trials):,}"
            raise FailariumError(message, code="integrity_error")
        return Run(
            case=case,
            trials=tuple(trials),
            status=header.status,
            planned=header.planned,
            conditions=_in_todays_words(header.conditions, case),
            path=folder.absolute(),
            store=OutputStore(folder.absolute()),
        )

    @property
    def case_id(self) -> str:
        return self.case.id

    @property
    def isolated(self) -> bool:
        return self.conditions.isolated

    @property
    def seen(self) -> int:
        return self._count(Verdict.SEEN)

    @property
    def not_seen(self) -> int:
        return self._count(Verdict.NOT_SEEN)

    @property
    def inconclusive(self) -> int:
        return self._count(Verdict.INCONCLUSIVE)

    @property
    def rate(self) -> Rate:
        """How often the target showed in the trials that were conclusive."""
        return Rate(hits=self.seen, runs=self.seen + self.not_seen)

    @property
    def interval(self) -> tuple[float, float]:
        """The rate's exact 95% interval."""
        return self.rate.interval()

    @property
    def endings(self) -> tuple[TrialEnding, ...]:
        """The commonest ways in which trials ended, up to 20 for each verdict."""
        groups = defaultdict(list)
        for trial in self.trials:
            groups[trial.verdict, trial.doubt, trial.ended].append(trial.index)
        found = [
            TrialEnding(
                verdict=verdict, doubt=doubt, ended=ended, count=len(indices), first=indices[0]
            )
            for (verdict, doubt, ended), indices in groups.items()
        ]
        found.sort(key=lambda ending: -ending.count)
        by_verdict = ([e for e in found if e.verdict is verdict] for verdict in Verdict)
        return tuple(ending for some in by_verdict for ending in some[:_MOST_ENDINGS])

    def trial(self, index: int) -> TrialRecord:
        """Return the trial with this index. A run that was cut short may lack some."""
        for trial in chain(self.trials[index : index + 1], self.trials):
            if trial.index == index:
                return trial
        held = f"its {len(self.trials):,} trials are counted from 0"
        raise invalid(f"{self.path or 'the run'} has no trial {index!r}; {held}")

    def outcome(self, index: int) -> Outcome:
        """Return one trial's whole outcome: its output, traffic and test report."""
        return attrs.evolve(_restored(self.trial(index), self._store), isolated=self.isolated)

    def _count(self, verdict: Verdict) -> int:
        return sum(trial.verdict is verdict for trial in self.trials)

    def _unless_interrupted(self) -> "Run":
        """For work that cannot go on from a part of a run."""
        if self.status == "interrupted":
            raise KeyboardInterrupt
        return self

    def _doubts(self) -> list[str]:
        """Why trials were inconclusive, the commonest cause first."""
        total = len(self.trials)
        return [f"{e.doubt.message} ({e.count} of {total} trials)" for e in self.endings if e.doubt]

    def __repr__(self) -> str:
        return f"<Run {self.status}: seen in {self.rate}, {self.inconclusive:,} inconclusive>"


@attrs.frozen(kw_only=True)
class _Details:
    """What an outcome holds besides its exit code, its output and its tape."""

    problems: tuple[Problem, ...] = ()
    tests: tuple[ReportedTest, ...] | None = None
    report_problem: str | None = None
    calls: tuple[Call, ...] = ()
    misses: tuple[Miss, ...] = ()
    used: tuple[int | None, ...] = ()
    loose: int = 0
    stand_ins: tuple[str, ...] = ()
    ledger: tuple[LedgerEntry, ...] = ()
    effects: tuple[str, ...] = ()
    exceeded: tuple[str, ...] = ()

    def dumped(self) -> Blob:
        return Blob.of(json.dumps(to_json(self, all_fields)))


_OF_TRAFFIC = attrs.fields_dict(_Details).keys() & attrs.fields_dict(Traffic).keys()


def recorded(index: int, outcome: Outcome, judgement: Judgement, store: OutputStore) -> TrialRecord:
    """The record of a trial, whose content is then in `store`."""
    traffic, report = outcome.traffic, outcome.report
    details = _Details(
        problems=outcome.problems,
        tests=report.tests if report else None,
        report_problem=report.problem if report else None,
        **{name: getattr(traffic, name) for name in _OF_TRAFFIC},
    )
    return TrialRecord(
        index=index,
        verdict=judgement.verdict,
        doubt=judgement.doubt,
        exit_code=outcome.exit_code,
        ended=ending(outcome) + (", after a stand-in answer" if traffic.stand_ins else ""),
        seconds=round(outcome.seconds, 6),
        stdout=store.put(outcome.stream("stdout")),
        stderr=store.put(outcome.stream("stderr")),
        details=None if details == _Details() else store.put(details.dumped()),
        tape=store.put(Blob.of(tape.dump(traffic.tape))) if traffic.tape else None,
    )


def _restored(record: TrialRecord, store: OutputStore) -> Outcome:
    details, what = _Details(), f"the record of trial {record.index}"
    if record.details is not None:
        # Leniently, since a tool's arguments are whatever a model made of them.
        with limits.memory_errors(what):
            document = load_json(store.get(record.details).read())
        details = decode.decode(document, _Details, what=what, code="format_error")
    report = TestReport(tests=details.tests or (), problem=details.report_problem)
    return Outcome(
        exit_code=record.exit_code,
        stdout=store.get(record.stdout),
        stderr=store.get(record.stderr),
        seconds=record.seconds,
        problems=details.problems,
        report=None if details.tests is None else report,
        traffic=Traffic(
            tape=Tape() if record.tape is None else tape.load(store.get(record.tape).read(), what),
            **{name: getattr(details, name) for name in _OF_TRAFFIC},
        ),
    )


def _in_todays_words(conditions: RunConditions, case: Case) -> RunConditions:
    """The first release described the case's failure otherwise, which is no change of target."""
    now = case.expected.signature
    then = released_signature(case.expected.exit_code, *tails(case.expected))
    if f"<{then}>" in repr(case.target()):  # The case has that very signature stored.
        return conditions
    return attrs.evolve(conditions, target=conditions.target.replace(f"<{then}>", f"<{now}>"))
