"""The command that a result names as the natural next one."""

import itertools
import os
import shlex
from pathlib import Path

import failarium as fa
from failarium._archive import SUFFIX
from failarium._runner.run import NO_COMMAND


def line(*words: object) -> str:
    short = (str(word).removeprefix(f"{Path.cwd()}/") for word in words)
    return f"next: failarium {shlex.join(short)}"


def for_case(case: fa.Case, path: Path, *, replays: bool | None = None) -> str:
    """What to do with a case that has just been made, read or replayed."""
    has_failed = case.expected.exit_code != 0 or case.predicate is not None
    if replays is False or not (has_failed or case.tape):
        return line("inspect", path)
    if case.command == (NO_COMMAND,):
        return to_view(path)
    if not has_failed:
        return line("stress", path)
    if case.minimization is None:
        return line("minimize", path, "--out", _unused("small"))
    return to_verify(path)


def _unused(stem: str) -> str:
    names = (f"{stem}{f'-{number}' * (number > 1)}{SUFFIX}" for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


def to_view(path: Path) -> str:
    return line("report", path, "--out", f"{path.stem}{SUFFIX}.html")  # No capture takes this name.


def to_verify(path: Path, root: Path | str = ".", *options: object) -> str:
    return f"{line('verify-fix', path, '--root', root, *options)}  # once you have a fix"
