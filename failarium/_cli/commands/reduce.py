from pathlib import Path
from typing import Any

import click

from failarium._cases.load import check_apart
from failarium._cli import options, progress
from failarium._cli.reply import Reply
from failarium._search.options import SearchOptions
from failarium._workflows.minimize.reduce_path import reduce_path
from failarium._workflows.minimize.result import reduced


@click.command("reduce")
@click.argument("source", type=options.PATH, metavar="INPUT")
@click.option("--out", type=options.PATH, required=True, help="The file or folder to write.")
@options.force
@options.search
@options.pool
@options.timeout
@options.predicate
@click.argument("argv", nargs=-1, required=True, metavar="-- COMMAND...")
def command(
    source: Path,
    argv: tuple[str, ...],
    out: Path,
    search: dict[str, Any],
    pool: dict[str, Any],
    **settings: Any,
) -> Reply:
    """Shrink a loose file or folder that makes a command fail.

    The command runs here, with your variables, and {input} in it is the path of each candidate.
    With no failure flag, the exit code and the error must stay the same.
    """
    check_apart(source, out)
    shrink = search.pop("shrink")
    with progress.showing() as on_step:
        how = SearchOptions(on_step=on_step, **search, **pool)
        result = reduce_path(source, argv, how, out=out, shrink=shrink, **settings)
    return progress.reply(result, out, reduced(result))
