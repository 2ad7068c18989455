"""Capture: run a command on a copy of its folder, and keep all it takes to do so again."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path

import attrs

from failarium._model.case import Case, Command, Note, words
from failarium._model.errors import FailariumError, FailariumWarning, invalid
from failarium._model.predicates import Predicate
from failarium._model.predicates.process import timed_out
from failarium._model.signature import ROOT
from failarium._model.verdict import Verdict
from failarium._runner import environment
from failarium._runner.probe import probe
from failarium._runner.run import Trial, run
from failarium._workflows.selection import relocate, select_runtimes, select_variables
from failarium._workflows.snapshot import read_file, snapshot
from failarium._workflows.withhold import withhold


def capture(
    command: Command,
    *,
    root: str | os.PathLike[str] = ".",
    cwd: str | os.PathLike[str] = ".",
    env: Iterable[str] = (),
    secrets: Iterable[str] = (),
    stdin: bytes | str | os.PathLike[str] | None = None,
    exclude: Iterable[str] = (),
    timeout: float = 60,
    predicate: Predicate | None = None,
    name: str = "case",
    description: str = "",
) -> Case:
    """Run `command` on a copy of `root` and return the case, however the command ends.

    Args:
        command: The program and its arguments. No shell is involved.
        root: The folder to capture. It is never changed.
        cwd: Where in `root` the command runs.
        env: Names or globs of the variables to pass on and store. The command sees no others,
            apart from a few such as PATH.
        secrets: Names or globs of variables to pass on, but to keep out of the case.
        stdin: The content of standard input, or a `Path` to it.
        exclude: Patterns in gitignore syntax, applied after those of `.failariumignore`.
        timeout: Seconds after which the command is stopped and the hang becomes the failure.
        predicate: What counts as the failure, to store with the case.

    `case.notes` says what was left out or withheld. Its warnings are also issued as
    `FailariumWarning`.
    """
    if isinstance(exclude, str):
        raise invalid(f"exclude takes a list of patterns, such as [{exclude!r}]")
    root, variables = Path(root), select_variables(env, secrets)
    # Everything that can be refused cheaply is, before the folder is read.
    case = Case(
        command=[relocate(word, root) for word in words(command)],
        cwd=_inside(root, cwd),
        env={name: relocate(value, root) for name, value in variables.values.items()},
        secrets=variables.secrets,
        stdin=read_file(Path(stdin)) if isinstance(stdin, os.PathLike) else stdin,
        timeout=timeout,
        predicate=predicate,
        name=name,
        description=description,
    )
    program = _program(case, root)
    copy = snapshot(root, exclude)
    texts = [program, *case.command, *case.env.values()]
    runtimes = select_runtimes(root, copy.excluded, copy.files, texts)
    case = attrs.evolve(case, files=copy.files, runtimes=runtimes)

    outcome = run(case, Trial(secrets=variables.secrets))
    for problem in outcome.problems:
        if problem.kind == "spawn":
            raise FailariumError(problem.message, code="execution_error")
        if problem.kind == "overflow":
            raise FailariumError(problem.message, code="limit_exceeded")
    found = probe(case, Trial())
    case = attrs.evolve(
        case,
        expected=outcome,
        predicate=timed_out() if predicate is None and outcome.timed_out else predicate,
        machine=found.machine,
    )
    notes = [
        *variables.notes,
        *copy.notes,
        *(Note("excluded", f"{folder} is used where it is, not stored") for folder in runtimes),
        *_imports_from_root(found.import_folders, root, copy.excluded),
    ]
    if predicate is not None and case.target()(outcome) is not Verdict.SEEN:
        notes.append(Note("warning", f"the captured run does not show {predicate!r}"))
    case = withhold(attrs.evolve(case, notes=tuple(notes)), variables.secrets)
    for note in case.notes:
        if note.kind == "warning":
            warnings.warn(note.message, FailariumWarning, stacklevel=2)
    return case


def _inside(root: Path, cwd: str | os.PathLike[str]) -> str:
    if not root.is_dir():
        raise invalid(f"the root {root} is not a folder")
    folder = (root / cwd).resolve()
    if not (folder.is_dir() and folder.is_relative_to(root.resolve())):
        raise invalid(f"the working directory {os.fspath(cwd)!r} is not a folder inside {root}")
    return folder.relative_to(root.resolve()).as_posix()


def _program(case: Case, root: Path) -> str:
    """The program's path from the root if it is given by path, once it is seen to exist."""
    root = root.resolve()
    program = environment.expand(case.command[0], root)
    search = environment.variables(case, root, root, {})
    if not environment.locate(program, root / case.cwd, search):
        exists = "/" in program and (root / case.cwd / program).exists()
        why = "it is not an executable file" if exists else "it was not found"
        raise FailariumError(f"cannot run {program!r}: {why}", code="execution_error")
    return os.path.relpath(root / case.cwd / program, root) if "/" in program else program


def _imports_from_root(folders: Iterable[str], root: Path, excluded: Iterable[str]) -> list[Note]:
    root = root.resolve()
    left_out = [root / folder for folder in excluded]
    places = {Path(folder).resolve() for folder in folders if not folder.startswith(ROOT)}
    inside = sorted(
        place.relative_to(root).as_posix()
        for place in places
        if place.is_relative_to(root) and not any(map(place.is_relative_to, left_out))
    )
    if not inside:
        return []
    message = (
        f"an editable install makes Python import from the original folder ({root / inside[-1]}), "
        "not from the case's copy, so the case may not fail on another machine; "
        f"set PYTHONPATH={root / inside[-1]} and select it (--env PYTHONPATH)"
    )
    covered = {folder.removeprefix(ROOT).strip("/") or "." for folder in folders if ROOT in folder}
    return [] if inside[-1] in covered else [Note("warning", message)]
