import re
from pathlib import Path
from typing import Any

import attrs
import click

import failarium as fa
from failarium._cli import describe, options, terminal
from failarium._cli.reply import Reply
from failarium._model import decode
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
@click.option("--ignore", multiple=True, metavar="FIELD", help="Match requests without this field.")
@click.option(
    "--adapter",
    "adapters",
    multiple=True,
    metavar="JSON",
    type=lambda text: decode.load_json(text, "the value of --adapter"),
    help='Treat an endpoint as a tool: {"host": "pay.internal", "path": "/refunds"}.',
)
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
    **settings: Any,
) -> Reply:
    """Run a command and save it as a case.

    The command runs on a copy of the root. Capture succeeds however the command ends, a hang
    included.
    """
    out = destination.out
    settings["traffic"] = not no_traffic and (settings["traffic"] or True)
    case = fa.capture(
        argv, root=root, name=name or out.stem, exclude=exclude + _itself(out, root), **settings
    )
    destination.write(case)
    size = out.stat().st_size
    data = {
        **describe.contents(case),
        "expected_exit_code": case.expected.exit_code,
        "timed_out": case.expected.timed_out,
        "notes": [attrs.asdict(note) for note in case.notes],
        "output": out.absolute(),
        "output_bytes": size,
        "isolated": case.expected.isolated,
        "sealed": destination.passphrase is not None,
    }
    notes = [f"note: {note.message}" for note in case.notes if note.kind != "warning"]
    summary = describe.summary(case, isolated=case.expected.isolated and "yes")
    done = "Captured and sealed" if data["sealed"] else "Captured"
    return Reply(data, [f"{done} {out} ({terminal.size(size)})", *summary, *notes])


def _itself(out: Path, root: Path) -> tuple[str, ...]:
    """A pattern that keeps an earlier capture out of the one that replaces it."""
    if not out.resolve().is_relative_to(root.resolve()):
        return ()
    return ("/" + re.sub(r"([][*?\\ ])", r"\\\1", str(out.resolve().relative_to(root.resolve()))),)
