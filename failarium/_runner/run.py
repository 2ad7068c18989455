"""The one way in which a case is ever run."""

import os
import time
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from failarium._model import test_report
from failarium._model.case import Case
from failarium._model.manifest import TRIAL_VARIABLE
from failarium._model.outcome import Outcome, Problem
from failarium._model.signature import HOME, ROOT, TEMP
from failarium._redact.paths import PathMask
from failarium._redact.secrets import Redactor
from failarium._runner import clock, environment, process, serve_tape, test_report_xml, workspace
from failarium._runner.options import RunSettings
from failarium._runner.output import Output
from failarium._runner.sandbox import bubblewrap
from failarium._runner.sandbox.mounts import PATHS_VARIABLE, View
from failarium._traffic.fresh_ids import with_recorded_ids
from failarium._util import limits
from failarium._util.errors import FailariumError, invalid, os_errors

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
        with os_errors("cannot prepare the run's workspace"), workspace.scratch() as scratch:
            outcome = _run_in(scratch, case, settings, given)
    return serve_tape.excusing_siblings(with_recorded_ids(outcome), case)


def check_runnable(case: Case, settings: RunSettings) -> None:
    """Raise what `run` would before it starts the program, for a caller about to save evidence."""
    _prerequisites(case, settings)
    if why := (settings.isolate and bubblewrap.obstacle()) or (settings.clock and clock.obstacle()):
        raise FailariumError(why, code="unavailable")


def _prerequisites(case: Case, settings: RunSettings) -> Mapping[str, str]:
    """The variables that the case requires, once it is seen to have all else that it needs."""
    if settings.program is None and case.command == (NO_COMMAND,):
        raise invalid("this case was recorded inside a running program; say what to run: program=")
    if settings.clock and case.captured_at is None:
        raise invalid("this case does not hold its time; capture it with --clock (clock=True)")
    return environment.required(case, isolated=settings.isolate)


def _run_in(scratch: Path, case: Case, settings: RunSettings, given: Mapping[str, str]) -> Outcome:
    root = settings.workspace.resolve() if settings.workspace else scratch / "work"
    cwd, temp, stdin = settings.beside or root / case.cwd, scratch / "temp", None
    workspace.lay(case.files, root)
    cwd.mkdir(parents=True, exist_ok=True)
    temp.mkdir()
    home = scratch / "home"  # Not under `temp`: some programs refuse to keep their state there.
    home.mkdir()
    if case.stdin is not None:
        workspace.write(case.stdin, stdin := scratch / "stdin", 0o600)
    view = View(settings.trusted, own=[root, temp, home]) if settings.isolate else None
    shows = view.shows if view else environment.everything
    runtimes = environment.find_runtimes(case, shows)
    environment.link_runtimes(runtimes, root)
    absent = f"in the sandbox; {PATHS_VARIABLE} can show it" if view else "on this machine"
    notes = [f"{name} is not {absent}" for name in case.runtimes if name not in runtimes]

    env = environment.variables(case, root, temp, settings.secrets)
    if settings.own_home and "HOME" not in case.env:
        env["HOME"] = str(home)
    written = str(temp / "test-report.xml")
    env = {name: value.replace(test_report.PLACEHOLDER, written) for name, value in env.items()}
    env = {name: value.replace(HOME, str(home)) for name, value in env.items()}
    env |= {**given, TRIAL_VARIABLE: str(settings.index), test_report.VARIABLE: written}
    env = {**os.environ, **env} if settings.beside else env
    argv = [environment.expand(word, root) for word in case.command]
    argv = [word.replace(test_report.PLACEHOLDER, written) for word in argv]
    if not environment.locate(argv[0], cwd, env, shows) and (
        other := environment.stand_in(case, argv[0], root)
    ):
        notes.append(f"{case.command[0]} was not found, so {other} ran in its place")
        argv[0] = os.path.abspath(other)

    redactor = settings.redactor or Redactor(settings.secrets, replaying=case)
    paths = PathMask({place: f"{ROOT}/{folder}" for folder, place in runtimes.items()})
    paths.add({str(root): ROOT, str(temp): TEMP, str(home): HOME})
    with ExitStack() as stack:
        box = stack.enter_context(bubblewrap.made(view, scratch, stdin)) if view else None
        finish = stack.enter_context(
            serve_tape.served(
                case,
                settings.traffic,
                redactor,
                env=env,
                paths=paths,
                scratch=scratch,
                listener=box.listener if box else None,
            )
        )
        if settings.clock and case.captured_at is not None:
            env |= clock.variables(case.captured_at, env, scratch)
        stdout, stderr = Output(redactor, paths), Output(redactor, paths)
        execute = box.execute if box else partial(process.execute, stdin=stdin)
        started = time.monotonic()
        ending = execute(
            argv,
            cwd=cwd,
            env=env,
            stdout=stdout,
            stderr=stderr,
            timeout=case.timeout,
            max_output=settings.max_output or limits.FILE_BYTES,
        )
        seconds = time.monotonic() - started
    heard = finish()
    return Outcome(
        exit_code=None if isinstance(ending, Problem) else ending,
        problems=((ending,) if isinstance(ending, Problem) else ()) + serve_tape.problems(heard),
        traffic=heard,
        seconds=seconds,
        stdout=stdout.finish(),
        stderr=stderr.finish(),
        report=test_report_xml.read(Path(written), redactor, paths),
        redacted=frozenset(redactor.found),
        notes=tuple(notes),
        touched=workspace.touched(case.files, root) if settings.watch else None,
        isolated=box is not None,
    )


def check_started(outcome: Outcome) -> Outcome:
    """Raise if the program could not be started, for callers to whom that is no finding."""
    for problem in outcome.problems:
        if problem.kind == "spawn":
            raise FailariumError(problem.message, code="execution_error")
    return outcome
