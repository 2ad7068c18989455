"""Bisect: which commit, or which release of a package, brought the failure in?"""

import math
import os
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Literal, Unpack

import attrs

from failarium._archive.saved_runs import MOST_TRIALS
from failarium._cases.load import warn_of_plain_copy
from failarium._cases.swap_source import Roles
from failarium._model.case import Case, patterns
from failarium._model.verdict import Verdict
from failarium._util.errors import FailariumError
from failarium._util.keywords import spelled_out
from failarium._util.public import public
from failarium._util.stats import Rate, at_most, runs_to_see
from failarium._util.to_json import Result
from failarium._util.validators import check_count
from failarium._util.wording import some
from failarium._workflows.experiments.experiment import (
    Experiment,
    StoppingRule,
    Subject,
    TrialOptions,
    VerdictCounts,
    case_or_command,
    check_failure,
    measuring,
)
from failarium._workflows.experiments.git import Commit, Repository
from failarium._workflows.experiments.histories import Commits, History, Releases
from failarium._workflows.experiments.run_result import Run

BisectionStatus = Literal["found", "range", "inconclusive", "interrupted"]
State = Literal["good", "bad", "skipped"]

_SKIP = 125
"""The exit code by which scripts written for `git bisect run` say that they cannot tell."""
_RISK = 0.025
_MOST_TRIALS = 200
_BROKEN = 2
"""After this many inconclusive trials and no other, a commit is not worth more."""


@public
@attrs.frozen(kw_only=True)
class Probe:
    """One commit that was tried."""

    commit: Commit
    state: State
    reason: str | None = None
    """Why it was skipped."""
    run: Run | None = None


@public
@attrs.frozen(kw_only=True, repr=False)
class Bisection(Result):
    """The result of `bisect`: the commit, or range of commits, that brought the failure in."""

    status: BisectionStatus
    reason: str
    first_bad: str | None
    """The full hash, if the status is "found"."""
    last_good: str | None
    candidates: tuple[Commit, ...]
    """The commits that may be the first bad one, oldest first."""
    commits: int
    """How many commits follow the good revision, the bad one included."""
    trials: int
    threshold: int
    rate: Rate | None
    """How often the bad revision failed."""
    risk: float | None
    """The chance that a bad commit passes for good, if it fails at that rate's lower bound."""
    probes: tuple[Probe, ...]
    """The commits that were tried, in that order."""
    kept: tuple[str, ...]
    """Files that ran as the case has them, although the bad revision changes or lacks them."""
    isolated: bool
    path: Path | None
    live_calls: int | None = None
    """In live mode, how many requests went to a model."""
    live_tokens: int | None = None
    """What those cost, as far as the provider said."""

    def __repr__(self) -> str:
        return f"<Bisection {self.status}: {self.reason}>"


@spelled_out
def bisect(
    case: Subject,
    *,
    good: str,
    bad: str = "HEAD",
    repo: str | os.PathLike[str] = ".",
    package: str | None = None,
    trials: int | None = None,
    threshold: int = 1,
    sources: Iterable[str] = (),
    inputs: Iterable[str] = (),
    exclude: Iterable[str] = (),
    **options: Unpack[TrialOptions],
) -> Bisection:
    """Find the first commit from `good` to `bad`, along first parents, that shows the failure.

    Each commit supplies the source, and any file that the case lacks. The case keeps its inputs
    and its traffic. The repository is only read. `TrialOptions` describes the options that are not
    listed here. By default, only exit 0 is healthy, and exit 125 is inconclusive.

    Args:
        case: A case, its path, or a command to capture in `repo` first. For a command, every
            tracked file is source.
        repo: The repository, or the folder in it that matches the case's root.
        package: Search this package's releases instead, each in a rebuilt environment. `good` and
            `bad` are then its versions, and `bad` is by default the captured one. In the result,
            a commit's hash is a version.
        trials: The most trials of a commit. By default, sized from the bad revision's rate.
        threshold: How many of them must show the failure for a commit to be bad.
        sources: Globs, in gitignore syntax, of more files to take from each commit.
        inputs: Globs of files to keep as the case has them. They win over `sources`.
        exclude: Globs of files to pass over, besides those that capture was told to.
    """
    check_count("trials", trials, most=MOST_TRIALS)
    check_count("threshold", threshold, most=trials or _MOST_TRIALS)
    exclude = patterns(exclude)
    experiment = Experiment.of(options, matching="loose", homes=[repo])
    warn_of_plain_copy(case, experiment.out)
    case = case_or_command(case)
    roles = Roles.of(sources if isinstance(case, Case) else ["*"], inputs)
    history: History
    if package is None:
        repository = Repository(Path(repo))
        commits = repository.history(good, bad)
        case = experiment.case(case, repo, exclude)
        history = Commits(case, repository, commits, roles, exclude)
    else:
        experiment = experiment.with_packages(experiment.settings.packages)
        case = experiment.case(case, repo, exclude)
        history = Releases(case, package, good, None if bad == "HEAD" else bad)
    check_failure(case, experiment.judge.predicate)
    healthy, unsure = experiment.judge.healthy_exits or (0,), experiment.judge.inconclusive_exits
    if unsure is None:
        unsure = tuple({_SKIP} - {*healthy, case.expected.exit_code or 0})
    search = _Bisector(
        case=case,
        experiment=experiment.judging(healthy_exits=healthy, inconclusive_exits=unsure),
        history=history,
        trials=trials or 0,
        threshold=threshold,
    )
    header = experiment.begin("bisect", case)
    try:
        result = search.run()
    except KeyboardInterrupt:
        result = search.result("interrupted", "it was interrupted")
    experiment.finish(header, result.to_dict())
    return result


