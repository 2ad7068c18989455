"""What `capture` and `record` share on the command line."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs
import click

import failarium as fa
from failarium._cases.summaries import Captured, captured
from failarium._cli import describe, options, terminal
from failarium._model.tape import MAX_BODY
from failarium._workflows.capture.check import checked

_MOST_VARIATIONS = 8


def _traffic(no_traffic: bool, mode: str | None) -> bool | str:
    return not no_traffic and (mode or True)


naming = options.together(
    click.option("--name", help="The case's name. By default, that of the file."),
    click.option("--description", default="", help="What goes wrong, in your words."),
    click.option("--exclude", multiple=True, metavar="PATTERN", help="Leave out, as in gitignore."),
)

recording = options.together(
    options.group(
        "traffic",
        _traffic,
        click.Option(["--no-traffic"], is_flag=True, help="Do not record HTTP and MCP traffic."),
        click.Option(
            ["--traffic", "mode"],
            type=click.Choice(["proxy", "base-url"]),
            help="Redirect no base-URL variable, or all. By default, those that are set.",
        ),
    ),
    options.ignore,
    options.adapters,
    click.option(
        "--max-body", default=MAX_BODY, metavar="BYTES", help="The largest body to record [16 MiB]."
    ),
    click.option("--clock", is_flag=True, help="Store the time, for `replay --clock`."),
    click.option(
        "--check/--no-check",
        default=True,
        help="Replay the case once in a sandbox, and learn what varies [where there is one].",
    ),
    options.predicate,
    options.checkpoint,
)


def save(
    case: fa.Case,
    destination: options.Destination,
    *,
    exclude: Sequence[str],
    check: bool,
    adapters: Sequence[Any],
    in_terminal: bool = False,
) -> tuple[fa.Case, Captured]:
    """Write the case, and only then check it, so that nothing the check does can lose it."""
    # Where a case is written is no part of it. The other patterns stay as they were redacted.
    case = attrs.evolve(case, exclude=case.exclude[: len(exclude)])
    destination.write(case)
    if check:
        written, case = case, checked(case, adapters, in_terminal=in_terminal)
        if case != written:
            attrs.evolve(destination, force=True).write(case)
    return case, captured(case, destination.out, sealed=destination.passphrase is not None)


def report(done: str, case: fa.Case, out: Path, data: Captured) -> Iterator[str]:
    done += " and sealed" if data["sealed"] else ""
    yield f"{done} {out} ({terminal.size(data['output_bytes'])})"
    varying = [note.message for note in case.notes if note.kind == "varies"]
    if (more := len(varying) - _MOST_VARIATIONS) > 0:
        varying[_MOST_VARIATIONS:] = [f"and {more:,} more"]
    yield from describe.summary(
        case,
        isolated=case.expected.isolated and "yes",
        varies="\n".join(varying),
        replays={True: "yes, checked offline", False: "no", None: ""}[data["replays"]],
    )
    said_above = ("warning", "varies", "replays")
    yield from (f"note: {note.message}" for note in case.notes if note.kind not in said_above)
