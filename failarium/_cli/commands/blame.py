from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import failarium as fa
from failarium._archive import saved_runs
from failarium._archive.bundle import sealed
from failarium._cases.load import warn_of_plain_copy
from failarium._cli import experiments, next_step, options, terminal
from failarium._cli.reply import Exit, Reply
from failarium._report import progress
from failarium._workflows.live.result import progress_line

_ENDINGS = {
    "found": ("Found", Exit.SUCCESS),
    "undecided": ("Undecided", Exit.INCONCLUSIVE),
    "interrupted": ("Stopped", Exit.INTERRUPTED),
}


@click.command("blame", cls=options.TakesCommand)
@options.source
@click.option("--at", type=int, metavar="TURN", help="Look only at this turn's request.")
@click.option("--jobs", type=int, metavar="N", help="Make this many runs at once.")
@click.option(
    "--out",
    type=options.PATH,
    metavar="DIR",
    help="For the samples and a page. By default a folder in .failarium/blame.",
)
@options.warm(default=False)
@options.judging
def command(source: options.CaseArgument, out: Path | None, **settings: Any) -> Reply:
    """Find the turn, and the sentence or result in its request, that made a failure likely.

    It needs --live. After an interruption, or with more budget, the same command goes on from the
    samples that it has. Exits 4 if it is undecided.
    """
    case = source.read()
    warn_of_plain_copy(source.path, out)
    if out is None and not sealed.is_sealed(source.path):
        out = saved_runs.blame_place(case.id)
    with progress.showing(progress_line) as on_sample:
        settings["program"] = options.argv() or None
        result = fa.blame(case, out=out, on_sample=on_sample, **settings)
    step = _next(result, source.path, settings["live"])
    return Reply(result.to_dict(), _text(result), _ENDINGS[result.status][1], next=step)


def _next(result: fa.Blame, path: Path, budget: int) -> str | None:
    if result.causes:
        return next_step.to_verify(path, ".", "--allow-change", "prompt:the fix", "--live", budget)
    if result.turn:
        return next_step.line(
            "fork", path, "--at", result.turn, "--live", 30, "--out", "fork.failarium"
        )
    return "next: the same command with a larger --live goes on" * (result.live_calls == budget)


def _text(result: fa.Blame) -> Iterator[str]:
    yield f"{_ENDINGS[result.status][0]}: {result.reason}"
    yield from terminal.fields(
        {
            "turn": result.turn,
            "kept": result.kept and f"fails in {result.kept}",
            "asked anew": result.asked_anew and f"fails in {result.asked_anew}",
            "turns that remain": terminal.some(map(str, result.turns), 30),
        }
    )
    for cause in result.causes:
        rates = {"with it": f"{cause.counted} in {cause.with_it}", "without": f"in {cause.without}"}
        yield from terminal.fields({cause.kind.replace("_", " "): cause.text[:400], **rates})
    yield from terminal.spending(result.live_calls, result.live_tokens)
    yield from (f"note: {note}" for note in result.notes)
    if result.path:
        yield f"page: {experiments.shown(result.path / 'blame.html')}"
