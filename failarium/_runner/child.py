"""Running a case's command as a child process: its folders, its variables, its proxy."""

import os
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from failarium._model import test_report
from failarium._model.case import Case
from failarium._model.manifest import PIPED_VARIABLE, TRIAL_VARIABLE
from failarium._model.outcome import Outcome, Problem
from failarium._model.signature import HOME, ROOT, TEMP
from failarium._redact.paths import PathMask
from failarium._redact.secrets import Redactor
from failarium._runner import clock, environment, process, serve_tape, test_report_xml, workspace
from failarium._runner.options import RunSettings
from failarium._runner.output import Output
from failarium._runner.sandbox import bubblewrap
from failarium._runner.sandbox.mounts import PATHS_VARIABLE, View
from failarium._util import limits
from failarium._util.blob import EMPTY
from failarium._util.errors import os_errors

if TYPE_CHECKING:
    from failarium._runner.python.rebuild import Rebuilt
    from failarium._runner.warm.launcher import Launcher


def run_child(
    case: Case,
    settings: RunSettings,
    launcher: "Launcher | None" = None,
    *,
    given: Mapping[str, str],
    built: "Rebuilt | None",
) -> Outcome:
    """`given` has this machine's values of the variables that the case requires."""
    if launcher:
        return _ChildRun(launcher.scratch, case, settings, built, launcher).run(given)
    with os_errors("cannot prepare the run's workspace"), workspace.scratch() as scratch:
        return _ChildRun(scratch, case, settings, built).run(given)


