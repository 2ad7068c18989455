"""Noticing that a run failed for want of something that it was not given."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from failarium._cases.snapshot import Snapshot
from failarium._model.case import Case, Note
from failarium._model.files import parents
from failarium._model.outcome import Outcome
from failarium._model.signature import ROOT
from failarium._runner import environment
from failarium._util.wording import some
from failarium._workflows.capture.needed_variables import dotenv_files

_AS_IT_IS = "or use `failarium record`, which runs the command as it is"


def warnings(case: Case, root: Path, copy: Snapshot) -> Iterator[Note]:
    """For a captured failure that may be of capture's own making."""
    outcome = case.expected
    if not outcome.exit_code:
        return
    in_files = {name for values in dotenv_files(root, copy).values() for name in values}
    if variables := named_variables(case, outcome, in_files):
        why = f"the failure names {some(variables)}, which the run was not given"
        yield Note("warning", f"{why}; select it with --env or --secret, {_AS_IT_IS}")
    if files := _named_files(case, root):
        why = f"the failure names {some(files)}, which was left out"
        yield Note("warning", f"{why}; bring it back with --exclude '!{files[0]}', {_AS_IT_IS}")
    if case.stdin is None and "EOFError" in _failure(outcome):
        why = "the run failed at the end of its standard input, which was empty"
        yield Note("warning", f"{why}; give it with --stdin, {_AS_IT_IS}")


def named_variables(case: Case, outcome: Outcome, more: Iterable[str] = ()) -> list[str]:
    """The variables that a failure names, and that are set here but not in the case's runs."""
    withheld = {*os.environ, *more} - environment.variables(case, Path(), Path(), {}).keys()
    return sorted(withheld.intersection(re.findall(r"\w\w+", _failure(outcome))))


def _failure(outcome: Outcome) -> str:
    messages = [error.message for error in outcome._chain]
    return "\n".join([*messages, outcome.signature.statement]) if outcome.exit_code else ""


def _named_files(case: Case, root: Path) -> list[str]:
    held = {*case.files, *case.files.folders, *case.runtimes}
    held |= {folder for path in held for folder in parents(path)}
    # A bare word is a file's name only if it is quoted, or follows a program's name and a colon.
    words = re.findall(r"""(?:['"]|: )([^\s'":]+)(?=['":])""", _failure(case.expected))
    paths = {
        os.path.normpath(word[len(ROOT) + 1 :] if word.startswith(ROOT) else f"{case.cwd}/{word}")
        for word in words
        if not word.startswith("/")
    }
    inside = (path for path in paths - held - {"."} if not path.startswith(".."))
    absent = (path for path in inside if case.runtimes.keys().isdisjoint(parents(path)))
    return sorted(path for path in absent if os.path.exists(root / path))
