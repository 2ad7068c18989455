import json

import click

from failarium._cli import options
from failarium._cli.reply import Reply


@click.group("format")
def command() -> None:
    """Look into the archive format."""


@command.command()
@options.source
def dump(source: options.CaseArgument) -> Reply:
    """Print a case's manifest."""
    manifest = source.read()._manifest()
    return Reply(manifest, [json.dumps(manifest, indent=2, sort_keys=True)])
