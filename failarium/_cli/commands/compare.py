from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import failarium as fa
from failarium._cli import experiments, options, passphrase, terminal
from failarium._cli.reply import Reply
from failarium._workflows.experiments.compare import ComparisonSide, Divergence

_PARTS = {
    "request": "the requests differ",
    "response": "the answers differ",
    "absent": "only one side has it",
}


@click.command("compare", cls=options.TakesCommand, params=[passphrase.OPTION])
@click.argument("first", type=options.PATH)
@click.argument("second", type=options.PATH, required=False)
@click.option("--first-trial", type=int, metavar="N", help="Its index, counted from 0.")
@click.option("--second-trial", type=int, metavar="N", help="Its index, counted from 0.")
@click.option("--root", type=options.PATH, default=".", metavar="DIR", help="For a command.")
@experiments.capture
def command(
    first: Path,
    second: Path | None,
    first_trial: int | None,
    second_trial: int | None,
    **settings: Any,
) -> Reply:
    """Show how two cases, saved runs or trials differ.

    With one run, it compares a trial that passed and one that failed. A command after -- is
    captured, and is the second side.
    """
    if second and options.argv():
        raise click.UsageError("give a second case or a command, not both")
    left, right = experiments.read(first), experiments.read(second) if second else None
    result = fa.compare(
        left, right or options.argv() or None, trials=(first_trial, second_trial), **settings
    )
    return Reply(result.to_dict(), _text(result))


def _text(result: fa.Comparison) -> Iterator[str]:
    yield "The same" if result.same else "Different"
    chance = result.p_value
    yield from terminal.fields(
        {
            "first": _side(result.first),
            "second": _side(result.second),
            "rates": chance is not None and f"p = {chance:.2g} by Fisher's exact test",
            "diverges": result.traffic and _traffic(result.traffic),
            **experiments.changes(result.changes),
        }
    )
    for pair in result.turns:
        sides = {"first": pair.first or "(had ended)", "second": pair.second or "(had ended)"}
        yield f"turn {pair.turn}" + ", alike" * (pair.first == pair.second)
        yield from terminal.fields(sides) if pair.first != pair.second else ()
    yield from (f"warning: {warning}" for warning in result.warnings)
    yield from filter(None, [(result.stdout_diff + result.stderr_diff).rstrip("\n")])


def _side(side: ComparisonSide) -> str:
    streams = {"stdout": side.stdout, "stderr": side.stderr}
    hashes = ", ".join(f"{n} {terminal.size(c.size)} {c.sha256[:12]}" for n, c in streams.items())
    rate = [f"rate {experiments.rate(side.rate)}"] if side.rate else []
    return "\n".join([f"{side.label}: {side.ended}", hashes, *rate])


def _traffic(at: Divergence) -> str:
    fields = (
        f"{d.path}: {d.recorded or 'nothing'} -> {d.sent or 'nothing'}" for d in at.differences
    )
    return "\n".join([f"at exchange {at.exchange + 1}, {at.url}: {_PARTS[at.part]}", *fields])
