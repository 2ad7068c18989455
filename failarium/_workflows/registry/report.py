"""Report: write a case as one page that needs no network."""

import os
from pathlib import Path

from failarium._cases.load import CaseLike, check_apart, load_case
from failarium._report.case import page
from failarium._util import atomic
from failarium._util.errors import invalid
from failarium._workflows.live.result import Blame
from failarium._workflows.minimize.result import Minimized


def report(
    case: CaseLike | Minimized | Blame,
    out: str | os.PathLike[str],
    *,
    original: CaseLike | None = None,
    force: bool = False,
) -> Path:
    """Write an owner-only HTML page that shows the failure and all that led to it. Nothing is run.

    Args:
        case: A case, or what `minimize` returned, which brings its own `original`, or `blame`.
        original: The case that this one was minimized from. With it, the page names what was
            removed. Without it, the page only counts that.
        force: Replace `out` if it exists.
    """
    if isinstance(case, Minimized):
        return write_page(case.case, out, case.path, original or case.original, force=force)
    if isinstance(case, Blame):
        return write_page(case.case, out, None, original, force=force, blame=case)
    source = Path(case) if isinstance(case, str | os.PathLike) else None
    return write_page(case, out, source, original, force=force)


def write_page(
    case: CaseLike,
    out: str | os.PathLike[str],
    source: Path | None,
    original: CaseLike | None,
    *,
    force: bool,
    blame: Blame | None = None,
) -> Path:
    """`source` is the file that the case came from, which the page names in its command."""
    for given in (case, original):
        check_apart(given, out)
    case = load_case(case)
    original = None if original is None else load_case(original)
    if original is not None and (new := case.files.keys() - original.files.keys()):
        raise invalid(
            f"{case.name!r} was not minimized from {original.name!r}, which has no {min(new)!r}"
        )
    with atomic.new_file(Path(out), force=force) as file:
        file.write(
            page(
                case, file=source.name if source else None, original=original, blame=blame
            ).encode()
        )
    return Path(out)
