from pathlib import Path
from typing import Any, get_args

import click

import failarium as fa
from failarium._cli import options, stressing
from failarium._cli.reply import Reply
from failarium._workflows.stress.testgen_files import Wiring


@click.command("testgen")
@stressing.subject
@click.option("--out", type=options.PATH, required=True, metavar="DIR", help="The folder to fill.")
@click.option(
    "--wiring",
    type=click.Choice(get_args(Wiring)),
    multiple=True,
    default=["pytest"],
    help="What is to run the cases. It can be given more than once [pytest].",
)
@options.force
def command(subject: dict[str, Any], out: Path, **settings: Any) -> Reply:
    """Write a manifest of a plan's cases, and the wiring that runs them as tests.

    Run it in the project's root: the files name the source, the plan and the root from there.
    """
    written = fa.generate_tests(out=out, **subject, **settings)
    return Reply({"files": [path.absolute() for path in written]}, (f"Wrote {p}" for p in written))
