from pathlib import Path

import click

from failarium._archive.bundle import sealed
from failarium._cases.load import check_apart
from failarium._cli import describe, next_step, options, terminal
from failarium._cli.reply import Reply
from failarium._report.failure import failure_of
from failarium._runner.run import NO_COMMAND
from failarium._util import atomic
from failarium._workflows.registry.report import write_page


@click.command("report", params=[*options.OUT_FILE])
@options.source
@click.option(
    "--original",
    type=options.PATH,
    metavar="CASE",
    help="The case that this one was minimized from, so that the page can name what went.",
)
def command(source: options.CaseArgument, out: Path, force: bool, original: Path | None) -> Reply:
    """Write a case as one HTML page that needs no network. Nothing is run."""
    sources = [source.path, *filter(None, [original])]
    for path in sources:
        check_apart(path, out)
    atomic.check_file(out, force=force)
    case = source.read()
    before = options.CaseArgument(original).read() if original else None
    write_page(case, out, source.path, before, force=force)
    text = [f"Wrote {out} ({terminal.size(size := out.stat().st_size)}): {failure_of(case)}"]
    if any(map(sealed.is_sealed, sources)):
        text.append("Note: the case is sealed, but the page is not.")
    data = {**describe.identity(case), "output": out.absolute(), "bytes": size}
    step = None if case.command == (NO_COMMAND,) else next_step.for_case(case, source.path)
    return Reply(data, text, next=step)
