"""Options that several commands share. Each group reaches its command as one typed value."""

import functools
import operator
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs
import click

import failarium as fa
from failarium._archive.bundle import sealed
from failarium._cli import passphrase
from failarium._model import decode
from failarium._util import atomic

Callback = Callable[..., Any]
Decorator = Callable[[Callback], Callback]

PATH = click.Path(path_type=Path, readable=False)  # the library says what is wrong with a path


def group(name: str, build: Callback, *parameters: click.Parameter) -> Decorator:
    """Adds `parameters` to a command, which gets `build(**their values)` as its argument `name`."""
    exposed = [parameter for parameter in parameters if parameter.expose_value]

    def decorate(callback: Callback) -> Callback:
        @functools.wraps(callback)
        def wrapper(**values: Any) -> Any:
            own = {str(parameter.name): values.pop(str(parameter.name)) for parameter in exposed}
            return callback(**values, **{name: build(**own)})

        earlier = getattr(callback, "__click_params__", [])
        added = [parameter for parameter in reversed(parameters) if parameter not in earlier]
        wrapper.__dict__["__click_params__"] = [*earlier, *added]
        return wrapper

    return decorate


def many(flag: str, name: str, metavar: str, help: str, type: Any = str) -> click.Option:
    return click.Option([flag, name], multiple=True, type=type, metavar=metavar, help=help)


def together(*decorators: Decorator) -> Decorator:
    """One decorator that adds the options of all of these, in this order."""
    return lambda callback: functools.reduce(lambda c, add: add(c), reversed(decorators), callback)


_ARGV = "failarium.argv"


