"""The one way in which a case is ever run."""

from collections.abc import Mapping
from functools import partial

from failarium._model.case import Case
from failarium._model.outcome import Outcome
from failarium._runner import (
    clock,
    environment,
    machine,
    serve_tape,
)
from failarium._runner.child import run_child
from failarium._runner.options import RunSettings
from failarium._runner.sandbox import bubblewrap
from failarium._traffic.fresh_ids import with_recorded_ids
from failarium._util.errors import FailariumError, invalid

NO_COMMAND = "<in-process>"
"""The command of a case that was recorded inside a program which no command starts again."""


def run(case: Case, settings: RunSettings) -> Outcome:
    """Run `case` in a fresh workspace. Whatever the program does is an outcome, not an error."""
    given = _prerequisites(case, settings)
    case = settings.applied_to(case)
    if callable(settings.program):
        from failarium._runner import inprocess

        outcome = inprocess.call(settings.program, case, settings.traffic)
    else:
        start = partial(run_child, given=given, built=settings.rebuilt(case))
        outcome = (
            settings.warm.run(case, settings, start) if settings.warm else start(case, settings)
        )
        outcome = machine.with_missing_packages(case, settings, outcome)
    return serve_tape.excusing_siblings(with_recorded_ids(outcome), case)


def check_runnable(case: Case, settings: RunSettings) -> None:
    """Raise what `run` would before it starts the program, for a caller about to save evidence."""
    _prerequisites(case, settings)
    if why := (settings.isolate and bubblewrap.obstacle()) or (settings.clock and clock.obstacle()):
        raise FailariumError(why, code="unavailable")
    settings.rebuilt(case)


def _prerequisites(case: Case, settings: RunSettings) -> Mapping[str, str]:
    """The variables that the case requires, once it is seen to have all else that it needs."""
    if settings.program is None and case.command == (NO_COMMAND,):
        raise invalid(
            "this case has no command, as it was imported or recorded inside a running program; "
            "say what to run, after -- or as program=, or import it again with its command"
        )
    if settings.clock and case.captured_at is None:
        raise invalid("this case does not hold its time; capture it with --clock (clock=True)")
    return environment.required(case, isolated=settings.isolate)


def check_started(outcome: Outcome) -> Outcome:
    """Raise if the program could not be started, for callers to whom that is no finding."""
    for problem in outcome.problems:
        if problem.kind == "spawn":
            raise FailariumError(problem.message, code="execution_error")
    return outcome
