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
from failarium._archive import atomic

Callback = Callable[..., Any]
Decorator = Callable[[Callback], Callback]

PATH = click.Path(path_type=Path, readable=False)  # the library says what is wrong with a path


def group(name: str, build: Callback, *parameters: click.Parameter) -> Decorator:
    """Adds `parameters` to a command, which gets `build(**their values)` as its argument `name`."""

    def decorate(callback: Callback) -> Callback:
        @functools.wraps(callback)
        def wrapper(**values: Any) -> Any:
            own = {str(parameter.name): values.pop(str(parameter.name)) for parameter in parameters}
            return callback(**values, **{name: build(**own)})

        earlier = getattr(callback, "__click_params__", [])
        wrapper.__dict__["__click_params__"] = [*earlier, *reversed(parameters)]
        return wrapper

    return decorate


@attrs.frozen
class Source:
    """A case named on the command line."""

    path: Path

    def read(self) -> fa.Case:
        return fa.Archive.read(self.path)


source = group("source", Source, click.Argument(["path"], type=PATH, metavar="CASE"))


@attrs.frozen
class Destination:
    """Where a case is to be written. It is checked at once, before any long work."""

    out: Path
    force: bool

    def __attrs_post_init__(self) -> None:
        atomic.check_file(self.out, force=self.force)

    def write(self, case: fa.Case) -> None:
        fa.Archive.write(case, self.out, force=self.force)


destination = group(
    "destination",
    Destination,
    click.Option(["--out"], type=PATH, required=True, metavar="FILE", help="The file to write."),
    click.Option(["--force"], is_flag=True, help="Replace the file if it exists."),
)


def _predicate(**flags: Any) -> fa.Predicate | None:
    """Each flag is named after the function that builds its predicate."""
    parts: list[fa.Predicate] = []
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
    click.Option(["--timed-out"], is_flag=True, help="Failure: the time ran out."),
    click.Option(
        ["--same-failure"],
        is_flag=True,
        help="Failure: the captured exit code and error. Every failure flag given must hold.",
    ),
)

timeout = click.option(
    "--timeout",
    type=float,
    metavar="SECONDS",
    help="Allow this long for a run, not the case's own.",
)

force = click.option("--force", is_flag=True, help="Replace the output if it exists.")


def check_apart(source: Path, out: Path) -> None:
    """Refuse an output that would change the original, or replace the current folder."""
    original, target = source.resolve(), out.resolve()
    if target.is_relative_to(original) or any(
        place.is_relative_to(target) for place in (original, Path.cwd())
    ):
        message = f"writing {out} would change the original or the current folder; name another"
        raise fa.FailariumError(message, code="conflict_error")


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
        message = "--scheduler needs Dask; install Failarium with its [dask] extra"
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
