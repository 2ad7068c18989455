"""What is done before a changed case runs outside a sandbox.

A program may keep what it is told, as a cache in the home folder does. An injected answer would
then come back in the user's next real run. So changed runs get an empty home folder of their own,
unless the program is seen to need the real one.
"""

from concurrent.futures import Executor
from functools import partial

import attrs

from failarium._model.case import Case
from failarium._model.judge import Judge, ending
from failarium._model.outcome import Outcome
from failarium._model.verdict import Verdict
from failarium._parallel.pool import Pool
from failarium._runner.options import RunSettings
from failarium._runner.run import run
from failarium._traffic.turns import turns
from failarium._util.errors import warn
from failarium._util.wording import some

_ROUNDS = 3
"""A flaky program would have to end in opposite ways this often, to seem to need its home."""


def for_changed_runs(
    case: Case, settings: RunSettings, judge: Judge, executor: Executor | None = None
) -> RunSettings:
    """Return the settings for runs of changed forms of `case`, which is run here as it is."""
    warn_of_live_calls(case, settings)
    if not can_reach_home(settings):
        return settings
    warn_of_network(case, settings)
    return attrs.evolve(settings, own_home=not needs_home(case, settings, judge, executor))


def needs_home(case: Case, settings: RunSettings, judge: Judge, executor: Executor | None) -> bool:
    """Whether the unchanged case ends in another way with an empty home folder. If so, warn."""

    def attempt(index: int, *, own_home: bool) -> Outcome:
        how = attrs.evolve(settings, index=index, own_home=own_home, workspace=None)
        how = how.with_traffic(live=None)
        with Pool(jobs=1, executor=executor) as pool:
            return next(pool.map(partial(run, attrs.evolve(case, faults=())), [how]))

    away: set[object] = set()
    at_home: set[object] = set()
    for index in range(_ROUNDS):
        outcome = attempt(index, own_home=True)
        away.add(_ending(case, outcome, judge))
        if _is_as_captured(case, outcome, judge) or away & at_home:
            return False
        at_home.add(_ending(case, attempt(index, own_home=False), judge))
        if away & at_home:
            return False
    warn(
        f"with an empty home folder the case ends in another way ({ending(outcome)}), so its "
        "changed runs use your real one, and may leave made-up answers in its caches"
    )
    return True


def can_reach_home(settings: RunSettings) -> bool:
    """Whether the home folder is one that a run would use, and that we could replace."""
    return not (settings.isolate or settings.beside or callable(settings.program))


def warn_of_live_calls(case: Case, settings: RunSettings) -> None:
    """A tool that is no exchange is a plain function, and no tape can stand in for it."""
    if settings.live is None or settings.isolate:
        return
    made = (call for turn in turns(case.tape, settings.traffic.adapters) for call in turn.calls)
    if plain := sorted({call.tool for call in made if not call.sent}):
        warn(f"{some(plain, 5)} will run for real, on a live model's arguments; see --isolate")


def warn_of_network(case: Case, settings: RunSettings) -> None:
    # Only capture notes the machine. Whoever builds a case by hand knows what it does.
    is_older = case.machine is not None and case.tape.mode is None and case.recording is None
    if is_older and can_reach_home(settings):
        warn(
            "this case is from a release that did not note whether traffic was recorded, so its "
            "changed runs can send real requests; capture it again, or pass --isolate"
        )


def _is_as_captured(case: Case, outcome: Outcome, judge: Judge) -> bool:
    if _has_a_failure(case, judge) and not case.faults:  # It is being tried without its faults.
        return judge(case, outcome).verdict is Verdict.SEEN
    return outcome.exit_code == 0 and not outcome.problems


def _has_a_failure(case: Case, judge: Judge) -> bool:
    return not (judge.predicate is None and case.predicate is None and case.expected.exit_code == 0)


def _ending(case: Case, outcome: Outcome, judge: Judge) -> object:
    verdict = judge(case, outcome).verdict if _has_a_failure(case, judge) else None
    return verdict, outcome.exit_code and outcome.signature, bool(outcome.problems)
