"""Verify a fix: does the failure still show when only the program has changed?"""

import os
import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, Unpack

import attrs

from failarium._archive.saved_runs import MOST_TRIALS
from failarium._cases.answers import keeping_answers
from failarium._cases.load import warn_of_plain_copy
from failarium._cases.swap_source import Roles
from failarium._model.calls import Traffic, stand_in_notes
from failarium._model.case import Case, Command, patterns
from failarium._runner.run import run
from failarium._traffic import run_marks
from failarium._util.errors import invalid
from failarium._util.keywords import spelled_out
from failarium._util.public import public
from failarium._util.stats import runs_to_see, upper_bound
from failarium._util.to_json import Result
from failarium._util.validators import check_confidence, check_count
from failarium._util.wording import some
from failarium._workflows.experiments.changes import Change, condition_changes, package_changes
from failarium._workflows.experiments.experiment import (
    Experiment,
    Subject,
    TrialOptions,
    case_or_command,
    check_failure,
    load_subject,
    measuring,
)
from failarium._workflows.experiments.fixed_case import FixedCase
from failarium._workflows.experiments.old_answers import WAY_ON, changes_the_prompt
from failarium._workflows.experiments.run_result import Run
from failarium._workflows.experiments.tool_edits import ToolEdits, tool_edits

VerificationStatus = Literal["not_seen", "seen", "inconclusive", "interrupted"]

_LEAST_TRIALS, _MOST_TRIALS = 10, 1000
_TAIL = 8 << 10


@public
@attrs.frozen(kw_only=True, repr=False)
class Verification(Result):
    """The result of `verify_fix`. A sample can bound the failure's rate, but not prove it to be
    0."""

    status: VerificationStatus
    reasons: tuple[str, ...]
    """Why the status is what it is."""
    notes: tuple[str, ...] = ()
    """Caveats: what the result does not show."""
    confidence: float
    bound: float | None = None
    """If the target was not seen: the highest rate that the sample still allows."""
    needed: int | None = None
    """How many trials an unchanged program needs to show the failure, at that confidence."""
    changes: tuple[Change, ...]
    """How the candidate differs from the baseline."""
    kept: tuple[str, ...]
    """Files that ran as the case has them, although they differ in `root`."""
    baseline: Run | None = None
    candidate: Run | None = None
    """The trials of the fix, or None if it never ran."""
    isolated: bool
    path: Path | None
    live_calls: int | None = None
    """In live mode, how many requests went to a model."""
    live_tokens: int | None = None
    """What those cost, as far as the provider said."""

    @property
    def passed(self) -> bool:
        return self.status == "not_seen"

    def __repr__(self) -> str:
        return f"<Verification {self.status}: {'; '.join(self.reasons)}>"