@attrs.define(kw_only=True)
class _Bisector:
    case: Case
    experiment: Experiment
    history: History
    trials: int
    threshold: int
    probes: dict[int, Probe] = attrs.Factory(dict)

    @property
    def commits(self) -> list[Commit]:
        return self.history.commits

    def run(self) -> Bisection:
        self.experiment = self.experiment.changing(self.case)
        low, high = 0, len(self.commits) - 1
        if why := self._try_bad(high) or self._try_good(low):
            return self.result("inconclusive", why)
        while (at := self._next(low, high)) is not None:
            state = self._probe(at, self._until_decided).state
            low, high = at if state == "good" else low, at if state == "bad" else high
        first = f"the first bad {self.history.noun}"
        if high - low == 1:
            return self.result("found", f"{self.history.name(high)} is {first}")
        ends = f"{self.commits[low + 1].hash[:12]} to {self.commits[high].hash[:12]}"
        why = f"{high - low - 1} of them could not be judged"
        return self.result("range", f"{first} is one of {high - low}, {ends}; {why}")

    def result(self, status: BisectionStatus, reason: str) -> Bisection:
        last = len(self.commits) - 1
        good, bad = (
            [at for at, probe in self.probes.items() if probe.state == state]
            for state in ("good", "bad")
        )
        candidates = self.commits[max(good) + 1 : min(bad) + 1] if good and bad else []
        run = self.probes[last].run if last in bad else None
        return Bisection(
            status=status,
            reason=reason,
            first_bad=candidates[0].hash if status == "found" else None,
            last_good=self.commits[max(good)].hash if good else None,
            candidates=tuple(candidates),
            commits=last,
            trials=self.trials,
            threshold=self.threshold,
            rate=run.rate if run else None,
            risk=at_most(self.threshold - 1, self.trials, run.interval[0]) if run else None,
            probes=tuple(self.probes.values()),
            kept=tuple(self.history.kept()),
            isolated=self.experiment.settings.isolate,
            path=self.experiment.out,
            **self.experiment.settings.spent(),
        )

    def _try_bad(self, at: int) -> str | None:
        """The bad revision gets all its trials, so that its rate is not biased."""
        fixed = self.trials
        probe = self._probe(at, lambda tally: fixed or max(measuring(tally), self.threshold))
        if probe.state == "skipped" or probe.run is None:
            return f"the bad revision cannot be judged: {probe.reason}"
        if probe.state == "good":
            seen = f"seen in {probe.run.seen} of {len(probe.run.trials)} trials"
            return f"the bad revision does not show the failure ({seen}, {self.threshold} needed)"
        if not fixed:
            # One bad commit taken for good, at any step, would mislead the whole search.
            risk = _RISK / math.ceil(math.log2(len(self.commits))) / self.threshold
            needed = runs_to_see(probe.run.interval[0], risk) * self.threshold
            self.trials = min(needed, _MOST_TRIALS)
        return None

    def _try_good(self, at: int) -> str | None:
        probe = self._probe(at, self._until_decided)
        if probe.state != "bad":
            return probe.reason and f"the good revision cannot be judged: {probe.reason}"
        held = self.history.kept(since=at)
        hint = f"; these files changed since, but were kept as inputs (see --source): {some(held)}"
        return "the good revision shows the failure too" + (hint if held else "")

    def _next(self, low: int, high: int) -> int | None:
        """The middle of the longest untried stretch, which steps well clear of skipped commits."""
        tried = sorted(at for at in self.probes if low <= at <= high)
        start, end = max(pairwise(tried), key=lambda pair: pair[1] - pair[0])
        return (start + end) // 2 if end - start > 1 else None

    def _until_decided(self, tally: VerdictCounts) -> int:
        broken = tally[Verdict.INCONCLUSIVE] == tally.total() >= _BROKEN
        decided = self._state(tally[Verdict.SEEN], tally[Verdict.NOT_SEEN], self.trials)
        return tally.total() if broken or decided != "skipped" else self.trials

    def _state(self, seen: int, not_seen: int, trials: int) -> State:
        """A commit is good only if it would be so had every inconclusive trial failed."""
        if seen >= self.threshold:
            return "bad"
        return "good" if trials - not_seen < self.threshold else "skipped"

    def _probe(self, at: int, plan: StoppingRule) -> Probe:
        commit, is_end = self.commits[at], at in (0, len(self.commits) - 1)
        try:
            case, experiment = self.history.trial(at, self.experiment)
        except FailariumError as error:
            if is_end:
                raise
            self.probes[at] = Probe(commit=commit, state="skipped", reason=str(error))
            return self.probes[at]
        run = experiment.sample(case, plan, commit.hash)._unless_interrupted()
        state = self._state(run.seen, run.not_seen, run.planned)
        why = [*run._doubts(), "its output passed the limit"][0] if state == "skipped" else None
        self.probes[at] = Probe(commit=commit, state=state, reason=why, run=run)
        return self.probes[at]
