import click

from failarium._cli import terminal
from failarium._cli.reply import Reply
from failarium._util.plugins import REGISTRIES


@click.command("plugins")
def command() -> Reply:
    """List the installed plugins, broken ones too."""
    found = [entry for registry in REGISTRIES for entry in registry.installed()]
    data = [{"kind": e.kind, "name": e.name, "target": e.target, "error": e.error} for e in found]
    rows = [(e.kind, e.name, e.target, f"broken: {e.error}" if e.error else "") for e in found]
    return Reply({"plugins": data}, terminal.table(rows))
