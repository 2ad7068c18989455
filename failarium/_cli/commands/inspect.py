import click

from failarium._cli import describe, options
from failarium._cli.reply import Reply
from failarium._model.outcome import STREAMS


@click.command("inspect")
@options.source
def command(source: options.Source) -> Reply:
    """Show what a case holds, without running it."""
    case = source.read()
    manifest = case._manifest()
    data = {
        **describe.contents(case),
        "cwd": case.cwd,
        "description": case.description,
        "expected": manifest["expected"],
        "files": list(case.files),
        "format_version": manifest["format_version"],
        "path": source.path.absolute(),
    }
    text = [f"{case.name} ({case.id[:12]})", *filter(None, [case.description])]
    text += describe.summary(case, **{s: describe.preview(case.expected, s) for s in STREAMS})
    return Reply(data, text)