class _ChildRun:
    def __init__(
        self,
        scratch: Path,
        case: Case,
        settings: RunSettings,
        built: "Rebuilt | None",
        launcher: "Launcher | None" = None,
    ) -> None:
        self._launcher = launcher
        self._scratch, self._case, self._settings, self._built = scratch, case, settings, built
        kept = settings.console.root if settings.console else settings.workspace
        self._root = kept.resolve() if kept else scratch / "work"
        self._cwd = settings.beside or self._root / case.cwd
        # The home folder is not under `temp`: some programs refuse to keep their state there.
        self._temp, self._home, self._notebook = (scratch / n for n in ("temp", "home", "notes"))
        self._report = self._temp / "test-report.xml"
        own = [self._root, self._temp, self._home, self._notebook]
        trusted = (*settings.trusted, *([str(built.folder)] if built else []))
        self._view = View(trusted, own=own) if settings.isolate else None
        self._shows = self._view.shows if self._view else environment.everything
        self._runtimes = environment.find_runtimes(case, self._shows)
        if built:
            self._runtimes |= dict.fromkeys(
                environment.virtual_environments(case), str(built.folder)
            )
        absent = (
            f"in the sandbox; {PATHS_VARIABLE} can show it" if self._view else "on this machine"
        )
        self._notes = [f"{n} is not {absent}" for n in case.runtimes if n not in self._runtimes]

    def run(self, given: Mapping[str, str]) -> Outcome:
        case, settings, scratch = self._case, self._settings, self._scratch
        stdin = self._lay()
        env = self._variables(given)
        argv = self._command(env)
        redactor = settings.redactor or Redactor(settings.secrets, replaying=case)
        paths = PathMask({place: f"{ROOT}/{folder}" for folder, place in self._runtimes.items()})
        paths.add({str(self._root): ROOT, str(self._temp): TEMP, str(self._home): HOME})
        stdout, stderr = (Output(redactor, paths, show) for show in settings.show)
        with ExitStack() as stack:
            execute, listener = self._launch(stdin, stack)
            finish = stack.enter_context(
                serve_tape.served(
                    case,
                    settings.traffic,
                    redactor,
                    env=env,
                    paths=paths,
                    scratch=scratch,
                    listener=listener,
                    token=self._launcher.token if self._launcher else None,
                )
            )
            if settings.clock and case.captured_at is not None:
                env |= clock.variables(case.captured_at, env, scratch)
            if settings.usage:
                env |= settings.usage.watch(env, scratch, self._notebook / "usage")
                stack.callback(settings.usage.read, self._notebook / "usage")
            started = time.monotonic()
            ending = execute(
                argv,
                cwd=self._cwd,
                env=env,
                stdout=stdout,
                stderr=stderr,
                timeout=case.timeout,
                max_output=settings.max_output or limits.FILE_BYTES,
            )
            seconds = time.monotonic() - started
        heard = finish()
        stopped = (ending,) if isinstance(ending, Problem) else ()
        return Outcome(
            exit_code=None if isinstance(ending, Problem) else ending,
            problems=stopped + serve_tape.problems(heard),
            traffic=heard,
            seconds=seconds,
            stdout=stdout.finish(),
            stderr=stderr.finish(),
            report=test_report_xml.read(self._report, redactor, paths),
            redacted=frozenset(redactor.found),
            notes=tuple(self._notes),
            touched=workspace.touched(case.files, self._root) if settings.watch else None,
            isolated=self._view is not None,
        )

    def _launch(
        self, stdin: Path | None, stack: ExitStack
    ) -> tuple[Callable[..., int | Problem], socket.socket | None]:
        """What is to start the command, and the socket that it wants the proxy to listen on."""
        if self._launcher:
            return partial(self._launcher.execute, stdin=stdin), self._launcher.listener(self._view)
        if self._view:
            box = stack.enter_context(bubblewrap.made(self._view, self._scratch, stdin))
            return box.execute, box.listener
        return partial(process.execute, stdin=stdin, user=self._settings.console), None

    def _lay(self) -> Path | None:
        """Make the run's folders, and return the file that is its standard input."""
        for folder in (self._temp, self._home, self._notebook):
            workspace.make_empty(folder)
        if self._settings.console:
            return None
        # A launcher lives on in its sandbox, and could lead what we write elsewhere by a link.
        staging = self._scratch / "staging" if self._launcher else self._root
        workspace.lay(self._case.files, staging)
        (self._settings.beside or staging / self._case.cwd).mkdir(parents=True, exist_ok=True)
        environment.link_runtimes(self._runtimes, staging)
        if self._launcher:
            workspace.make_empty(self._root)
            workspace.move_in(staging, self._root)
        content, stdin = self._case.stdin, self._scratch / "stdin"
        stdin.unlink(missing_ok=True)
        if PIPED_VARIABLE in self._case.fixed_env:
            workspace.pipe(content or EMPTY, stdin)
        elif content is not None:
            workspace.write(content, stdin, 0o600)
        return stdin if stdin.exists() else None

    def _variables(self, given: Mapping[str, str]) -> dict[str, str]:
        case, settings, report = self._case, self._settings, str(self._report)
        ours = {TRIAL_VARIABLE: str(settings.index), test_report.VARIABLE: report}
        if settings.console:
            return environment.of_the_shell(case, self._root) | ours
        env = environment.variables(case, self._root, self._temp, settings.secrets)
        if settings.own_home and "HOME" not in case.env:
            env["HOME"] = str(self._home)
        env = {name: value.replace(test_report.PLACEHOLDER, report) for name, value in env.items()}
        env = {name: value.replace(HOME, str(self._home)) for name, value in env.items()}
        if self._built:
            path = [str(self._built.folder / "bin"), *os.get_exec_path(env)]
            env |= {"PATH": os.pathsep.join(path), "VIRTUAL_ENV": str(self._built.folder)}
        env |= {**given, **ours}
        return {**os.environ, **env} if settings.beside else env

    def _command(self, env: Mapping[str, str]) -> list[str]:
        case, root = self._case, self._root
        argv = [environment.expand(word, root) for word in case.command]
        program, *arguments = (w.replace(test_report.PLACEHOLDER, str(self._report)) for w in argv)
        if self._built and not environment.is_own_file(case, program, root):
            name = "python" if environment.is_python(program) else os.path.basename(program)
            program = self._built.program(name) or program
        if not environment.locate(program, self._cwd, env, self._shows):
            other = environment.stand_in(case, program, root)
            if other:
                self._notes.append(f"{case.command[0]} was not found, so {other} ran in its place")
                program = os.path.abspath(other)
        return [program, *arguments]
