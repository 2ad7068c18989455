"""Printing for people. Captured text stays text: no escape sequence in it reaches the terminal."""

import re
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping

import click

from failarium._model.wording import some as some

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_UNITS = ("kB", "MB", "GB")


def safe(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(lines: Iterable[str], *, err: bool = False) -> None:
    encoding = (sys.stderr if err else sys.stdout).encoding
    for line in lines:
        click.echo(safe(line).encode(encoding, "backslashreplace").decode(encoding), err=err)


def show_warning(message: Warning | str, *_: object, **__: object) -> None:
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


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(amount: float) -> str:
    if amount < 1000:
        return count(int(amount), "byte")
    for unit in _UNITS:
        amount /= 1000
        if amount < 1000 or unit == _UNITS[-1]:
            break
    return f"{amount:.1f} {unit}"


def isolation(isolated: bool) -> str:
    """The line by which every result says how its runs were confined."""
    if isolated:
        return "isolated: no home folder, and no network but the tape"
    return "not isolated: the program could reach your files and the network (see --isolate)"
