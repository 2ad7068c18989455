"""Printing for people. Captured text stays text: no escape sequence in it reaches the terminal."""

import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping

import click

from failarium._cli import github
from failarium._util.wording import CLEAR_LINE
from failarium._util.wording import count as count
from failarium._util.wording import safe as safe
from failarium._util.wording import size as size
from failarium._util.wording import some as some


def say(lines: Iterable[str], *, err: bool = False) -> None:
    encoding = (sys.stderr if err else sys.stdout).encoding
    for line in lines:
        text = github.inert(safe(line))
        click.echo(text.encode(encoding, "backslashreplace").decode(encoding), err=err)


def show_warning(message: Warning | str, *_: object, **__: object) -> None:
    if sys.stderr.isatty():  # A line of progress may be standing there.
        click.echo(CLEAR_LINE, nl=False, err=True)
    say([f"warning: {message}"], err=True)


def fields(rows: Mapping[str, object]) -> Iterator[str]:
    """Labels and values in two columns. A row with no value is left out."""
    shown = {label: str(value).rstrip("\n") for label, value in rows.items() if value}
    width = max(map(len, shown), default=0) + 2
    for label, value in shown.items():
        yield f"  {label:{width}}" + textwrap.indent(value, " " * (width + 2)).lstrip(" ")


def table(rows: Iterable[Iterable[object]]) -> Iterator[str]:
    cells = [[str(cell).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(cell.ljust(w) for cell, w in zip(row, widths, strict=True)).rstrip()


def spending(calls: int | None, tokens: int | None) -> list[str]:
    """The line by which a result of live mode says what it cost."""
    return [] if calls is None else [f"live: {count(calls, 'call')}, {count(tokens or 0, 'token')}"]


def isolation(isolated: bool) -> str:
    """The line by which every result says how its runs were confined."""
    if isolated:
        return "isolated: no home folder, and no network but the tape"
    from failarium._runner.sandbox import bubblewrap

    risk = "not isolated: the program could reach your files and the network"
    if bubblewrap.obstacle():
        return f"{risk} (see --isolate)"
    return f"{risk} (see --isolate; `isolate = true` in failarium.toml makes it the default)"
