"""The one way in which a case is ever run."""

import os
import time
from collections.abc import Mapping
from pathlib import Path

import attrs

from failarium._model import limits
from failarium._model.case import Case
from failarium._model.errors import os_errors
from failarium._model.outcome import Outcome, Problem
from failarium._model.signature import ROOT, TEMP
from failarium._runner import environment, process, workspace
from failarium._runner.output import Output
from failarium._traffic.secrets import Redactor


@attrs.frozen(kw_only=True)
class Trial:
    """How to run a case this time, as opposed to what the case is."""

    index: int = 0
    """Tells repeats of one case apart, since a cluster merges equal submissions."""
    secrets: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    """Real values, for capture. The run gets them, and its outcome does not."""
    workspace: Path | None = None
    """An empty or new folder to run in, which is kept. By default a temporary one is used."""
    watch: bool = False
    """Whether to note which files the run touches."""
    max_output: int = limits.FILE_BYTES


def run(case: Case, trial: Trial) -> Outcome:
    """Run `case` in a fresh workspace. Whatever the program does is an outcome, not an error."""
    with os_errors("cannot prepare the run's workspace"), workspace.scratch() as scratch:
        root = trial.workspace.resolve() if trial.workspace else scratch / "work"
        cwd, temp, stdin = root / case.cwd, scratch / "temp", None
        workspace.lay(case.files, root)
        cwd.mkdir(parents=True, exist_ok=True)
        temp.mkdir()
        if case.stdin is not None:
            workspace.write(case.stdin, stdin := scratch / "stdin", 0o600)
        runtimes = environment.find_runtimes(case)
        environment.link_runtimes(runtimes, root)
        notes = [f"{name} is not on this machine" for name in case.runtimes if name not in runtimes]

        env = environment.variables(case, root, temp, trial.secrets)
        argv = [environment.expand(word, root) for word in case.command]
        if not environment.locate(argv[0], cwd, env) and (
            other := environment.stand_in(case, argv[0], root)
        ):
            notes.append(f"{case.command[0]} was not found, so {other} ran in its place")
            argv[0] = os.path.abspath(other)

        redactor = Redactor(trial.secrets)
        paths = {place: f"{ROOT}/{folder}" for folder, place in runtimes.items()}
        paths |= {str(root): ROOT, str(temp): TEMP}
        stdout, stderr = Output(redactor, paths), Output(redactor, paths)
        started = time.monotonic()
        ending = process.execute(
            argv,
            cwd=cwd,
            env=env,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            timeout=case.timeout,
            max_output=trial.max_output,
        )
        return Outcome(
            exit_code=None if isinstance(ending, Problem) else ending,
            problems=(ending,) if isinstance(ending, Problem) else (),
            seconds=time.monotonic() - started,
            stdout=stdout.finish(),
            stderr=stderr.finish(),
            redacted=frozenset(redactor.found),
            notes=tuple(notes),
            touched=workspace.touched(case.files, root) if trial.watch else None,
        )
