from pathlib import Path
from typing import Any

import click

import failarium as fa
from failarium._archive.bundle import sealed
from failarium._cases.snapshot import pattern_for
from failarium._cases.summaries import captured
from failarium._cli import capturing, conversation, next_step, options, passphrase
from failarium._cli.reply import Reply
from failarium._util.errors import invalid


@click.command("import")
@click.argument("path", type=options.PATH, metavar="FILE")
@options.destination
@click.option("--run", metavar="ID", help='Which run of several, or "all". By default, list them.')
@click.option("--importer", metavar="NAME", help="Read it with this one. By default, recognise it.")
@click.option("--root", type=options.PATH, metavar="DIR", help="The program's folder [.].")
@click.option("--name", help="The case's name. By default, that of the file.")
@click.option("--exclude", multiple=True, metavar="PATTERN", help="Leave out, as in gitignore.")
@click.option(
    "--env", multiple=True, metavar="NAME", help="Pass on and store a variable, or a glob."
)
@click.option("--timeout", type=float, metavar="SECONDS", help="When to call it a hang [60].")
@options.isolate
@options.predicate
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
def command(path: Path, destination: options.Destination, **settings: Any) -> Reply:
    """Turn a trace into a case: OpenTelemetry, Langfuse, LangSmith, HAR or vcrpy.

    A command is run once, offline, on the trace's answers, and the case expects how it ends. FILE
    may also be an InfernoSIM incident folder, plain or sealed, whose plan the case keeps.
    """
    out = destination.out
    given = {name: value for name, value in settings.items() if value not in (None, ())}
    is_incident = not path.exists() or path.is_dir() or sealed.is_sealed(path)
    if not is_incident:
        exclude = [*settings["exclude"], *pattern_for(out, settings["root"] or Path())]
        case = fa.import_trace(path, **{"name": out.stem, **given, "exclude": exclude})
    elif path.exists() and given.keys() - {"isolate"}:
        raise invalid("an incident is imported as it is; give its command to `failarium stress`")
    else:
        case = fa.import_incident(path, passphrase=passphrase.current().to_open(path))
    destination.write(case)
    written = captured(case, out, sealed=destination.passphrase is not None)
    data = {**written, "exchange_count": len(case.tape), "files": list(case.files)}
    step = next_step.for_case(case, out)
    if settings["command"]:
        return Reply(data, capturing.report("Imported", case, out, written), next=step)
    return Reply(data, [f"Wrote {out}: {conversation.tally(case.tape)}"], next=step)
