import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

import failarium as fa
from failarium._cases.snapshot import pattern_for
from failarium._cli import capturing, next_step, options
from failarium._cli.reply import Reply


@click.command("capture", context_settings={"allow_interspersed_args": False})
@options.destination
@click.option("--root", type=options.PATH, default=".", metavar="DIR", help="The folder to copy.")
@click.option("--cwd", default=".", metavar="DIR", help="Where in the root the command runs.")
@capturing.naming
@click.option("--timeout", default=60.0, metavar="SECONDS", help="When to call it a hang [60].")
@click.option(
    "--env", multiple=True, metavar="NAME", help="Pass on and store a variable, or a glob."
)
@click.option(
    "--secret", "secrets", multiple=True, metavar="NAME", help="Pass on a variable, never store it."
)
@click.option("--stdin", type=options.PATH, metavar="FILE", help="Give this as standard input.")
@click.option("--show-output", is_flag=True, help="Show the command's output as it comes.")
@click.option("--preset", metavar="NAME", help="Use this preset. By default, the command's own.")
@click.option("--no-preset", is_flag=True, help="Use none, even for a known coding agent.")
@options.isolate
@capturing.recording
@click.argument("argv", nargs=-1, required=True, metavar="-- COMMAND...")
def command(
    argv: tuple[str, ...],
    destination: options.Destination,
    root: Path,
    name: str | None,
    exclude: tuple[str, ...],
    no_preset: bool,
    check: bool,
    **settings: Any,
) -> Reply:
    """Run a command on a copy of a folder, and save it as a case.

    The command gets only the variables and the input that are named. Capture succeeds however the
    command ends, a hang included.
    """
    out = destination.out
    settings["preset"] = not no_preset and (settings["preset"] or True)
    with redirect_stdout(sys.stderr if options.wants_json() else sys.stdout):
        case = fa.capture(
            argv,
            root=root,
            name=name or out.stem,
            exclude=[*exclude, *pattern_for(out, root)],
            **settings,
        )
    case, data = capturing.save(
        case, destination, exclude=exclude, check=check, adapters=settings["adapters"]
    )
    step = next_step.for_case(case, out, replays=data["replays"])
    return Reply(data, capturing.report("Captured", case, out, data), next=step)
