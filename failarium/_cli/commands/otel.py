from pathlib import Path

import click

import failarium as fa
from failarium._cli import options, passphrase, terminal
from failarium._cli.reply import Reply
from failarium._importers import otel
from failarium._util import atomic


@click.group("otel")
def command() -> None:
    """Work with OpenTelemetry traces."""


@command.command("import", params=[*options.OUT_FILE, passphrase.OPTION])
@click.argument("trace", type=options.PATH, metavar="FILE")
@click.option(
    "--case", "path", type=options.PATH, metavar="CASE", help="Write this case with the log in it."
)
@click.option(
    "--hash-content", is_flag=True, help="Keep a hash of each prompt, argument and result."
)
def import_(trace: Path, path: Path | None, out: Path, force: bool, hash_content: bool) -> Reply:
    """Turn OTLP JSON or JSON Lines into a log that holds no prompt, argument or result."""
    atomic.check_file(out, force=force)
    spans = fa.read_spans(trace, hash_content=hash_content)
    if path is None:
        with atomic.new_file(out, force=force) as file:
            file.write(otel.dump(spans))
    else:
        case = fa.with_spans(options.CaseArgument(path).read(), spans)
        options.Destination(out, force, options.sealing(out, None)).write(case)
    traces = len({span.trace_id for span in spans})
    held = f"{terminal.count(len(spans), 'span')} of {terminal.count(traces, 'trace')}"
    data = {"output": out.absolute(), "spans": len(spans), "traces": traces}
    return Reply(data, [f"Wrote {out}: {held}"])
