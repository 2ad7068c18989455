from pathlib import Path

import click

import failarium as fa
from failarium._cli import conversation, describe, options, passphrase
from failarium._cli.reply import Reply


@click.command("import")
@click.argument("path", type=options.PATH, metavar="INCIDENT")
@options.destination
def command(path: Path, destination: options.Destination) -> Reply:
    """Turn an InfernoSIM incident folder, plain or sealed, into a case that keeps its plan."""
    case = fa.import_incident(path, passphrase=passphrase.current().to_open(path))
    destination.write(case)
    data = {
        **describe.identity(case),
        "exchange_count": len(case.tape),
        "files": list(case.files),
        "output": destination.out.absolute(),
    }
    return Reply(data, [f"Wrote {destination.out}: {conversation.tally(case.tape)}"])