@spelled_out
def verify_fix(
    case: Subject,
    *,
    root: str | os.PathLike[str] = ".",
    before: str | os.PathLike[str] | None = None,
    trials: int | None = None,
    baseline_trials: int | None = None,
    confidence: float = 0.95,
    sources: Iterable[str] = (),
    inputs: Iterable[str] = (),
    exclude: Iterable[str] = (),
    command: Command | None = None,
    env: Mapping[str, str | None] | None = None,
    allow_change: Mapping[str, str] | None = None,
    **options: Unpack[TrialOptions],
) -> Verification:
    """Run `case` with the source from `root`, and with its own inputs and traffic.

    The unchanged case must first show the failure. The size of the sample is then fixed, and all
    of it is run. `TrialOptions` describes the options that are not listed here. By default, only
    exit 0 is healthy.

    Args:
        case: A case, a run of one to serve as the baseline, the path of either, or a command to
            capture in `before`.
        root: The folder that holds the fix. It is only read.
        trials: The size of the sample. By default, sized from the baseline's rate, and at least 10.
        baseline_trials: By default 10, or 50 if those are not all alike.
        sources: Globs, in gitignore syntax, of more files that are source.
        inputs: Globs of files that are inputs. They win over `sources`.
        exclude: Globs of files to pass over, besides those that capture was told to.
        command: Another command for the candidate.
        env: Other values of variables for the candidate. None unsets one.
        timeout: Another timeout for the candidate. For a plain command, that of both sides.
        packages: Other versions of packages for the candidate. Both sides are then rebuilt.
        allow_change: The reason for each change besides source: by "command", "inputs", "prompt",
            "environment", "timeout", "concurrency" or "output", or by a glob of input files.
    """
    check_count("trials", trials, most=MOST_TRIALS)
    check_count("baseline_trials", baseline_trials, most=MOST_TRIALS)
    check_confidence(confidence)
    warn_of_plain_copy(case, options.get("out"))
    case = load_subject(case)
    if isinstance(case, Case | Run) == (before is not None):
        raise invalid("a plain command needs `before`, the folder without the fix; a case does not")
    exclude = patterns(exclude)
    timeout = options.get("timeout")
    if before is None:  # The baseline keeps the case's own.
        options["timeout"] = None
    saved = case if isinstance(case, Run) else None
    if saved is not None:
        options = _inheriting(options, saved, baseline_trials)
    experiment = Experiment.of(options, matching="loose", homes=[root, before or root])
    packages = experiment.settings.packages
    experiment = experiment.with_packages(()) if packages else experiment
    experiment = experiment.judging(healthy_exits=experiment.judge.healthy_exits or (0,))
    case = experiment.case(case_or_command(case), before or root, exclude)
    check_failure(case, experiment.judge.predicate)

    roles = Roles.of(sources, inputs)
    # Whoever tries a library's fix may have nothing but the case.
    is_bare = (
        packages and Path(root) == Path() and not any(os.path.exists(path) for path in case.files)
    )
    candidate = FixedCase.of(case, None if is_bare else Path(root), exclude, roles, allow_change)
    candidate = candidate.adjusted(command, env, timeout)
    check = _Verifier(experiment, candidate, confidence, saved, packages)
    check.conditions += _swaps(experiment, case, packages)
    header = experiment.begin("verify-fix", case, saved.path if saved else None)
    try:
        result = check.run(trials, baseline_trials)
    except KeyboardInterrupt:
        result = check.result("interrupted", "it was interrupted")
    experiment.finish(header, result.to_dict())
    return result


def _swaps(experiment: Experiment, case: Case, packages: Sequence[str]) -> list[Change]:
    """Build the candidate's environment, and say how it differs from the baseline's."""
    if not packages:
        return []
    old, new = (experiment.with_packages(s).settings.rebuilt(case) for s in ((), packages))
    assert old and new  # noqa: PT018
    return package_changes(old.packages, new.packages, "--with")


def _inheriting(options: TrialOptions, saved: Run, baseline_trials: int | None) -> TrialOptions:
    """`options`, and where they say nothing, the conditions under which the baseline ran."""
    if baseline_trials is not None:
        raise invalid("the run that was given is the baseline, so baseline_trials cannot apply")
    was = saved.conditions
    if options.get("predicate") is None and was.target != repr(saved.case.target()):
        raise invalid(f"the baseline was judged by {was.target}; give that predicate again")
    names = ("jobs", "max_output", "healthy_exits", "inconclusive_exits", "realtime")
    inherited: Any = {name: getattr(was, name) for name in names if options.get(name) is None}
    inherited["isolate"] = options.get("isolate") or was.isolated
    inherited["clock"] = options.get("clock") or was.clock
    inherited["rebuild"] = options.get("rebuild") or was.rebuild
    return {**options, **inherited}


