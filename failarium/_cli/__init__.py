"""The command line: it parses options, calls the library, and prints what comes back."""

import importlib
import io
import json
import keyword
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Iterable
from itertools import chain
from typing import Any, NoReturn

import click

from failarium._cli import github, terminal
from failarium._cli.reply import Exit, Reply
from failarium._util.errors import FailariumError, FailariumWarning

_FAILURES = {Exit.ERROR: "could not run", Exit.NO: "failed", Exit.INCONCLUSIVE: "was inconclusive"}
_SECTIONS = {
    "Capture and replay": "record capture replay inspect report extract verify cases mcp",
    "Shrink": "minimize reduce",
    "Ask the model again": "fork blame",
    "Prove a fix": "repeat compare bisect verify-fix runs actions",
    "Inject faults": "stress import otel testgen",
    "Share": "share bundle",
    "Set up": "init doctor plugins presets format",
}
_LIBRARY_NAMES = {"import_trace": "import", "verify_fix": "verify-fix"}
"""A command also answers to the name that it has in Python and in the MCP server."""


class _Commands(click.Group):
    """Loads a command's module only when it is asked for, which keeps start-up short."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return " ".join(_SECTIONS.values()).split()

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = _LIBRARY_NAMES.get(cmd_name.replace("-", "_"), cmd_name)
        return _load(name) if name in self.list_commands(ctx) else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.list_commands(ctx)))
        for title, names in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(n.ljust(width), _load(n).get_short_help_str(200)) for n in names.split()]
                )


def _load(name: str) -> click.Command:
    module = name.replace("-", "_") + "_" * keyword.iskeyword(name)
    command: click.Command = importlib.import_module(f"{__name__}.commands.{module}").command
    return command


@click.group("failarium", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--json", "as_json", is_flag=True, help="Print one JSON envelope.")
@click.version_option(package_name="failarium", message="failarium %(version)s")
def cli(as_json: bool) -> None:
    """Grow the smallest world in which an AI agent still fails.

    Exit status: 0 success, 2 an error, 3 it ran and the answer is no, 4 inconclusive,
    130 interrupted.
    """


def main() -> NoReturn:
    # A polite kill should clean up, and keep the best result so far, just as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    warnings.showwarning = terminal.show_warning
    warnings.simplefilter("always", FailariumWarning)
    arguments = sys.argv[1:]
    options = next((i for i, word in enumerate(arguments) if word[:1] != "-"), len(arguments))
    as_json = "--json" in arguments[:options]
    try:
        reply = cli.main(arguments, prog_name="failarium", standalone_mode=False)
    except BaseException as error:
        status, text = _fail(error, as_json=as_json)
    else:
        if not isinstance(reply, Reply):  # help, or a command that owns standard output
            sys.exit(reply)
        status, text = reply.status, list(reply.text)
        try:
            if as_json:
                _print_envelope(ok=True, data=reply.data)
            else:
                terminal.say([*text, *filter(None, [reply.next])])
        except BrokenPipeError:  # The reader, such as `head`, has had enough.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        text = chain(text, reply.findings)
    if isinstance(status, Exit) and status in _FAILURES:
        title = " ".join(["failarium", *arguments[options : options + 1], _FAILURES[status]])
        github.report(terminal.safe(title), map(terminal.safe, text), arguments[options + 1 :])
    sys.exit(status)


def _fail(error: BaseException, *, as_json: bool) -> tuple[int, Iterable[str]]:
    status = Exit.ERROR
    match error:
        case SystemExit():
            raise error
        case FailariumError():
            code, message = error.code, str(error)
        case MemoryError():
            code, message = "limit_exceeded", "this needs more memory than the process is allowed"
        case click.ClickException():
            code, message = "validation_error", error.format_message()
        case click.Abort() | KeyboardInterrupt():
            code, message, status = "failarium_error", "interrupted", Exit.INTERRUPTED
        case _:
            hint = "set FAILARIUM_DEBUG=1 for the traceback"
            code, message = "failarium_error", f"unexpected {error!r}; {hint}"
    if os.environ.get("FAILARIUM_DEBUG"):
        terminal.say("".join(traceback.format_exception(error)).splitlines(), err=True)
    if as_json:
        _print_envelope(ok=False, error={"code": code, "message": message})
    elif isinstance(error, click.ClickException):
        error.show(usage := io.StringIO())
        terminal.say(usage.getvalue().splitlines(), err=True)
    else:
        terminal.say([f"error: {message}"], err=True)
    return status, [message]


def _print_envelope(**envelope: Any) -> None:
    from failarium._util.to_json import to_json

    click.echo(github.inert(json.dumps(envelope, indent=2, sort_keys=True, default=to_json)))
