from pathlib import Path
from typing import Any

import click

import failarium as fa
from failarium._cli import experiments, next_step, options
from failarium._cli.reply import Exit, Reply


@click.command("repeat", cls=options.TakesCommand)
@experiments.subject
@click.option("--trials", default=10, metavar="N", help="How many times to run it [10].")
@click.option(
    "--expect",
    type=click.Choice(["seen", "not-seen"]),
    help="Exit 3 unless the target is seen at least once, or never.",
)
@experiments.no_save
@experiments.trials
@click.option("--root", type=options.PATH, default=".", metavar="DIR", help="For a command.")
@experiments.capture
def command(
    subject: experiments.SubjectArgument,
    expect: str | None,
    out: Path | None,
    no_save: bool,
    pool: dict[str, Any],
    **settings: Any,
) -> Reply:
    """Run a case many times, and say how often it fails.

    A command is captured once first, and fails by any exit code but 0. Each trial is saved as it
    ends, by default in .failarium/runs. Exits 4 if any trial was inconclusive.
    """
    settings |= subject.arguments() | pool
    with experiments.showing() as on_trial:
        run = fa.repeat(out=subject.place("repeat", out, no_save), on_trial=on_trial, **settings)
    # A flaky run has a trial of each kind to compare.
    look = ["compare"] if run.seen and run.not_seen else ["runs", "show"]
    step = next_step.line(*look, run.path) if run.path else None
    return Reply(run.to_dict(), experiments.summary(run), _status(run, expect), next=step)


def _status(run: fa.Run, expect: str | None) -> Exit:
    if run.status == "interrupted":
        return Exit.INTERRUPTED
    if run.seen and expect == "not-seen":
        return Exit.NO
    if run.inconclusive or run.status != "complete":
        return Exit.INCONCLUSIVE
    return Exit.NO if expect == "seen" and not run.seen else Exit.SUCCESS
