"""The one way in which a case is ever run."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import attrs

from failarium._model import test_report
from failarium._model.case import Case, Command, words
from failarium._model.manifest import TRIAL_VARIABLE
from failarium._model.outcome import Outcome, Problem
from failarium._model.signature import HOME, ROOT, TEMP
from failarium._redact.secrets import Redactor
from failarium._runner import clock, environment, process, serve_tape, test_report_xml, workspace
from failarium._runner.output import Output
from failarium._runner.sandbox import bubblewrap
from failarium._runner.sandbox.mounts import PATHS_VARIABLE, View
from failarium._traffic.options import TrafficOptions
from failarium._util import limits
from failarium._util.errors import FailariumError, invalid, os_errors

Program = Command | Callable[[Case], object]
"""What may run in place of a case's command: another command, or a function of the case."""

NO_COMMAND = "<in-process>"
"""The command of a case that was recorded inside a program which no command starts again."""


def _program(program: Program | None) -> Program | None:
    return program if program is None or callable(program) else words(program)


@attrs.frozen(kw_only=True)
class RunSettings:
    """How to run a case this time, as opposed to what the case is."""

    index: int = 0
    """Tells repeats of one case apart, for the program, and as a cluster merges equal work."""
    secrets: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    """Real values, for capture. The run gets them, and its outcome does not."""
    workspace: Path | None = None
    """An empty or new folder to run in, which is kept. By default a temporary one is used."""
    beside: Path | None = None
    """A folder of the user's to run in, with their variables. The workspace is then just input."""
    watch: bool = False
    """Whether to note which files the run touches."""
    max_output: int = limits.FILE_BYTES
    play: TrafficOptions = TrafficOptions()  # noqa: RUF009
    """How the case's tape is matched, timed or recorded."""
    program: Program | None = attrs.field(default=None, converter=_program)
    redactor: Redactor | None = None
    """One that knows `secrets`, for a caller who needs what it learns from the traffic."""
    isolate: bool = False
    """Whether to run in a sandbox. Where there can be none, that is an error."""
    trusted: tuple[str, ...] = ()
    """More paths for the sandbox to show. They must be the user's choice, never a case's."""
    clock: bool = False
    """Whether the run's clock starts at the time of the capture."""

    def __attrs_post_init__(self) -> None:
        if (self.isolate or self.clock) and (callable(self.program) or self.beside):
            raise invalid("only a command in a workspace of its own can have isolate= or clock=")


def run(case: Case, trial: RunSettings) -> Outcome:
    """Run `case` in a fresh workspace. Whatever the program does is an outcome, not an error."""
    given = _prerequisites(case, trial)
    if callable(trial.program):
        from failarium._runner import inprocess

        return inprocess.call(trial.program, case, trial.play)
    if trial.program is not None:
        case = attrs.evolve(case, command=trial.program)
    with os_errors("cannot prepare the run's workspace"), workspace.scratch() as scratch:
        return _run_in(scratch, case, trial, given)


def check_runnable(case: Case, trial: RunSettings) -> None:
    """Raise what `run` would before it starts the program, for a caller about to save evidence."""
    _prerequisites(case, trial)
    if why := (trial.isolate and bubblewrap.obstacle()) or (trial.clock and clock.obstacle()):
        raise FailariumError(why, code="unavailable")


def _prerequisites(case: Case, trial: RunSettings) -> Mapping[str, str]:
    """The variables that the case requires, once it is seen to have all else that it needs."""
    if trial.program is None and case.command == (NO_COMMAND,):
        raise invalid("this case was recorded inside a running program; say what to run: program=")
    if trial.clock and case.captured_at is None:
        raise invalid("this case does not hold its time; capture it with --clock (clock=True)")
    return environment.required(case, isolated=trial.isolate)


def _run_in(scratch: Path, case: Case, trial: RunSettings, given: Mapping[str, str]) -> Outcome:
    root = trial.workspace.resolve() if trial.workspace else scratch / "work"
    cwd, temp, stdin = trial.beside or root / case.cwd, scratch / "temp", None
    workspace.lay(case.files, root)
    cwd.mkdir(parents=True, exist_ok=True)
    temp.mkdir()
    home = scratch / "home"  # Not under `temp`: some programs refuse to keep their state there.
    home.mkdir()
    if case.stdin is not None:
        workspace.write(case.stdin, stdin := scratch / "stdin", 0o600)
    view = View(trial.trusted, own=[root, temp, home]) if trial.isolate else None
    shows = view.shows if view else environment.everything
    runtimes = environment.find_runtimes(case, shows)
    environment.link_runtimes(runtimes, root)
    absent = f"in the sandbox; {PATHS_VARIABLE} can show it" if view else "on this machine"
    notes = [f"{name} is not {absent}" for name in case.runtimes if name not in runtimes]

    env = environment.variables(case, root, temp, trial.secrets)
    written = str(temp / "test-report.xml")
    env = {name: value.replace(test_report.PLACEHOLDER, written) for name, value in env.items()}
    env = {name: value.replace(HOME, str(home)) for name, value in env.items()}
    env |= {**given, TRIAL_VARIABLE: str(trial.index), test_report.VARIABLE: written}
    env = {**os.environ, **env} if trial.beside else env
    argv = [environment.expand(word, root) for word in case.command]
    argv = [word.replace(test_report.PLACEHOLDER, written) for word in argv]
    if not environment.locate(argv[0], cwd, env, shows) and (
        other := environment.stand_in(case, argv[0], root)
    ):
        notes.append(f"{case.command[0]} was not found, so {other} ran in its place")
        argv[0] = os.path.abspath(other)

    redactor = trial.redactor or Redactor(trial.secrets)
    paths = {place: f"{ROOT}/{folder}" for folder, place in runtimes.items()}
    paths |= {str(root): ROOT, str(temp): TEMP, str(home): HOME}
    with ExitStack() as stack:
        box = stack.enter_context(bubblewrap.made(view, scratch, stdin)) if view else None
        finish = stack.enter_context(
            serve_tape.served(
                case,
                trial.play,
                redactor,
                env=env,
                paths=paths,
                scratch=scratch,
                listener=box.listener if box else None,
            )
        )
        if trial.clock and case.captured_at is not None:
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
            max_output=trial.max_output,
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
        touched=workspace.touched(case.files, root) if trial.watch else None,
        isolated=box is not None,
    )
