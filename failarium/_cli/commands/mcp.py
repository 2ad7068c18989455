import os
from pathlib import Path

import click

from failarium._wire import mcp_wrap

# `wrap` starts with every MCP session, so the other commands import what they need when they run.

_name = click.option("--name", help="What to call the server. By default, its script's name.")
_server = click.argument("server", nargs=-1, required=True, metavar="-- SERVER...")
_PATH = click.Path(path_type=Path, readable=False)
_TAKES_A_COMMAND = {"allow_interspersed_args": False}


@click.group("mcp")
def command() -> None:
    """Serve Failarium's tools over MCP, or record and replay another stdio server."""


@command.command("serve")
@click.option("--root", type=_PATH, default=".", metavar="DIR", help="Every path stays in it.")
@click.option("--isolate", is_flag=True, help="Run everything in a sandbox, whatever is asked.")
def serve(root: Path, isolate: bool) -> int:
    """Give a coding agent Failarium's operations as tools, on standard input and output."""
    from importlib.util import find_spec

    from failarium._util.errors import FailariumError

    if find_spec("mcp") is None:
        message = "the server needs the MCP SDK; run pip install '.[mcp]' in Failarium's clone"
        raise FailariumError(message, code="unavailable")
    from failarium._mcp import server

    server.serve(root, isolate=isolate)
    return 0


@command.command("wrap", context_settings=_TAKES_A_COMMAND)
@_name
@_server
def wrap_(name: str | None, server: tuple[str, ...]) -> int:
    """Stand in for a server in a client's configuration.

    Under capture it records the session. Under replay it answers from the tape, and the server is
    not started. Anywhere else it just runs the server.
    """
    return mcp_wrap.wrap(server, name or mcp_wrap.server_name(server), os.environ.get("PATH", ""))


@command.command("record", context_settings=_TAKES_A_COMMAND)
@click.option("--out", type=_PATH, required=True, metavar="FILE", help="The file to write.")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@click.option("--secret", "secrets", multiple=True, metavar="NAME", help="Never store its value.")
@_name
@_server
def record(
    out: Path, force: bool, secrets: tuple[str, ...], name: str | None, server: tuple[str, ...]
) -> int:
    """Run a server for a client, and save their session when it ends."""
    from failarium._cli.options import checked_destination
    from failarium._workflows.replay.mcp_session import record_session

    destination = checked_destination(out, force, None)
    case, status = record_session(server, name=name, secrets=secrets)
    destination.write(case)
    return status


@command.command("replay")
@click.argument("path", type=_PATH, metavar="CASE")
@click.option("--name", help="Which of the case's servers to be, if it has several.")
@click.option("--realtime", is_flag=True, help="Take as long over each answer as the server did.")
def replay(path: Path, name: str | None, realtime: bool) -> int:
    """Be the server of a recorded session. Exits 4 if a request had no recorded answer."""
    from failarium._cli import terminal
    from failarium._cli.options import CaseArgument
    from failarium._cli.reply import Exit
    from failarium._workflows.replay.mcp_session import replay_session

    misses = replay_session(CaseArgument(path).read(), name=name, realtime=realtime).misses
    if misses:
        terminal.say([f"miss: {miss}" for miss in misses], err=True)
    return Exit.INCONCLUSIVE if misses else Exit.SUCCESS
