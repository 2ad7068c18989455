"""Compare: what is different between two trials, runs or cases?"""

import os
from collections.abc import Callable, Iterator, Mapping
from itertools import dropwhile, islice, zip_longest
from typing import Any, Literal

import attrs

from failarium._archive.saved_runs import StoredContent, TrialRecord
from failarium._cases.output_diff import diff
from failarium._cases.swap_source import Roles
from failarium._model.calls import Difference
from failarium._model.case import Case
from failarium._model.judge import ending
from failarium._model.outcome import STREAMS, Outcome
from failarium._model.tape import Exchange, Tape
from failarium._model.verdict import Verdict
from failarium._traffic import differences
from failarium._traffic.interpret import Interpreter, interpreter
from failarium._traffic.turns import Turn, turns
from failarium._util.errors import invalid
from failarium._util.public import public
from failarium._util.stats import Rate, p_value
from failarium._util.to_json import Result
from failarium._util.wording import brief, some
from failarium._workflows.experiments.changes import Change, case_changes, condition_changes
from failarium._workflows.experiments.experiment import Subject, as_case, load_subject
from failarium._workflows.experiments.run_result import Run
from failarium.sdk._frames import dump_json, load_json

DivergentPart = Literal["request", "response", "absent"]

_MOST_TURNS, _WIDEST_STEP = 50, 200
_MOST_DIFFERENCES = 5


@public
@attrs.frozen(kw_only=True)
class ComparisonSide:
    """One trial of a run, or the run that a case captured."""

    label: str
    case_id: str
    trial: int | None
    verdict: Verdict | None
    exit_code: int | None
    ended: str
    stdout: StoredContent
    stderr: StoredContent
    exchanges: int
    rate: Rate | None
    """How often the whole run showed the failure."""
    interval: tuple[float, float] | None


@public
@attrs.frozen(kw_only=True)
class Divergence:
    """The first exchange in which two runs' traffic differs by more than ids and times."""

    exchange: int
    """Its position, counted from 0."""
    part: DivergentPart
    """Whether the requests or the responses differ. "absent" means that only one side has this
    exchange: the other had stopped, or had asked for something unrecorded."""
    url: str
    differences: tuple[Difference, ...]
    """`recorded` is the first side's value, and `sent` the second's."""


@public
@attrs.frozen(kw_only=True)
class TurnPair:
    """What the model did in one turn on each side, in a line. None if a side had ended."""

    turn: int
    first: str | None
    second: str | None


@public
@attrs.frozen(kw_only=True, repr=False)
class Comparison(Result):
    """How two runs differ. It gives no verdict on a fix: `verify_fix` does."""

    first: ComparisonSide
    second: ComparisonSide
    stdout_diff: str
    stderr_diff: str
    traffic: Divergence | None
    changes: tuple[Change, ...]
    """What differs in what was run: files, command, variables and conditions."""
    p_value: float | None
    """For two runs: the chance of rates this far apart if the true ones are equal."""
    warnings: tuple[str, ...]
    """Why the two may not be comparable."""
    turns: tuple[TurnPair, ...] = ()
    """From the first turn in which the two conversations part, up to 50."""

    @property
    def same(self) -> bool:
        """Whether the exit code, the output and the traffic are all alike."""
        alike = self.first.exit_code == self.second.exit_code
        return alike and not (self.stdout_diff or self.stderr_diff or self.traffic)

    def __repr__(self) -> str:
        return f"<Comparison {'same' if self.same else 'different'}: {len(self.changes)} changes>"


def compare(
    first: Subject,
    second: Subject | None = None,
    *,
    trials: tuple[int | None, int | None] = (None, None),
    root: str | os.PathLike[str] = ".",
    capture: Mapping[str, Any] | None = None,
) -> Comparison:
    """Compare two cases or saved runs, or two trials of one run.

    Each side may be given by its path. It may also be a plain command, which is captured first.

    Args:
        trials: The index of each side's trial. By default, one run gives a trial that passed and
            one that showed the target, and two runs give the first trial of each.
        root: The folder in which a command is captured.
        capture: Options of `capture`, for a command.
    """
    if not (isinstance(trials, tuple | list) and len(trials) == 2):
        raise invalid(f"trials is a pair of indices, such as (0, 3), not {trials!r}")
    first = load_subject(first)
    if second is None:
        if not isinstance(first, Run):
            raise invalid("there is nothing to compare with; give a second case, run or command")
        left, right = _contrasting(first, trials)
        return _compare(left, right, list(_poor_contrast(left, right)) if None in trials else [])
    left, right = (
        _Compared.of(
            given if isinstance(given, Run) else as_case(given, root, capture or {}), index
        )
        for given, index in zip((first, load_subject(second)), trials, strict=True)
    )
    return _compare(left, right, [])


