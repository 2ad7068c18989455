import click

from failarium._cli import describe, next_step, options, terminal
from failarium._cli.reply import Reply


@click.command("verify")
@options.source
def command(source: options.CaseArgument) -> Reply:
    """Check a case's structure and every hash in it."""
    case = source.read()
    data = {
        **describe.identity(case),
        "file_count": len(case.files),
        "format_version": case._manifest()["format_version"],
        "path": source.path.absolute(),
        "valid": True,
    }
    files = terminal.count(len(case.files), "file")
    return Reply(
        data,
        [f"{source.path} is valid: {files}, id {case.id}"],
        next=next_step.line("inspect", source.path),
    )