class TakesCommand(click.Command):
    """Keeps what follows `--` apart, since click would take it for more cases."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        ctx.meta[_ARGV] = tuple(args[at + 1 :])
        return super().parse_args(ctx, args[:at])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


def argv() -> tuple[str, ...]:
    words: tuple[str, ...] = click.get_current_context().meta[_ARGV]
    return words


def wants_json() -> bool:
    return bool(click.get_current_context().find_root().params["as_json"])


@attrs.frozen
class CaseArgument:
    """A case named on the command line."""

    path: Path

    def read(self) -> fa.Case:
        return fa.Archive.read(self.path, passphrase=passphrase.current().to_open(self.path))


source = group(
    "source", CaseArgument, click.Argument(["path"], type=PATH, metavar="CASE"), passphrase.OPTION
)


@attrs.frozen
class Destination:
    """Where a case is to be written, and the passphrase if it is to be sealed."""

    out: Path
    force: bool
    passphrase: str | None = attrs.field(default=None, repr=False)

    def write(self, case: fa.Case) -> None:
        fa.Archive.write(case, self.out, force=self.force, passphrase=self.passphrase)


def sealing(out: Path, seal: bool | None) -> str | None:
    """The passphrase to write `out` with. Any sign that secrecy is meant counts as `--seal`."""
    phrase, original = passphrase.current(), click.get_current_context().params.get("path")
    inherited = phrase.to_open(original) if isinstance(original, Path) else None
    if seal is None:
        seal = bool(inherited or phrase.variable or out.suffix in sealed.SUFFIXES)
    return phrase.to_seal(out) if seal else None


def checked_destination(out: Path, force: bool, seal: bool | None) -> Destination:
    """All that can be refused or asked is so at once, before any long work."""
    atomic.check_file(out, force=force)
    return Destination(out, force, sealing(out, seal))


OUT_FILE = (
    click.Option(["--out"], type=PATH, required=True, metavar="FILE", help="The file to write."),
    click.Option(["--force"], is_flag=True, help="Replace the file if it exists."),
)
SEAL = click.Option(
    ["--seal/--no-seal"],
    default=None,
    help="Encrypt the file. Implied by a sealed source, --passphrase-env, .inferno and .bundle.",
)

destination = group("destination", checked_destination, *OUT_FILE, SEAL, passphrase.OPTION)

isolate = click.option(
    "--isolate/--no-isolate",
    default=None,
    help="Run in a sandbox, with no home folder and no network [as failarium.toml says].",
)


def _predicate(
    test: str | None = None,
    test_message: str | None = None,
    called: tuple[str, ...] = (),
    with_arguments: str | None = None,
    times: int | None = None,
    **flags: Any,
) -> fa.Predicate | None:
    """Each of `flags` is named after the function that builds its predicate."""
    if test is None and test_message is not None:
        raise click.UsageError("--test-message needs --failed-test")
    if not called and (with_arguments, times) != (None, None):
        raise click.UsageError("--with-arguments and --times need --tool-called")
    parts = [] if test is None else [fa.failed_test(test, message=test_message)]
    for tool in called:
        arguments = decode.load_json_strictly(with_arguments or "{}", "--with-arguments")
        parts.append(fa.tool_called(tool, arguments=arguments, times=1 if times is None else times))
    for name, value in flags.items():
        if value is True:
            parts.append(getattr(fa, name)())
        elif value is not None and value is not False:
            parts += map(getattr(fa, name), value if isinstance(value, tuple) else [value])
    return functools.reduce(operator.and_, parts) if parts else None


def _output_flags(stream: str) -> list[click.Option]:
    return [
        click.Option(
            [f"--{stream}-contains"],
            multiple=True,
            metavar="TEXT",
            help=f"Failure: this text is in {stream}.",
        ),
        click.Option(
            [f"--{stream}-matches"],
            multiple=True,
            metavar="REGEX",
            help=f"Failure: this RE2 pattern is in {stream}.",
        ),
    ]


predicate = group(
    "predicate",
    _predicate,
    click.Option(["--nonzero-exit"], is_flag=True, help="Failure: any exit code but 0."),
    click.Option(["--exit-code"], type=int, metavar="N", help="Failure: exactly this exit code."),
    *_output_flags("stdout"),
    *_output_flags("stderr"),
    click.Option(
        ["--failed-test", "test"],
        metavar="NAME",
        help="Failure: this test failed, in the XML report written to {test_report}.",
    ),
    click.Option(["--test-message"], metavar="TEXT", help="The message that it failed with."),
    click.Option(
        ["--tool-called", "called"],
        multiple=True,
        metavar="TOOL",
        help="Failure: this tool was called.",
    ),
    click.Option(["--with-arguments"], metavar="JSON", help="Arguments that the call must have."),
    click.Option(["--times"], type=int, metavar="N", help="The least number of such calls."),
    click.Option(
        ["--call-repeated"],
        type=int,
        metavar="N",
        help="Failure: one call was made N times with the same arguments.",
    ),
    click.Option(
        ["--tool-failed"],
        multiple=True,
        metavar="TOOL",
        help="Failure: this tool returned an error.",
    ),
    click.Option(["--timed-out"], is_flag=True, help="Failure: the time ran out."),
    click.Option(
        ["--same-failure"],
        is_flag=True,
        help="Failure: the captured exit code and error. Every failure flag given must hold.",
    ),
)


def _checkpoint(on_stdout: str | None, on_stderr: str | None) -> fa.Predicate | None:
    return _predicate(stdout_contains=on_stdout, stderr_contains=on_stderr)


timeout = click.option(
    "--timeout",
    type=float,
    metavar="SECONDS",
    help="Allow this long for a run, not the case's own.",
)


def _adapter(text: str) -> object:
    is_name = re.fullmatch(r"[\w.-]+", text)
    return text if is_name else decode.load_json_strictly(text, "the value of --adapter")


adapters = click.option(
    "--adapter",
    "adapters",
    multiple=True,
    metavar="NAME|JSON",
    type=_adapter,
    help="An adapter to try first, or an endpoint to treat as a tool: "
    '{"host": "pay.internal", "path": "/refunds"}.',
)


ignore = click.option(
    "--ignore",
    multiple=True,
    metavar="WHAT",
    help="A FIELD or /REGEX/ that varies from run to run, or the URL of side traffic to block.",
)


def _matching(named: str | None, loose: bool) -> str | None:
    if loose and named == "strict":
        raise click.UsageError("--loose and --matching strict contradict each other")
    return "loose" if loose else named


running_anywhere = together(
    timeout,
    group(
        "matching",
        _matching,
        click.Option(
            ["--matching", "named"],
            type=click.Choice(["strict", "loose"]),
            help="Whether requests to a model may differ from the recorded ones.",
        ),
        click.Option(["--loose"], is_flag=True, help="Short for --matching loose."),
    ),
    click.option(
        "--finish", is_flag=True, help="Past the end of the tape, close with a stand-in answer."
    ),
    click.option(
        "--live", type=int, metavar="N", help="Ask the model what the tape lacks, N times."
    ),
    click.option(
        "--live-host", "live_hosts", multiple=True, metavar="HOST", help="This may be asked too."
    ),
    click.option(
        "--safe-tool",
        "safe_tools",
        multiple=True,
        metavar="GLOB",
        help="A tool or a URL that a live run may call for real.",
    ),
    click.option("--realtime", is_flag=True, help="Let recorded answers take as long as they did."),
    adapters,
    ignore,
    click.option("--rebuild", is_flag=True, help="Run on the captured Python and packages."),
    click.option(
        "--with",
        "packages",
        multiple=True,
        metavar="SPEC",
        help="Rebuild with this version of a package, such as openai==2.24.0.",
    ),
    click.option("--clock", is_flag=True, help="Start each run at the capture's time."),
    click.option("--max-output", type=int, metavar="BYTES", help="Allow this much in a stream."),
)
"""`running` less --isolate, for a command in which that has another default."""

running = together(running_anywhere, isolate)
"""The flags of `fa.RunOptions`. Each reaches the command under the library's own name."""

