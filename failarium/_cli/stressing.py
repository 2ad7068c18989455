"""What the commands that work on a stress plan share."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import failarium as fa
from failarium._cli import options, passphrase


def _subject(path: Path, program: tuple[str, ...], **settings: Any) -> dict[str, Any]:
    phrase = passphrase.current().to_open(path)
    return {"source": path, "program": program or None, "passphrase": phrase, **settings}


subject = options.group(
    "subject",
    _subject,
    click.Argument(["path"], type=options.PATH, metavar="SOURCE"),
    click.Argument(["program"], nargs=-1, metavar="[-- COMMAND...]"),
    click.Option(
        ["--plan"],
        type=options.PATH,
        metavar="FILE",
        help="The plan. By default an incident's own, or else one is derived from the recording.",
    ),
    click.Option(
        ["--root"], type=options.PATH, metavar="DIR", help="Run these files, not the case's."
    ),
    click.Option(["--env"], multiple=True, metavar="NAME", help="Pass this variable on too."),
    click.Option(["--budget"], type=int, metavar="N", help="Take a subset of at most N cases."),
    click.Option(["--pairs"], default=0, metavar="N", help="Also try up to N pairs of faults."),
    click.Option(["--seed"], default=0, metavar="N", help="Picks the subset and the pairs [0]."),
    passphrase.OPTION,
)


def lines(case: fa.StressCase) -> Iterator[str]:
    yield f"{'pass' if case.passed else 'FAIL'}  {case.name}"
    for check in case.failures:
        allowed = f" (allowed: {check.allowed})" if check.allowed else ""
        yield f"        {check.id}: {check.failure}{allowed}"
    if case.file:
        yield f"        saved as {case.file}"
