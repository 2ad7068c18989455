"""Every operation takes a case, or the path of one."""

import os
from pathlib import Path

from failarium._archive import Archive
from failarium._archive.bundle import sealed
from failarium._model.case import Case
from failarium._util.errors import FailariumError, invalid, warn

CaseLike = Case | str | os.PathLike[str]
"""A case, or the path of its file. A sealed file is opened with FAILARIUM_PASSPHRASE."""


def load_case(given: CaseLike, passphrase: sealed.Passphrase | None = None) -> Case:
    if isinstance(given, Case):
        return given
    if not isinstance(given, str | os.PathLike):
        raise invalid(f"expected a case or the path of one, not {given!r:.60}")
    return Archive.read(given, passphrase=passphrase)


def path_of(given: object) -> Path | None:
    return Path(given) if isinstance(given, str | os.PathLike) else None


def passphrase_for_copies(
    source: object, passphrase: sealed.Passphrase | None
) -> sealed.Passphrase | None:
    """What to seal a case with that is made from `source`: whatever was sealed stays sealed."""
    if passphrase is None and _is_sealed(source):
        return os.environ[sealed.VARIABLE]  # It has just opened the source.
    return passphrase


def warn_of_plain_copy(source: object, out: object) -> None:
    if out is not None and _is_sealed(source):
        warn(f"the case is sealed, but its copy in {out} is not")


def check_apart(source: object, out: str | os.PathLike[str]) -> None:
    """Refuse an output that would change the original's file, or replace the current folder."""
    path = path_of(source)
    if path is None:
        return
    original, target = path.resolve(), Path(out).resolve()
    holds_either = original.is_relative_to(target) or Path.cwd().is_relative_to(target)
    if holds_either or target.is_relative_to(original):
        message = f"writing {out} would change the original or the current folder; name another"
        raise FailariumError(message, code="conflict_error")


def _is_sealed(source: object) -> bool:
    path = path_of(source)
    return path is not None and sealed.is_sealed(path)