checkpoint = group(
    "checkpoint",
    _checkpoint,
    click.Option(
        ["--checkpoint", "on_stdout"],
        metavar="TEXT",
        help="A run that does not print this skipped the real check, and is inconclusive.",
    ),
    click.Option(["--checkpoint-stderr", "on_stderr"], metavar="TEXT", help="The same, in stderr."),
)


def _exit_codes(flag: str, name: str, help: str) -> Decorator:
    return group(name, lambda **codes: codes[name] or None, many(flag, name, "N", help, int))


judging = together(
    running,
    predicate,
    checkpoint,
    _exit_codes("--healthy-exit", "healthy_exits", "An exit code of a run that went well."),
    _exit_codes("--inconclusive-exit", "inconclusive_exits", "An exit code for cannot tell."),
)
"""The flags of `fa.VerdictOptions`."""


def warm(*, default: bool) -> Decorator:
    usual = "This is the default." if default else "By default each run starts afresh."
    said = f"Import a Python program's packages once, and fork for each run. {usual}"
    return click.option("--warm/--no-warm", default=default, help=said)


force = click.option("--force", is_flag=True, help="Replace the output if it exists.")


def _quorum(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d+)/(\d+)", text)):
        raise click.BadParameter(f"write it as K/N, such as 2/5, not {text!r}")
    return int(match[1]), int(match[2])


search = group(
    "search",
    dict,
    click.Option(
        ["--effort"],
        type=click.Choice(["quick", "full"]),
        default="full",
        help="Stop at words, or (by default) go on to single characters.",
    ),
    click.Option(["--max-calls"], type=int, metavar="N", help="Stop after this many runs."),
    click.Option(["--shrink"], multiple=True, metavar="GLOB", help="Edit these source files too."),
    click.Option(["--flaky"], is_flag=True, help="The failure shows only in some runs."),
    click.Option(
        ["--quorum"], callback=_quorum, metavar="K/N", help="Ask for K failures in N runs."
    ),
    click.Option(
        ["--reducer", "reducers"], multiple=True, metavar="NAME", help="Prefer this plugin."
    ),
)


def _pool(jobs: int | None, scheduler: str | None) -> dict[str, Any]:
    if scheduler is None:
        return {"jobs": jobs}
    try:
        from distributed import Client
    except ImportError as error:
        message = "--scheduler needs Dask; run pip install '.[dask]' in Failarium's clone"
        raise fa.FailariumError(message, code="unavailable") from error
    try:
        client = Client(scheduler, set_as_default=False, timeout=10)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        message = f"no Dask scheduler answers at {scheduler}: {error}"
        raise fa.FailariumError(message, code="unavailable") from error
    cluster: Any = click.get_current_context().with_resource(client)
    threads = sum(cluster.nthreads().values())
    return {"jobs": jobs or threads or None, "executor": cluster.get_executor(pure=False)}


pool = group(
    "pool",
    _pool,
    click.Option(["--jobs"], type=int, metavar="N", help="Make this many runs at once."),
    click.Option(["--scheduler"], metavar="ADDRESS", help="Make the runs on this Dask cluster."),
)