@attrs.frozen
class _Compared:
    case: Case
    outcome: Outcome
    tape: Tape
    run: Run | None = None
    trial: TrialRecord | None = None

    @classmethod
    def of(cls, given: Case | Run, index: int | None) -> "_Compared":
        if isinstance(given, Case):
            if index is not None:
                raise invalid(f"{given.name!r} is a case, so it has no trial {index}")
            return cls(given, given.expected, given.tape)
        trial = given.trial(given.trials[0].index if index is None and given.trials else index or 0)
        outcome = given.outcome(trial.index)
        return cls(given.case, outcome, outcome.traffic.tape, given, trial)

    def side(self) -> ComparisonSide:
        run, trial = self.run, self.trial
        name = run.path.name if run and run.path else self.case.name
        made = "as captured"
        if fork := self.case.parent:
            made = f"forked at turn {fork.turn}" + (f" to {fork.model}" if fork.model else "")
        return ComparisonSide(
            label=f"{name}, trial {trial.index}" if trial else f"{name}, {made}",
            case_id=self.case.id,
            trial=trial.index if trial else None,
            verdict=trial.verdict if trial else None,
            exit_code=self.outcome.exit_code,
            ended=ending(self.outcome),
            stdout=StoredContent.of(self.outcome.stream("stdout")),
            stderr=StoredContent.of(self.outcome.stream("stderr")),
            exchanges=len(self.tape),
            rate=run.rate if run else None,
            interval=run.interval if run else None,
        )


def _contrasting(run: Run, given: tuple[int | None, int | None]) -> tuple[_Compared, _Compared]:
    """The trials that were named, or else the cleanest pass and a trial that showed the target."""
    first, second = given
    if len(run.trials) < 2:
        raise invalid("the run has fewer than two trials; give a second run to compare it with")

    def cleanness(trial: TrialRecord) -> tuple[bool, ...]:
        passed = trial.verdict is Verdict.NOT_SEEN
        return (
            trial.index != second,
            passed,
            trial.exit_code == 0,
            trial.verdict is not Verdict.SEEN,
        )

    if first is None:
        first = max(run.trials, key=cleanness).index
    if second is None:
        others = (trial for trial in run.trials if trial.index != first)
        second = max(others, key=lambda t: (t.verdict is Verdict.SEEN, t.exit_code != 0)).index
    return _Compared.of(run, first), _Compared.of(run, second)


def _poor_contrast(left: _Compared, right: _Compared) -> Iterator[str]:
    assert left.trial is not None and right.trial is not None  # noqa: PT018
    if left.trial.verdict is not Verdict.NOT_SEEN or left.trial.exit_code != 0:
        yield f"the first side is no clean pass: trial {left.trial.index}, {left.trial.ended}"
    if right.trial.verdict is not Verdict.SEEN:
        yield f"the second side did not show the target: trial {right.trial.index}"


def _is_fork(*sides: _Compared) -> bool:
    """A fork that does not fail drops its parent's predicate, which is no sign of a mix-up."""
    parents = {side.case.parent.case_id for side in sides if side.case.parent}
    return any(side.case.id in parents for side in sides)


