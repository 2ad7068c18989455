from pathlib import Path
from typing import Any

import click

import failarium as fa
from failarium._archive import find, sealed
from failarium._cli import describe, options, passphrase, terminal
from failarium._cli.reply import Reply


@click.group("cases")
def command() -> None:
    """Work with a folder of cases."""


@command.command("list", params=[passphrase.OPTION])
@click.argument("folder", type=options.PATH, default=".", metavar="[DIR]")
@click.option("--recursive", is_flag=True, help="Look in subfolders too.")
def list_(folder: Path, recursive: bool) -> Reply:
    """Verify and list the cases in a folder. Sealed ones open if a variable has the passphrase."""
    cases: list[dict[str, Any]] = []
    rows = []
    for path in find(folder, recursive=recursive):
        try:
            case = fa.Archive.read(path, passphrase=passphrase.current().from_variable())
        except fa.FailariumError as error:
            cases.append({"error": str(error), "path": path.absolute(), "valid": False})
            rows.append((path, "sealed" if sealed.is_sealed(path) else "invalid", str(error)))
        else:
            cases.append({**describe.identity(case), "path": path.absolute(), "valid": True})
            rows.append((path, case.id[:12], str(case.expected.signature)))
    return Reply({"cases": cases}, terminal.table(rows) if rows else [f"No cases in {folder}"])
