import shlex
import shutil
from pathlib import Path
from typing import Any

import click

import failarium as fa
from failarium._cases.load import check_apart
from failarium._cli import next_step, options, progress, terminal
from failarium._cli.reply import Reply


def _fix(text: str) -> str | list[str]:
    if Path(text).is_dir():
        return text
    words = shlex.split(text)
    return words if len(words) > 1 or shutil.which(text) else text


@click.command("minimize", cls=options.TakesCommand)
@options.source
@options.group("output", dict, *options.OUT_FILE, options.SEAL)
@options.search
@click.option(
    "--edit",
    type=click.Choice(["none", "files", "all"]),
    default="files",
    help="What may be edited inside: nothing, data files (the default), or recorded answers too.",
)
@click.option(
    "--passes-with",
    metavar="DIR|COMMAND",
    type=_fix,
    help="Keep only cases on which this fix passes: a folder of source, or a quoted command.",
)
@options.pool
@options.warm(default=True)
@options.judging
def command(
    source: options.CaseArgument,
    output: dict[str, Any],
    search: dict[str, Any],
    pool: dict[str, Any],
    **settings: Any,
) -> Reply:
    """Shrink a case to what its failure needs.

    With no failure flag it keeps the case's own predicate, or else the same exit code and error.
    The output always holds the best case so far, and after an interruption the same command goes
    on from there. A command after -- runs in place of the case's own.
    """
    check_apart(source.path, out := output["out"])
    case = source.read()
    settings |= {"force": output["force"], "passphrase": options.sealing(out, output["seal"])}
    settings["program"] = options.argv() or None
    with progress.showing() as on_step:
        result = fa.minimize(case, out=out, on_step=on_step, **search, **pool, **settings)
    reply = progress.reply(result, out, result.to_dict())
    return reply._replace(
        text=[*reply.text, terminal.isolation(result.isolated)], next=next_step.to_view(out)
    )