def _compare(left: _Compared, right: _Compared, warnings: list[str]) -> Comparison:
    first, second = left.side(), right.side()
    changes, chance = list(case_changes(left.case, right.case, Roles.of())), None
    if left.run and right.run and left.run is not right.run:
        changes += condition_changes(left.run.conditions, right.run.conditions)
        rates = left.run.rate, right.run.rate
        chance = p_value(*rates) if all(rate.runs for rate in rates) else None
    elif (left.case._predicates() or right.case._predicates()) and not _is_fork(left, right):
        was, now = (repr(subject.case.target()) for subject in (left, right))
        changes += [Change("target", "target", was, now)] if was != now else []
    # The source is what one means to vary, and a recording's digest covers its ids and times.
    fields = dict.fromkeys(c.field for c in changes if c.field not in ("source", "traffic"))
    for field in fields:
        names = some((str(change) for change in changes if change.field == field), 5)
        warnings.append(f"the two may not be comparable, as they differ in {field}: {names}")
    if (machine := left.case.machine) and right.case.machine not in (None, machine):
        assert right.case.machine is not None
        names = some((line.split(":")[0] for line in machine.differences(right.case.machine)), 5)
        warnings.append(f"they were captured with other software: {names or 'more packages'}")
    for subject, side in ((left, first), (right, second)):
        if subject.run and subject.run.status != "complete":
            warnings.append(f"{side.label}: its run was cut short, so its rate may be biased")
        if subject.trial and subject.trial.doubt:
            warnings.append(f"{side.label} was inconclusive: {subject.trial.doubt.message}")
    stdout, stderr = (
        diff(left.outcome.stream(s), right.outcome.stream(s), (f"first {s}", f"second {s}"))
        for s in STREAMS
    )
    return Comparison(
        first=first,
        second=second,
        stdout_diff=stdout,
        stderr_diff=stderr,
        traffic=_divergence(left, right),
        changes=tuple(changes),
        p_value=chance,
        warnings=tuple(dict.fromkeys(warnings)),
        turns=tuple(islice(_parted_turns(left.tape, right.tape), _MOST_TURNS)),
    )


def _divergence(left: _Compared, right: _Compared) -> Divergence | None:
    if not any(side.tape or side.outcome.misses for side in (left, right)):
        return None
    reader = interpreter(left.case.tape if left.case.tape.mode else right.case.tape)
    renamed: set[tuple[str, ...]] = set()
    for at, pair in enumerate(zip(left.tape, right.tape, strict=False)):
        request = pair[0].request
        model = reader.key(request).kind == "model"
        for part, read in _PARTS.items():
            real = (
                change
                for change in differences.changes(read(reader, pair[0]), read(reader, pair[1]))
                if tuple(map(str, change[1:])) not in renamed
                and not differences.is_volatile(change, model=model)
            )
            if shown := tuple(map(differences.report, islice(real, _MOST_DIFFERENCES))):
                return Divergence(exchange=at, part=part, url=request.url, differences=shown)
        # Each recording has ids of its own for the same things, and later requests quote them.
        issued = (meaning.issued if meaning else () for meaning in map(reader.meaning, pair))
        renamed.update(zip(*issued, strict=False))
    at = min(len(left.tape), len(right.tape))
    if left.outcome.misses != right.outcome.misses:
        miss = (right.outcome.misses or left.outcome.misses)[0]
        shown = miss.differences
        if not right.outcome.misses:
            shown = tuple(attrs.evolve(d, recorded=d.sent, sent=d.recorded) for d in shown)
        return Divergence(exchange=at, part="absent", url=miss.url, differences=shown)
    if extra := [*left.tape[at:], *right.tape[at:]]:
        return Divergence(exchange=at, part="absent", url=extra[0].request.url, differences=())
    return None


def _parted_turns(left: Tape, right: Tape) -> Iterator[TurnPair]:
    pairs = enumerate(zip_longest(map(_step, turns(left)), map(_step, turns(right))), 1)
    for number, steps in dropwhile(lambda pair: pair[1][0] == pair[1][1], pairs):
        first, second = (step and brief(step, _WIDEST_STEP) for step in steps)
        yield TurnPair(turn=number, first=first, second=second)


def _step(turn: Turn) -> str:
    if turn.meaning is None:
        return "a request"
    calls = (f"{call.tool}({dump_json(call.arguments).decode()})" for call in turn.calls)
    return " ".join(filter(None, [turn.meaning.text, *calls])) or turn.meaning.route


def _asked(reader: Interpreter, exchange: Exchange) -> dict[str, Any]:
    return reader.summary(exchange.request)


def _answered(reader: Interpreter, exchange: Exchange) -> dict[str, Any]:
    """What an answer says. Two recordings of one answer differ in ids, times and framing."""
    response, meaning = exchange.response, reader.meaning(exchange)
    said: dict[str, Any] = {"status": response.status, "ending": response.ending}
    if meaning and meaning.kind == "model" and response.status < 400:
        calls = [{"name": call.name, "arguments": call.arguments} for call in meaning.calls]
        return {**said, "text": meaning.text, "calls": calls}
    if meaning and meaning.kind == "tool" and meaning.results:
        return {**said, "results": [[r.content, r.error] for r in meaning.results]}
    return {
        **said,
        "body": load_json(response.body, response.body.decode(errors="backslashreplace")),
    }


_PARTS: dict[DivergentPart, Callable[[Interpreter, Exchange], dict[str, Any]]] = {
    "request": _asked,
    "response": _answered,
}
