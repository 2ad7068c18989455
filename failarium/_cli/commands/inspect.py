import click

from failarium._cli import conversation, describe, next_step, options
from failarium._cli.reply import Reply
from failarium._model.outcome import STREAMS
from failarium._util.blob import Blob

_TAIL_BYTES, _TAIL_LINES = 1000, 10


@click.command("inspect")
@options.source
def command(source: options.CaseArgument) -> Reply:
    """Show what a case holds, without running it."""
    case = source.read()
    manifest = case._manifest()
    turns = conversation.entries(case.tape) if case.tape else []
    data = {
        **describe.contents(case),
        "conversation": turns,
        "cwd": case.cwd,
        "description": case.description,
        "expected": manifest["expected"],
        "files": list(case.files),
        "format_version": manifest["format_version"],
        "path": source.path.absolute(),
    }
    text = [f"{case.name} ({case.id[:12]})", *filter(None, [case.description])]
    text += describe.summary(case, **{s: _ending(case.expected.stream(s)) for s in STREAMS})
    text += [f"note: {note}" for note in case.tape.notes]
    text += conversation.lines(case)
    return Reply(data, text, next=next_step.to_view(source.path))


def _ending(output: Blob) -> str:
    """The last lines of a stream, which is where a failure shows."""
    lines = output.read(-_TAIL_BYTES).decode(errors="replace").splitlines()
    cut = output.size > _TAIL_BYTES or len(lines) > _TAIL_LINES
    return "\n".join(["..."] * cut + lines[-_TAIL_LINES:])
