from pathlib import Path
from typing import Any

import attrs
import click

import failarium as fa
from failarium._cases.snapshot import pattern_for
from failarium._cases.summaries import captured
from failarium._cli import describe, options, terminal
from failarium._cli.reply import Reply
from failarium._model.tape import MAX_BODY


@click.command("capture", context_settings={"allow_interspersed_args": False})
@options.destination
@click.option("--root", type=options.PATH, default=".", metavar="DIR", help="The folder to copy.")
@click.option("--cwd", default=".", metavar="DIR", help="Where in the root the command runs.")
@click.option("--name", help="The case's name. By default, that of the file.")
@click.option("--description", default="", help="What goes wrong, in your words.")
@click.option("--timeout", default=60.0, metavar="SECONDS", help="When to call it a hang [60].")
@click.option("--exclude", multiple=True, metavar="PATTERN", help="Leave out, as in gitignore.")
@click.option(
    "--env", multiple=True, metavar="NAME", help="Pass on and store a variable, or a glob."
)
@click.option(
    "--secret", "secrets", multiple=True, metavar="NAME", help="Pass on a variable, never store it."
)
@click.option("--stdin", type=options.PATH, metavar="FILE", help="Give this as standard input.")
@click.option("--no-traffic", is_flag=True, help="Do not record HTTP and MCP traffic.")
@click.option(
    "--traffic",
    type=click.Choice(["proxy", "base-url"]),
    help="Redirect no base-URL variable, or all. By default, those that are set.",
)
@click.option("--preset", metavar="NAME", help="Use this preset. By default, the command's own.")
@click.option("--no-preset", is_flag=True, help="Use none, even for a known coding agent.")
@click.option(
    "--ignore",
    multiple=True,
    metavar="WHAT",
    help="A FIELD or /REGEX/ that varies from run to run, or the URL of side traffic to block.",
)
@options.adapters
@click.option(
    "--max-body", default=MAX_BODY, metavar="BYTES", help="The largest body to record [16 MiB]."
)
@options.isolate
@click.option("--clock", is_flag=True, help="Store the time, for `replay --clock`.")
@options.predicate
@options.checkpoint
@click.argument("argv", nargs=-1, required=True, metavar="-- COMMAND...")
def command(
    argv: tuple[str, ...],
    destination: options.Destination,
    root: Path,
    name: str | None,
    exclude: tuple[str, ...],
    no_traffic: bool,
    no_preset: bool,
    **settings: Any,
) -> Reply:
    """Run a command and save it as a case.

    The command runs on a copy of the root. Capture succeeds however the command ends, a hang
    included.
    """
    out = destination.out
    settings["traffic"] = not no_traffic and (settings["traffic"] or True)
    settings["preset"] = not no_preset and (settings["preset"] or True)
    case = fa.capture(
        argv,
        root=root,
        name=name or out.stem,
        exclude=[*exclude, *pattern_for(out, root)],
        **settings,
    )
    # Where a case is written is no part of it. The other patterns stay as they were redacted.
    case = attrs.evolve(case, exclude=case.exclude[: len(exclude)])
    destination.write(case)
    data = captured(case, out, sealed=destination.passphrase is not None)
    notes = [f"note: {note.message}" for note in case.notes if note.kind != "warning"]
    summary = describe.summary(case, isolated=case.expected.isolated and "yes")
    done = "Captured and sealed" if data["sealed"] else "Captured"
    return Reply(data, [f"{done} {out} ({terminal.size(data['output_bytes'])})", *summary, *notes])
