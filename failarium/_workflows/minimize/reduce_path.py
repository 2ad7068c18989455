"""Reducing a loose file or folder, with a command of the user's as the test.

The input becomes a case of its own, so this is minimizing with nothing but the files to shrink.
"""

import os
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import attrs

from failarium._cases.snapshot import read_file, snapshot
from failarium._model.case import Case
from failarium._model.files import Files
from failarium._model.judge import Judge
from failarium._model.predicates import Predicate
from failarium._model.predicates.base import parts_of
from failarium._model.predicates.process import SameFailure
from failarium._model.signature import ROOT
from failarium._runner import environment, workspace
from failarium._runner.options import RunSettings
from failarium._runner.run import run
from failarium._search.engine import FIRST_RUNS
from failarium._search.options import SearchOptions
from failarium._util import atomic
from failarium._util.errors import FailariumError, invalid
from failarium._workflows.minimize.best_so_far import BestSoFarWriter
from failarium._workflows.minimize.candidate_runner import CandidateRunner
from failarium._workflows.minimize.case_reducer import CaseReducer, WorkspaceReducer
from failarium._workflows.minimize.minimize import editable, shrink_case
from failarium._workflows.minimize.result import Minimized

INPUT = "{input}"


def reduce_path(
    source: Path,
    command: Sequence[str],
    options: SearchOptions,
    *,
    out: Path,
    force: bool,
    predicate: Predicate | None,
    shrink: Iterable[str],
    timeout: float | None,
) -> Minimized:
    """Shrink `source` into `out`. `command` runs here, with `{input}` naming each candidate."""
    if not any(INPUT in word for word in command):
        raise invalid(
            f"the command must name the candidate as {INPUT}, as in: python check.py {INPUT}"
        )
    if INPUT not in command[0] and not environment.locate(command[0], Path.cwd(), os.environ):
        raise FailariumError(f"cannot run {command[0]!r}: it was not found", code="execution_error")
    is_folder = source.is_dir()
    case = Case(
        command=[w.replace(INPUT, ROOT if is_folder else f"{ROOT}/{source.name}") for w in command],
        files=snapshot(source).files if is_folder else _one_file(source),
        fixed_env={},
    )
    if timeout is not None:
        case = attrs.evolve(case, timeout=timeout)
    writer = BestSoFarWriter[Case](
        out, case.id, partial(_write_folder if is_folder else _write_file, out)
    )
    if not is_folder:
        atomic.check_file(out, force=force or writer.resuming)
    elif not (out.is_dir() and (force or writer.resuming)):
        atomic.check_folder(out)

    settings = RunSettings(beside=Path.cwd(), watch=is_folder, timeout=timeout)
    runs = 0
    if any(isinstance(part, SameFailure) for part in parts_of(case.failure(predicate))):
        case, runs = _with_failure(case, settings, options)
        if options.max_calls:
            options = attrs.evolve(options, max_calls=max(options.max_calls - runs, 1))
    files = WorkspaceReducer(editable(case, shrink if is_folder else ["*"]), droppable=is_folder)
    runner = CandidateRunner.of(case, Judge(predicate=predicate), settings)
    result = shrink_case(case, CaseReducer(files, files_only=True), runner, options, writer)
    return attrs.evolve(result, calls=result.calls + runs)


def _one_file(source: Path) -> Files:
    content = {source.name: read_file(source)}
    return Files.of(content, executable=content if os.access(source, os.X_OK) else ())


def _with_failure(case: Case, settings: RunSettings, options: SearchOptions) -> tuple[Case, int]:
    """The case once a run has shown how it fails, and how many runs that took."""
    most = FIRST_RUNS if options.flaky else options.quorum[1] if options.quorum else 1
    runs = 1
    while (outcome := run(case, settings)).exit_code == 0 and runs < most:
        runs += 1
    for problem in outcome.problems:
        if problem.kind != "timeout":
            raise FailariumError(problem.message, code="execution_error")
    return attrs.evolve(case, expected=outcome), runs


def _write_file(out: Path, case: Case) -> None:
    (blob,) = case.files.blobs.values()
    with atomic.new_file(out, force=True) as file:
        file.writelines(blob.chunks())
        os.fchmod(file.fileno(), 0o700 if case.files.executable else 0o600)


def _write_folder(out: Path, case: Case) -> None:
    with atomic.new_folder(out, force=True) as draft:
        workspace.lay(case.files, draft)
