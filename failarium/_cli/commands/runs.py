from collections.abc import Iterator
from pathlib import Path

import click

import failarium as fa
from failarium._archive import saved_runs
from failarium._cases import summaries
from failarium._cli import experiments, options, terminal
from failarium._cli.reply import Exit, Reply
from failarium._model.outcome import STREAMS
from failarium._util.to_json import to_json


@click.group("runs")
def command() -> None:
    """Look at saved runs. Nothing is run, changed or deleted."""


@command.command("show")
@click.argument("folder", type=options.PATH, metavar="RUN")
@click.option("--trial", "index", type=int, metavar="N", help="Show this trial, counted from 0.")
def show(folder: Path, index: int | None) -> Reply:
    """Show a saved run as far as it got, or one of its trials."""
    header = saved_runs.read_header(folder)
    if header.kind != "repeat" and index is None:
        result, inner = header.result or {}, saved_runs.inner_runs(folder)
        rows = {
            "result": result.get("status"),
            "because": result.get("reason") or "\n".join(map(str, result.get("reasons") or ())),
            "runs": "\n".join(map(str, inner)),
        }
        text = [f"A {header.kind} of {header.name} ({header.status})", *terminal.fields(rows)]
        return Reply({**to_json(header), "runs": inner}, text)
    run = fa.Run.read(folder)
    if index is None:
        return Reply({**run.to_dict(), "trials": to_json(run.trials)}, experiments.summary(run))
    trial, outcome = run.trial(index), run.outcome(index)
    rows = {"ended": trial.ended, "doubt": trial.doubt.message if trial.doubt else None}
    for stream in STREAMS:
        if (blob := outcome.stream(stream)).size:
            place = folder / saved_runs.CONTENT / blob.sha256
            rows[stream] = f"{place}\n{summaries.preview(outcome, stream)}"
    text = [f"Trial {index}: {trial.verdict.value.replace('_', ' ')}", *terminal.fields(rows)]
    return Reply({**to_json(trial), **summaries.previews(outcome)}, text)


@command.command("list")
@click.argument("folder", type=options.PATH, default=saved_runs.STORAGE, metavar="[DIR]")
@click.option("--max-entries", default=20_000, metavar="N", help="Look at so many files [20,000].")
@click.option("--max-bytes", type=int, metavar="N", help="Exit 3 if the total is larger.")
def list_(folder: Path, max_entries: int, max_bytes: int | None) -> Reply:
    """Total what is stored, and show what refers to what.

    Exits 4 if the scan is incomplete, since its totals are then lower bounds.
    """
    found = fa.inventory(folder, max_entries=max_entries, max_bytes=max_bytes)
    status = Exit.SUCCESS if found.complete else Exit.INCONCLUSIVE
    return Reply(found.to_dict(), _listing(found), Exit.NO if found.budget == "over" else status)


def _listing(found: fa.Inventory) -> Iterator[str]:
    total = f"{terminal.size(found.bytes)} in {terminal.count(found.files, 'file')}"
    budget = f"; budget: {found.budget}" if found.budget else ""
    yield f"{experiments.shown(found.path)}: {'' if found.complete else 'at least '}{total}{budget}"
    yield from terminal.table(
        (
            f"  {item.path}",
            item.kind,
            item.status or "",
            terminal.size(item.bytes),
            f"refers to {terminal.some(item.refers_to)}" if item.refers_to else "",
        )
        for item in found.items
    )
    yield from (f"note: {problem}" for problem in found.problems)