@attrs.define
class _Verifier:
    experiment: Experiment
    candidate: FixedCase
    confidence: float
    baseline: Run | None
    packages: Sequence[str]
    sample: Run | None = None
    needed: int | None = None
    conditions: list[Change] = attrs.Factory(list)

    def run(self, trials: int | None, baseline_trials: int | None) -> Verification:
        case = self.candidate.base
        if self.baseline is not None:
            now = self.experiment.conditions(case)
            found = condition_changes(self.baseline.conditions, now)
            # The baseline is judged anew, and loose matching answers all that strict matching does.
            self.conditions += [c for c in found if c.field not in ("target", "traffic")]
        if refused := [c for c in self._changes() if c.field != "source" and c.reason is None]:
            allow = "{0} changed: {1}; to go on, pass --allow-change {0}:REASON"
            return self.result("inconclusive", *(allow.format(c.field, c) for c in refused))

        self.experiment = self.experiment.changing(case)
        if self.experiment.settings.live:
            case = self._parted()
        if self.baseline is not None and self.baseline.case.tape == case.tape:
            self.baseline = self._judged_anew(self.baseline)
        else:
            self.baseline = self.experiment.sample(
                case, lambda tally: baseline_trials or measuring(tally), "baseline"
            )
            self.baseline._unless_interrupted()
        if whys := list(_ineligible(self.baseline)):
            return self.result(
                "inconclusive", *(f"the baseline is not eligible: {w}" for w in whys)
            )

        # Half of the risk goes to the baseline's lower bound, and half to the sample.
        lowest = self.baseline.rate.interval(self.confidence)[0]
        self.needed = runs_to_see(lowest, (1 - self.confidence) / 2)
        if trials is None and self.needed > _MOST_TRIALS:
            return self.result(
                "inconclusive",
                f"the baseline fails in only {self.baseline.rate}, so a sample would need "
                f"{self.needed:,} trials; ask for them with --trials, or raise --baseline-trials",
            )
        size = trials or max(self.needed, _LEAST_TRIALS)
        self.candidate = self.candidate.completed(self.experiment, min(self.needed, _MOST_TRIALS))
        self.sample = self._fixed().sample(self.candidate.case, lambda _: size, "candidate")
        return self._conclude(self.sample._unless_interrupted())

    def _fixed(self) -> Experiment:
        return self.experiment.with_packages(self.packages) if self.packages else self.experiment

    def _parted(self) -> Case:
        """Take from both sides the answers after the first request that the fix changes.

        Otherwise the baseline would keep its bad luck, and a fix that does nothing would pass.
        """
        fixed, candidate = self._fixed(), self.candidate
        offline = fixed.settings.with_traffic(live=None, finish=False, matching="strict")
        offline = attrs.evolve(offline.remaining(), trusted=fixed.trusted(candidate.case))
        traffic = run(candidate.case, offline).traffic
        if traffic.misses:
            kept = partial(
                keeping_answers, kept=frozenset(traffic.used), adapters=offline.traffic.adapters
            )
            self.candidate = attrs.evolve(
                candidate, base=kept(candidate.base), case=kept(candidate.case)
            )
        return self.candidate.base

    def _judged_anew(self, saved: Run) -> Run:
        """A saved run with the verdicts that its output earns now, whatever its records say."""
        case, trials = self.candidate.base, []
        for trial in saved.trials:
            judgement = self.experiment.judge(case, saved.outcome(trial.index))
            trials.append(attrs.evolve(trial, verdict=judgement.verdict, doubt=judgement.doubt))
        return attrs.evolve(saved, trials=tuple(trials))

    def _conclude(self, sample: Run) -> Verification:
        changes, unchanged = self._changes(), self.candidate.why_unchanged()
        # A minimized case lacks modules, so adding some is a change only if it clearly tells.
        edited = any(change.before or change.field != "source" for change in changes)
        changed = edited or (changes and self.baseline and not self.baseline.not_seen)
        tools = self._tool_edits()
        untried = [tools.explanation] if tools.names else []
        is_untried = tools.is_all and all(change.field == "source" for change in changes)
        # If a failure that always showed is gone, then some of the change ran after all.
        if is_untried and (sample.seen or (self.baseline and self.baseline.not_seen)):
            return self.result("inconclusive", *untried)
        traffic, adapters = sample.outcome(0).traffic, self.experiment.settings.traffic.adapters
        only_inputs = all(change.field == "inputs" for change in changes)
        if (sample.seen or only_inputs) and changes_the_prompt(sample.case.tape, traffic, adapters):
            why = "the fix changes what the model is told, and got its old answers all the same"
            return self.result("inconclusive", f"{why}; {WAY_ON}")
        if sample.seen:
            more = untried if edited else [unchanged]
            seen = self.result("seen", f"the target was seen in {sample.rate}", *more)
            return attrs.evolve(seen, notes=tuple(_about_old_answers(traffic)))
        doubts = sample._doubts() + ([] if changed else [unchanged])
        if sample.status != "complete":
            doubts.append("the output passed its limit before the sample was complete")
        if doubts:
            return self.result("inconclusive", *doubts, *self._missing(sample))
        bound = upper_bound(0, sample.not_seen, 1 - self.confidence)
        reason = (
            f"the target was seen in 0 of {sample.not_seen:,} healthy trials, which still allows a "
            f"rate of up to {bound:.1%} at {self.confidence * 100:g}% confidence"
        )
        notes = (*self._caveats(sample), *untried)
        return attrs.evolve(self.result("not_seen", reason), bound=bound, notes=notes)

    def _tool_edits(self) -> ToolEdits:
        base, case = self.candidate.base, self.candidate.case
        # Without a tape and a recorder to refuse them, tools are plain calls.
        is_served = case.tape.mode is not None or case.recording not in (None, "off")
        return tool_edits(base.files, case.files) if is_served else ToolEdits()

    def _missing(self, sample: Run) -> Iterator[str]:
        """Name the files that the root has, and that the candidate seems to have wanted."""
        outputs = (sample.outcome(e.first).stream("stderr") for e in sample.endings if e.doubt)
        said = b"\n".join(output.read(-_TAIL) for output in outputs)
        if wanted := [p for p in self.candidate.absent() if posixpath.basename(p).encode() in said]:
            yield (
                f"the root has inputs that the case lacks: {some(wanted)}; "
                f"to add one, pass --allow-change {wanted[0]}:REASON"
            )

    def _caveats(self, sample: Run) -> Iterator[str]:
        case, traffic = sample.case, sample.outcome(0).traffic
        if self.needed and sample.planned < self.needed:
            yield f"the sample is small: the baseline's rate calls for {self.needed:,} trials"
        if case.checkpoint is None and sample.outcome(0).report is None:
            yield (
                "the case has no checkpoint, so a fix that skips the check would pass too; "
                "--checkpoint TEXT names output that a good run must print"
            )
        tests = [c.name for c in self._changes() if c.before and _is_test(c.name)]
        if tests:
            yield f"the fix changes tests too: {some(tests)}; keep them with --input"
        yield from stand_in_notes(traffic)
        yield from _about_old_answers(traffic)
        recorded = len(run_marks.recording(case.tape))
        if len(traffic.used) < recorded:
            yield f"it made {len(traffic.used):,} of the {recorded:,} recorded requests"
        if self.candidate.restored:
            yield f"inputs that the case lacks came from the root: {some(self.candidate.restored)}"

    def _changes(self) -> list[Change]:
        return self.candidate.changes(self.conditions)

    def result(self, status: VerificationStatus, *reasons: str) -> Verification:
        return Verification(
            status=status,
            reasons=reasons,
            confidence=self.confidence,
            needed=self.needed,
            changes=tuple(self._changes()),
            kept=tuple(self.candidate.kept()),
            baseline=self.baseline,
            candidate=self.sample,
            isolated=self.experiment.settings.isolate,
            path=self.experiment.out,
            **self.experiment.settings.spent(),
        )


def _about_old_answers(traffic: Traffic) -> Iterator[str]:
    if traffic.loose:
        yield (
            f"{traffic.loose:,} of the model requests differed from the recording and got its "
            f"answers all the same; {WAY_ON}"
        )


def _ineligible(baseline: Run) -> Iterator[str]:
    if baseline.status != "complete":
        done = f"{len(baseline.trials):,} of its {baseline.planned:,} trials"
        yield f"it made {done} (status: {baseline.status})"
    yield from baseline._doubts()
    if not baseline.seen and not baseline.inconclusive:
        yield f"the unchanged case did not show the target in {baseline.not_seen:,} trials"


def _is_test(path: str) -> bool:
    parts = path.lower().replace(".", "/").replace("_", "/").split("/")
    return not {"test", "tests", "conftest", "spec"}.isdisjoint(parts)
