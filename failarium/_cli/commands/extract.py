from pathlib import Path

import click

import failarium as fa
from failarium._cli import describe, next_step, options, terminal
from failarium._cli.reply import Reply


@click.command("extract")
@options.source
@click.option(
    "--out", type=options.PATH, required=True, metavar="DIR", help="An empty or new folder."
)
def command(source: options.CaseArgument, out: Path) -> Reply:
    """Write a case's files into a folder."""
    case = source.read()
    fa.extract(case, out)
    data = {**describe.identity(case), "file_count": len(case.files), "output": out.absolute()}
    step = next_step.to_verify(source.path, out)
    return Reply(data, [f"Wrote {terminal.count(len(case.files), 'file')} to {out}"], next=step)
